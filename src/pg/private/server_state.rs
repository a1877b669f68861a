//! Single words of the server's own state.

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use super::raw;
use crate::pg::lwlock::LwLock;
use crate::pg::{compat, sys};

/// How many transactions that wrote have ended. This relies on the count going up under the lock
/// that snapshots take, so that it changes in the same instant as a commit becomes visible.
#[inline]
pub fn ended_transactions() -> u64 {
    // SAFETY: one aligned word of shared memory that every backend has.
    unsafe { AtomicU64::from_ptr(compat::completion_count()).load(SeqCst) }
}

/// Whether a backend or its parallel workers may be waiting for a lock. This is only a hint, which
/// spares a look at the whole lock table.
pub fn may_be_waiting(pid: i32) -> bool {
    // SAFETY: a PGPROC is never freed.
    unsafe {
        let backend = sys::BackendPidGetProc(pid);
        let is_idle = || (&raw const (*backend).waitLock).read_volatile().is_null();
        let is_alone = || (&raw const (*backend).lockGroupLeader).read_volatile().is_null();
        !(backend.is_null() || (is_idle() && is_alone()))
    }
}

/// The lock under which add-ins set up their shared memory.
pub fn add_in_lock() -> &'static LwLock<()> {
    // SAFETY: the server's header gives its place in the array.
    unsafe { &*sys::MainLWLockArray.add(raw::ADDIN_SHMEM_INIT_LOCK).cast() }
}

/// Has a portal's cached plan made again at its next use, as an invalidation message may at any time.
///
/// # Safety
/// `portal` is null or valid.
pub unsafe fn invalidate_plan_of(portal: *const sys::PortalData) {
    // SAFETY: the caller's promise.
    if let Some(plan) = unsafe { portal.as_ref().and_then(|portal| portal.cplan.as_mut()) } {
        plan.is_valid = false;
    }
}

/// Tells this backend's callbacks that any row of a system cache may have changed.
pub fn pretend_change(cache: crate::pg::catalog::Cache) {
    // SAFETY: an invalidation message may do the same at any time.
    unsafe { sys::CallSyscacheCallbacks(cache as i32, 0) }
}

/// Holds back conflicts with recovery until it is dropped. This relies on their coming by SIGUSR1.
pub struct HeldConflicts(());

impl HeldConflicts {
    pub fn new() -> Self {
        Self::change_mask(libc::sigaddset);
        Self(())
    }

    fn change_mask(edit: unsafe extern "C" fn(*mut libc::sigset_t, i32) -> i32) {
        // SAFETY: an initialized set. It is the one that a rollback sets the signal mask to.
        unsafe {
            edit(&raw mut raw::UnBlockSig, libc::SIGUSR1);
            libc::sigprocmask(libc::SIG_SETMASK, &raw const raw::UnBlockSig, std::ptr::null_mut());
        }
    }
}

impl Drop for HeldConflicts {
    fn drop(&mut self) {
        Self::change_mask(libc::sigdelset);
    }
}
