//! When each table last changed. Only a preloaded library sees every commit.
//!
//! A fixed array of clocks, hashed from database and table, keeps a writer's cost apart from the
//! cache's size. PostgreSQL makes a commit visible before it tells extensions, so a writer marks its
//! clocks before it commits and sets them afterwards, and a marked clock counts as changed.

use std::cell::Cell;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicPtr, AtomicU32, AtomicU64, AtomicUsize};

use parking_lot::Mutex;

use crate::pg::commit::{self, Fate, Handlers};
use crate::pg::lwlock::LwLock;
use crate::pg::{Oid, catalog, clock, compat, preload, process, xact};

const CLOCKS: usize = 16_384;
/// The clock for writes whose tables are not known.
const EVERYTHING: Slot = 0;
/// A prepared transaction with more tables than this counts as writing to all.
const PREPARED_TABLES: usize = 27;

/// Stands for `cache_warm_list`, whose oid only its own database knows.
pub const WARM_LIST: Oid = Oid::from_u32(1);

type Slot = u16;

#[repr(C)]
struct Clock {
    /// Some time after the last commit became visible.
    changed_at: AtomicI64,
    commits_under_way: AtomicU32,
}

/// `COMMIT PREPARED` tells extensions nothing, so readers ask what has become of these.
#[derive(Clone, Copy)]
#[repr(C)]
struct Prepared {
    xid: u64,
    slot_count: u16,
    slots: [Slot; PREPARED_TABLES],
}

/// Starts as zeros. Room for the prepared transactions follows it.
#[repr(C)]
pub struct Writes {
    clocks: [Clock; CLOCKS],
    /// Recovery has ended, and the prepared transactions that it left are listed.
    is_on_primary: AtomicBool,
    /// On a standby, how many transactions had ended at the last look.
    replayed: AtomicU64,
    /// Written under `prepared_lock`, which is taken alone.
    prepared_count: AtomicUsize,
    prepared_lock: LwLock<()>,
    /// From the worker that has just visited a database to the launcher that waits for it.
    pub next_visit_at: AtomicI64,
}

/// Set again when the postmaster makes shared memory anew after a crash.
static WRITES: AtomicPtr<Writes> = AtomicPtr::new(std::ptr::null_mut());
/// The clocks that this transaction has marked.
static MARKED: Mutex<Vec<Slot>> = Mutex::new(Vec::new());
static WROTE_WARM_LIST: AtomicBool = AtomicBool::new(false);

/// Tables made one after another get different clocks.
fn slot(database: Oid, table: Oid) -> Slot {
    (1 + database.to_u32().wrapping_mul(0x9e37_79b1).wrapping_add(table.to_u32()) as usize % (CLOCKS - 1)) as Slot
}

/// Catalogs are left out: entries that read one are checked against its rows.
fn slots_of(tables: Option<&mut dyn Iterator<Item = Oid>>) -> impl Iterator<Item = Slot> {
    let unknown = tables.is_none().then_some(EVERYTHING);
    let warm_list = WROTE_WARM_LIST.load(Relaxed).then_some(WARM_LIST);
    let written = tables.into_iter().flatten().filter(|table| !catalog::is_built_in(*table)).chain(warm_list);
    written.map(|table| slot(process::database(), table)).chain(unknown)
}

/// A transaction is listed from just before it is prepared until it has ended.
fn prepared_capacity() -> usize {
    commit::prepared_limit() + process::backend_limit()
}

impl Writes {
    /// Call it while the library is being preloaded.
    pub fn install() {
        let size = || size_of::<Self>() + prepared_capacity() * size_of::<Prepared>();
        preload::reserve_shared_memory(c"pg_stampede writes", size, |memory, is_new| {
            let writes = memory.cast::<Self>();
            if is_new {
                // SAFETY: zeroed memory of the size asked for, which no backend uses yet.
                unsafe { (*writes).prepared_lock.initialize(preload::new_tranche(c"pg_stampede writes")) };
            }
            WRITES.store(writes, Relaxed);
        });
        commit::subscribe(Handlers {
            before_commit: |tables| {
                if let Some(this) = Self::get() {
                    this.mark(tables);
                }
            },
            before_prepare: |tables| {
                if let Some(this) = Self::get() {
                    this.prepare(tables);
                }
            },
            after_end: |has_committed| {
                if let Some(this) = Self::get() {
                    this.settle(has_committed);
                }
            },
        });
    }

