//! Running a plan one row at a time, inside another plan's node.

use std::ffi::c_char;
use std::ptr;

use super::tuple::Slot;
use super::{error, ffi, memory, sys};

/// Belongs to the memory context that started it, so dropping it does nothing.
pub struct Execution(*mut sys::QueryDesc);

impl Execution {
    /// Uses the active snapshot, and no executor hooks: they have seen the outer plan.
    ///
    /// # Safety
    /// `plan` is a `SELECT` of `text` that takes `params`, and all three outlive the execution.
    pub unsafe fn start(plan: *mut sys::PlannedStmt, text: *const c_char, params: sys::ParamListInfo) -> Self {
        // SAFETY: the caller's promise.
        unsafe {
            let (snapshot, none) = (sys::GetActiveSnapshot(), sys::None_Receiver);
            let query = sys::CreateQueryDesc(plan, text, snapshot, ptr::null_mut(), none, params, ptr::null_mut(), 0);
            ffi::standard_ExecutorStart(query, 0);
            Self(query)
        }
    }

    /// The row is good until the next call.
    pub fn next(&mut self) -> Option<Slot> {
        // SAFETY: what `ExecutorRun` does for each row.
        unsafe {
            let (state, top) = (&*(*self.0).estate, (*self.0).planstate);
            let produce = (*top).ExecProcNode?;
            memory::in_context(state.es_query_cxt, || {
                let slot = error::guard(|| produce(top));
                let is_row = slot.as_ref().is_some_and(|slot| u32::from(slot.tts_flags) & sys::TTS_FLAG_EMPTY == 0);
                let visible = || {
                    if state.es_junkFilter.is_null() { slot } else { sys::ExecFilterJunk(state.es_junkFilter, slot) }
                };
                is_row.then(|| Slot::borrowed(visible()))
            })
        }
    }

    pub fn end(self) {
        // SAFETY: started above.
        unsafe {
            ffi::standard_ExecutorFinish(self.0);
            ffi::standard_ExecutorEnd(self.0);
            sys::FreeQueryDesc(self.0);
        }
    }
}
