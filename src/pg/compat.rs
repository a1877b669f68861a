//! Everything that differs between PostgreSQL 15, 16, 17 and 18.

use std::ffi::{CStr, c_int};
use std::ptr;

use super::ffi::guarded;
use super::private::raw;
use super::sys;

#[cfg(not(any(feature = "pg15", feature = "pg16", feature = "pg17", feature = "pg18")))]
compile_error!("this major version of PostgreSQL is not supported");

mod guarded {
    use super::{c_int, guarded, sys};

    guarded! {
        #[cfg(any(feature = "pg15", feature = "pg16", feature = "pg17"))]
        fn ExecutorRun(query: *mut sys::QueryDesc, direction: c_int, count: u64, once: bool);
        #[cfg(feature = "pg18")]
        fn ExecutorRun(query: *mut sys::QueryDesc, direction: c_int, count: u64);
    }
}

/// Fetches `count` rows, or all for zero.
///
/// # Safety
/// `query` has been started.
pub unsafe fn run_executor(query: *mut sys::QueryDesc, count: u64, _is_only_run: bool) {
    let forward = sys::ScanDirection::ForwardScanDirection;
    // SAFETY: the caller's promise.
    unsafe {
        #[cfg(any(feature = "pg15", feature = "pg16", feature = "pg17"))]
        guarded::ExecutorRun(query, forward, count, _is_only_run);
        #[cfg(feature = "pg18")]
        guarded::ExecutorRun(query, forward, count);
    }
}

/// Each relation on which a plan needs `SELECT`, the role to check if not the current one, and the columns.
///
/// # Safety
/// `plan` is valid while the iterator is in use.
pub unsafe fn selected_columns(
    plan: *mut sys::PlannedStmt,
) -> impl Iterator<Item = (sys::Oid, sys::Oid, *mut sys::Bitmapset)> {
    // SAFETY: the caller's promise.
    unsafe {
        #[cfg(feature = "pg15")]
        let needs = super::node::pointers::<sys::RangeTblEntry>((*plan).rtable)
            .filter(|entry| (**entry).rtekind == sys::RTEKind::RTE_RELATION);
        #[cfg(any(feature = "pg16", feature = "pg17", feature = "pg18"))]
        let needs = super::node::pointers::<sys::RTEPermissionInfo>((*plan).permInfos);
        needs
            .filter(|need| (**need).requiredPerms & sys::ACL_SELECT as sys::AclMode != 0)
            .map(|need| ((*need).relid, (*need).checkAsUser, (*need).selectedCols))
    }
}

/// Makes `role` need `SELECT` on `columns` of an entry that is to be part of a plan.
///
/// # Safety
/// `columns` is null or a set that lasts as long as the plan.
pub unsafe fn require_select(
    _plan: &mut sys::PlannedStmt,
    entry: &mut sys::RangeTblEntry,
    role: sys::Oid,
    columns: *mut sys::Bitmapset,
) {
    #[cfg(feature = "pg15")]
    let need = entry;
    #[cfg(any(feature = "pg16", feature = "pg17", feature = "pg18"))]
    // SAFETY: returns a new node that it has added to the list.
    let need = unsafe { &mut *sys::addRTEPermissionInfo(&mut _plan.permInfos, entry) };
    (need.requiredPerms, need.checkAsUser, need.selectedCols) = (sys::ACL_SELECT as sys::AclMode, role, columns);
}

