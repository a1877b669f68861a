//! The stand-in plan: one node that gives a statement's rows from the cache.

use std::ffi::CStr;
use std::ptr;

use super::scan;
use super::statement::Place;
use crate::analysis::{self, Parsed};
use crate::pg::executor::{ParamList, Plan};
use crate::pg::memory::boxed;
use crate::pg::node::{self, Node};
use crate::pg::tuple::Descriptor;
use crate::pg::{Oid, sys};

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

/// A plan that keeps `query`, which is planned with `options` only when it has to run.
///
/// # Safety
/// `query` is a rewritten `SELECT`.
pub unsafe fn stand_in(query: *mut sys::Query, options: i32) -> *mut sys::PlannedStmt {
    // SAFETY: the caller's promise.
    let sys::Query { queryId, stmt_location, stmt_len, targetList: targets, .. } = unsafe { *query };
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
        let hash = Node::new(query).map_or(0, analysis::tree_hash);
        let hash = sys::makeConst(sys::INT8OID, -1, none, 8, hash.into(), false, true);
        let kept: [*mut sys::Node; 4] = [row_type.cast(), query.cast(), hash.cast(), sys::makeInteger(options).cast()];
        scan.custom_private = node::list(kept);
    }
    boxed(sys::PlannedStmt {
        type_: sys::NodeTag::T_PlannedStmt,
        commandType: sys::CmdType::CMD_SELECT,
        canSetTag: true,
        planTree: boxed(scan).cast(),
        queryId,
        stmt_location,
        stmt_len,
        ..Default::default()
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
pub unsafe fn row_type<'plan>(planned: *mut sys::PlannedStmt) -> Descriptor<'plan> {
    // SAFETY: the caller's promise, and the list made above.
    unsafe {
        let constant = private(planned).next().expect("the row type comes first").cast::<sys::Const>();
        Descriptor::borrowed((*constant).constvalue.cast_mut_ptr())
    }
}

/// The query that a stand-in keeps.
///
/// # Safety
/// `planned` is a stand-in that lives for `'tree`.
pub unsafe fn parsed<'tree>(
    planned: *mut sys::PlannedStmt,
    source: &'tree CStr,
    comments: &'tree [u8],
) -> Parsed<'tree> {
    // SAFETY: the caller's promise, and the list made above.
    unsafe {
        let mut kept = private(planned).skip(1);
        let [query, hash, options] = [(); 3].map(|()| kept.next().expect("a stand-in keeps its query"));
        Parsed {
            query: Node::new(query).expect("a query"),
            hash: (*hash.cast::<sys::Const>()).constvalue.value() as u64,
            cursor_options: (*options.cast::<sys::Integer>()).ival,
            source,
            comments,
        }
    }
}

/// The plan that the statement would have had without the cache. Planning locks partitions, so the
/// caller must take its snapshot again.
///
/// # Safety
/// `planned` is a stand-in for the statement in `source`, whose tables are locked.
pub unsafe fn real_plan(planned: *mut sys::PlannedStmt, source: &CStr, params: ParamList) -> Plan<'_> {
    // SAFETY: the caller's promise.
    let Parsed { query, cursor_options, .. } = unsafe { parsed(planned, source, &[]) };
    Plan::new(query, source, cursor_options, params)
}
