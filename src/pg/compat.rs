//! Everything that differs between PostgreSQL 15, 16, 17 and 18.

use std::ffi::{CStr, c_int};
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::{ptr, slice};

use super::ffi::guarded;
use super::sys;

mod raw {
    use super::{c_int, guarded, sys};

    guarded! {
        #[cfg(not(feature = "pg18"))]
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
        #[cfg(not(feature = "pg18"))]
        raw::ExecutorRun(query, forward, count, _is_only_run);
        #[cfg(feature = "pg18")]
        raw::ExecutorRun(query, forward, count);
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
        #[cfg(not(feature = "pg15"))]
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
    #[cfg(not(feature = "pg15"))]
    // SAFETY: returns a new node that it has added to the list.
    let need = unsafe { &mut *sys::addRTEPermissionInfo(&mut _plan.permInfos, entry) };
    (need.requiredPerms, need.checkAsUser, need.selectedCols) = (sys::ACL_SELECT as sys::AclMode, role, columns);
}

/// Has `$listener` told of each query that is about to run, with the most rows wanted; zero means all.
macro_rules! before_executor_runs {
    ($listener:path) => {
        #[cfg(not(feature = "pg18"))]
        $crate::pg::compat::before_executor_runs!($listener, once);
        #[cfg(feature = "pg18")]
        $crate::pg::compat::before_executor_runs!($listener,);
    };
    ($listener:path, $($once:ident)?) => {{
        static PREVIOUS: OnceCell<sys::ExecutorRun_hook_type> = OnceCell::new();

        #[cfg_attr(target_os = "linux", unsafe(link_section = ".text.hooks"))]
        unsafe extern "C-unwind" fn on_run(query: *mut sys::QueryDesc, way: i32, count: u64 $(, $once: bool)?) {
            unsafe extern "C-unwind" {
                fn standard_ExecutorRun(query: *mut sys::QueryDesc, way: i32, count: u64 $(, $once: bool)?);
            }
            // SAFETY: PostgreSQL's own arguments; this frame has nothing to drop.
            unsafe {
                $listener(query, count);
                PREVIOUS.get().copied().flatten().unwrap_or(standard_ExecutorRun)(query, way, count $(, $once)?)
            }
        }

        // SAFETY: a backend has one thread, and the hook is installed once.
        PREVIOUS.get_or_init(|| unsafe { ptr::replace(&raw mut sys::ExecutorRun_hook, Some(on_run)) });
    }};
}
pub(super) use before_executor_runs;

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
pub fn try_lock(tag: &sys::LOCKTAG, mode: u32, for_session: bool) -> Option<*mut sys::LOCALLOCK> {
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
    (result != sys::LockAcquireResult::LOCKACQUIRE_NOT_AVAIL).then_some(local)
}

/// Calls `visit` for every setting, undeclared custom ones included.
pub fn for_each_setting(mut visit: impl FnMut(*mut sys::config_generic)) {
    // SAFETY: the array holds `count` pointers, and `visit` defines no setting.
    unsafe {
        #[cfg(feature = "pg15")]
        let (all, count) = (sys::get_guc_variables(), sys::GetNumConfigOptions());
        #[cfg(not(feature = "pg15"))]
        let (all, count) = {
            let mut count = 0;
            (sys::get_guc_variables(&mut count), count)
        };
        slice::from_raw_parts(all, count as usize).iter().for_each(|setting| visit(*setting));
        #[cfg(not(feature = "pg15"))]
        sys::pfree(all.cast());
    }
}

/// Calls `visit` for every setting that has been set, in no particular order.
#[cfg(feature = "pg15")]
pub fn for_each_changed_setting(mut visit: impl FnMut(*mut sys::config_generic)) {
    for_each_setting(|setting| {
        // SAFETY: a live setting.
        if unsafe { (*setting).source } != sys::GucSource::PGC_S_DEFAULT {
            visit(setting);
        }
    });
}

/// Calls `visit` for every setting that has been set, in no particular order.
///
/// From 16 on, listing all settings sorts them, which costs a hundred hits. The changed ones form
/// a ring, whose head is the one link that belongs to no setting.
#[cfg(not(feature = "pg15"))]
pub fn for_each_changed_setting(mut visit: impl FnMut(*mut sys::config_generic)) {
    static HEAD: once_cell::sync::OnceCell<usize> = once_cell::sync::OnceCell::new();
    // SAFETY: each link but the head lies in a live setting, and `visit` changes none.
    unsafe {
        let head = *HEAD.get_or_init(|| {
            let mut links = Vec::new();
            for_each_setting(|setting| {
                if (*setting).source != sys::GucSource::PGC_S_DEFAULT {
                    links.push(&raw mut (*setting).nondef_link);
                }
            });
            let head = links.iter().map(|link| (**link).next).find(|next| !links.contains(next));
            head.expect("data_directory is always set") as usize
        }) as *mut sys::dlist_node;
        let mut link = (*head).next;
        while link != head {
            visit(link.byte_sub(std::mem::offset_of!(sys::config_generic, nondef_link)).cast());
            link = (*link).next;
        }
    }
}

/// # Safety
/// `descriptor` has at least `index` columns.
pub unsafe fn attribute(descriptor: sys::TupleDesc, index: usize) -> *mut sys::FormData_pg_attribute {
    // SAFETY: the caller's promise; from 18 on, the full attributes follow the compact ones.
    unsafe {
        #[cfg(not(feature = "pg18"))]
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
    #[cfg(not(feature = "pg15"))]
    return _tag == sys::NodeTag::T_JsonConstructorExpr;
}

/// The column of `pg_auth_members` that holds the granted role.
pub const GRANTED_ROLE_COLUMN: u32 = if cfg!(feature = "pg15") { 1 } else { 2 };

/// `USER_TIMEOUT` in `TimeoutId`, which pgrx does not bind.
pub const FIRST_USER_TIMEOUT: c_int = if cfg!(any(feature = "pg15", feature = "pg16")) { 12 } else { 13 };

pub type SignalHandler = unsafe extern "C-unwind" fn(c_int);

/// # Safety
/// `handler` is safe to run in a signal.
pub unsafe fn set_signal_handler(signal: c_int, handler: SignalHandler) {
    unsafe extern "C-unwind" {
        #[cfg_attr(feature = "pg18", link_name = "pqsignal_be")]
        fn pqsignal(signal: c_int, handler: SignalHandler);
    }
    // SAFETY: the caller's promise.
    unsafe { pqsignal(signal, handler) }
}

/// Goes up as a transaction that wrote becomes visible as ended, under the lock that snapshots take.
#[inline]
pub fn ended_transactions() -> u64 {
    // SAFETY: one aligned word of shared memory that every backend has.
    unsafe {
        #[cfg(any(feature = "pg15", feature = "pg16"))]
        let variables = sys::ShmemVariableCache;
        #[cfg(any(feature = "pg17", feature = "pg18"))]
        let variables = sys::TransamVariables;
        AtomicU64::from_ptr(&raw mut (*variables).xactCompletionCount).load(SeqCst)
    }
}

pub fn may_execute(role: sys::Oid, function: sys::Oid) -> bool {
    let execute = sys::ACL_EXECUTE as sys::AclMode;
    // SAFETY: raises if there is no such function.
    let verdict = unsafe {
        #[cfg(feature = "pg15")]
        let verdict = sys::pg_proc_aclcheck(function, role, execute);
        #[cfg(not(feature = "pg15"))]
        let verdict = sys::object_aclcheck(sys::ProcedureRelationId, function, role, execute);
        verdict
    };
    verdict == sys::AclResult::ACLCHECK_OK
}
