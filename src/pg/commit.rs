//! Hearing of each transaction's end.

use std::ffi::c_void;

use super::private::table_stats::{self, Written};
use super::snapshot::Snapshot;
use super::{Local, error, guc, sys, xact};

/// The tables that a transaction has written, or `None` where they are not known.
pub type WrittenTables<'a> = Option<&'a mut dyn Iterator<Item = Written>>;

/// The handlers run inside every commit of the server. The last must not fail.
#[derive(Clone, Copy)]
pub struct Handlers {
    /// Before the commit is visible.
    pub before_commit: fn(WrittenTables),
    pub before_prepare: fn(WrittenTables),
    /// After a transaction that wrote has ended, with whether it committed.
    pub after_end: fn(bool),
}

static HANDLERS: Local<Option<Handlers>> = Local::new(None);

/// Call it once, as the library is preloaded.
pub fn subscribe(handlers: Handlers) {
    HANDLERS.set(Some(handlers));
    table_stats::follow_track_counts();
    // SAFETY: the library is never unloaded.
    unsafe { sys::RegisterXactCallback(Some(on_event), std::ptr::null_mut()) }
}

#[cfg_attr(target_os = "linux", unsafe(link_section = ".text.hooks"))]
unsafe extern "C-unwind" fn on_event(event: sys::XactEvent::Type, _: *mut c_void) {
    use sys::XactEvent::*;
    let Some(handlers) = HANDLERS.get() else { return };
    match event {
        XACT_EVENT_PRE_COMMIT | XACT_EVENT_PRE_PREPARE if xact::has_id() => {
            let handler = if event == XACT_EVENT_PRE_COMMIT { handlers.before_commit } else { handlers.before_prepare };
            // SAFETY: this frame has nothing to drop, and an error here only aborts the transaction.
            unsafe { error::boundary_aside(|| handler(table_stats::written().as_mut().map(|tables| tables as _))) }
        }
        XACT_EVENT_COMMIT | XACT_EVENT_ABORT | XACT_EVENT_PREPARE => {
            table_stats::end_transaction();
            if xact::has_id() {
                (handlers.after_end)(event == XACT_EVENT_COMMIT);
            }
        }
        _ => {}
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
    let mut ids = Snapshot::including_newest().running;
    // SAFETY: no preconditions.
    ids.retain(|id| unsafe { sys::BackendXidGetPid((*id as u32).into()) } == 0 && fate(*id) == Fate::Running);
    ids
}

pub fn prepared_limit() -> usize {
    guc::with_value(c"max_prepared_transactions", |value| std::str::from_utf8(value?).ok()?.parse().ok()).unwrap_or(0)
}
