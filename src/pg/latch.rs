//! Sleeping until another process gives a signal. Every sleep can be cancelled.

use std::cell::UnsafeCell;
use std::ffi::CStr;

use super::{clock, compat, error, sys};

/// A condition variable in shared memory.
#[repr(transparent)]
pub struct ConditionVariable(UnsafeCell<sys::ConditionVariable>);

impl ConditionVariable {
    /// # Safety
    /// No other process can reach the signal yet.
    pub unsafe fn initialize(&self) {
        // SAFETY: the caller's promise.
        unsafe { sys::ConditionVariableInit(self.0.get()) }
    }

    pub fn broadcast(&self) {
        // SAFETY: an initialized variable.
        unsafe { sys::ConditionVariableBroadcast(self.0.get()) }
    }

    pub fn wake_one(&self) {
        // SAFETY: an initialized variable.
        unsafe { sys::ConditionVariableSignal(self.0.get()) }
    }

    /// Sleeps until `poll` gives a value or the clock reaches `until_us`.
    pub fn wait_for<T>(&self, event: &CStr, until_us: i64, mut poll: impl FnMut() -> Option<T>) -> Option<T> {
        let event = compat::wait_event(event);
        // SAFETY: an initialized variable. After an error, the rollback cancels the sleep.
        unsafe {
            sys::ConditionVariablePrepareToSleep(self.0.get());
            let found = loop {
                let (found, left_us) = (poll(), until_us - clock::now_us());
                if found.is_some() || left_us <= 0 {
                    break found;
                }
                sys::ConditionVariableTimedSleep(self.0.get(), (left_us + 999) / 1000, event);
            };
            sys::ConditionVariableCancelSleep();
            found
        }
    }
}

/// Sleeps for `duration_ms`, or until this process's latch is set.
pub fn nap(event: &CStr, duration_ms: i64) {
    let wake_on = sys::WL_LATCH_SET | sys::WL_TIMEOUT | sys::WL_EXIT_ON_PM_DEATH;
    // SAFETY: the process's own latch.
    unsafe {
        sys::WaitLatch(sys::MyLatch, wake_on as i32, duration_ms, compat::wait_event(event));
        sys::ResetLatch(sys::MyLatch);
    }
    error::check_for_interrupts();
}
