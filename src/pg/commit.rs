//! Which tables a transaction has written, as it ends.
//!
//! The transaction's table statistics see every heap write, whether by the executor, `COPY` or
//! logical replication, and forget those of subtransactions that were rolled back.

use std::ffi::c_void;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use once_cell::sync::OnceCell;

use super::{Oid, error, ffi, guc, sys, xact};

/// The handlers run inside every commit of the server. The last must not fail.
pub struct Handlers {
    /// Before the commit is visible, with the tables written.
    pub before_commit: fn(Option<&mut dyn Iterator<Item = Oid>>),
    pub before_prepare: fn(Option<&mut dyn Iterator<Item = Oid>>),
    /// After a transaction that wrote has ended, with whether it committed.
    pub after_end: fn(bool),
}

/// `PgStat_SubXactStatus`, which pgrx does not bind.
#[repr(C)]
struct TransactionStats {
    nest_level: i32,
    previous: *mut Self,
    pending_drops: sys::dlist_head,
    pending_drop_count: u32,
    first: *mut sys::PgStat_TableXactStatus,
}

static HANDLERS: OnceCell<Handlers> = OnceCell::new();
/// `track_counts` has been off during this transaction, so its statistics may have gaps.
static HAS_GAPS: AtomicBool = AtomicBool::new(false);

/// The handlers get `None` where the tables are not known.
pub fn subscribe(handlers: Handlers) {
    HANDLERS.get_or_init(|| handlers);
    guc::on_assign_flag(c"track_counts", on_track_counts);
    // SAFETY: called once, as the library is preloaded.
    unsafe { sys::RegisterXactCallback(Some(on_event), std::ptr::null_mut()) }
}

extern "C-unwind" fn on_track_counts(is_on: bool, _: *mut c_void) {
    // SAFETY: a backend has one thread; the variable still has its old value.
    if !is_on || !unsafe { sys::pgstat_track_counts } {
        HAS_GAPS.store(true, Relaxed);
    }
}

#[cfg_attr(target_os = "linux", unsafe(link_section = ".text.hooks"))]
unsafe extern "C-unwind" fn on_event(event: sys::XactEvent::Type, _: *mut c_void) {
    use sys::XactEvent::*;
    let Some(handlers) = HANDLERS.get() else { return };
    match event {
        XACT_EVENT_PRE_COMMIT | XACT_EVENT_PRE_PREPARE if xact::has_id() => {
            let handler = if event == XACT_EVENT_PRE_COMMIT { handlers.before_commit } else { handlers.before_prepare };
            // SAFETY: this frame has nothing to drop, and an error here only aborts the transaction.
            unsafe {
                let is_complete = sys::pgstat_track_counts && !HAS_GAPS.load(Relaxed);
                error::boundary_aside(|| handler(is_complete.then_some(&mut written_tables())));
            }
        }
        XACT_EVENT_COMMIT | XACT_EVENT_ABORT | XACT_EVENT_PREPARE => {
            HAS_GAPS.store(false, Relaxed);
            if xact::has_id() {
                (handlers.after_end)(event == XACT_EVENT_COMMIT);
            }
        }
        _ => {}
    }
}

/// # Safety
/// Called just before the top transaction commits, when its subtransactions' counts are merged.
unsafe fn written_tables() -> impl Iterator<Item = Oid> {
    // SAFETY: the caller's promise; the list lives until the transaction ends.
    unsafe {
        let level = ffi::pgstat_get_xact_stack_level(1).cast::<TransactionStats>();
        let tables = std::iter::successors((*level).first.as_ref(), |table| table.next.as_ref());
        // A table's status begins with its oid.
        tables.map(|table| *table.parent.cast::<Oid>())
    }
}

/// Where a transaction stands. One that is too old to tell counts as committed.
#[derive(PartialEq)]
pub enum Fate {
    Running,
    Committed,
    RolledBack,
}

pub fn fate(id: u64) -> Fate {
    // SAFETY: `pg_xact_status` takes an xid8 and returns text or NULL.
    unsafe {
        if sys::TransactionIdIsInProgress((id as u32).into()) {
            return Fate::Running;
        }
        match pgrx::direct_function_call_as_datum(sys::pg_xact_status, &[Some(id.into())]) {
            Some(status) if super::datum::contents(status) == b"aborted" => Fate::RolledBack,
            _ => Fate::Committed,
        }
    }
}

/// The running transactions that have no backend.
pub fn prepared_transactions() -> Vec<u64> {
    let mut ids = xact::Horizon::including_newest().running;
    // SAFETY: no preconditions.
    ids.retain(|id| unsafe { sys::BackendXidGetPid((*id as u32).into()) } == 0 && fate(*id) == Fate::Running);
    ids
}

pub fn prepared_limit() -> usize {
    guc::with_value(c"max_prepared_transactions", |value| std::str::from_utf8(value?).ok()?.parse().ok()).unwrap_or(0)
}
