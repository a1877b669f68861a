//! Snapshots: which transactions a statement sees.

use super::{sys, xact};

/// Runs `body` with a snapshot taken now, or with the transaction's own where that has one.
pub fn with_new<T>(body: impl FnOnce() -> T) -> T {
    // SAFETY: called inside a transaction. After an error, the abort pops the snapshot.
    unsafe {
        sys::PushActiveSnapshot(sys::GetTransactionSnapshot());
        let result = body();
        sys::PopActiveSnapshot();
        result
    }
}

/// Like [`with_new`], but sees no more of this transaction's own writes than the running statement does.
pub fn with_retaken<T>(body: impl FnOnce() -> T) -> T {
    // SAFETY: a statement is running, so there is an active snapshot.
    unsafe {
        push_retaken((*sys::GetActiveSnapshot()).curcid);
        let result = body();
        sys::PopActiveSnapshot();
        result
    }
}

/// Replaces the running statement's snapshot in the same way. That is for a statement which has
/// taken locks since its snapshot, because TRUNCATE ignores snapshots.
pub fn retake_active() {
    // SAFETY: a statement is running, so there is an active snapshot.
    unsafe {
        let command = (*sys::GetActiveSnapshot()).curcid;
        sys::PopActiveSnapshot();
        push_retaken(command);
    }
}

unsafe fn push_retaken(command: sys::CommandId) {
    // SAFETY: the new snapshot is a copy.
    unsafe {
        sys::PushCopiedSnapshot(sys::GetTransactionSnapshot());
        (*sys::GetActiveSnapshot()).curcid = command;
    }
}

/// Whether a snapshot that this backend holds or will take could miss the transaction that wrote a row.
pub fn is_recent(writer: sys::TransactionId) -> bool {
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
