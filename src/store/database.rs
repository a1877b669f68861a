//! What the store keeps for each database: counters, and how far its invalidation log is applied.

use std::cell::Cell;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicI64, AtomicU64};

use super::shard::Removed;
use super::{Invalidation, Store};
use crate::pg::dsa::Pointer;
use crate::pg::lwlock::LwLock;
use crate::pg::xact::Horizon;
use crate::pg::{Oid, catalog, clock, compat, process};

/// In the order of the columns of `cache_stats`.
#[derive(Clone, Copy)]
pub enum Counter {
    Hits,
    Misses,
    Coalesced,
    StaleHits,
    Bypasses,
    Computations,
    EarlyRefreshes,
    Revalidations,
    RefreshFailures,
    Evictions,
    TimeSavedUs,
}

const COUNTERS: usize = Counter::TimeSavedUs as usize + 1;
/// Backends spread over this many copies of the counters, which lie a cache line apart.
const LANES: usize = 16;
const LANE_WORDS: usize = COUNTERS + 8;
/// Running transactions that a cursor can list. Those beyond are read again at the next drain.
const RUNNING_LIMIT: usize = 256;

/// Which transactions' invalidations have been applied.
#[repr(C)]
struct Cursor {
    /// The log table, which differs after the extension is created again.
    log: Oid,
    version: u64,
    next: u64,
    running_count: usize,
    running: [u64; RUNNING_LIMIT],
}

/// Starts as zeros. It is freed only once its database is gone, and with that its backends.
#[repr(C)]
pub struct Database {
    /// Under the database list's lock.
    next: Cell<Pointer>,
    id: Oid,
    cursor: LwLock<Cursor>,
    /// The newest transaction that has written to the log.
    newest_invalidator: AtomicU64,
    /// All earlier transactions had ended at a drain. Stays zero on a standby, which cannot tell
    /// who is writing to the log.
    drained_below: AtomicU64,
    /// The server's count of ended transactions before the last drain.
    ended_at_drain: AtomicU64,
    pub last_invalidation_at: AtomicI64,
    pub last_complaint_at: AtomicI64,
    stats_reset: AtomicI64,
    lanes: [[AtomicU64; LANE_WORDS]; LANES],
}

/// The store, and the current database's record in it.
#[derive(Clone, Copy)]
pub struct Cache {
    pub store: &'static Store,
    pub database: &'static Database,
}

impl Database {
    #[inline]
    pub fn count(&self, counter: Counter, amount: u64) {
        self.lanes[process::number() % LANES][counter as usize].fetch_add(amount, Relaxed);
    }

    /// By [`Counter`], and the timestamp of the last reset.
    pub fn counters(&self) -> ([u64; COUNTERS], i64) {
        let total =
            |counter: usize| self.lanes.iter().fold(0u64, |sum, lane| sum.wrapping_add(lane[counter].load(Relaxed)));
        (std::array::from_fn(total), self.stats_reset.load(Relaxed))
    }

    pub fn reset_counters(&self) {
        self.lanes.iter().flatten().for_each(|counter| counter.store(0, Relaxed));
        self.stats_reset.store(clock::timestamp(), Relaxed);
    }

    /// Call it before the transaction commits.
    pub fn expect_invalidation(&self, xid: u64) {
        self.newest_invalidator.fetch_max(xid, SeqCst);
    }

    /// Whether the log may have committed rows that have not been applied. A message would come a
    /// moment after the commit is visible; the count of ended transactions changes with it.
    #[inline]
    pub fn needs_drain(&self) -> bool {
        self.newest_invalidator.load(SeqCst) >= self.drained_below.load(SeqCst)
            && self.ended_at_drain.load(SeqCst) != compat::ended_transactions()
    }

    /// `ended` was read before the drain, and `horizon` is how far it got, if on a primary.
    pub fn note_drained(&self, ended: u64, horizon: Option<&Horizon>) {
        self.ended_at_drain.fetch_max(ended, SeqCst);
        if let Some(horizon) = horizon {
            // Transactions from before this record or a promotion, prepared ones too, gave no notice.
            if self.drained_below.load(SeqCst) == 0 {
                self.expect_invalidation(Horizon::including_newest().next - 1);
            }
            self.drained_below.fetch_max(horizon.running.first().copied().unwrap_or(horizon.next), SeqCst);
        }
    }

