//! Deciding which plain statements go through the cache, and as what request.

use std::borrow::Cow;
use std::ffi::CStr;
use std::rc::Rc;

use super::admission::{self, Admission};
use super::plan;
use super::statement::{self, Place, Statement};
use crate::analysis::Params;
use crate::config;
use crate::engine::{self, Session};
use crate::fault::Fault;
use crate::pg::executor::{self, ParamList};
use crate::pg::node::Node;
use crate::pg::param::Param;
use crate::pg::server_state::invalidate_plan_of;
use crate::pg::{Local, clock, memory, process, snapshot, sys, xact};
use crate::policy::hint::{Hint, Malformed};
use crate::policy::options::PartialOptions;
use crate::request::Request;
use crate::store::Store;

/// How long the last statement took to plan.
static PLANNING_US: Local<i64> = Local::new(0);
/// The statement that is being timed for `auto_ttl`, its portal and its text's hash.
static TIMED: Local<(*mut sys::QueryDesc, sys::Portal, u64)> = Local::new(NOT_TIMED);
const NOT_TIMED: (*mut sys::QueryDesc, sys::Portal, u64) = (std::ptr::null_mut(), std::ptr::null_mut(), 0);

/// The last utility statement was the client's own `EXECUTE`, or an `EXPLAIN` of one.
static IS_EXECUTING: Local<bool> = Local::new(false);

pub fn note_utility(statement: Node, is_top_level: bool) {
    let explained = statement.get::<sys::ExplainStmt>().and_then(|explain| explain.query()?.get::<sys::Query>());
    let statement = explained.and_then(|query| query.utility()).unwrap_or(statement);
    IS_EXECUTING.set(is_top_level && statement.tag() == sys::NodeTag::T_ExecuteStmt);
}

/// Only what a client sent counts. A function's statements must keep their caller's snapshot.
fn from_client(source: &CStr, place: Place) -> Option<Rc<Statement>> {
    if process::is_worker() || xact::in_parallel_mode() || engine::is_computing() || executor::is_own_statement() {
        return None;
    }
    let is_current = process::client_statement() == Some(source);
    let may_be_prepared = || source.to_bytes().windows(7).any(|word| word.eq_ignore_ascii_case(b"prepare"));
    (is_current || may_be_prepared())
        .then(|| statement::at(source, place))
        .flatten()
        .filter(|found| is_current || found.is_prepared)
}

fn is_slow(session: &Session, statement: &Statement) -> bool {
    session.cache().is_some_and(|cache| cache.store.is_slow(statement.hash))
}

/// # Safety
/// `query` is a rewritten `SELECT` of the statement in `source`.
pub unsafe fn instead_of_planning(
    query: *mut sys::Query,
    source: &CStr,
    options: i32,
) -> Option<*mut sys::PlannedStmt> {
    // SAFETY: the caller's promise.
    let select = unsafe { &*query };
    if !select.rowMarks.is_null() || select.hasModifyingCTE || options & sys::CURSOR_OPT_SCROLL as i32 != 0 {
        return None;
    }
    let statement = from_client(source, Place { start: select.stmt_location, len: select.stmt_len })?;
    let session = Session::if_installed()?;
    let is_likely = match &statement.hint {
        Some(Ok(hint)) => !hint.is_off,
        Some(Err(Malformed(part))) => {
            Fault::MalformedHint(part[..].into()).warn();
            false
        }
        None => config::auto_ttl_us().is_some() && !statement.is_declined() && is_slow(&session, &statement),
    };
    // SAFETY: the caller's promise.
    is_likely.then(|| unsafe { plan::stand_in(query, options) })
}

/// Shows `act` the request that a statement with these parameters makes.
///
/// # Safety
/// `planned` is a stand-in for the statement in `source`, and `params` is null or valid.
pub unsafe fn with_request<T>(
    statement: &Statement,
    planned: *mut sys::PlannedStmt,
    source: &CStr,
    params: sys::ParamListInfo,
    act: impl FnOnce(&Request) -> T,
) -> Option<T> {
    let none = Hint::default();
    let hint = statement.hint.as_ref().map_or(Some(&none), |hint| hint.as_ref().ok()).filter(|hint| !hint.is_off)?;
    let key = &hint.key.as_deref().map_or_else(|| Cow::Owned(config::auto_key()), Cow::Borrowed);
    let rule = Session::if_installed()?.options_for(key);
    let auto = PartialOptions { ttl_us: config::auto_ttl_us(), ..PartialOptions::default() };
    let options = match statement.hint {
        Some(_) => hint.options.or(&rule).or(&auto),
        // Its author never asked for old data.
        None => auto.or(&rule).or(&PartialOptions { invalidate_on_write: Some(true), ..auto }),
    };
    // SAFETY: the caller's promise.
    let params = Params { values: unsafe { Param::from_list(params, statement.param_count) }? };
    let tags = hint.tags.iter().map(Vec::as_slice).collect();
    // SAFETY: the caller's promise.
    let parsed = Some(unsafe { plan::parsed(planned, source, &statement.comments) });
    Some(act(&Request { key, query: &statement.text, parsed, params, tags, scope: hint.scope.as_deref(), options }))
}

/// A statement that runs uncached, and whose duration decides whether it does next time.
pub struct Timing(u64);

