//! The last resort when memory runs out.
//!
//! Whatever grows with a user's data reserves its memory first, and fails with an error. Any other
//! allocation that fails would abort the process, and the postmaster would restart the server.

use std::alloc::{GlobalAlloc, Layout, System};

use super::{Local, sys};

struct Allocator;

#[cfg_attr(not(test), global_allocator)]
#[cfg_attr(test, expect(dead_code, reason = "a test program has no server to report to"))]
static ALLOCATOR: Allocator = Allocator;

// SAFETY: the system's allocator, except that a failure may end the process without unwinding.
unsafe impl GlobalAlloc for Allocator {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promise.
        checked(unsafe { System.alloc(layout) })
    }

    #[inline]
    unsafe fn realloc(&self, old: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: the caller's promise.
        checked(unsafe { System.realloc(old, layout, size) })
    }

    #[inline]
    unsafe fn dealloc(&self, old: *mut u8, layout: Layout) {
        // SAFETY: the caller's promise.
        unsafe { System.dealloc(old, layout) }
    }
}

/// An allocation that fails now is reported to its caller.
static MAY_FAIL: Local<bool> = Local::new(false);

/// Runs a `try_reserve`.
#[inline]
pub(super) fn fallibly<T>(reserve: impl FnOnce() -> T) -> T {
    MAY_FAIL.with(true, reserve)
}

#[inline]
fn checked(memory: *mut u8) -> *mut u8 {
    if memory.is_null() && !MAY_FAIL.get() {
        end_connection();
    }
    memory
}

/// An allocator must not unwind, so this cannot be an ERROR.
#[cold]
fn end_connection() {
    let mut report = sys::ErrorData {
        elevel: sys::FATAL as i32,
        sqlerrcode: pgrx::PgSqlErrorCode::ERRCODE_OUT_OF_MEMORY as i32,
        message: c"out of memory".as_ptr().cast_mut(),
        filename: c"allocator.rs".as_ptr(),
        ..Default::default()
    };
    // SAFETY: a FATAL error exits the process, whose exit callbacks take our locks again.
    unsafe {
        sys::LWLockReleaseAll();
        super::private::raw::ThrowErrorData(&mut report);
    }
}
