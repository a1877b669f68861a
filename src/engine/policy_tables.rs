//! Noticing a change to the tables that policies read, on a server that does not report its commits to us.
//!
//! An entry holds while no transaction has ended. After that it holds while those tables have the
//! same rows, provided that reading them is cheap beside the query.

use serde::{Deserialize, Serialize};

use super::call::Call;
use crate::analysis::{Footprint, Traits};
use crate::pg::table::{Sight, Table};
use crate::pg::{Bounded, Local, Oid, catalog, compat, error, snapshot, sys};

/// Reading a page takes about a quarter of this.
const PAGE_US: i64 = 20;
/// Tables of this many pages together are always read.
const FREE_PAGES: i64 = 128;

/// The state of some tables as a computation saw it.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Version {
    /// The server's count of ended transactions before the computation.
    pub ended: u64,
    /// A hash of the transactions that wrote the rows.
    pub rows: Option<u64>,
}

/// Each table's hash, and the count of ended transactions before it was read.
static HASHES: Local<Bounded<Oid, (u64, u64)>> = Local::new(Bounded::new(64 << 10));

/// `observed` has the tables that opaque functions read, and those among them that policies do.
pub fn of(call: &Call, [all, in_policies]: &[Vec<Oid>; 2]) -> Vec<Oid> {
    let known = &call.analysis.footprint;
    let observed = if known.traits.contains(Traits::OPAQUE_POLICY) { all } else { in_policies };
    let mut tables: Vec<Oid> = known.policy_relations.iter().chain(observed).copied().collect();
    tables.sort_unstable_by_key(|id| id.to_u32());
    tables.dedup();
    // Catalogs are part of the fingerprint.
    tables.retain(|id| !catalog::is_built_in(*id));
    tables
}

pub fn observed(footprint: Option<&Footprint>) -> [Vec<Oid>; 2] {
    footprint.map_or_else(Default::default, |seen| {
        let is_opaque = seen.traits.contains(Traits::OPAQUE_POLICY);
        [seen.relations.clone(), if is_opaque { &seen.relations } else { &seen.policy_relations }.clone()]
    })
}

fn has_rows(id: Oid) -> bool {
    const HEAP: Oid = Oid::from_u32(2);
    catalog::relation(id)
        .is_some_and(|table| table.relam == HEAP && table.relkind as u8 != sys::RELKIND_PARTITIONED_TABLE)
}

fn hash_rows(table: &Table, sight: Sight) -> u64 {
    let mut sum = 0u64;
    table.scan_all(sight, |row| {
        error::check_for_interrupts();
        sum = sum.wrapping_add(crate::analysis::hash(u32::from(row.writer())));
    });
    sum
}

/// The hash of the rows that the active snapshot sees, for a query that took `delta_us`.
pub fn rows_seen(tables: &[Oid], delta_us: i64) -> Option<u64> {
    let mut pages_left = FREE_PAGES.max(delta_us / PAGE_US);
    let hash = |sum: u64, id: &Oid| {
        let table = Table::try_read(*id)?;
        pages_left -= i64::from(table.page_count()) + 1;
        (pages_left >= 0).then_some(())?;
        // A volatile function takes snapshots of its own, and may have seen a row that has come and gone.
        let mut has_newer_rows = false;
        table.scan_all(Sight::Any, |row| has_newer_rows |= snapshot::misses(row.writer()));
        (!has_newer_rows).then(|| sum.wrapping_add(crate::analysis::hash((id, hash_rows(&table, Sight::Active)))))
    };
    tables.iter().filter(|id| has_rows(**id)).try_fold(0, hash)
}

impl Version {
    pub fn is_current(self, tables: impl FnOnce() -> Vec<Oid>) -> bool {
        let ended = compat::ended_transactions();
        let hash = |sum: u64, id: Oid| {
            let known = HASHES.borrow().get(&id).filter(|(_, read_at)| *read_at == ended).map(|(hash, _)| *hash);
            let hash = known.or_else(|| {
                let hash = hash_rows(&Table::try_read(id)?, Sight::Catalog);
                HASHES.borrow().insert(id, (hash, ended), 0);
                Some(hash)
            })?;
            Some(sum.wrapping_add(crate::analysis::hash((id, hash))))
        };
        self.ended == ended
            || self
                .rows
                .is_some_and(|rows| tables().into_iter().filter(|id| has_rows(*id)).try_fold(0, hash) == Some(rows))
    }
}
