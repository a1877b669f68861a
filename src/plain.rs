//! Plain `SELECT`s as a second way into the engine.
//!
//! Whether a statement goes through the cache is settled each time it starts to run. The planner
//! gives a statement that is likely to be cached a stand-in, which keeps its query. If it is not
//! cached after all, it gets its real plan then, and runs as it always did.

mod admission;
mod defaults;
mod plan;
mod route;
mod scan;
mod statement;

use std::ffi::{CStr, c_char, c_int};

use once_cell::sync::OnceCell;

pub use defaults::install_hook as install_defaults_hook;

use crate::config;
use crate::pg::hooks::{self, Planner, standard_ExecutorEnd, standard_ExecutorStart};
use crate::pg::{Local, clock, error, sys, xact};
use crate::policy::hint;

struct Previous {
    planner: Planner,
    start: sys::ExecutorStart_hook_type,
    end: sys::ExecutorEnd_hook_type,
}

static PREVIOUS: OnceCell<Previous> = OnceCell::new();

/// Call it while the library is being preloaded.
pub fn install_hooks() {
    // SAFETY: called once, before any statement runs.
    unsafe {
        PREVIOUS.get_or_init(|| Previous {
            planner: hooks::intercept_planner(on_plan),
            start: hooks::install(&raw mut sys::ExecutorStart_hook, on_start),
            end: hooks::install(&raw mut sys::ExecutorEnd_hook, on_end),
        });
    }
    hooks::listen_to_utility(route::note_utility);
    plan::register();
}

/// Each statement of a script is planned with the whole script as its text, which must not be searched each time.
#[inline(never)]
fn once_for_message(text: *const c_char, search: impl FnOnce() -> bool) -> bool {
    static LAST: Local<((*const c_char, i64), bool)> = Local::new(((std::ptr::null(), 0), false));
    let message = (text, xact::message_timestamp());
    if LAST.get().0 != message {
        LAST.set((message, search()));
    }
    LAST.get().1
}

#[cfg_attr(target_os = "linux", unsafe(link_section = ".text.hooks"))]
unsafe extern "C-unwind" fn on_plan(
    query: *mut sys::Query,
    text: *const c_char,
    options: c_int,
    params: sys::ParamListInfo,
) -> *mut sys::PlannedStmt {
    // SAFETY: PostgreSQL's own arguments; this frame has nothing to drop.
    unsafe {
        let planner = PREVIOUS.get().expect("set with the hooks").planner;
        let is_auto = config::auto_ttl_us().is_some();
        if (*query).commandType != sys::CmdType::CMD_SELECT || text.is_null() {
            return planner(query, text, options, params);
        }
        // The server has just run libc's code, so most statements are spared a page of ours.
        let search =
            || !libc::strchr(text, b':'.into()).is_null() && hint::may_occur_in(CStr::from_ptr(text).to_bytes());
        let is_in_script = (*query).stmt_location > 0 && text == sys::debug_query_string;
        if (is_auto || if is_in_script { once_for_message(text, search) } else { search() })
            && let Some(stand_in) =
                error::boundary_aside(|| route::instead_of_planning(query, CStr::from_ptr(text), options))
        {
            return stand_in;
        }
        let began_at = is_auto.then(clock::now_us);
        let planned = planner(query, text, options, params);
        began_at.inspect(|began_at| route::note_planning(*began_at));
        planned
    }
}

#[cfg_attr(target_os = "linux", unsafe(link_section = ".text.hooks"))]
unsafe extern "C-unwind" fn on_start(query: *mut sys::QueryDesc, flags: c_int) {
    // SAFETY: PostgreSQL's own arguments; this frame has nothing to drop.
    unsafe {
        route::forget_timing(query);
        let is_of_interest = (*query).operation == sys::CmdType::CMD_SELECT
            && (config::auto_ttl_us().is_some() || plan::is_stand_in((*query).plannedstmt));
        let to_time =
            if is_of_interest { error::boundary_aside(|| route::choose_plan(&mut *query, flags)) } else { None };
        PREVIOUS.get().and_then(|previous| previous.start).unwrap_or(standard_ExecutorStart)(query, flags);
        if let Some(timing) = to_time {
            error::boundary_aside(|| timing.begin(&mut *query));
        }
    }
}

#[cfg_attr(target_os = "linux", unsafe(link_section = ".text.hooks"))]
unsafe extern "C-unwind" fn on_end(query: *mut sys::QueryDesc) {
    // SAFETY: PostgreSQL's own argument; this frame has nothing to drop.
    unsafe {
        if route::is_timed(query) {
            error::boundary_aside(|| route::note_duration(&*query));
        }
        PREVIOUS.get().and_then(|previous| previous.end).unwrap_or(standard_ExecutorEnd)(query);
    }
}
