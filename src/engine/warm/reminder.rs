//! When a row of the warm list next needs a worker.
//!
//! Only a worker that acts as the row's role can name its entry. It leaves a reminder, with the
//! entry's labels and dependencies, from which anyone can tell that the entry is still in place.

use super::list::Item;
use crate::analysis::{Observation, Traits};
use crate::engine::call::{self, Call, Target};
use crate::engine::lookup::Found;
use crate::pg::{clock, datum, process, random};
use crate::policy::freshness::Timing;
use crate::policy::refresh;
use crate::store::{Draft, Facts, Form, Kind, Label, Labels, Name, Store, Writes};

/// The first byte of its name.
const REMINDER: u8 = b'w';
/// Eviction takes a reminder for something this costly: losing it starts a worker.
const WORTH_US: i64 = 1_000_000;

pub struct Reminder {
    pub name: Name,
    pub due_at: i64,
    /// Workers that have been sent since one last left an entry.
    attempts: u32,
}

fn name(store: &Store, id: &[u8]) -> Name {
    let mut name =
        Name { hash: 0, bytes: [&[REMINDER], &process::database().to_u32().to_ne_bytes()[..], id].concat().into() };
    call::seal(store, &mut name);
    name
}

fn store_reminder(store: &Store, name: &Name, due_at: i64, attempts: u32, labels: &Labels, subject: &[u8]) {
    let timing = Timing { began_at: clock::now_us(), delta_us: WORTH_US, ..Timing::default() };
    let facts = Facts {
        timing,
        expires_at: due_at,
        database: process::database(),
        rows: attempts,
        kind: Kind::Reminder,
        ..Facts::default()
    };
    store.publish(
        None,
        name,
        &Draft { facts, useful_until: i64::MAX, labels, extras: &[], query: &[], bodies: [subject, &[], &[]] },
    );
}

/// The entry's name, its encoded [`Observation`], and whether a write ends it.
type Subject<'a> = (&'a [u8], &'a [u8], bool);

pub fn set(call: &Call, target: &Target, found: &Found, id: &[u8], due_at: i64) {
    let footprints =
        [&call.analysis.footprint].into_iter().chain(found.observation.as_ref().map(|seen| &seen.footprint));
    let subject: Subject =
        (&target.name.bytes, &Observation::of(footprints).encode(), call.options.invalidate_on_write);
    let store = target.cache.store;
    store_reminder(
        store,
        &name(store, id),
        due_at,
        0,
        found.entry.labels(),
        &postcard::to_stdvec(&subject).expect("plain data"),
    );
}

fn is_in_place(store: &Store, (name, observation, is_exact): Subject) -> bool {
    let facts = store.facts(&Name { hash: store.hash(name), bytes: name.into() });
    let (Some(Facts { timing, .. }), Some(seen)) = (facts, Observation::verify(observation)) else { return false };
    let footprint = &seen.footprint;
    let is_whole = is_exact || footprint.traits.contains(Traits::OPAQUE_POLICY);
    let watched = if is_whole { &footprint.relations } else { &footprint.policy_relations };
    let is_written =
        Writes::get().is_some_and(|writes| writes.changed_since(process::database(), watched, timing.began_at));
    !is_written && !timing.is_invalidated()
}

impl Reminder {
    pub fn find(store: &Store, id: &[u8]) -> Self {
        let name = name(store, id);
        let Some(entry) = store.read(&name, Form::Rows, None, clock::now_us()) else {
            return Self { name, due_at: 0, attempts: 0 };
        };
        let (facts, subject) = (entry.facts(), postcard::from_bytes::<Subject>(entry.body()));
        let holds = subject.map_or(true, |subject| is_in_place(store, subject));
        Self { name, due_at: if holds { facts.expires_at } else { 0 }, attempts: facts.rows }
    }

    /// Backs off, in case the worker that is about to be sent leaves no entry. Returns until when.
    pub fn postpone(&self, store: &Store, item: &Item) -> i64 {
        let ttl_us = item.choices.resolve().map_or(0, |options| options.ttl_us);
        let due_at = clock::now_us() + refresh::backoff_us(self.attempts + 1, ttl_us, 0, random::draw());
        let key = Label::Key(datum::clip(&item.key, usize::from(u16::MAX))).encode();
        store_reminder(store, &self.name, due_at, self.attempts + 1, Labels::new(&key), &[]);
        due_at
    }
}
