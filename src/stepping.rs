//! Lets a test stop a miss between its steps, to interleave backends and fail them where it likes.
//!
//! With `pg_stampede.debug_steps` on, a backend that reaches its n-th step shows the step's name as
//! its `application_name` and waits for the advisory lock `(its pid, n)`, which the test holds.

/// Never call it under a lightweight lock.
#[cfg(feature = "test_hooks")]
pub fn step(name: &std::ffi::CStr) {
    use crate::pg::{Local, error, lock, process};

    static STEPS_TAKEN: Local<i32> = Local::new(0);

    if crate::config::debug_steps() && !process::is_worker() && !error::is_unrecovered() {
        process::report_name(name);
        lock::pass_application_lock(process::pid(), STEPS_TAKEN.replace(STEPS_TAKEN.get() + 1));
    }
}

#[cfg(not(feature = "test_hooks"))]
pub fn step(_: &std::ffi::CStr) {}