    /// The cursor's version, and its position if it is a cursor over `log`.
    pub fn cursor(&self, log: Oid) -> (u64, Option<Horizon>) {
        let cursor = self.cursor.shared();
        let position = || Horizon { next: cursor.next, running: cursor.running[..cursor.running_count].to_vec() };
        (cursor.version, (cursor.log == log).then(position))
    }
}

impl Store {
    fn databases<'a>(&'a self, first: &'a Pointer) -> impl Iterator<Item = (Pointer, &'static Database)> + 'a {
        let mut next = *first;
        std::iter::from_fn(move || {
            let pointer = (next != 0).then_some(next)?;
            // SAFETY: the list is locked, and only the current database's record is kept past that.
            let database: &Database = unsafe { &*self.area.address(pointer) };
            next = database.next.get();
            Some((pointer, database))
        })
    }

    /// The current database's record. `None` if there is no room for one.
    pub fn database(&self) -> Option<&'static Database> {
        let find = |first: &Pointer| {
            self.databases(first).map(|(_, database)| database).find(|database| database.id == process::database())
        };
        if let Some(database) = find(&self.shared.databases.shared()) {
            return Some(database);
        }
        self.forget_dropped_databases();
        let mut space = self.reserve(&[size_of::<Database>()], f64::INFINITY)?;
        let pointer = space.next_piece();
        // SAFETY: the allocation is ours alone, and zeros are valid for all but the lock.
        let new = unsafe {
            let new = self.area.address::<Database>(pointer);
            new.write_bytes(0, 1);
            (*new).id = process::database();
            (*new).cursor.initialize(self.area.tranche);
            &*new
        };
        new.reset_counters();
        let mut first = self.shared.databases.exclusive();
        find(&first).or_else(|| {
            new.next.set(std::mem::replace(&mut first, pointer));
            space.keep();
            Some(new)
        })
    }

    fn forget_dropped_databases(&self) {
        let ids: Vec<Oid> = self.databases(&self.shared.databases.shared()).map(|(_, database)| database.id).collect();
        crate::pg::watch::receive();
        for id in ids.into_iter().filter(|id| catalog::database(*id).is_none()) {
            self.invalidate(Some(id), &[Invalidation::EVERYTHING]);
            let mut first = self.shared.databases.exclusive();
            let Some((pointer, dropped)) = self.databases(&first).find(|(_, database)| database.id == id) else {
                continue;
            };
            let previous = self.databases(&first).find(|(_, other)| other.next.get() == pointer);
            match previous {
                Some((_, previous)) => previous.next.set(dropped.next.get()),
                None => *first = dropped.next.get(),
            }
            drop(first);
            // SAFETY: it has left the list, and a dropped database has no backends.
            unsafe { self.free(pointer, size_of::<Database>()) };
        }
    }

    pub(super) fn count_in(&self, id: Oid, counter: Counter) {
        let first = self.shared.databases.shared();
        self.databases(&first)
            .filter(|(_, database)| database.id == id)
            .for_each(|(_, database)| database.count(counter, 1));
    }

    /// Applies the invalidations found past the cursor at `version`, and moves it to `position`.
    /// False if another backend has moved it meanwhile: none is applied twice.
    pub fn advance(
        &self,
        database: &Database,
        version: u64,
        log: Oid,
        position: &Horizon,
        found: &[Invalidation],
    ) -> bool {
        let mut removed = Removed::new(self);
        let mut cursor = database.cursor.exclusive();
        if cursor.version != version {
            return false;
        }
        self.invalidate_into(Some(database.id), found, &mut removed);
        let (listed, beyond) = position.running.split_at(position.running.len().min(RUNNING_LIMIT));
        cursor.running[..listed.len()].copy_from_slice(listed);
        cursor.running_count = listed.len();
        cursor.next = beyond.first().copied().unwrap_or(position.next);
        cursor.log = log;
        cursor.version += 1;
        true
    }

    pub(super) fn database_bytes(&self) -> usize {
        self.databases(&self.shared.databases.shared()).count() * size_of::<Database>()
    }
}
