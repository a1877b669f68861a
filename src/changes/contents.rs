//! Noticing a change to the tables that policies read, on a server that does not report its commits to us.
//!
//! The transactions that wrote a table's rows are hashed, provided that reading it is cheap beside the query.

use crate::analysis::hash;
use crate::pg::table::{SnapshotKind, Table};
use crate::pg::{Bounded, Local, error, server_state, snapshot};
use crate::validity::Read;

/// Reading a page takes about a quarter of this.
const PAGE_US: i64 = 20;
/// Tables of this many pages together are always read.
const FREE_PAGES: i64 = 128;

/// Each table's hash, and the count of ended transactions before it was read.
static HASHES: Local<Bounded<u32, (u64, u64)>> = Local::new(Bounded::new(64 << 10));

fn hash_rows(table: &Table, kind: SnapshotKind) -> u64 {
    let mut sum = 0u64;
    table.scan_all(kind, |row| {
        error::check_for_interrupts();
        sum = sum.wrapping_add(hash(u32::from(row.writer())));
    });
    sum
}

fn combine(mut reads: impl Iterator<Item = Read>, mut hash_of: impl FnMut(u32) -> Option<u64>) -> Option<u64> {
    reads.try_fold(0u64, |sum, read| Some(sum.wrapping_add(hash((read.table, hash_of(read.table)?)))))
}

/// Of the rows that the active snapshot sees, for a query that took `delta_us`.
pub fn hash_as_seen(reads: impl Iterator<Item = Read>, delta_us: i64) -> Option<u64> {
    let mut pages_left = FREE_PAGES.max(delta_us / PAGE_US);
    combine(reads, |id| {
        let table = Table::try_read(id.into())?;
        pages_left -= i64::from(table.page_count()) + 1;
        (pages_left >= 0).then_some(())?;
        // A volatile function takes snapshots of its own, and may have seen a row that has come and gone.
        let mut has_newer_rows = false;
        table.scan_all(SnapshotKind::Any, |row| has_newer_rows |= snapshot::misses(row.writer()));
        (!has_newer_rows).then(|| hash_rows(&table, SnapshotKind::Active))
    })
}

pub fn hash_now(reads: impl Iterator<Item = Read>) -> Option<u64> {
    let ended = server_state::ended_transactions();
    combine(reads, |id| {
        let known = HASHES.borrow().get(&id).filter(|(_, read_at)| *read_at == ended).map(|(hash, _)| *hash);
        known.or_else(|| {
            let hash = hash_rows(&Table::try_read(id.into())?, SnapshotKind::Catalog);
            HASHES.borrow().insert(id, (hash, ended), 0);
            Some(hash)
        })
    })
}
