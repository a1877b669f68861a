//! When each row of the warm lists next needs a worker. Nothing here is evicted.

use super::Store;
use super::blob::{self, Blob};
use crate::pg::dsa::Pointer;
use crate::pg::{Oid, process};

const BUCKETS: usize = 512;

/// Chains of [`Item`]s. Its lock is taken alone.
#[repr(C)]
pub(super) struct ScheduleTable([Pointer; BUCKETS]);

#[derive(Clone, Copy)]
#[repr(C)]
struct Item {
    next: Pointer,
    database: Oid,
    /// The hash of the row's id.
    row: u64,
    state: Blob,
}

impl ScheduleTable {
    fn chain<'a>(&'a self, store: &'a Store, bucket: usize) -> impl Iterator<Item = (Pointer, Item)> + 'a {
        // SAFETY: an item is freed only after it has left the table, under the lock.
        let item =
            |pointer: Pointer| (pointer != 0).then(|| (pointer, unsafe { *store.area.address::<Item>(pointer) }));
        std::iter::successors(item(self.0[bucket]), move |(_, previous)| item(previous.next))
    }

    /// Returns the items that it has taken out.
    fn retain(&mut self, store: &Store, bucket: usize, keep: impl Fn(&Item) -> bool) -> Vec<(Pointer, Item)> {
        let (kept, removed): (Vec<_>, Vec<_>) = self.chain(store, bucket).partition(|(_, item)| keep(item));
        self.0[bucket] = 0;
        kept.into_iter().for_each(|(pointer, item)| self.push(store, bucket, pointer, item));
        removed
    }

    fn push(&mut self, store: &Store, bucket: usize, pointer: Pointer, item: Item) {
        // SAFETY: both callers have an allocation for an item that is in no chain.
        unsafe { store.area.address::<Item>(pointer).write(Item { next: self.0[bucket], ..item }) };
        self.0[bucket] = pointer;
    }
}

#[derive(Clone, Copy)]
pub struct Schedule(pub(super) &'static Store);

impl Schedule {
    /// What was last stored for a row of this database's list.
    pub fn get(self, row: u64) -> Option<Vec<u8>> {
        let table = self.0.shared.schedule.shared();
        let mut items = table.chain(self.0, row as usize % BUCKETS).map(|(_, item)| item);
        // SAFETY: the table is locked.
        items
            .find(|item| (item.database, item.row) == (process::database(), row))
            .map(|item| unsafe { item.state.to_vec(self.0) })
    }

    pub fn set(self, row: u64, state: &[u8]) {
        let (store, bucket, database) = (self.0, row as usize % BUCKETS, process::database());
        let sizes: Vec<usize> = [size_of::<Item>()].into_iter().chain(blob::piece_sizes(state.len())).collect();
        let Some(mut space) = store.reserve(&sizes, f64::INFINITY) else { return };
        let pointer = space.next_piece();
        let item = Item { next: 0, database, row, state: Blob::write(store, &mut space, state) };
        let mut table = store.shared.schedule.exclusive();
        let replaced = table.retain(store, bucket, |old| (old.database, old.row) != (database, row));
        table.push(store, bucket, pointer, item);
        space.keep();
        drop(table);
        self.free(replaced);
    }

    /// Keeps the rows for which `keep` holds, given the database and the row.
    pub fn retain(self, keep: impl Fn(Oid, u64) -> bool) {
        let mut table = self.0.shared.schedule.exclusive();
        let removed = (0..BUCKETS)
            .flat_map(|bucket| table.retain(self.0, bucket, |item| keep(item.database, item.row)))
            .collect();
        drop(table);
        self.free(removed);
    }

    fn free(self, items: Vec<(Pointer, Item)>) {
        for (pointer, item) in items {
            // SAFETY: it has left the table.
            unsafe {
                item.state.free(self.0);
                self.0.free(pointer, size_of::<Item>());
            }
        }
    }

    #[cfg(any(test, feature = "test_hooks"))]
    pub(super) fn bytes(self) -> usize {
        let table = self.0.shared.schedule.shared();
        (0..BUCKETS)
            .flat_map(|bucket| table.chain(self.0, bucket))
            .map(|(_, item)| size_of::<Item>() + item.state.footprint())
            .sum()
    }
}
