//! Snapshots: which transactions a statement sees.

use super::{Local, sys, xact};

/// The active snapshot, until it is dropped. Drop them in the reverse order of their making.
pub struct Pushed(());

impl Drop for Pushed {
    fn drop(&mut self) {
        // After an error, the abort pops it.
        if !std::thread::panicking() {
            // SAFETY: it was pushed when this was made.
            unsafe { sys::PopActiveSnapshot() }
        }
    }
}

/// Takes a snapshot now, or the transaction's own where that has one.
pub fn push_new() -> Pushed {
    // SAFETY: called inside a transaction.
    unsafe { sys::PushActiveSnapshot(sys::GetTransactionSnapshot()) };
    Pushed(())
}

/// Like [`push_new`], but sees no more of this transaction's own writes than the running statement does.
pub fn push_retaken() -> Pushed {
    // SAFETY: a statement is running, so there is an active snapshot.
    unsafe { push_for_command((*sys::GetActiveSnapshot()).curcid) };
    Pushed(())
}

/// Replaces the running statement's snapshot in the same way. That is for a statement which has
/// taken locks since its snapshot, because TRUNCATE ignores snapshots.
pub fn retake_active() {
    // SAFETY: a statement is running, so there is an active snapshot.
    unsafe {
        let command = (*sys::GetActiveSnapshot()).curcid;
        sys::PopActiveSnapshot();
        push_for_command(command);
    }
}

unsafe fn push_for_command(command: sys::CommandId) {
    // SAFETY: the new snapshot is a copy.
    unsafe {
        sys::PushCopiedSnapshot(sys::GetTransactionSnapshot());
        (*sys::GetActiveSnapshot()).curcid = command;
    }
}

/// The highest that [`is_recent`] has gone by.
static HIGHEST_XMIN: Local<u64> = Local::new(0);

/// Whether the transaction has imported a snapshot so old that earlier answers of [`is_recent`] do not hold for it.
pub fn is_from_the_past() -> bool {
    // SAFETY: a backend has one thread.
    widen(unsafe { sys::TransactionXmin }, Snapshot::next_id()) < HIGHEST_XMIN.get()
}

/// Whether a snapshot that this backend holds or will take could miss the transaction that wrote a row.
pub fn is_recent(writer: sys::TransactionId) -> bool {
    // SAFETY: a backend has one thread.
    let (xmin, highest) = (unsafe { sys::TransactionXmin }, HIGHEST_XMIN.get());
    if u32::from(xmin) != highest as u32 {
        HIGHEST_XMIN.set(highest.max(widen(xmin, Snapshot::next_id())));
    }
    // SAFETY: no preconditions. A frozen row keeps an id that may seem to lie in the future.
    unsafe {
        let next = || (sys::ReadNextFullTransactionId().value as u32).into();
        !sys::TransactionIdPrecedes(writer, sys::TransactionXmin) && sys::TransactionIdPrecedes(writer, next())
    }
}

/// Whether `writer` has committed, but too late for the active snapshot.
pub fn misses(writer: sys::TransactionId) -> bool {
    // SAFETY: there is an active snapshot, and a recent transaction's status is still known.
    is_recent(writer)
        && !xact::is_current(writer)
        && unsafe { sys::XidInMVCCSnapshot(writer, sys::GetActiveSnapshot()) && sys::TransactionIdDidCommit(writer) }
}

/// The active snapshot sees every transaction with a lower id that has committed by now.
pub fn first_missed_commit() -> u64 {
    // SAFETY: a statement is running, so there is an active snapshot.
    let Snapshot { next, running } = Snapshot::of(unsafe { &*sys::GetActiveSnapshot() });
    // SAFETY: the status of a transaction that a snapshot lists is still known.
    running.into_iter().find(|id| unsafe { sys::TransactionIdDidCommit((*id as u32).into()) }).unwrap_or(next)
}

/// The id that does not wrap, for a transaction that is no later than `newest`.
pub fn widen(id: sys::TransactionId, newest: u64) -> u64 {
    newest.wrapping_sub((newest as u32).wrapping_sub(id.into()).into())
}

/// Which transactions had ended at one moment, in ids that do not wrap.
#[derive(Clone, Default)]
pub struct Snapshot {
    /// This id and all later ones had not ended.
    pub next: u64,
    /// Earlier ones that had not, our own included, in ascending order.
    pub running: Vec<u64>,
}

impl Snapshot {
    /// The id that the next transaction will get.
    pub fn next_id() -> u64 {
        // SAFETY: no preconditions.
        unsafe { sys::ReadNextFullTransactionId().value }
    }

    pub fn now() -> Self {
        // SAFETY: the snapshot is read before anything can take another.
        unsafe { Self::of(&*sys::GetLatestSnapshot()) }
    }

    fn of(snapshot: &sys::SnapshotData) -> Self {
        let newest = Self::next_id();
        let widen = |id| widen(id, newest);
        // A standby keeps every running id among the subtransactions.
        let (ids, count) = match snapshot.takenDuringRecovery {
            true => (snapshot.subxip, snapshot.subxcnt as usize),
            false => (snapshot.xip, snapshot.xcnt as usize),
        };
        let next = widen(snapshot.xmax);
        // SAFETY: the array has so many ids.
        let others = (0..count).map(|i| widen(unsafe { *ids.add(i) }));
        let mut running: Vec<u64> = others.chain(xact::has_id().then(xact::id)).filter(|id| *id < next).collect();
        running.sort_unstable();
        Self { next, running }
    }

    /// A snapshot lists only ids below the newest that has ended. This lists all that may be running.
    pub fn including_newest() -> Self {
        let mut this = Self::now();
        let newest = Self::next_id();
        this.running.extend(std::mem::replace(&mut this.next, newest)..newest);
        this
    }

    pub fn has_ended(&self, id: u64) -> bool {
        id < self.next && self.running.binary_search(&id).is_err()
    }
}
