//! Running the stand-in plan.

use std::ffi::{CStr, c_int};
use std::ptr;

use super::admission::{self, Admission};
use super::{plan, route, statement};
use crate::engine::{self, LastCall, Status};
use crate::pg::executor::{Execution, ParamList};
use crate::pg::output::ClientOutput;
use crate::pg::tuple::{Descriptor, Slot};
use crate::pg::{datum, error, memory, snapshot, sys, xact};
use crate::request::Request;
use crate::result::{Answer, Rows, Stream};
use crate::store::Form;

/// Lives in the query's memory.
#[repr(C)]
struct State {
    node: sys::CustomScanState,
    /// Null until the node first runs. The query's memory owns it, since an error ends the query without a word.
    source: *mut Source,
    outcome: Option<LastCall>,
}

/// With neither part, the client has all the rows already.
#[derive(Default)]
struct Source {
    rows: Option<Stream<'static>>,
    /// Gives the rows after those, of a statement that is not being kept.
    rest: Option<Execution>,
}

struct Methods(sys::CustomExecMethods);

// SAFETY: constant, and points to constants only.
unsafe impl Sync for Methods {}

static METHODS: Methods = Methods(sys::CustomExecMethods {
    CustomName: plan::NAME.as_ptr(),
    BeginCustomScan: Some(begin),
    ExecCustomScan: Some(next),
    EndCustomScan: Some(end),
    ReScanCustomScan: Some(end),
    ExplainCustomScan: Some(explain),
    // SAFETY: the other callbacks are optional, and zero means none.
    ..unsafe { std::mem::zeroed() }
});

pub unsafe extern "C-unwind" fn create(_: *mut sys::CustomScan) -> *mut sys::Node {
    let mut node = sys::CustomScanState { methods: &METHODS.0, ..Default::default() };
    node.ss.ps.type_ = sys::NodeTag::T_CustomScanState;
    // SAFETY: this frame has nothing to drop.
    unsafe { error::boundary(|| memory::boxed(State { node, source: ptr::null_mut(), outcome: None }).cast()) }
}

unsafe extern "C-unwind" fn begin(node: *mut sys::CustomScanState, executor: *mut sys::EState, flags: c_int) {
    // SAFETY: the node is the top of its stand-in, which outlives it; this frame has nothing to drop.
    unsafe {
        let sys::EState { es_plannedstmt: planned, es_sourceText: source, es_param_list_info: params, .. } = *executor;
        (*node).ss.ps.ps_ResultTupleDesc = error::boundary(|| {
            if flags & sys::EXEC_FLAG_EXPLAIN_ONLY as c_int != 0 {
                let (source, params) = (CStr::from_ptr(source), ParamList::borrowed(params));
                Execution::check(plan::real_plan(planned, source, params), source, params);
            }
            plan::row_type(planned).as_ptr()
        })
    }
}

unsafe extern "C-unwind" fn next(node: *mut sys::CustomScanState) -> *mut sys::TupleTableSlot {
    // SAFETY: the state that `create` made; this frame has nothing to drop.
    unsafe {
        error::boundary(|| {
            let state = &mut *node.cast::<State>();
            if state.source.is_null() {
                memory::in_context((*state.node.ss.ps.state).es_query_cxt, || state.fetch());
            }
            let Source { rows, rest } = &mut *state.source;
            let row = rows.as_mut().and_then(Stream::next).or_else(|| rest.as_mut()?.next());
            row.map_or(ptr::null_mut(), Slot::as_ptr)
        })
    }
}

unsafe extern "C-unwind" fn end(node: *mut sys::CustomScanState) {
    // SAFETY: the state that `create` made; this frame has nothing to drop.
    unsafe {
        error::boundary(|| {
            let Source { rows, rest } =
                std::mem::take(&mut (*node.cast::<State>()).source).as_mut().map(std::mem::take).unwrap_or_default();
            rows.into_iter().for_each(Stream::close);
            rest.into_iter().for_each(Execution::end);
        });
    }
}

unsafe extern "C-unwind" fn explain(
    node: *mut sys::CustomScanState,
    _: *mut sys::List,
    output: *mut sys::ExplainState,
) {
    // SAFETY: the state that `create` made, and valid C strings; this frame has nothing to drop.
    unsafe {
        error::boundary(|| {
            let Some(LastCall { status, reason, age_us }) = (*node.cast::<State>()).outcome else { return };
            let show = |label: &CStr, text: &[u8]| {
                sys::ExplainPropertyText(label.as_ptr(), datum::c_string(text).as_ptr(), output)
            };
            show(c"Cache Status", status.name().as_bytes());
            reason.inspect(|reason| show(c"Cache Reason", &engine::describe(*reason)));
            sys::ExplainPropertyFloat(c"Cache Age".as_ptr(), c"ms".as_ptr(), age_us as f64 / 1000.0, 3, output);
        });
    }
}

impl State {
    /// # Safety
    /// The node is running.
    unsafe fn fetch(&mut self) {
        // SAFETY: the caller's promise.
        unsafe {
            let executor = &*self.node.ss.ps.state;
            let (source, params) = (CStr::from_ptr(executor.es_sourceText), executor.es_param_list_info);
            let descriptor = Descriptor::borrowed(self.node.ss.ps.ps_ResultTupleDesc);
            let statement = statement::at(source, plan::place(executor.es_plannedstmt));
            let output = ClientOutput::of_node(&self.node.ss.ps);
            let read = |request: &Request<'_>| {
                // What the transaction has written since the statement started is not for it to see.
                let is_admitted =
                    !xact::has_id() || matches!(admission::admit(request, false, true), Admission::Granted);
                is_admitted.then(|| engine::read(request, Form::Rows, output))
            };
            let planned = executor.es_plannedstmt;
            let answer =
                statement.as_ref().and_then(|statement| route::with_request(statement, planned, source, params, read)?);
            self.outcome = engine::last_call();
            let was_served = answer.is_some() && self.outcome.is_some_and(|outcome| outcome.status != Status::Bypass);
            statement.inspect(|statement| statement.was_served.set(was_served));
            let stream = |mut rows: Rows| Some(rows.stream(Slot::in_current_context(descriptor)));
            self.source = memory::owned_by_context(match answer {
                Some(Answer::Sent) => Source::default(),
                Some(Answer::Rows(rows)) => Source { rows: stream(rows), rest: None },
                Some(Answer::Begun(rows, rest)) => Source { rows: stream(rows), rest: Some(rest) },
                _ => {
                    let params = ParamList::borrowed(params);
                    let plan = plan::real_plan(planned, source, params);
                    let _snapshot = snapshot::push_retaken();
                    Source { rows: None, rest: Some(Execution::start(plan, source, params)) }
                }
            });
        }
    }
}
