//! Which tables a transaction has written.
//!
//! This relies on the transaction's table statistics, which see every heap write, whether by the
//! executor, `COPY` or logical replication, and forget those of subtransactions that were rolled back.

use super::{raw, settings};
use crate::pg::{Local, Oid, compat, error, sys};

/// `track_counts` has been off during this transaction, so its statistics may have gaps.
static HAS_GAPS: Local<bool> = Local::new(false);

#[derive(Clone, Copy)]
pub struct Written {
    pub table: Oid,
    /// Inserted, updated or deleted.
    pub row_count: u64,
}

/// Call it once, as the library is preloaded.
pub fn follow_track_counts() {
    extern "C-unwind" fn on_assign(is_on: bool, _: *mut std::ffi::c_void) {
        // SAFETY: a backend has one thread; the variable still has its old value.
        if !is_on || !unsafe { sys::pgstat_track_counts } {
            HAS_GAPS.set(true);
        }
    }
    settings::on_assign_flag(c"track_counts", on_assign);
}

#[inline]
pub fn end_transaction() {
    HAS_GAPS.set(false);
}

/// `None` if they are not all known.
///
/// # Safety
/// The top transaction is about to commit, and the iterator is not used after that.
pub unsafe fn written() -> Option<impl Iterator<Item = Written>> {
    // SAFETY: the caller's promise. By now the subtransactions' counts are merged into the first level.
    unsafe {
        let level = error::guard(|| raw::pgstat_get_xact_stack_level(1));
        let tables = std::iter::successors((*level).first.as_ref(), |table| table.next.as_ref());
        let written = tables.map(|table| Written {
            table: compat::table_of(&*table.parent),
            row_count: (table.tuples_inserted + table.tuples_updated + table.tuples_deleted) as u64,
        });
        (sys::pgstat_track_counts && !HAS_GAPS.get()).then_some(written)
    }
}
