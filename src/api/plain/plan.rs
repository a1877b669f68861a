//! The stand-in plan: one node that gives a statement's rows from the cache.

use std::ffi::{CStr, c_char};
use std::ptr;

use super::scan;
use super::statement::Place;
use crate::pg::memory::boxed;
use crate::pg::node;
use crate::pg::tuple::Descriptor;
use crate::pg::{Oid, error, sys, xact};

pub const NAME: &CStr = c"pg_stampede";

struct Methods(sys::CustomScanMethods);

// SAFETY: constant, and points to constants only.
unsafe impl Sync for Methods {}

static METHODS: Methods =
    Methods(sys::CustomScanMethods { CustomName: NAME.as_ptr(), CreateCustomScanState: Some(scan::create) });

pub fn register() {
    // SAFETY: a static table.
    unsafe { sys::RegisterCustomScanMethods(&METHODS.0) }
}

/// # Safety
/// `planned` is a planned `SELECT`.
#[inline]
pub unsafe fn is_stand_in(planned: *mut sys::PlannedStmt) -> bool {
    // SAFETY: the caller's promise; the tag names the structure.
    unsafe {
        let top = (*planned).planTree;
        (*top).type_ == sys::NodeTag::T_CustomScan && ptr::eq((*top.cast::<sys::CustomScan>()).methods, &METHODS.0)
    }
}

/// # Safety
/// `planned` is valid.
pub unsafe fn place(planned: *mut sys::PlannedStmt) -> Place {
    // SAFETY: the caller's promise.
    unsafe { Place { start: (*planned).stmt_location, len: (*planned).stmt_len } }
}

/// Keeps `query`, to be planned with `options` whenever the cache cannot be used.
///
/// # Safety
/// `query` is a rewritten `SELECT`.
pub unsafe fn for_query(query: *mut sys::Query, options: i32) -> *mut sys::PlannedStmt {
    // SAFETY: the caller's promise.
    unsafe {
        let sys::Query { queryId, stmt_location, stmt_len, targetList, .. } = *query;
        let header = sys::PlannedStmt { queryId, stmt_location, stmt_len, ..Default::default() };
        stand_in(header, targetList, [query.cast(), sys::makeInteger(options).cast()])
    }
}

/// For one run of a statement that has been planned already.
///
/// # Safety
/// `planned` is a planned `SELECT`.
pub unsafe fn for_plan(planned: *mut sys::PlannedStmt) -> *mut sys::PlannedStmt {
    // SAFETY: the caller's promise.
    unsafe {
        let sys::PlannedStmt { queryId, stmt_location, stmt_len, planTree, .. } = *planned;
        let header = sys::PlannedStmt { queryId, stmt_location, stmt_len, ..Default::default() };
        stand_in(header, (*planTree).targetlist, [planned.cast()])
    }
}

/// # Safety
/// `targets` is a target list, and `kept` are nodes.
unsafe fn stand_in(
    header: sys::PlannedStmt,
    targets: *mut sys::List,
    kept: impl IntoIterator<Item = *mut sys::Node>,
) -> *mut sys::PlannedStmt {
    let mut scan = sys::CustomScan { methods: &METHODS.0, ..Default::default() };
    scan.scan.plan.type_ = sys::NodeTag::T_CustomScan;
    // SAFETY: the caller's promise; all that is made here is in the current memory context.
    unsafe {
        for target in node::pointers::<sys::TargetEntry>(targets).filter(|target| !(**target).resjunk) {
            let expression = (*target).expr.cast();
            let (type_id, typmod, collation) =
                (sys::exprType(expression), sys::exprTypmod(expression), sys::exprCollation(expression));
            // A copy keeps the name and the origin that the client's row description shows.
            let like_target = |expression: *mut sys::Expr| {
                boxed(sys::TargetEntry { expr: expression, ressortgroupref: 0, ..*target }).cast()
            };
            let column = sys::makeVar(sys::INDEX_VAR, (*target).resno, type_id, typmod, collation, 0);
            scan.scan.plan.targetlist = sys::lappend(scan.scan.plan.targetlist, like_target(column.cast()));
            scan.custom_scan_tlist = sys::lappend(
                scan.custom_scan_tlist,
                like_target(sys::makeNullConst(type_id, typmod, collation).cast()),
            );
        }
        let descriptor = Descriptor::borrowed(sys::ExecTypeFromTL(scan.scan.plan.targetlist));
        // A constant of a fixed length is copied with the plan, whatever it holds.
        let (none, len) = (Oid::INVALID, descriptor.size() as i32);
        let row_type = sys::makeConst(sys::INTERNALOID, -1, none, len, descriptor.as_ptr().into(), false, false);
        scan.custom_private = node::list([row_type.cast()].into_iter().chain(kept));
    }
    boxed(sys::PlannedStmt {
        type_: sys::NodeTag::T_PlannedStmt,
        commandType: sys::CmdType::CMD_SELECT,
        canSetTag: true,
        planTree: boxed(scan).cast(),
        ..header
    })
}

/// The same stand-in without its lists of columns, from which the executor would work out the row
/// type twice for each run. Only `EXPLAIN` has another use for them.
///
/// # Safety
/// `planned` is a stand-in.
pub unsafe fn stripped(planned: *mut sys::PlannedStmt) -> *mut sys::PlannedStmt {
    // SAFETY: the caller's promise.
    unsafe {
        let mut scan = *(*planned).planTree.cast::<sys::CustomScan>();
        (scan.scan.plan.targetlist, scan.custom_scan_tlist) = (ptr::null_mut(), ptr::null_mut());
        boxed(sys::PlannedStmt { planTree: boxed(scan).cast(), ..*planned })
    }
}

/// # Safety
/// `planned` is a stand-in.
unsafe fn private(planned: *mut sys::PlannedStmt) -> impl Iterator<Item = *mut sys::Node> {
    // SAFETY: the caller's promise.
    unsafe { node::pointers((*(*planned).planTree.cast::<sys::CustomScan>()).custom_private) }
}

/// # Safety
/// `planned` is a stand-in that outlives the result.
pub unsafe fn row_type(planned: *mut sys::PlannedStmt) -> Descriptor {
    // SAFETY: the caller's promise, and the list made above.
    unsafe {
        let constant = private(planned).next().expect("the row type comes first").cast::<sys::Const>();
        Descriptor::borrowed((*constant).constvalue.cast_mut_ptr())
    }
}

/// The plan that the statement would have had without the cache. Planning locks partitions, so the
/// active snapshot is taken again.
///
/// # Safety
/// `planned` is a stand-in for the statement in `source`, whose tables are locked.
pub unsafe fn real_plan(
    planned: *mut sys::PlannedStmt,
    source: *const c_char,
    params: sys::ParamListInfo,
) -> *mut sys::PlannedStmt {
    // SAFETY: the caller's promise, and the lists made above. The planner gets a copy to change.
    unsafe {
        let kept: Vec<*mut sys::Node> = private(planned).skip(1).collect();
        let [query, options] = kept[..] else { return kept[0].cast() };
        let (query, options) = (sys::copyObjectImpl(query.cast()).cast(), (*options.cast::<sys::Integer>()).ival);
        let planner = super::next_planner();
        let plan = error::guard(|| planner(query, source, options, params));
        xact::retake_active_snapshot();
        plan
    }
}
