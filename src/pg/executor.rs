//! Planning and running a `SELECT`, through every extension's hooks.

use std::ffi::CStr;
use std::marker::PhantomData;
use std::ptr;

use super::node::{self, Node};
use super::param::Param;
use super::tuple::{Descriptor, Slot};
use super::{Local, Oid, compat, error, ffi, memory, sys};

/// Set while a statement of ours is being planned or started, so that our own hooks leave it alone.
static IS_OWN: Local<bool> = Local::new(false);

#[inline]
pub fn is_own_statement() -> bool {
    IS_OWN.get()
}

/// Values for `$1`, `$2` and so on, in the current memory context.
pub fn param_list(values: &[Param]) -> ParamList {
    let count = values.len();
    // SAFETY: the list has a place for each parameter.
    unsafe {
        let list = sys::makeParamList(count as i32);
        for (place, param) in (*list).params.as_mut_slice(count).iter_mut().zip(values) {
            let ((value, isnull), ptype) = (super::datum::split(param.datum()), param.type_id());
            *place = sys::ParamExternData { value, isnull, pflags: sys::PARAM_FLAG_CONST as u16, ptype };
        }
        ParamList(list)
    }
}

#[derive(Clone, Copy)]
pub struct ParamList(sys::ParamListInfo);

impl ParamList {
    /// # Safety
    /// `list` is null, or stays valid while the result is in use.
    pub unsafe fn borrowed(list: sys::ParamListInfo) -> Self {
        Self(list)
    }
}

#[derive(Clone, Copy)]
pub struct Plan<'tree>(*mut sys::PlannedStmt, PhantomData<&'tree sys::PlannedStmt>);

impl<'tree> Plan<'tree> {
    /// Plans a copy of a rewritten query in the current memory context.
    pub fn new(query: Node<'tree>, text: &CStr, cursor_options: i32, params: ParamList) -> Self {
        assert_eq!(query.tag(), sys::NodeTag::T_Query);
        // SAFETY: a copy of a query.
        let plan = || unsafe { ffi::pg_plan_query(query.copy(), text.as_ptr(), cursor_options, params.0) };
        Self(IS_OWN.with(true, plan), PhantomData)
    }

    /// # Safety
    /// `plan` lives for `'tree`.
    pub unsafe fn borrowed(plan: *mut sys::PlannedStmt) -> Self {
        Self(plan, PhantomData)
    }

    pub fn as_ptr(self) -> *mut sys::PlannedStmt {
        self.0
    }

    fn fields(self) -> &'tree sys::PlannedStmt {
        // SAFETY: a live plan.
        unsafe { &*self.0 }
    }

    pub fn is_parallel(self) -> bool {
        self.fields().parallelModeNeeded
    }

    pub fn modifies_data(self) -> bool {
        self.fields().commandType != sys::CmdType::CMD_SELECT || self.fields().hasModifyingCTE
    }

    pub fn locks_rows(self) -> bool {
        !self.fields().rowMarks.is_null()
    }

    /// The tables and views in it, partitions included.
    pub fn relations(self) -> impl Iterator<Item = Oid> {
        // SAFETY: the range table is part of the plan.
        let entries =
            node::items(unsafe { Node::new(self.fields().rtable) }).filter_map(Node::get::<sys::RangeTblEntry>);
        entries
            .filter(|entry| entry.relid != Oid::INVALID && entry.rtekind != sys::RTEKind::RTE_NAMEDTUPLESTORE)
            .map(|entry| entry.relid)
    }
}

/// A plan that has been started. It belongs to the memory context and the resource owner that started
/// it, so dropping it does nothing.
pub struct Execution {
    query: *mut sys::QueryDesc,
    row: Option<Slot<'static>>,
}

#[repr(C)]
struct Receiver<'a> {
    callbacks: sys::DestReceiver,
    receive: &'a mut dyn FnMut(Slot) -> bool,
}

impl Execution {
    /// Checks privileges and opens the tables. Uses the active snapshot.
    pub fn start(plan: Plan, text: &CStr, params: ParamList) -> Self {
        Self::start_with(plan, text, params, 0)
    }

