//! Seeing utility statements before they run.

use std::ffi::c_char;

use once_cell::sync::OnceCell;
use parking_lot::Mutex;

use super::node::Node;
use super::{error, sys};

/// Gets the statement, and whether the client sent it itself.
pub type Listener = fn(Node, bool);

static LISTENERS: Mutex<Vec<Listener>> = Mutex::new(Vec::new());
static PREVIOUS: OnceCell<sys::ProcessUtility_hook_type> = OnceCell::new();

/// Call it as the library is loaded.
pub fn listen(listener: Listener) {
    // SAFETY: a backend has one thread, and the hook is installed once.
    PREVIOUS.get_or_init(|| unsafe { std::ptr::replace(&raw mut sys::ProcessUtility_hook, Some(on_utility)) });
    LISTENERS.lock().push(listener);
}

macro_rules! hook {
    ($planned:ident, $context:ident, ($($argument:ident: $kind:ty),*)) => {
        unsafe extern "C-unwind" fn on_utility($($argument: $kind),*) {
            unsafe extern "C-unwind" {
                fn standard_ProcessUtility($($argument: $kind),*);
            }
            // SAFETY: PostgreSQL's own arguments; this frame has nothing to drop when an error jumps over it.
            unsafe {
                if let Some(statement) = Node::new((*$planned).utilityStmt) {
                    let is_top_level = $context == sys::ProcessUtilityContext::PROCESS_UTILITY_TOPLEVEL;
                    error::boundary(|| {
                        let listeners = LISTENERS.lock().clone();
                        listeners.into_iter().for_each(|listener| listener(statement, is_top_level));
                    });
                }
                PREVIOUS.get().copied().flatten().unwrap_or(standard_ProcessUtility)($($argument),*);
            }
        }
    };
}

hook!(planned, context, (
    planned: *mut sys::PlannedStmt,
    text: *const c_char,
    is_read_only: bool,
    context: sys::ProcessUtilityContext::Type,
    params: sys::ParamListInfo,
    environment: *mut sys::QueryEnvironment,
    destination: *mut sys::DestReceiver,
    completion: *mut sys::QueryCompletion
));
