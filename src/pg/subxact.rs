//! Running something so that its error can be handled, or its effects undone.
//!
//! On a standby, a recovery conflict that meets a subtransaction ends the connection. So a short
//! subtransaction holds conflicts back until it has ended, and a query runs in [`without`] one.

use super::server_state::HeldConflicts;
use super::{Error, Local, error, guc, memory, sys, xact};

/// How long a subtransaction that holds recovery conflicts back may wait for a lock.
const STANDBY_LOCK_WAIT: &std::ffi::CStr = c"100ms";
const STANDBY_LOCK_WAIT_MS: i32 = 100;

/// What becomes of the effects of a body that succeeds.
#[derive(Clone, Copy, PartialEq)]
pub enum Effects {
    Kept,
    Undone,
}

/// Runs `body` in a subtransaction, which an error rolls back.
///
/// If the effects are undone, so are its allocations, and the result must not point to them.
pub fn within<T>(effects: Effects, body: impl FnOnce() -> T) -> Result<T, Error> {
    // SAFETY: the same steps as a PL/pgSQL exception block.
    unsafe {
        let (context, owner) = (sys::CurrentMemoryContext, sys::CurrentResourceOwner);
        sys::BeginInternalSubTransaction(std::ptr::null());
        if effects == Effects::Kept {
            sys::CurrentMemoryContext = context;
        }
        let outcome = error::catch(body);
        if outcome.is_ok() && effects == Effects::Kept {
            sys::ReleaseCurrentSubTransaction();
        } else {
            sys::RollbackAndReleaseCurrentSubTransaction();
            error::IS_UNRECOVERED.set(false);
        }
        (sys::CurrentMemoryContext, sys::CurrentResourceOwner) = (context, owner);
        outcome
    }
}

/// Runs `body` in the transaction itself, where only its settings, its locks and its memory can be undone.
///
/// After an error, the caller may touch no catalog and must raise it: see [`error::is_unrecovered`].
pub fn without<T>(effects: Effects, body: impl FnOnce() -> T) -> Result<T, Error> {
    // SAFETY: after an error, these are the first steps of the abort that is to follow.
    unsafe {
        let (owner, (role, flags), level) = (sys::CurrentResourceOwner, xact::user(), sys::NewGUCNestLevel());
        let outcome = error::catch(|| if effects == Effects::Undone { with_own_resources(body) } else { body() });
        if outcome.is_err() {
            error::IS_UNRECOVERED.set(true);
            suspend_until_abort();
            sys::CurrentResourceOwner = owner;
            sys::SetUserIdAndSecContext(role, flags);
        }
        sys::AtEOXact_GUC(outcome.is_ok() && effects == Effects::Kept, level);
        outcome
    }
}

/// Releases the locks and the memory that `body` has taken. After an error, the abort does.
fn with_own_resources<T>(body: impl FnOnce() -> T) -> T {
    use sys::ResourceReleasePhase::*;
    // SAFETY: the steps that end a subtransaction's resource owner.
    unsafe {
        let outer = sys::CurrentResourceOwner;
        let own = sys::ResourceOwnerCreate(outer, c"pg_stampede".as_ptr());
        sys::CurrentResourceOwner = own;
        let result = memory::Arena::new().enter(body);
        sys::CurrentResourceOwner = outer;
        for phase in [RESOURCE_RELEASE_BEFORE_LOCKS, RESOURCE_RELEASE_LOCKS, RESOURCE_RELEASE_AFTER_LOCKS] {
            sys::ResourceOwnerRelease(own, phase, false, false);
        }
        sys::ResourceOwnerDelete(own);
        result
    }
}

/// The first steps of the abort that follows an unrecovered error. An interrupt must not read the
/// messages of parallel workers whose query has unwound. Raising the error lets interrupts in again.
fn suspend_until_abort() {
    // SAFETY: as `AbortTransaction` begins.
    unsafe {
        sys::InterruptHoldoffCount += 1;
        sys::LWLockReleaseAll();
    }
}

/// Runs short work in a subtransaction and rolls it back.
fn briefly<T>(body: impl FnOnce() -> T) -> Result<T, Error> {
    static IS_HOLDING_CONFLICTS: Local<bool> = Local::new(false);

    if !xact::in_recovery() || IS_HOLDING_CONFLICTS.get() {
        return within(Effects::Undone, body);
    }
    let _held = HeldConflicts::new();
    error::check_for_interrupts();
    IS_HOLDING_CONFLICTS.with(true, || {
        within(Effects::Undone, || {
            if lock_timeout_ms().is_none_or(|timeout_ms| timeout_ms > STANDBY_LOCK_WAIT_MS) {
                guc::set_local(c"lock_timeout", STANDBY_LOCK_WAIT);
            }
            body()
        })
    })
}

fn lock_timeout_ms() -> Option<i32> {
    // SAFETY: a backend has one thread.
    Some(unsafe { sys::LockTimeout }).filter(|timeout_ms| *timeout_ms > 0)
}

/// For work that the cache can do without: an error gives `None`, unless it is a cancellation.
pub fn optional<T>(body: impl FnOnce() -> T) -> Option<T> {
    if error::is_unrecovered() {
        return error::catch(body).inspect_err(|_| suspend_until_abort()).ok();
    }
    match briefly(body) {
        Err(error) if error.is_cancellation() => error.raise(),
        outcome => outcome.ok(),
    }
}

/// Tries `body` and undoes it. Raises an error that says nothing about `body`, such as a deadlock.
/// On a standby, that includes a lock that is not granted soon.
pub fn trial<T>(body: impl FnOnce() -> T) -> Result<T, Error> {
    match briefly(body) {
        Err(error) if error.is_circumstantial() => error.raise(),
        outcome => outcome,
    }
}

/// Runs `body`, read-only, and undoes it. It waits for locks as any statement would, if it `may_wait`.
pub fn read_only_trial<T>(may_wait: bool, mut body: impl FnMut() -> T) -> Result<T, Error> {
    let mut waited_ms = 0;
    loop {
        let outcome = briefly(|| {
            if !may_wait {
                guc::set_local(c"lock_timeout", c"1ms");
            }
            xact::forbid_writes();
            let _snapshot = super::snapshot::push_new();
            body()
        });
        waited_ms += STANDBY_LOCK_WAIT_MS;
        let is_locked = outcome.as_ref().is_err_and(|error| error.is_lock_timeout());
        let has_time = lock_timeout_ms().is_none_or(|timeout_ms| waited_ms < timeout_ms);
        if !(is_locked && may_wait && has_time && xact::in_recovery()) {
            return outcome;
        }
        error::check_for_interrupts();
    }
}
