//! The current transaction.

use super::private::raw::{GetCurrentTransactionIdIfAny, GetTopTransactionIdIfAny, GetUserIdAndSecContext};
use super::{Oid, clock, sys};

/// Makes the current subtransaction read-only, and lets it see what the transaction has written.
pub fn forbid_writes() {
    // SAFETY: the subtransaction's end restores the mode. On a standby it is set already.
    unsafe { sys::XactReadOnly = true };
    see_own_changes();
}

/// A background worker's transaction. An error ends the worker.
pub fn committed<T>(body: impl FnOnce() -> T) -> T {
    // SAFETY: the worker is connected and in no transaction.
    unsafe {
        sys::SetCurrentStatementStartTimestamp();
        sys::StartTransactionCommand();
        sys::XactIsoLevel = sys::XACT_READ_COMMITTED as i32;
        sys::PushActiveSnapshot(sys::GetTransactionSnapshot());
        let result = body();
        sys::PopActiveSnapshot();
        sys::CommitTransactionCommand();
        result
    }
}

/// The effective role and its security flags.
#[inline]
pub fn user() -> (Oid, i32) {
    let (mut role, mut flags) = (Oid::INVALID, 0);
    // SAFETY: copies two variables and cannot raise.
    unsafe { GetUserIdAndSecContext(&mut role, &mut flags) };
    (role, flags)
}

/// Acts as `role` until the current (sub)transaction is rolled back.
pub fn become_user(role: Oid, flags: i32) {
    // SAFETY: sets two variables.
    unsafe { sys::SetUserIdAndSecContext(role, flags) }
}

#[inline]
pub fn has_id() -> bool {
    // SAFETY: reads one variable and cannot raise.
    unsafe { GetTopTransactionIdIfAny() != sys::InvalidTransactionId }
}

/// The id of the current subtransaction, if it has one.
#[inline]
pub fn current_id() -> sys::TransactionId {
    // SAFETY: reads one variable and cannot raise.
    unsafe { GetCurrentTransactionIdIfAny() }
}

/// The top transaction's id, or zero.
pub fn id() -> u64 {
    // SAFETY: no preconditions.
    unsafe { sys::GetTopFullTransactionIdIfAny().value }
}

/// Whether `id` is this transaction or a subtransaction of it that has not been rolled back.
pub fn is_current(id: sys::TransactionId) -> bool {
    // SAFETY: no preconditions.
    has_id() && unsafe { sys::TransactionIdIsCurrentTransactionId(id) }
}

/// The id of the current subtransaction and of its top transaction, assigned if need be.
pub fn assign_ids() -> (sys::TransactionId, u64) {
    // SAFETY: raises where no id can be assigned.
    unsafe { (sys::GetCurrentTransactionId(), sys::GetTopFullTransactionId().value) }
}

#[inline]
pub fn isolation_level() -> u32 {
    // SAFETY: a backend has one thread.
    unsafe { sys::XactIsoLevel as u32 }
}

pub fn in_parallel_mode() -> bool {
    // SAFETY: no preconditions.
    unsafe { sys::IsInParallelMode() }
}

/// Lets later scans see what this transaction has just written.
pub fn see_own_changes() {
    // SAFETY: called inside a transaction.
    unsafe { sys::CommandCounterIncrement() }
}

pub fn require_writable(command: &std::ffi::CStr) {
    // SAFETY: a valid C string.
    unsafe { sys::PreventCommandIfReadOnly(command.as_ptr()) }
}

pub fn in_recovery() -> bool {
    // SAFETY: no preconditions.
    unsafe { sys::RecoveryInProgress() }
}

pub fn started_at_us() -> i64 {
    // SAFETY: no preconditions.
    clock::from_timestamp(unsafe { sys::GetCurrentTransactionStartTimestamp() })
}

/// When the client's current message arrived.
pub fn message_timestamp() -> sys::TimestampTz {
    // SAFETY: no preconditions.
    unsafe { sys::GetCurrentStatementStartTimestamp() }
}

/// Whether this transaction began with an earlier statement.
pub fn has_run_statements() -> bool {
    // SAFETY: no preconditions.
    unsafe { sys::GetCurrentStatementStartTimestamp() != sys::GetCurrentTransactionStartTimestamp() }
}
