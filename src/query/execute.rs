//! Running a query read-only, in a subtransaction that is always rolled back.

use std::ptr;

use super::analysis::Analysis;
use super::footprint::Traits;
use super::observe::{self, Observation};
use super::params::Params;
use super::rows::{Builder, Rows};
use super::statement::Statement;
use crate::pg::tuple::{Descriptor, Slot};
use crate::pg::{Error, compat, error, ffi, sys, xact};

pub struct Run {
    pub rows: Result<Rows, Error>,
    /// Present if the query has opaque functions and got as far as planning.
    pub observation: Option<Observation>,
}

/// Takes a new snapshot under READ COMMITTED. Rows beyond `memory_bytes` go to a tuplestore.
pub fn run(analysis: &Analysis, params: &Params, memory_bytes: usize) -> Run {
    let mut builder = Builder::new(memory_bytes);
    let (outcome, observed) = observe::watched(|| xact::sandboxed(|| execute(analysis, params, &mut builder)));
    let (observation, refusal) = observed.unzip();
    let rows = match (outcome, refusal.flatten()) {
        (Err(error), _) => Err(error.within(&analysis.text)),
        (Ok(()), Some(refusal)) => Err(refusal.into_error()),
        (Ok(()), None) => Ok(builder.finish()),
    };
    Run { rows, observation }
}

fn execute(analysis: &Analysis, params: &Params, builder: &mut Builder) {
    // Parsed afresh: its locks have been released since, and a literal may say 'now'.
    let query = Statement::parse(&analysis.text).rewrite(&mut analysis.param_types.clone());
    let is_opaque = analysis.footprint.traits.contains(Traits::OPAQUE);
    if is_opaque {
        observe::begin();
    }
    let mut receiver = Receiver {
        callbacks: sys::DestReceiver {
            receiveSlot: Some(receive),
            rStartup: Some(start),
            rShutdown: Some(ignore),
            rDestroy: Some(ignore),
            mydest: sys::CommandDest::DestTuplestore,
        },
        builder,
    };
    let (text, params) = (analysis.text.as_ptr(), params.to_list());
    let options = if is_opaque { 0 } else { sys::CURSOR_OPT_PARALLEL_OK as i32 };
    // SAFETY: the executor's usual sequence. The receiver outlives it, and the rollback cleans up.
    unsafe {
        let plan = ffi::pg_plan_query(query.as_ptr(), text, options, params);
        // As for any statement, the snapshot is taken once the locks are held.
        sys::PushActiveSnapshot(sys::GetTransactionSnapshot());
        let destination = (&raw mut receiver).cast();
        let running = sys::CreateQueryDesc(
            plan,
            text,
            sys::GetActiveSnapshot(),
            ptr::null_mut(),
            destination,
            params,
            ptr::null_mut(),
            0,
        );
        ffi::ExecutorStart(running, 0);
        compat::run_executor(running, 0);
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
