//! Running a query read-only, in a subtransaction that is always rolled back.

use std::ffi::CStr;
use std::ptr;

use super::analysis::Analysis;
use super::collector::Effects;
use super::footprint::Traits;
use super::observe::{self, Observation};
use super::params::Params;
use super::rows::{Builder, Rows};
use super::statement::Statement;
use crate::fault::Fault;
use crate::pg::tuple::{Descriptor, Slot};
use crate::pg::{Error, compat, datum, error, ffi, sys, xact};

pub struct Run {
    pub rows: Result<Rows, Error>,
    /// Present if the query has opaque functions and got as far as planning.
    pub observation: Option<Observation>,
}

/// Takes a new snapshot under READ COMMITTED. Rows beyond `memory_bytes` go to a tuplestore.
pub fn run(text: &[u8], analysis: &Analysis, params: &Params, memory_bytes: usize) -> Run {
    let text = datum::c_string(text);
    // A plain statement that is too large is better run by itself, when its rows are streamed.
    let mut builder = Builder::new(memory_bytes, !analysis.is_plain);
    let (outcome, observed) = observe::watched(|| xact::sandboxed(|| execute(&text, analysis, params, &mut builder)));
    let (observation, refusal) = observed.unzip();
    let is_tied = analysis.is_plain
        && observation.as_ref().is_some_and(|seen| seen.footprint.traits.contains(Traits::CONNECTION));
    let rows = match (outcome, refusal.flatten().or(is_tied.then_some(Fault::TiedToConnection))) {
        (Err(error), _) => Err(error.within(&text)),
        (Ok(()), Some(refusal)) => Err(refusal.into_error()),
        (Ok(()), None) => Ok(builder.finish().described_as(&analysis.columns)),
    };
    Run { rows, observation }
}

fn execute(text: &CStr, analysis: &Analysis, params: &Params, builder: &mut Builder) {
    // Parsed afresh: its locks have been released since, and a literal may say 'now'.
    let query = Statement::parse(text).rewrite(&mut analysis.param_types.clone());
    let is_opaque = analysis.footprint.traits.contains(Traits::OPAQUE);
    let params = params.to_list();
    let options = if is_opaque { 0 } else { sys::CURSOR_OPT_PARALLEL_OK as i32 };
    // SAFETY: a rewritten query with its parameters; the rollback takes the snapshot away.
    let mut plan_and_run = || unsafe {
        let plan = ffi::pg_plan_query(query.as_ptr(), text.as_ptr(), options, params);
        // As for any statement, the snapshot is taken once the locks are held.
        sys::PushActiveSnapshot(sys::GetTransactionSnapshot());
        run_into(builder, plan, text, params);
    };
    // A plain statement that is refused runs by itself, and so loses no effect.
    let effects = if analysis.is_plain { Effects::Refused } else { Effects::Undone };
    if is_opaque { observe::watch(effects, plan_and_run) } else { plan_and_run() }
}

/// # Safety
/// `plan` is a `SELECT` of `text` that takes `params`.
unsafe fn run_into(builder: &mut Builder, plan: *mut sys::PlannedStmt, text: &CStr, params: sys::ParamListInfo) {
    let callbacks = sys::DestReceiver {
        receiveSlot: Some(receive),
        rStartup: Some(start),
        rShutdown: Some(ignore),
        rDestroy: Some(ignore),
        mydest: sys::CommandDest::DestTuplestore,
    };
    let mut receiver = Receiver { callbacks, builder };
    // SAFETY: the executor's usual sequence, and the receiver outlives it.
    unsafe {
        let (snapshot, destination) = (sys::GetActiveSnapshot(), (&raw mut receiver).cast());
        let running = sys::CreateQueryDesc(
            plan,
            text.as_ptr(),
            snapshot,
            ptr::null_mut(),
            destination,
            params,
            ptr::null_mut(),
            0,
        );
        ffi::ExecutorStart(running, 0);
        compat::run_executor(running);
        ffi::ExecutorFinish(running);
        ffi::ExecutorEnd(running);
        sys::FreeQueryDesc(running);
    }
}

#[repr(C)]
struct Receiver<'a> {
    callbacks: sys::DestReceiver,
    builder: &'a mut Builder,
}

unsafe extern "C-unwind" fn start(receiver: *mut sys::DestReceiver, _: i32, descriptor: sys::TupleDesc) {
    // SAFETY: the receiver made above, and the executor's descriptor.
    unsafe { error::boundary(|| (*receiver.cast::<Receiver>()).builder.start(Descriptor::borrowed(descriptor))) }
}

unsafe extern "C-unwind" fn receive(slot: *mut sys::TupleTableSlot, receiver: *mut sys::DestReceiver) -> bool {
    // SAFETY: the receiver made above, and the executor's slot.
    unsafe { error::boundary(|| (*receiver.cast::<Receiver>()).builder.push(Slot::borrowed(slot))) };
    true
}

extern "C-unwind" fn ignore(_: *mut sys::DestReceiver) {}
