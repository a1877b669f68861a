//! Lets a test stop a miss between its steps, to interleave backends and fail them where it likes.
//!
//! With `pg_stampede.debug_steps` on, a backend that reaches its n-th step shows the step's name as
//! its `application_name` and waits for the advisory lock `(its pid, n)`, which the test holds.

use std::ffi::CStr;
use std::sync::atomic::{AtomicI32, Ordering::Relaxed};

use crate::config;
use crate::pg::{lock, process};

static STEPS_TAKEN: AtomicI32 = AtomicI32::new(0);

/// Never call it under a lightweight lock.
pub fn step(name: &CStr) {
    if config::debug_steps() && !process::is_worker() && !crate::pg::error::is_unrecovered() {
        process::report_name(name);
        lock::pass_application_lock(process::pid(), STEPS_TAKEN.fetch_add(1, Relaxed));
    }
}
