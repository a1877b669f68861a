//! When a row of the warm list next needs a worker.
//!
//! Only a worker that acts as the row's role can name its entry. It leaves in the schedule what anyone
//! needs to ask the judge about that entry.

use serde::{Deserialize, Serialize};

use super::list::Item;
use crate::analysis::Observation;
use crate::changes::Server;
use crate::engine::{Call, Found, Target};
use crate::pg::{clock, memory, random};
use crate::policy::freshness::Timing;
use crate::policy::options::Options;
use crate::policy::refresh;
use crate::store::{Cache, Name};
use crate::validity::{self, Encoded, Isolation, Reader};

#[derive(Default, Serialize, Deserialize)]
pub struct Slot {
    pub due_at: i64,
    /// Workers that have been sent since one last left an entry.
    attempts: u32,
    entry: Option<WarmEntry>,
}

#[derive(Serialize, Deserialize)]
struct WarmEntry {
    name: Vec<u8>,
    /// An encoded [`Observation`] of all that the query uses.
    observation: Vec<u8>,
    options: Options,
}

pub fn due_at(options: &Options, timing: &Timing) -> i64 {
    timing.expires_at(options) - refresh::warming_lead_us(timing.lifetime_us(options), timing.delta_us)
}

impl WarmEntry {
    fn is_in_place(&self, cache: Cache) -> bool {
        let name = Name { hash: cache.store.hash(&self.name), bytes: self.name[..].into() };
        let Some(summary) = cache.entries().summary(&name) else { return false };
        let basis = summary.metadata.basis.with(Encoded(&summary.appendix));
        let reader = Reader {
            options: &self.options,
            began_at: clock::now_us(),
            isolation: Isolation::ReadCommitted,
            traits: basis.traits,
            obstacle: None,
            has_temporary_schema: false,
            fingerprint: Observation::verify(&self.observation).map(|_| basis.fingerprint),
            inputs: None,
            wants_other_tags: false,
            is_refresh_due: false,
        };
        validity::judge(Some(&basis), &reader, &Server::get()).is_intact() && !basis.timing.is_invalidated()
    }
}

impl Slot {
    pub fn find(cache: Cache, row: u64) -> Self {
        let stored = cache.store.schedule().get(row).and_then(|state| postcard::from_bytes::<Self>(&state).ok());
        stored.filter(|slot| slot.entry.as_ref().is_none_or(|entry| entry.is_in_place(cache))).unwrap_or_default()
    }

    pub fn set(call: &Call, target: &Target, found: &Found, row: u64) {
        let footprints =
            [&call.analysis.footprint].into_iter().chain(found.observation.as_ref().map(|seen| &seen.footprint));
        let (name, observation) = (target.name.bytes.to_vec(), Observation::of(footprints).encode());
        let entry = Some(WarmEntry { name, observation, options: call.options });
        let slot = Self { due_at: due_at(&call.options, found.timing()), attempts: 0, entry };
        target.cache.store.schedule().set(row, &memory::encode(&slot));
    }

    /// Backs off, in case the worker that is about to be sent leaves no entry. Returns until when.
    pub fn postpone(&self, cache: Cache, item: &Item) -> i64 {
        let attempts = self.attempts + 1;
        let due_at =
            clock::now_us() + refresh::backoff_us(attempts, item.options.ttl_us.unwrap_or(0), 0, random::draw());
        cache.store.schedule().set(item.row(), &memory::encode(&Self { due_at, attempts, entry: None }));
        due_at
    }
}
