//! Hearing of the warnings that a query sends, and of the errors that its functions catch.

use std::collections::BTreeSet;
use std::ffi::c_void;

use super::private::raw::{CopyErrorData, FreeErrorData, geterrcode};
use super::{error, memory, sys};

#[derive(Default)]
pub struct Reports {
    pub has_warning: bool,
    /// Each one's SQLSTATE, and whether it pointed at a place in a statement.
    pub errors: BTreeSet<([u8; 5], bool)>,
}

struct Listener<'a> {
    reports: &'a mut Reports,
    context: sys::MemoryContext,
}

/// Whether neither the client nor the log wants warnings, so that PostgreSQL does not make them.
#[inline]
pub fn are_warnings_dropped() -> bool {
    // SAFETY: a backend has one thread.
    unsafe { sys::client_min_messages > sys::WARNING as i32 && !sys::message_level_is_interesting(sys::WARNING as i32) }
}

/// Has a worker log the warnings that its caller would have been sent. Only then can [`listen`] hear them.
pub fn log_clients_warnings() {
    // SAFETY: no preconditions.
    if !are_warnings_dropped() && !unsafe { sys::message_level_is_interesting(sys::WARNING as i32) } {
        super::guc::set_local(c"log_min_messages", c"warning");
    }
}

/// Notes in `reports` what is reported while `body` runs, also if it fails.
pub fn listen<T>(reports: &mut Reports, body: impl FnOnce() -> T) -> T {
    let mut listener = Listener { reports, context: memory::current_context() };
    // SAFETY: the callback leaves the stack again before it or the listener goes out of scope.
    unsafe {
        let previous = sys::error_context_stack;
        let mut callback =
            sys::ErrorContextCallback { previous, callback: Some(hear), arg: (&raw mut listener).cast() };
        sys::error_context_stack = &raw mut callback;
        let outcome = error::catch(body);
        sys::error_context_stack = previous;
        outcome.unwrap_or_else(|error| error.raise())
    }
}

unsafe extern "C-unwind" fn hear(listener: *mut c_void) {
    // SAFETY: the listener above, while a report is being made; this frame has nothing to drop.
    unsafe {
        let Listener { reports, context } = &mut *listener.cast::<Listener>();
        let code = error::spell(geterrcode());
        // Copying a report on exhausted memory would fail in turn.
        let (level, has_position) = if matches!(&code, b"53200") {
            (sys::PGERROR, false)
        } else {
            let own = sys::MemoryContextSwitchTo(*context);
            let data = CopyErrorData();
            let found = ((*data).elevel as u32, (*data).cursorpos > 0 || (*data).internalpos > 0);
            FreeErrorData(data);
            sys::MemoryContextSwitchTo(own);
            found
        };
        match level {
            sys::WARNING | sys::WARNING_CLIENT_ONLY => reports.has_warning = true,
            sys::PGERROR => _ = reports.errors.insert((code, has_position)),
            _ => {}
        }
    }
}

/// Runs `body` without its notices and warnings, which running the query will give.
pub fn silenced<T>(body: impl FnOnce() -> T) -> T {
    struct Restore(i32, i32);
    impl Drop for Restore {
        fn drop(&mut self) {
            // SAFETY: a backend has one thread.
            unsafe { (sys::client_min_messages, sys::log_min_messages) = (self.0, self.1) }
        }
    }
    // SAFETY: as above.
    let _restore = unsafe {
        let restore = Restore(sys::client_min_messages, sys::log_min_messages);
        sys::client_min_messages = restore.0.max(sys::PGERROR as i32);
        sys::log_min_messages = restore.1.max(sys::PGERROR as i32);
        restore
    };
    body()
}
