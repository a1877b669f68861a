//! The values of tracked columns in the rows that this transaction has written.

use std::collections::{HashMap, HashSet};

use foldhash::fast::FixedState;
use smallvec::SmallVec;

use super::written::Keys;
use crate::analysis::TrackedColumn;
use crate::pg::sys::TransactionId;
use crate::pg::trigger::Firing;
use crate::pg::{Local, Oid, xact};

/// A transaction that writes more keys than this in one table counts as writing all its rows.
const KEY_LIMIT: usize = 4096;

#[derive(Default)]
struct TableWrites {
    keys: HashSet<u32, FixedState>,
    /// The most tracking triggers that the table has had.
    trigger_count: usize,
    /// How many rows each trigger has seen in each subtransaction.
    firings: SmallVec<[(Oid, TransactionId, u64); 2]>,
}

static WRITES: Local<HashMap<Oid, TableWrites, FixedState>> =
    Local::new(HashMap::with_hasher(FixedState::with_seed(0)));

/// For the trigger of a tracked column.
#[inline]
pub fn note_write(firing: Firing) {
    let (table, trigger) = (firing.relation(), firing.trigger());
    let prepare = || (TrackedColumn::new(table, trigger.arguments()), table.count_triggers_of(trigger.function()));
    // SAFETY: this is the function's only use of it.
    let (column, trigger_count) = unsafe { firing.prepared(prepare) };
    // A hash function may be a user's, so it runs before anything is borrowed.
    let mut keys = Keys::new();
    column.inspect(|column| {
        firing.values(column.number).for_each(|value| column.for_each_key(value, |key| keys.push(key)))
    });
    let (mut writes, source) = (WRITES.borrow(), (trigger.id(), xact::current_id()));
    let table = writes.entry(table.id()).or_default();
    if table.keys.len() > KEY_LIMIT {
        return;
    }
    keys.into_iter().for_each(|key| _ = table.keys.insert(key));
    table.trigger_count = table.trigger_count.max(trigger_count);
    match table.firings.iter_mut().rev().take(trigger_count).find(|(trigger, xid, _)| (*trigger, *xid) == source) {
        Some((.., rows)) => *rows += 1,
        None => table.firings.push((source.0, source.1, 1)),
    }
}

/// The keys of all `row_count` rows that this transaction has written in a table. `None` if a trigger has
/// missed a row, as one that is disabled does.
#[inline]
pub fn keys_of(table: Oid, row_count: u64) -> Option<Keys> {
    let writes = WRITES.borrow();
    let table = writes.get(&table).filter(|table| table.keys.len() <= KEY_LIMIT)?;
    let mut totals = SmallVec::<[(Oid, u64); 4]>::new();
    for (trigger, _, rows) in table.firings.iter().filter(|(_, xid, _)| xact::is_current(*xid)) {
        match totals.iter_mut().find(|(known, _)| known == trigger) {
            Some((_, total)) => *total += rows,
            None => totals.push((*trigger, *rows)),
        }
    }
    let complete = totals.iter().filter(|(_, total)| *total == row_count).count();
    (complete >= table.trigger_count.max(1)).then(|| table.keys.iter().copied().collect())
}

#[inline]
pub fn end_transaction() {
    WRITES.borrow().clear();
}
