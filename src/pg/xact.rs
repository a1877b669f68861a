//! The current transaction.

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

unsafe extern "C-unwind" {
    fn GetUserIdAndSecContext(role: *mut Oid, flags: *mut i32);
    fn GetTopTransactionIdIfAny() -> sys::TransactionId;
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
pub fn has_fixed_snapshot() -> bool {
    // SAFETY: a backend has one thread.
    unsafe { sys::XactIsoLevel >= sys::XACT_REPEATABLE_READ as i32 }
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

/// Whether this transaction began with an earlier statement.
pub fn has_run_statements() -> bool {
    // SAFETY: no preconditions.
    unsafe { sys::GetCurrentStatementStartTimestamp() != sys::GetCurrentTransactionStartTimestamp() }
}

/// Which transactions had ended at one moment, in ids that do not wrap.
#[derive(Clone, Default)]
pub struct Horizon {
    /// This id and all later ones had not ended.
    pub next: u64,
    /// Earlier ones that had not, our own included, in ascending order.
    pub running: Vec<u64>,
}

impl Horizon {
    pub fn now() -> Self {
        // SAFETY: the snapshot's arrays are read before anything can take another.
        unsafe {
            let snapshot = &*sys::GetLatestSnapshot();
            let newest = sys::ReadNextFullTransactionId().value;
            let widen = |id: sys::TransactionId| newest - u64::from((newest as u32).wrapping_sub(id.into()));
            // A standby keeps every running id among the subtransactions.
            let (ids, count) = match snapshot.takenDuringRecovery {
                true => (snapshot.subxip, snapshot.subxcnt as usize),
                false => (snapshot.xip, snapshot.xcnt as usize),
            };
            let next = widen(snapshot.xmax);
            let own = has_id().then(|| GetTopTransactionIdIfAny());
            let mut running: Vec<u64> =
                (0..count).map(|i| *ids.add(i)).chain(own).map(widen).filter(|id| *id < next).collect();
            running.sort_unstable();
            Self { next, running }
        }
    }

    /// A snapshot lists only ids below the newest that has ended. This lists all that may be running.
    pub fn including_newest() -> Self {
        let mut this = Self::now();
        // SAFETY: no preconditions.
        let newest = unsafe { sys::ReadNextFullTransactionId().value };
        this.running.extend(std::mem::replace(&mut this.next, newest)..newest);
        this
    }

    pub fn has_ended(&self, id: u64) -> bool {
        id < self.next && self.running.binary_search(&id).is_err()
    }
}