/// Tells `$before` of each query that is about to run, with the most rows wanted, where zero means all.
/// Tells `$after` when the run has returned.
macro_rules! around_executor_runs {
    ($before:path, $after:path) => {
        #[cfg(any(feature = "pg15", feature = "pg16", feature = "pg17"))]
        $crate::pg::compat::around_executor_runs!($before, $after; once);
        #[cfg(feature = "pg18")]
        $crate::pg::compat::around_executor_runs!($before, $after;);
    };
    ($before:path, $after:path; $($once:ident)?) => {{
        static NEXT: Local<sys::ExecutorRun_hook_type> = Local::new(None);

        #[cfg_attr(target_os = "linux", unsafe(link_section = ".text.hooks"))]
        unsafe extern "C-unwind" fn on_run(query: *mut sys::QueryDesc, way: i32, count: u64 $(, $once: bool)?) {
            // SAFETY: PostgreSQL's own arguments; this frame has nothing to drop.
            unsafe {
                $before(query, count);
                NEXT.get().unwrap_or($crate::pg::private::raw::standard_ExecutorRun)(query, way, count $(, $once)?);
                $after(query);
            }
        }

        // SAFETY: PostgreSQL's hook variable.
        NEXT.set(unsafe { $crate::pg::hooks::install(&raw mut sys::ExecutorRun_hook, on_run) });
    }};
}
pub(super) use around_executor_runs;

pub fn create_area(tranche: c_int) -> *mut sys::dsa_area {
    // SAFETY: the sizes are those of the `dsa_create` macro.
    unsafe {
        #[cfg(any(feature = "pg15", feature = "pg16"))]
        return sys::dsa_create(tranche);
        #[cfg(any(feature = "pg17", feature = "pg18"))]
        return sys::dsa_create_ext(tranche, 1 << 20, 1 << 40);
    }
}

pub fn holds_lock(tag: &sys::LOCKTAG, mode: u32) -> bool {
    // SAFETY: a valid tag and mode.
    unsafe {
        #[cfg(any(feature = "pg15", feature = "pg16"))]
        return sys::LockHeldByMe(tag, mode as c_int);
        #[cfg(any(feature = "pg17", feature = "pg18"))]
        return sys::LockHeldByMe(tag, mode as c_int, false);
    }
}

/// Takes a lock without waiting. A full lock table counts as not available.
pub fn try_lock(tag: &sys::LOCKTAG, mode: u32, for_session: bool) -> bool {
    let mut local = ptr::null_mut();
    // SAFETY: a valid tag and mode.
    let result = unsafe {
        sys::LockAcquireExtended(
            tag,
            mode as c_int,
            for_session,
            true,
            false,
            &mut local,
            #[cfg(feature = "pg18")]
            false,
        )
    };
    result != sys::LockAcquireResult::LOCKACQUIRE_NOT_AVAIL
}

/// # Safety
/// `descriptor` has at least `index` columns.
pub unsafe fn attribute(descriptor: sys::TupleDesc, index: usize) -> *mut sys::FormData_pg_attribute {
    // SAFETY: the caller's promise; from 18 on, the full attributes follow the compact ones.
    unsafe {
        #[cfg(any(feature = "pg15", feature = "pg16", feature = "pg17"))]
        let first = (&raw mut (*descriptor).attrs).cast::<sys::FormData_pg_attribute>();
        #[cfg(feature = "pg18")]
        let first = (&raw mut (*descriptor).compact_attrs)
            .cast::<sys::CompactAttribute>()
            .add((*descriptor).natts as usize)
            .cast::<sys::FormData_pg_attribute>();
        first.add(index)
    }
}

/// # Safety
/// `descriptor` is not shared, and has a column `index`.
pub unsafe fn drop_attribute(descriptor: sys::TupleDesc, index: usize) {
    // SAFETY: the caller's promise.
    unsafe {
        (*attribute(descriptor, index)).attisdropped = true;
        #[cfg(feature = "pg18")]
        sys::populate_compact_attribute(descriptor, index as c_int);
    }
}

/// # Safety
/// The arrays match `descriptor`.
pub unsafe fn form_minimal_tuple(
    descriptor: sys::TupleDesc,
    values: *mut sys::Datum,
    nulls: *mut bool,
) -> sys::MinimalTuple {
    // SAFETY: the caller's promise.
    unsafe {
        sys::heap_form_minimal_tuple(
            descriptor,
            values,
            nulls,
            #[cfg(feature = "pg18")]
            0,
        )
    }
}

