//! Telling a listener what the server parses and runs.

use std::ffi::{c_char, c_int, c_void};

use once_cell::sync::OnceCell;

use super::executor::Plan;
use super::hooks::{self, Planner};
use super::node::Node;
use super::scans::Run;
use super::{Local, Oid, error, sys};

pub enum Event<'tree> {
    /// A statement has been analyzed. The number is the address of its text.
    Analyzed(Node<'tree>, usize),
    /// A utility statement is about to run.
    Utility(Node<'tree>),
    /// A plan is about to run.
    Executing(Plan<'tree>),
    /// A plan has run, and may be run further.
    Executed(Run<'tree>),
    /// An expression that calls this function is about to run.
    Calling(Oid),
    /// The server is looking this function up, to call or to inline it. It may hold a lightweight
    /// lock, so the listener must do no more than take note.
    LookingUp(Oid),
}

static LISTENER: Local<Option<fn(Event)>> = Local::new(None);
/// While this is set, no plan is parallel, since a parallel worker would run its part unseen.
static IS_SERIAL: Local<bool> = Local::new(false);

struct Next {
    analyzed: sys::post_parse_analyze_hook_type,
    planner: Planner,
    access: sys::object_access_hook_type,
    lookup: sys::needs_fmgr_hook_type,
}

static NEXT: OnceCell<Next> = OnceCell::new();

/// Returns the listener that it replaces. A listener always hears of plans that run, and gets the other
/// events once [`hear_functions`] has been called.
pub fn set_listener(listener: Option<fn(Event)>) -> Option<fn(Event)> {
    LISTENER.replace(listener)
}

/// Installs the hooks that only a backend which looks inside functions needs.
pub fn hear_functions() {
    // SAFETY: PostgreSQL's hook variables.
    NEXT.get_or_init(|| unsafe {
        hooks::listen_to_utility(|statement, _| {
            LISTENER.get().map_or((), |listener| listener(Event::Utility(statement)))
        });
        Next {
            analyzed: hooks::install(&raw mut sys::post_parse_analyze_hook, on_analyzed),
            planner: hooks::intercept_planner(on_plan),
            access: hooks::install(&raw mut sys::object_access_hook, on_access),
            lookup: hooks::install(&raw mut sys::needs_fmgr_hook, on_lookup),
        }
    });
}

pub fn forget_plans() {
    // SAFETY: only marks plans as out of date, as any invalidation message may.
    unsafe { sys::ResetPlanCache() }
}

/// Runs `body` so that the listener hears of every statement in the functions that it calls.
pub fn exposing_functions<T>(body: impl FnOnce() -> T) -> T {
    struct Restore(bool);
    impl Drop for Restore {
        fn drop(&mut self) {
            IS_SERIAL.set(self.0);
            // The serial plans must not stay in use.
            forget_plans();
        }
    }
    hear_functions();
    // A plan that a function has kept would run without being analyzed again.
    forget_plans();
    let _restore = Restore(IS_SERIAL.replace(true));
    body()
}

fn next() -> &'static Next {
    NEXT.get().expect("set with the hooks")
}

/// # Safety
/// The calling frame has nothing to drop.
#[inline(always)]
pub(super) unsafe fn tell<'tree>(event: impl FnOnce() -> Option<Event<'tree>>) {
    if let Some(listener) = LISTENER.get() {
        // SAFETY: the caller's promise.
        unsafe { error::boundary_aside(|| event().map(listener)) };
    }
}

unsafe extern "C-unwind" fn on_analyzed(
    state: *mut sys::ParseState,
    query: *mut sys::Query,
    jumble: *mut sys::JumbleState,
) {
    // SAFETY: PostgreSQL's own arguments; this frame has nothing to drop.
    unsafe {
        next().analyzed.inspect(|next| next(state, query, jumble));
        tell(|| Some(Event::Analyzed(Node::new(query)?, (*state).p_sourcetext.addr())));
    }
}

unsafe extern "C-unwind" fn on_plan(
    query: *mut sys::Query,
    text: *const c_char,
    options: c_int,
    params: sys::ParamListInfo,
) -> *mut sys::PlannedStmt {
    let forbidden = if IS_SERIAL.get() { sys::CURSOR_OPT_PARALLEL_OK as c_int } else { 0 };
    // SAFETY: PostgreSQL's own arguments; this frame has nothing to drop.
    unsafe { (next().planner)(query, text, options & !forbidden, params) }
}

unsafe extern "C-unwind" fn on_access(
    access: sys::ObjectAccessType::Type,
    catalog: Oid,
    object: Oid,
    part: c_int,
    argument: *mut c_void,
) {
    // SAFETY: PostgreSQL's own arguments; this frame has nothing to drop.
    unsafe {
        next().access.inspect(|next| next(access, catalog, object, part, argument));
        if access == sys::ObjectAccessType::OAT_FUNCTION_EXECUTE {
            tell(|| Some(Event::Calling(object)));
        }
    }
}

unsafe extern "C-unwind" fn on_lookup(function: Oid) -> bool {
    // SAFETY: PostgreSQL's own argument; this frame has nothing to drop.
    unsafe {
        tell(|| Some(Event::LookingUp(function)));
        next().lookup.is_some_and(|next| next(function))
    }
}
