//! One part of the index.

use super::Store;
use super::chains::{Buckets, Chains};
use super::entry::Name;
use super::node::Node;
use crate::pg::dsa::Pointer;
use crate::pg::lwlock::LwLock;

#[repr(C)]
pub struct Shard {
    /// By name, and by key or tag. They are apart so that a tag on many entries slows no read.
    pub tables: [Chains; 2],
}

/// Nodes that have left the index. They are freed when this is dropped, so make it before locking.
pub struct Removed<'a>(&'a Store, Vec<Pointer>);

impl<'a> Removed<'a> {
    pub fn new(store: &'a Store) -> Self {
        Self(store, Vec::new())
    }

    /// For a node that never entered the index.
    pub fn discard(&mut self, node: Node) {
        self.1.push(node.pointer);
    }
}

impl Drop for Removed<'_> {
    fn drop(&mut self) {
        // SAFETY: no table leads to these nodes any more.
        self.1.iter().for_each(|pointer| unsafe { Node::at(self.0, *pointer).free(self.0) });
    }
}

/// The table that a node's link belongs in.
fn table_of(link_index: usize) -> usize {
    link_index.min(1)
}

impl Shard {
    pub fn len(&self) -> usize {
        self.tables[0].len
    }

    #[inline]
    pub fn find<'a>(&'a self, store: &'a Store, name: &Name) -> Option<Node<'a>> {
        let links = self.tables[0].chain(store, name.hash as u32).inspect(|(_, link)| Node::prefetch(link));
        let links = links.filter(|(_, link)| link.hash == name.hash as u32);
        links.map(Node::of_link).find(|node| node.name() == &name.bytes[..])
    }

    /// Every node once, from a place that `start` chooses.
    pub fn nodes<'a>(&'a self, store: &'a Store, start: u32) -> impl Iterator<Item = Node<'a>> {
        self.tables[0].all(store, start).map(Node::of_link)
    }

    /// The nodes that may have a label with this hash.
    pub fn labelled<'a>(&'a self, store: &'a Store, hash: u64) -> impl Iterator<Item = Node<'a>> {
        self.tables[1].chain(store, hash as u32).filter(move |(_, link)| link.hash == hash as u32).map(Node::of_link)
    }

    pub fn has_buckets(&self) -> bool {
        self.tables.iter().all(|table| table.bucket_count() > 0)
    }

    fn prepare(&self, store: &Store, node: Node) {
        node.links().iter().enumerate().for_each(|(index, link)| self.tables[table_of(index)].prepare(store, link));
    }

    /// # Safety
    /// `node` is private, the shard is that of its hash, and it has buckets.
    pub unsafe fn add(&mut self, store: &Store, node: Node) {
        self.prepare(store, node);
        for (index, link) in node.links().iter().enumerate() {
            // SAFETY: the caller's promise.
            unsafe { self.tables[table_of(index)].add(store, node.pointer + u64::from(link.offset)) };
        }
    }

    /// # Safety
    /// `pointer` is a node in this shard.
    pub unsafe fn remove(&mut self, pointer: Pointer, removed: &mut Removed) {
        let store = removed.0;
        // SAFETY: the caller's promise.
        let node = unsafe { Node::at(store, pointer) };
        self.prepare(store, node);
        store.advance_stripe(node.hash());
        for (index, link) in node.links().iter().enumerate() {
            // SAFETY: each link of a node in the shard is in its table.
            unsafe { self.tables[table_of(index)].remove(store, link) };
        }
        removed.1.push(pointer);
    }
}

impl Store {
    /// Grows a shard's tables ahead of a node with `label_links`. Without room, chains get longer.
    pub(super) fn grow(&self, shard: &LwLock<Shard>, label_links: usize, rank: f64) {
        for (table, more) in [1, label_links.max(1)].into_iter().enumerate() {
            let Some(count) = shard.shared().tables[table].wanted_buckets(more) else { continue };
            let Some(mut space) = self.reserve(&[Buckets::bytes_for(count)], rank) else { continue };
            let mut locked = shard.exclusive();
            if locked.tables[table].bucket_count() < count {
                // SAFETY: allocated above, with a power of two of buckets.
                let old = unsafe { locked.tables[table].rehash(self, Buckets { pointer: space.next_piece(), count }) };
                drop(locked);
                space.keep();
                self.free_buckets(old);
            }
        }
    }

    /// Gives back the tables of an empty shard.
    pub(super) fn shrink(&self, shard: &LwLock<Shard>) {
        let mut locked = shard.exclusive();
        if locked.len() == 0 {
            // SAFETY: both tables are empty.
            let old =
                locked.tables.each_mut().map(|table| unsafe { table.rehash(self, Buckets { pointer: 0, count: 0 }) });
            drop(locked);
            old.into_iter().for_each(|buckets| self.free_buckets(buckets));
        }
    }

    fn free_buckets(&self, buckets: Buckets) {
        if buckets.count > 0 {
            // SAFETY: no table uses them any more.
            unsafe { self.free(buckets.pointer, Buckets::bytes_for(buckets.count)) }
        }
    }
}