/// Gives `query` the plan that it is to run with.
///
/// # Safety
/// `query` is a `SELECT` that is about to be started with `flags`.
pub unsafe fn choose_plan(query: &mut sys::QueryDesc, flags: i32) -> Option<Timing> {
    // SAFETY: the caller's promise.
    unsafe {
        let is_stand_in = plan::is_stand_in(query.plannedstmt);
        let (source, place) =
            (query.sourceText.as_ref().map(|text| CStr::from_ptr(text)), plan::place(query.plannedstmt));
        let only_forward = flags & (sys::EXEC_FLAG_BACKWARD | sys::EXEC_FLAG_REWIND | sys::EXEC_FLAG_MARK) as i32 == 0;
        let statement = source.filter(|_| only_forward).and_then(|source| from_client(source, place));
        let statement = statement.filter(|statement| !statement.is_prepared || IS_EXECUTING.get());
        let route = statement.as_ref().map(|statement| route(statement, query, is_stand_in));
        if is_stand_in && route != Some(Route::Cache) {
            query.plannedstmt =
                plan::real_plan(query.plannedstmt, source.unwrap_or_default(), ParamList::borrowed(query.params))
                    .as_ptr();
            snapshot::retake_active();
            sys::UnregisterSnapshot(std::mem::replace(
                &mut query.snapshot,
                sys::RegisterSnapshot(sys::GetActiveSnapshot()),
            ));
        }
        let runs = flags & sys::EXEC_FLAG_EXPLAIN_ONLY as i32 == 0;
        if runs && route == Some(Route::Cache) && query.instrument_options == 0 {
            query.plannedstmt = plan::stripped(query.plannedstmt);
        }
        statement.filter(|_| runs && route == Some(Route::Timed)).map(|statement| Timing(statement.hash))
    }
}

#[derive(PartialEq)]
enum Route {
    Cache,
    Direct,
    Timed,
}

/// # Safety
/// `query` is about to be started, and is the client's `statement`.
unsafe fn route(statement: &Statement, query: &sys::QueryDesc, is_stand_in: bool) -> Route {
    let is_auto = statement.hint.is_none();
    let Some(session) = Session::if_installed().filter(|session| session.may_read()) else { return Route::Direct };
    if is_auto && config::auto_ttl_us().is_none() {
        return Route::Direct;
    }
    if is_auto && !is_slow(&session, statement) {
        return Route::Timed;
    }
    if !is_stand_in {
        if is_auto && !statement.is_declined() {
            // SAFETY: a backend has one thread.
            unsafe { invalidate_plan_of(sys::ActivePortal) };
        }
        return Route::Direct;
    }
    // SAFETY: the caller's promise.
    let admission = unsafe {
        let admit = |request: &Request| admission::admit(request, is_auto, statement.was_served.get());
        with_request(statement, query.plannedstmt, CStr::from_ptr(query.sourceText), query.params, admit)
    };
    match admission {
        Some(Admission::Granted) => Route::Cache,
        Some(Admission::Never(analysis)) => {
            statement.declined_by.replace(Some(analysis));
            // SAFETY: a backend has one thread.
            unsafe { invalidate_plan_of(sys::ActivePortal) };
            Route::Direct
        }
        Some(Admission::Invalid(fault)) => {
            fault.warn();
            Route::Direct
        }
        _ => Route::Direct,
    }
}

pub fn note_planning(began_at: i64) {
    PLANNING_US.set(clock::now_us() - began_at);
}

impl Timing {
    /// The executor's own timer leaves out the pauses between a client's fetches.
    ///
    /// # Safety
    /// `query` has just been started.
    pub unsafe fn begin(self, query: &mut sys::QueryDesc) {
        if query.totaltime.is_null() {
            // Other extensions share it, and expect it to count everything.
            let everything = sys::InstrumentOption::INSTRUMENT_ALL as i32;
            // SAFETY: the query's memory outlives its timer.
            query.totaltime =
                unsafe { memory::in_context((*query.estate).es_query_cxt, || sys::InstrAlloc(1, everything, false)) };
        }
        // SAFETY: a backend has one thread.
        TIMED.set((query, unsafe { sys::ActivePortal }, self.0));
    }
}

/// A statement that failed was never ended, and `query` may now have its address.
#[inline]
pub fn forget_timing(query: *mut sys::QueryDesc) {
    if is_timed(query) {
        TIMED.set(NOT_TIMED);
    }
}

#[inline]
pub fn is_timed(query: *mut sys::QueryDesc) -> bool {
    TIMED.get().0 == query
}

/// # Safety
/// `query` is about to be ended.
pub unsafe fn note_duration(query: &sys::QueryDesc) {
    let (_, timed_portal, hash) = TIMED.replace(NOT_TIMED);
    // SAFETY: the caller's promise; a portal outlives its query. A client that fetches only the
    // first rows is better off without the cache.
    let (timer, portal) = unsafe { (query.totaltime.as_mut(), timed_portal.as_ref()) };
    let Some(timer) = timer.filter(|_| portal.is_some_and(|portal| portal.atEnd)) else { return };
    // SAFETY: the timer is not running.
    unsafe { sys::InstrEndLoop(timer) };
    let duration_us = (timer.total * 1e6) as i64 + PLANNING_US.replace(0);
    if let Some(store) = Store::if_attached().filter(|_| duration_us >= config::auto_min_duration_us()) {
        store.note_slow(hash);
        // SAFETY: as above.
        unsafe { invalidate_plan_of(timed_portal) };
    }
}
