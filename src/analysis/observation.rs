//! What a computation's opaque functions were seen to use.

use std::rc::Rc;

use serde::{Deserialize, Serialize};

use super::collector::Collector;
use super::dependency;
use super::fingerprint::Stamps;
use super::footprint::Footprint;
use crate::pg::watch::Watch;
use crate::pg::{Bounded, Local, memory, sys};

#[derive(Serialize, Deserialize)]
pub struct Observation {
    pub footprint: Footprint,
    fingerprint: u64,
    /// The computing transaction had changed one of those objects itself.
    pub is_uncommitted: bool,
    /// The recent transactions that changed them.
    #[serde(skip)]
    pub recent_writers: Vec<sys::TransactionId>,
}

/// Encoded, decoded, and until when it holds.
type Known = (Box<[u8]>, Rc<Observation>, Watch);

static VERIFIED: Local<Bounded<u64, Known>> = Local::new(Bounded::new(1 << 20));

impl Observation {
    /// Of everything in `footprints`, as the catalogs stand now.
    pub fn of<'a>(footprints: impl Iterator<Item = &'a Footprint>) -> Self {
        let mut collector = Collector::new();
        footprints.for_each(|footprint| collector.absorb(footprint));
        Self::from(collector)
    }

    pub(super) fn from(collector: Collector) -> Self {
        let (footprint, stamps) = collector.finish();
        Self {
            footprint,
            fingerprint: stamps.whole(),
            is_uncommitted: stamps.is_uncommitted,
            recent_writers: stamps.recent_writers,
        }
    }

    pub fn encode(&self) -> Vec<u8> {
        memory::encode(self)
    }

    /// Decodes a stored observation, if what it names is still the same for this backend.
    pub fn verify(encoded: &[u8]) -> Option<Rc<Self>> {
        let slot = dependency::hash(encoded);
        if let Some((bytes, known, watch)) = VERIFIED.borrow().get(&slot)
            && **bytes == *encoded
            && watch.is_quiet()
        {
            return Some(known.clone());
        }
        let this: Self = postcard::from_bytes(encoded).ok()?;
        let stamps = Stamps::of(&this.footprint);
        if stamps.whole() != this.fingerprint {
            return None;
        }
        let this = Rc::new(Self { recent_writers: stamps.recent_writers, ..this });
        if stamps.is_watched {
            let bytes = size_of::<Self>() + 4 * encoded.len();
            VERIFIED.borrow().insert(slot, (encoded.into(), this.clone(), stamps.watch), bytes);
        }
        Some(this)
    }
}
