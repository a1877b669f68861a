//! Invalidation as a write.
//!
//! An invalidation is a row in `cache_log`, so it follows its transaction through savepoints and
//! two-phase commit and on to standbys. Whoever next uses the cache applies the rows of the
//! transactions that have ended since the last time.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use super::{Commits, Server, pending};
use crate::pg::lock::Advisory;
use crate::pg::memory::Scratch;
use crate::pg::snapshot::Snapshot;
use crate::pg::table::{Condition, Row, SnapshotKind, Table};
use crate::pg::value::Field;
use crate::pg::{Oid, Value, catalog, clock, process, random, server_state, xact};
use crate::store::{Cache, Invalidation, Label, Labels};
use crate::validity::{Changes, Position};

/// Pruning leaves this many rows, for a standby on which nobody has used the cache for a while.
const KEPT_ROWS: usize = 2000;
const APPENDS_PER_PRUNE: u32 = 500;
const PRUNING_LOCK: u64 = 0;

pub struct Log {
    pub table: Oid,
    pub index: Oid,
    storage: u32,
}

/// A row of the log.
struct Record {
    xid: u64,
    selector: Vec<u8>,
    /// For a soft invalidation, its timestamp.
    soft_at: Option<i64>,
    /// For the row that a pruning leaves: rows of earlier transactions are gone.
    pruned_below: Option<u64>,
}

impl Record {
    fn read(row: Row) -> Self {
        let number = |column| row.get(column).map(|field| field.word().int8());
        Self {
            xid: number(c"xid").unwrap_or_default() as u64,
            selector: row.get(c"selector").map(Field::bytes).unwrap_or_default().to_vec(),
            soft_at: number(c"soft_at"),
            pruned_below: number(c"pruned_below").map(|xid| xid as u64),
        }
    }

    fn write(&self, table: &Table) {
        let pruned_below = self.pruned_below.map(|xid| xid as i64);
        table.insert([
            (self.xid as i64).into(),
            Value::bytes(&self.selector[..]),
            self.soft_at.into(),
            pruned_below.into(),
        ]);
    }

    fn invalidation(&self, applied: &Snapshot, now: &Snapshot) -> Option<Invalidation<'_>> {
        match self.pruned_below {
            // Rows that were never applied here may be among those gone.
            Some(bound) => (bound > applied.next
                || applied.running.iter().any(|xid| *xid < bound && now.has_ended(*xid)))
            .then_some(Invalidation::EVERYTHING),
            None => Some(Invalidation {
                selector: Labels::new(&self.selector).iter().next().unwrap_or(Label::Any),
                soft_at: self.soft_at.map(clock::from_timestamp),
            }),
        }
    }
}

impl Log {
    pub fn new(table: Oid, index: Oid) -> Option<Self> {
        Some(Self { table, index, storage: catalog::storage(&*catalog::relation(table)?)? })
    }

    /// A standby is not told who writes to the log, but one that follows replay knows whether anyone has.
    #[inline(never)]
    pub fn may_have_grown(&self, cache: Cache) -> bool {
        let since = Position(cache.database.drained_position.load(SeqCst));
        Commits::get().is_none_or(|commits| {
            commits.is_on_primary() || commits.has_table_changed(process::database(), self.storage, since)
        })
    }

    /// Applies to shared memory every invalidation that has committed.
    #[cold]
    pub fn drain(&self, cache: Cache) {
        let (is_standby, ended) = (xact::in_recovery(), server_state::ended_transactions());
        let position = Server::get().position();
        let snapshot = self.apply_new_rows(cache);
        cache.database.drained_position.fetch_max(position.0, SeqCst);
        cache.database.note_drained(ended, (!is_standby).then_some(&snapshot));
    }

    /// Returns how far it got.
    fn apply_new_rows(&self, Cache { store, database }: Cache) -> Snapshot {
        let mut scratch = Scratch::new();
        loop {
            let (version, applied) = database.cursor(self.table);
            let now = Snapshot::now();
            let records =
                applied.as_ref().map(|applied| scratch.run(|| self.ended_between(applied, &now))).unwrap_or_default();
            // A pruning that has committed since `now` hides rows from the scan, and its marker too.
            if scratch
                .run(|| self.ended_between(&now, &Snapshot::now()))
                .iter()
                .any(|record| record.pruned_below.is_some())
            {
                continue;
            }
            let found: Vec<Invalidation> = match &applied {
                Some(applied) => records.iter().filter_map(|record| record.invalidation(applied, &now)).collect(),
                // Whatever is stored for this database is from before the extension was created.
                None => vec![Invalidation::EVERYTHING],
            };
            if applied.is_some() {
                if records.is_empty() {
                    return now;
                }
                database.last_invalidation_at.store(clock::now_us(), Relaxed);
            }
            if store.advance(database, version, self.table, &now, &found) {
                return now;
            }
        }
    }

    fn ended_between(&self, earlier: &Snapshot, now: &Snapshot) -> Vec<Record> {
        let table = Table::read(self.table);
        let stragglers = earlier.running.iter().filter(|xid| now.has_ended(**xid)).map(|xid| *xid..xid + 1);
        let mut records = Vec::new();
        for xids in stragglers.chain(std::iter::once(earlier.next..now.next)).filter(|xids| !xids.is_empty()) {
            table.scan(self.index, &Condition::within(1, xids), SnapshotKind::Latest, |row| {
                records.push(Record::read(row))
            });
        }
        records.retain(|record| now.has_ended(record.xid));
        records
    }

    pub fn append(&self, find_cache: impl FnOnce() -> Option<Cache>, selectors: &[Label], is_soft: bool) {
        xact::require_writable(c"cache_invalidate()");
        let (subtransaction, xid) = xact::assign_ids();
        // After the id is assigned: a cache that is made from here on expects all running transactions.
        let cache = find_cache().inspect(|cache| cache.database.expect_invalidation(xid));
        let table = Table::write(self.table);
        for label in selectors.iter().filter(|label| pending::add(subtransaction, xid, **label, is_soft)) {
            Record { xid, selector: label.encode(), soft_at: is_soft.then(clock::timestamp), pruned_below: None }
                .write(&table);
        }
        if random::draw::<u32>().is_multiple_of(APPENDS_PER_PRUNE) {
            self.prune(cache, &table, xid);
        }
    }

    /// One transaction prunes at a time, and none waits for its turn.
    fn prune(&self, cache: Option<Cache>, table: &Table, xid: u64) {
        let Some(lock) = Advisory::try_take(PRUNING_LOCK) else { return };
        lock.keep_until_transaction_ends();
        let snapshot = Snapshot::now();
        // So that this server's cache never falls behind the pruning.
        if let Some(cache) = cache {
            self.drain(cache);
        }
        let for_each_ended = |below: u64, visit: &mut dyn FnMut(Row, u64)| {
            table.scan(self.index, &Condition::within(1, 0..below), SnapshotKind::Latest, |row| {
                let writer = row.get(c"xid").map_or(0, |xid| xid.word().int8() as u64);
                if snapshot.has_ended(writer) {
                    visit(row, writer);
                }
            });
        };
        let mut xids = Vec::new();
        for_each_ended(snapshot.next, &mut |_, writer| xids.push(writer));
        let Some(bound) = xids.iter().rev().nth(KEPT_ROWS).map(|xid| xid + 1) else { return };
        for_each_ended(bound, &mut |row, _| row.delete());
        Record { xid, selector: Vec::new(), soft_at: None, pruned_below: Some(bound) }.write(table);
    }
}
