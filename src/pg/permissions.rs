//! The tables and columns that a plan reads, as permission hooks such as pgaudit's are shown them.

use std::ffi::CStr;
use std::ptr;

use serde::{Deserialize, Serialize};

use super::executor::{Execution, ParamList, Plan};
use super::memory::{Arena, boxed};
use super::{Oid, catalog, compat, node, sys, xact};

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Read {
    pub relation: Oid,
    /// The role whose privileges count.
    role: Oid,
    /// As PostgreSQL numbers them in a set, which is offset for the system columns.
    columns: Vec<u16>,
}

/// Whether another extension wants to know what each statement reads.
#[inline]
pub fn are_hooked() -> bool {
    // SAFETY: a backend has one thread.
    unsafe { sys::ExecutorCheckPerms_hook }.is_some()
}

pub fn reads(plan: Plan) -> Vec<Read> {
    let read = |(relation, role, columns): (Oid, Oid, *mut sys::Bitmapset)| {
        // SAFETY: null or a set in the plan.
        let columns = unsafe { node::members(columns) }.map(|column| column as u16).collect();
        Read { relation, role: if role == Oid::INVALID { xact::user().0 } else { role }, columns }
    };
    // SAFETY: a live plan.
    unsafe { compat::selected_columns(plan.as_ptr()) }.map(read).collect()
}

/// Runs a statement that needs the privileges for `reads` and counts `row_count` rows, but scans nothing.
pub fn show_to_hooks(reads: &[Read], text: &CStr, params: ParamList, row_count: u32) {
    unsafe extern "C-unwind" fn count_rows(node: *mut sys::CustomScanState) -> *mut sys::TupleTableSlot {
        // SAFETY: the node made below, whose estimate is the count.
        unsafe { (*(*node).ss.ps.state).es_processed = (*(*node).ss.ps.plan).plan_rows as u64 };
        ptr::null_mut()
    }
    extern "C-unwind" fn begin(_: *mut sys::CustomScanState, _: *mut sys::EState, _: i32) {}
    extern "C-unwind" fn end(_: *mut sys::CustomScanState) {}
    unsafe extern "C-unwind" fn create(_: *mut sys::CustomScan) -> *mut sys::Node {
        let methods = sys::CustomExecMethods {
            CustomName: NAME.as_ptr(),
            BeginCustomScan: Some(begin),
            ExecCustomScan: Some(count_rows),
            EndCustomScan: Some(end),
            ..Default::default()
        };
        // SAFETY: this frame has nothing to drop.
        unsafe {
            super::error::boundary(|| {
                let mut node = sys::CustomScanState { methods: boxed(methods), ..Default::default() };
                node.ss.ps.type_ = sys::NodeTag::T_CustomScanState;
                boxed(node).cast()
            })
        }
    }
    const NAME: &CStr = c"pg_stampede hit";

    Arena::new().enter(|| {
        let methods = boxed(sys::CustomScanMethods { CustomName: NAME.as_ptr(), CreateCustomScanState: Some(create) });
        let mut scan = sys::CustomScan { methods, ..Default::default() };
        (scan.scan.plan.type_, scan.scan.plan.plan_rows) = (sys::NodeTag::T_CustomScan, row_count.into());
        let mut planned = sys::PlannedStmt {
            type_: sys::NodeTag::T_PlannedStmt,
            commandType: sys::CmdType::CMD_SELECT,
            canSetTag: true,
            planTree: boxed(scan).cast(),
            ..Default::default()
        };
        let entries: Vec<_> = reads.iter().filter_map(|read| range_table_entry(read, &mut planned)).collect();
        planned.rtable = node::list(entries);
        // SAFETY: a complete plan in the arena.
        let mut execution = Execution::start(unsafe { Plan::borrowed(boxed(planned)) }, text, params);
        execution.run(&mut |_| true);
        execution.end();
    });
}

fn range_table_entry(read: &Read, planned: &mut sys::PlannedStmt) -> Option<*mut sys::RangeTblEntry> {
    let relation = catalog::relation(read.relation)?;
    // SAFETY: new nodes and a new set, in the current memory context.
    unsafe {
        let columns =
            read.columns.iter().fold(ptr::null_mut(), |set, column| sys::bms_add_member(set, (*column).into()));
        let mut entry = sys::RangeTblEntry {
            type_: sys::NodeTag::T_RangeTblEntry,
            rtekind: sys::RTEKind::RTE_RELATION,
            relid: read.relation,
            relkind: relation.relkind,
            rellockmode: sys::AccessShareLock as i32,
            eref: sys::makeAlias(relation.relname.data.as_ptr(), ptr::null_mut()),
            ..Default::default()
        };
        compat::require_select(planned, &mut entry, read.role, columns);
        Some(boxed(entry))
    }
}