    /// `None` unless the library was preloaded.
    #[inline]
    pub fn get() -> Option<&'static Self> {
        // SAFETY: null, or shared memory that lasts as long as this process.
        unsafe { WRITES.load(Relaxed).as_ref() }
    }

    /// Makes this transaction's commit count as a write to [`WARM_LIST`].
    pub fn note_warm_list_change() {
        WROTE_WARM_LIST.store(true, Relaxed);
    }

    fn mark(&self, tables: Option<&mut dyn Iterator<Item = Oid>>) {
        let mut marked = MARKED.lock();
        for slot in slots_of(tables) {
            marked.push(slot);
            self.clocks[usize::from(slot)].commits_under_way.fetch_add(1, SeqCst);
        }
    }

    fn settle(&self, has_committed: bool) {
        WROTE_WARM_LIST.store(false, Relaxed);
        let Some(mut marked) = MARKED.try_lock().filter(|marked| !marked.is_empty()) else { return };
        let now = if has_committed { clock::now_us() } else { 0 };
        for clock in marked.drain(..).filter_map(|slot| self.clocks.get(usize::from(slot))) {
            clock.changed_at.fetch_max(now, SeqCst);
            clock.commits_under_way.fetch_sub(1, SeqCst);
        }
    }

    /// Whether a commit that wrote one of `tables` may have become visible at or after `moment`.
    #[inline]
    pub fn changed_since(&self, database: Oid, tables: &[Oid], moment: i64) -> bool {
        self.catch_up();
        let has_changed = |slot: Slot| {
            // In this order, since a writer sets the time before it takes its mark away.
            let clock = &self.clocks[usize::from(slot)];
            clock.commits_under_way.load(SeqCst) > 0 || clock.changed_at.load(SeqCst) >= moment
        };
        !tables.is_empty()
            && (has_changed(EVERYTHING) || tables.iter().any(|table| has_changed(slot(database, *table))))
    }

    /// Takes account of the commits that no callback reports. A computation calls it before it
    /// begins, so that earlier ones are not held against its result.
    #[inline]
    pub fn catch_up(&self) {
        if !self.is_on_primary.load(SeqCst) {
            self.follow_recovery();
        }
        if self.prepared_count.load(SeqCst) > 0 {
            self.collect_prepared();
        }
    }

    fn touch(&self, slot: Slot) {
        self.clocks[usize::from(slot)].changed_at.fetch_max(clock::now_us(), SeqCst);
    }

    /// A standby cannot tell which tables a replayed commit wrote.
    #[cold]
    fn follow_recovery(&self) {
        if xact::in_recovery() {
            let replayed = compat::ended_transactions();
            if self.replayed.load(SeqCst) != replayed {
                self.touch(EVERYTHING);
                self.replayed.fetch_max(replayed, SeqCst);
            }
            return;
        }
        commit::prepared_transactions().into_iter().for_each(|xid| self.list(xid, &[EVERYTHING]));
        self.touch(EVERYTHING);
        self.is_on_primary.store(true, SeqCst);
    }

    /// The list, given its lock's guard.
    fn prepared<'a>(&'a self, _guard: &'a ()) -> &'a [Cell<Prepared>] {
        // SAFETY: room for this many follows the structure.
        unsafe { std::slice::from_raw_parts(WRITES.load(Relaxed).add(1).cast(), self.prepared_count.load(SeqCst)) }
    }

    fn prepare(&self, tables: Option<&mut dyn Iterator<Item = Oid>>) {
        let slots: Vec<Slot> = slots_of(tables).collect();
        self.collect_prepared();
        self.list(xact::id(), if slots.len() > PREPARED_TABLES { &[EVERYTHING] } else { &slots });
    }

    fn list(&self, xid: u64, slots: &[Slot]) {
        let mut entry = Prepared { xid, slot_count: slots.len() as u16, slots: [0; _] };
        entry.slots[..slots.len()].copy_from_slice(slots);
        let capacity = prepared_capacity();
        let guard = self.prepared_lock.exclusive();
        if self.prepared(&guard).iter().all(|listed| listed.get().xid != xid) {
            assert!(self.prepared(&guard).len() < capacity, "too many prepared transactions to track");
            let last = self.prepared_count.fetch_add(1, SeqCst);
            self.prepared(&guard)[last].set(entry);
        }
    }

    #[cold]
    fn collect_prepared(&self) {
        let xids: Vec<u64> =
            self.prepared(&self.prepared_lock.shared()).iter().map(|listed| listed.get().xid).collect();
        for (xid, fate) in
            xids.into_iter().map(|xid| (xid, commit::fate(xid))).filter(|(_, fate)| *fate != Fate::Running)
        {
            let guard = self.prepared_lock.exclusive();
            let list = self.prepared(&guard);
            let Some(place) = list.iter().find(|listed| listed.get().xid == xid) else { continue };
            let Prepared { slots, slot_count, .. } = place.replace(list[list.len() - 1].get());
            if fate == Fate::Committed {
                slots[..slot_count.into()].iter().for_each(|slot| self.touch(*slot));
            }
            self.prepared_count.fetch_sub(1, SeqCst);
        }
    }
}
