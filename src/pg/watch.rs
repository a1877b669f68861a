//! Tells when something read from the catalogs may have changed.
//!
//! Each invalidation message stamps a slot with the time on a backend-local counter. Topics that
//! share a slot cause a needless second look, never a missed one.

use std::cell::Cell;

use parking_lot::Once;

use super::catalog::{Cache, cache};
use super::{Datum, Local, Oid, ffi, sys};

const SLOTS: usize = 4096;

/// The system caches that a [`Topic`] may name.
const CACHES: [Cache; 20] = [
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
    cache::PARAMETERACLOID,
    cache::PROCOID,
    cache::RELNAMENSP,
    cache::TSCONFIGMAP,
    cache::TSCONFIGOID,
    cache::TSDICTOID,
    cache::TYPENAMENSP,
    cache::TYPEOID,
];

struct Changes {
    now: u64,
    everything_at: u64,
    by_slot: [u64; SLOTS],
}

static CHANGES: Local<Changes> = Local::new(Changes { now: 0, everything_at: 0, by_slot: [0; SLOTS] });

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
        let changes = &mut *CHANGES.borrow();
        changes.now += 1;
        changes.by_slot[usize::from(self.slot())] = changes.now;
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
        // SAFETY: the callbacks only store numbers.
        SUBSCRIBE.call_once(|| unsafe {
            sys::CacheRegisterRelcacheCallback(Some(on_relation), Datum::null());
            for cache in CACHES {
                sys::CacheRegisterSyscacheCallback(cache as i32, Some(on_row), Datum::null());
            }
        });
        Self { quiet_until: Cell::new(CHANGES.borrow().now), slots: Vec::new() }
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
        let (since, changes) = (self.quiet_until.get(), CHANGES.borrow());
        let is_untouched = |slot: &u16| changes.by_slot[usize::from(*slot)] <= since;
        let quiet = since == changes.now || (changes.everything_at <= since && self.slots.iter().all(is_untouched));
        if quiet {
            self.quiet_until.set(changes.now);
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

/// Makes this backend read the constraints of domains again. It keeps them with their functions
/// inlined, and does not notice when one of those is replaced.
pub fn forget_domain_checks() {
    let everything_at = CHANGES.borrow().everything_at;
    super::server_state::pretend_change(cache::CONSTROID);
    CHANGES.borrow().everything_at = everything_at;
}

pub fn wake_all() {
    let changes = &mut *CHANGES.borrow();
    changes.now += 1;
    changes.everything_at = changes.now;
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
