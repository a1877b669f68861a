//! What the store keeps for each database: counters, and how far its invalidation log is applied.

use std::cell::Cell;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicI64, AtomicU64};

use super::shard::Removed;
use super::statistics::{Counter, Statistics};
use super::{Entries, Flights, Invalidation, Store};
use crate::pg::dsa::Pointer;
use crate::pg::lwlock::LwLock;
use crate::pg::snapshot::Snapshot;
use crate::pg::{Oid, catalog, process, server_state};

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
    /// The last drain saw every commit up to here.
    pub drained_position: AtomicU64,
    pub last_invalidation_at: AtomicI64,
    pub last_logged_failure_at: AtomicI64,
    pub statistics: Statistics,
}

/// The store, and the current database's record in it.
#[derive(Clone, Copy)]
pub struct Cache {
    pub store: &'static Store,
    pub database: &'static Database,
}

impl Cache {
    #[inline]
    pub fn entries(self) -> Entries {
        self.store.entries()
    }

    pub fn flights(self) -> Flights {
        self.store.flights()
    }

    #[inline]
    pub fn count(self, counter: Counter, amount: u64) {
        self.database.statistics.count(counter, amount);
    }
}

impl Database {
    /// Call it before the transaction commits.
    pub fn expect_invalidation(&self, xid: u64) {
        self.newest_invalidator.fetch_max(xid, SeqCst);
    }

    /// Whether the log may have committed rows that have not been applied. A message would come a
    /// moment after the commit is visible; the count of ended transactions changes with it.
    #[inline]
    pub fn needs_drain(&self) -> bool {
        self.newest_invalidator.load(SeqCst) >= self.drained_below.load(SeqCst)
            && self.ended_at_drain.load(SeqCst) != server_state::ended_transactions()
    }

    /// `ended` was read before the drain, and `snapshot` is how far it got, if on a primary.
    pub fn note_drained(&self, ended: u64, snapshot: Option<&Snapshot>) {
        self.ended_at_drain.fetch_max(ended, SeqCst);
        if let Some(snapshot) = snapshot {
            // Transactions from before this record or a promotion, prepared ones too, gave no notice.
            if self.drained_below.load(SeqCst) == 0 {
                self.expect_invalidation(Snapshot::including_newest().next - 1);
            }
            self.drained_below.fetch_max(snapshot.running.first().copied().unwrap_or(snapshot.next), SeqCst);
        }
    }

    /// The cursor's version, and its position if it is a cursor over `log`.
    pub fn cursor(&self, log: Oid) -> (u64, Option<Snapshot>) {
        let cursor = self.cursor.shared();
        let position = || Snapshot { next: cursor.next, running: cursor.running[..cursor.running_count].to_vec() };
        (cursor.version, (cursor.log == log).then(position))
    }
}

/// The first database's record.
#[repr(C)]
pub(super) struct DatabaseList(Pointer);

impl DatabaseList {
    fn iter<'a>(&'a self, store: &'a Store) -> impl Iterator<Item = (Pointer, &'static Database)> + 'a {
        let mut next = self.0;
        std::iter::from_fn(move || {
            let pointer = (next != 0).then_some(next)?;
            // SAFETY: the list is locked, and only the current database's record is kept past that.
            let database: &Database = unsafe { &*store.area.address(pointer) };
            next = database.next.get();
            Some((pointer, database))
        })
    }
}

impl Store {
    /// The current database's record. `None` if there is no room for one.
    pub fn database(&'static self) -> Option<&'static Database> {
        let find = |list: &DatabaseList| {
            list.iter(self).map(|(_, database)| database).find(|database| database.id == process::database())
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
        new.statistics.reset();
        let mut list = self.shared.databases.exclusive();
        find(&list).or_else(|| {
            new.next.set(std::mem::replace(&mut list.0, pointer));
            space.keep();
            Some(new)
        })
    }

    fn forget_dropped_databases(&'static self) {
        let ids: Vec<Oid> = self.shared.databases.shared().iter(self).map(|(_, database)| database.id).collect();
        crate::pg::watch::receive();
        for id in ids.into_iter().filter(|id| catalog::database(*id).is_none()) {
            self.entries().invalidate(Some(id), &[Invalidation::EVERYTHING]);
            self.schedule().retain(|database, _| database != id);
            let mut list = self.shared.databases.exclusive();
            let Some((pointer, dropped)) = list.iter(self).find(|(_, database)| database.id == id) else {
                continue;
            };
            let previous = list.iter(self).find(|(_, other)| other.next.get() == pointer);
            match previous {
                Some((_, previous)) => previous.next.set(dropped.next.get()),
                None => list.0 = dropped.next.get(),
            }
            drop(list);
            // SAFETY: it has left the list, and a dropped database has no backends.
            unsafe { self.free(pointer, size_of::<Database>()) };
        }
    }

    pub(super) fn count_in(&self, id: Oid, counter: Counter) {
        let list = self.shared.databases.shared();
        list.iter(self)
            .filter(|(_, database)| database.id == id)
            .for_each(|(_, database)| database.statistics.count(counter, 1));
    }

    /// Applies the invalidations found past the cursor at `version`, and moves it to `position`.
    /// False if another backend has moved it meanwhile: none is applied twice.
    pub fn advance(
        &'static self,
        database: &Database,
        version: u64,
        log: Oid,
        position: &Snapshot,
        found: &[Invalidation],
    ) -> bool {
        let mut removed = Removed::new(self);
        let mut cursor = database.cursor.exclusive();
        if cursor.version != version {
            return false;
        }
        self.entries().invalidate_into(Some(database.id), found, &mut removed);
        let (listed, beyond) = position.running.split_at(position.running.len().min(RUNNING_LIMIT));
        cursor.running[..listed.len()].copy_from_slice(listed);
        cursor.running_count = listed.len();
        cursor.next = beyond.first().copied().unwrap_or(position.next);
        cursor.log = log;
        cursor.version += 1;
        true
    }

    #[cfg(any(test, feature = "test_hooks"))]
    pub(super) fn database_bytes(&self) -> usize {
        self.shared.databases.shared().iter(self).count() * size_of::<Database>()
    }
}
