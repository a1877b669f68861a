//! Standing in front of the planner.

use std::ffi::{c_char, c_int};

use super::sys;

pub type Planner =
    unsafe extern "C-unwind" fn(*mut sys::Query, *const c_char, c_int, sys::ParamListInfo) -> *mut sys::PlannedStmt;

/// Has `hook` called in the planner's place, and returns what it is to call in turn. That has no Rust
/// handler in place, so other statements' errors pass untouched.
pub fn intercept(hook: Planner) -> Planner {
    unsafe extern "C-unwind" {
        fn standard_planner(
            query: *mut sys::Query,
            text: *const c_char,
            options: c_int,
            params: sys::ParamListInfo,
        ) -> *mut sys::PlannedStmt;
    }
    // SAFETY: PostgreSQL's hook variable.
    unsafe { super::hooks::install(&raw mut sys::planner_hook, hook) }.unwrap_or(standard_planner)
}