    /// Raises the errors that `EXPLAIN` would.
    pub fn check(plan: Plan, text: &CStr, params: ParamList) {
        let query = Self::start_with(plan, text, params, sys::EXEC_FLAG_EXPLAIN_ONLY as i32).query;
        // SAFETY: started above.
        unsafe {
            ffi::ExecutorEnd(query);
            sys::FreeQueryDesc(query);
        }
    }

    fn start_with(plan: Plan, text: &CStr, params: ParamList, flags: i32) -> Self {
        // SAFETY: the executor's usual sequence, with a copy of the text that lasts as long as the plan.
        IS_OWN.with(true, || unsafe {
            let (text, snapshot, none) = (sys::pstrdup(text.as_ptr()), sys::GetActiveSnapshot(), sys::None_Receiver);
            let query =
                sys::CreateQueryDesc(plan.0, text, snapshot, ptr::null_mut(), none, params.0, ptr::null_mut(), 0);
            ffi::ExecutorStart(query, flags);
            Self { query, row: None }
        })
    }

    pub fn descriptor(&self) -> Descriptor<'_> {
        // SAFETY: a started query has a descriptor.
        unsafe { Descriptor::borrowed((*self.query).tupDesc) }
    }

    /// Shows `receive` each row, until it returns false. A plan that is not parallel can go on from there.
    pub fn run(&mut self, receive: &mut dyn FnMut(Slot) -> bool) {
        // SAFETY: a started query has a plan.
        let is_parallel = unsafe { (*(*self.query).plannedstmt).parallelModeNeeded };
        self.fetch(0, is_parallel, receive);
    }

    /// The row is good until the next call.
    pub fn next(&mut self) -> Option<Slot<'_>> {
        let query = self.query;
        // SAFETY: the query's memory and descriptor last as long as the query.
        let new_slot = || unsafe {
            memory::in_context((*(*query).estate).es_query_cxt, || {
                Slot::in_current_context(Descriptor::borrowed((*query).tupDesc))
            })
        };
        let (kept, mut is_row) = (*self.row.get_or_insert_with(new_slot), false);
        self.fetch(1, false, &mut |row| {
            kept.copy_from(row);
            is_row = true;
            true
        });
        is_row.then_some(kept)
    }

    fn fetch(&mut self, count: u64, is_only_run: bool, receive: &mut dyn FnMut(Slot) -> bool) {
        unsafe extern "C-unwind" fn on_row(slot: *mut sys::TupleTableSlot, receiver: *mut sys::DestReceiver) -> bool {
            // SAFETY: the receiver made below, and the executor's slot; this frame has nothing to drop.
            unsafe { error::boundary(|| ((*receiver.cast::<Receiver>()).receive)(Slot::borrowed(slot))) }
        }
        extern "C-unwind" fn on_start(_: *mut sys::DestReceiver, _: i32, _: sys::TupleDesc) {}
        extern "C-unwind" fn on_end(_: *mut sys::DestReceiver) {}

        let callbacks = sys::DestReceiver {
            receiveSlot: Some(on_row),
            rStartup: Some(on_start),
            rShutdown: Some(on_end),
            rDestroy: Some(on_end),
            mydest: sys::CommandDest::DestTuplestore,
        };
        let mut receiver = Receiver { callbacks, receive };
        // SAFETY: what a portal does for each fetch. After an error, the query never runs again.
        unsafe {
            (*self.query).dest = (&raw mut receiver).cast();
            sys::PushActiveSnapshot((*self.query).snapshot);
            compat::run_executor(self.query, count, is_only_run);
            sys::PopActiveSnapshot();
            (*self.query).dest = sys::None_Receiver;
        }
    }

    pub fn end(self) {
        // SAFETY: started above.
        unsafe {
            ffi::ExecutorFinish(self.query);
            ffi::ExecutorEnd(self.query);
            sys::FreeQueryDesc(self.query);
        }
    }
}