/// The wait event to report; before 17 all extensions share one.
pub fn wait_event(name: &CStr) -> u32 {
    #[cfg(any(feature = "pg15", feature = "pg16"))]
    return {
        let _ = name;
        sys::PG_WAIT_EXTENSION
    };
    #[cfg(any(feature = "pg17", feature = "pg18"))]
    // SAFETY: a valid C string; a name that is registered already gives the same event.
    return unsafe { sys::WaitEventExtensionNew(name.as_ptr()) };
}

/// Whether nodes of this kind convert text to any type as they run, as `JSON_VALUE` does.
pub fn is_sql_json(tag: sys::NodeTag) -> bool {
    #[cfg(any(feature = "pg15", feature = "pg16"))]
    return {
        let _ = tag;
        false
    };
    #[cfg(any(feature = "pg17", feature = "pg18"))]
    return tag == sys::NodeTag::T_JsonExpr;
}

/// Whether nodes of this kind print values of any type, as `JSON_OBJECT` does.
pub fn is_json_constructor(_tag: sys::NodeTag) -> bool {
    #[cfg(feature = "pg15")]
    return false;
    #[cfg(any(feature = "pg16", feature = "pg17", feature = "pg18"))]
    return _tag == sys::NodeTag::T_JsonConstructorExpr;
}

/// The column of `pg_auth_members` that holds the granted role.
pub const GRANTED_ROLE_COLUMN: u32 = if cfg!(feature = "pg15") { 1 } else { 2 };

/// Whether the plans of a SQL function outlast the statement that called it.
pub const KEEPS_SQL_FUNCTION_PLANS: bool = cfg!(feature = "pg18");

pub type SignalHandler = unsafe extern "C-unwind" fn(c_int);

/// # Safety
/// `handler` is safe to run in a signal.
pub unsafe fn set_signal_handler(signal: c_int, handler: SignalHandler) {
    // SAFETY: the caller's promise.
    unsafe {
        #[cfg(any(feature = "pg15", feature = "pg16", feature = "pg17"))]
        raw::pqsignal(signal, Some(handler));
        #[cfg(feature = "pg18")]
        raw::pqsignal_be(signal, Some(handler));
    }
}

#[inline]
pub(super) fn completion_count() -> *mut u64 {
    // SAFETY: set when the process attaches to shared memory.
    unsafe {
        #[cfg(any(feature = "pg15", feature = "pg16"))]
        let variables = sys::ShmemVariableCache;
        #[cfg(any(feature = "pg17", feature = "pg18"))]
        let variables = sys::TransamVariables;
        &raw mut (*variables).xactCompletionCount
    }
}

/// The database and the number of the file that a block is in.
pub(super) fn file_of(block: &sys::DecodedBkpBlock) -> (sys::Oid, u32) {
    #[cfg(feature = "pg15")]
    return (block.rnode.dbNode, block.rnode.relNode.to_u32());
    #[cfg(any(feature = "pg16", feature = "pg17", feature = "pg18"))]
    return (block.rlocator.dbOid, block.rlocator.relNumber.to_u32());
}

pub(super) fn table_of(status: &sys::PgStat_TableStatus) -> sys::Oid {
    #[cfg(feature = "pg15")]
    return status.t_id;
    #[cfg(any(feature = "pg16", feature = "pg17", feature = "pg18"))]
    return status.id;
}

pub fn may_execute(role: sys::Oid, function: sys::Oid) -> bool {
    let execute = sys::ACL_EXECUTE as sys::AclMode;
    // SAFETY: raises if there is no such function.
    let verdict = unsafe {
        #[cfg(feature = "pg15")]
        let verdict = sys::pg_proc_aclcheck(function, role, execute);
        #[cfg(any(feature = "pg16", feature = "pg17", feature = "pg18"))]
        let verdict = sys::object_aclcheck(sys::ProcedureRelationId, function, role, execute);
        verdict
    };
    verdict == sys::AclResult::ACLCHECK_OK
}
