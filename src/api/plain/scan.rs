//! Running the stand-in plan.

use std::ffi::{CStr, c_int};
use std::ptr;

use super::{plan, route, statement};
use crate::engine::{self, Admission, Answer, LastCall, Request};
use crate::pg::executor::Execution;
use crate::pg::outlet::Outlet;
use crate::pg::tuple::{Descriptor, Slot};
use crate::pg::{datum, error, memory, sys, xact};
use crate::query::Stream;
use crate::store::Form;

/// Lives in the query's memory and has no destructor, since an error ends the query without a word.
#[repr(C)]
struct State {
    node: sys::CustomScanState,
    source: Option<Source>,
    outcome: Option<LastCall>,
}

enum Source {
    Cache(Stream),
    /// The cache has refused after all.
    Direct(Execution),
    /// The client has all the rows already.
    Sent,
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
    unsafe { error::boundary(|| memory::boxed(State { node, source: None, outcome: None }).cast()) }
}

unsafe extern "C-unwind" fn begin(node: *mut sys::CustomScanState, executor: *mut sys::EState, _: c_int) {
    // SAFETY: the node is the top of its stand-in, which outlives it; this frame has nothing to drop.
    unsafe {
        (*node).ss.ps.ps_ResultTupleDesc = error::boundary(|| plan::row_type((*executor).es_plannedstmt).as_ptr())
    }
}

unsafe extern "C-unwind" fn next(node: *mut sys::CustomScanState) -> *mut sys::TupleTableSlot {
    // SAFETY: the state that `create` made; this frame has nothing to drop.
    unsafe {
        error::boundary(|| {
            let state = &mut *node.cast::<State>();
            if state.source.is_none() {
                memory::in_context((*state.node.ss.ps.state).es_query_cxt, || state.fetch());
            }
            let row = match &mut state.source {
                Some(Source::Cache(stream)) => stream.next(),
                Some(Source::Direct(execution)) => execution.next(),
                Some(Source::Sent) | None => None,
            };
            row.map_or(ptr::null_mut(), Slot::as_ptr)
        })
    }
}

unsafe extern "C-unwind" fn end(node: *mut sys::CustomScanState) {
    // SAFETY: the state that `create` made; this frame has nothing to drop.
    unsafe {
        error::boundary(|| match (*node.cast::<State>()).source.take() {
            Some(Source::Cache(stream)) => stream.close(),
            Some(Source::Direct(execution)) => execution.end(),
            Some(Source::Sent) | None => {}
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
            let show = |label: &CStr, text: &str| {
                sys::ExplainPropertyText(label.as_ptr(), datum::c_string(text.as_bytes()).as_ptr(), output)
            };
            show(c"Cache Status", status.name());
            reason.inspect(|reason| show(c"Cache Reason", &reason.to_string()));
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
            let outlet = Outlet::of_node(&self.node.ss.ps);
            let read = |request: &Request<'_>| {
                // What the transaction has written since the statement started is not for it to see.
                let is_admitted = !xact::has_id() || matches!(engine::admit(request, false, true), Admission::Granted);
                is_admitted.then(|| error::catch(|| engine::read(request, Form::Rows, outlet)))
            };
            let answer = match statement.as_ref().and_then(|statement| route::with_request(statement, params, read)?) {
                Some(Err(error)) if !engine::note_refusal(&error) => error.raise(),
                outcome => outcome.and_then(Result::ok),
            };
            statement.inspect(|statement| statement.was_served.set(answer.is_some()));
            self.outcome = engine::last_call();
            self.source = Some(match answer {
                Some(Answer::Sent) => Source::Sent,
                Some(Answer::Rows(rows)) if rows.fit(descriptor) => Source::Cache(rows.into_stream(descriptor)),
                _ => {
                    let plan = plan::real_plan(executor.es_plannedstmt, source.as_ptr(), params);
                    Source::Direct(Execution::start(plan, source.as_ptr(), params))
                }
            });
        }
    }
}
