//! Tells when something read from the catalogs may have changed.
//!
//! Each invalidation message stamps a slot with the time on a backend-local counter. Topics that
//! share a slot cause a needless second look, never a missed one.

use std::cell::Cell;
use std::sync::Once;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::catalog::{Cache, cache};
use super::{Datum, Oid, ffi, sys};

const SLOTS: usize = 4096;

/// The system caches that a [`Topic`] may name.
const CACHES: [Cache; 19] = [
    cache::AMOPOPID,
    cache::AMPROCNUM,
    cache::CLAOID,
    cache::AUTHMEMROLEMEM,
    cache::AUTHOID,
    cache::CASTSOURCETARGET,
    cache::COLLOID,
    cache::CONSTROID,
    cache::DATABASEOID,
    cache::ENUMOID,
    cache::NAMESPACEOID,
    cache::OPEROID,
    cache::PROCOID,
    cache::RELNAMENSP,
    cache::TSCONFIGMAP,
    cache::TSCONFIGOID,
    cache::TSDICTOID,
    cache::TYPENAMENSP,
    cache::TYPEOID,
];

static NOW: AtomicU64 = AtomicU64::new(0);
static EVERYTHING_CHANGED_AT: AtomicU64 = AtomicU64::new(0);
static CHANGED_AT: [AtomicU64; SLOTS] = [const { AtomicU64::new(0) }; SLOTS];

#[derive(Clone, Copy)]
pub enum Topic {
    Relation(Oid),
    /// The rows of a system cache that have this hash.
    Row(Cache, u32),
    Catalog(Cache),
}

impl Topic {
    /// Whole catalogs have slots of their own, since nearly every watch includes some.
    fn slot(self) -> u16 {
        let hashed = |hash: u32| CACHES.len() + hash as usize % (SLOTS - CACHES.len());
        let slot = match self {
            Self::Relation(id) => hashed(id.to_u32()),
            Self::Row(cache, hash) => hashed(hash ^ cache),
            Self::Catalog(cache) => CACHES.iter().position(|watched| *watched == cache).expect("a watched cache"),
        };
        slot as u16
    }

    fn touch(self) {
        CHANGED_AT[usize::from(self.slot())].store(NOW.fetch_add(1, Relaxed) + 1, Relaxed);
    }
}

/// Begin one before reading the catalogs, and add a topic for each thing read.
#[derive(Clone)]
pub struct Watch {
    quiet_until: Cell<u64>,
    slots: Vec<u16>,
}

impl Watch {
    pub fn begin() -> Self {
        static SUBSCRIBE: Once = Once::new();
        // SAFETY: the callbacks only store to atomics.
        SUBSCRIBE.call_once(|| unsafe {
            sys::CacheRegisterRelcacheCallback(Some(on_relation), Datum::null());
            for cache in CACHES {
                sys::CacheRegisterSyscacheCallback(cache as i32, Some(on_row), Datum::null());
            }
        });
        Self { quiet_until: Cell::new(NOW.load(Relaxed)), slots: Vec::new() }
    }

    pub fn add(&mut self, topic: Topic) {
        self.add_slot(topic.slot());
    }

    pub fn include(&mut self, other: &Self) {
        other.slots.iter().for_each(|slot| self.add_slot(*slot));
    }

    fn add_slot(&mut self, slot: u16) {
        if let Err(place) = self.slots.binary_search(&slot) {
            self.slots.insert(place, slot);
        }
    }

    /// Whether no message received so far concerns a topic.
    #[inline]
    pub fn is_quiet(&self) -> bool {
        let (since, now) = (self.quiet_until.get(), NOW.load(Relaxed));
        let quiet = since == now
            || (EVERYTHING_CHANGED_AT.load(Relaxed) <= since
                && self.slots.iter().all(|slot| CHANGED_AT[usize::from(*slot)].load(Relaxed) <= since));
        if quiet {
            self.quiet_until.set(now);
        }
        quiet
    }
}

/// Takes in the messages of transactions that have committed. Otherwise only a new lock does.
#[inline]
pub fn receive() {
    // SAFETY: called inside a transaction.
    unsafe { ffi::AcceptInvalidationMessages() }
}

/// Wakes the watches on `relation` in every backend, standbys' too, when this transaction commits.
pub fn announce(relation: Oid) {
    // SAFETY: raises if there is no such relation.
    unsafe { sys::CacheInvalidateRelcacheByRelid(relation) }
}

pub fn wake_all() {
    EVERYTHING_CHANGED_AT.store(NOW.fetch_add(1, Relaxed) + 1, Relaxed);
}

extern "C-unwind" fn on_relation(_: Datum, relation: Oid) {
    match relation {
        Oid::INVALID => wake_all(),
        _ => Topic::Relation(relation).touch(),
    }
}

extern "C-unwind" fn on_row(_: Datum, cache: i32, hash: u32) {
    if hash == 0 {
        return wake_all();
    }
    Topic::Row(cache as Cache, hash).touch();
    Topic::Catalog(cache as Cache).touch();
}
