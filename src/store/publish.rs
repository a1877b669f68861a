//! Adding and changing entries.

use std::cell::Cell;
use std::sync::atomic::Ordering::Relaxed;

use super::Entries;
use super::blob::{self, Blob};
use super::entry::{Form, Layout, Metadata, Name, NewEntry};
use super::flight::Flight;
use super::node::Node;
use super::shard::Removed;
use crate::pg::clock;
use crate::policy::eviction;
use crate::stepping::step;

impl Entries {
    /// Stores what `flight` computed, marked with the invalidations that it met on the way, unless
    /// a later computation has been stored already. False if there is no room.
    pub fn publish(&self, flight: Option<&Flight>, name: &Name, entry: &NewEntry) -> bool {
        let sizes = Node::sizes(name, entry);
        let shard = self.shard(name.hash);
        let past_hits = shard.shared().find(self, name).map_or(0, |old| old.head.hits.load(Relaxed));
        let rank = eviction::rank(entry.metadata.basis.timing.delta_us, sizes.iter().sum(), past_hits + 1, 0.0);
        // Emptying the cache can take away the buckets that the first attempt has made.
        for _ in 0..2 {
            self.grow(shard, entry.labels.iter().filter(|label| label.is_indexed()).count(), rank);
            step(c"reserved");
            let Some(space) = self.reserve(&sizes, rank) else { break };
            if self.insert(flight, name, Node::build(self, space, name, entry)) {
                return true;
            }
        }
        false
    }

    /// Takes over `node`, which is private. False if the shard has no buckets.
    fn insert(&self, flight: Option<&Flight>, name: &Name, node: Node) -> bool {
        let mut removed = Removed::new(self);
        // An invalidation marks the flights and then visits the shards, so under both locks it
        // has either marked this flight or has yet to find its entry.
        let flights = self.shared.flights.0.shared();
        let mut metadata = node.metadata();
        if let Some(flight) = flight {
            flight.apply_marks(&flights, node.labels(), &mut metadata);
        }
        node.head.metadata.set(metadata);
        let mut shard = self.shard(name.hash).exclusive();
        let old = shard.find(self, name);
        let is_superseded =
            old.is_some_and(|old| old.metadata().basis.timing.began_at > metadata.basis.timing.began_at);
        if is_superseded || !shard.has_buckets() {
            removed.discard(node);
            return is_superseded;
        }
        if let Some(old) = old {
            node.head.hits.store(old.head.hits.load(Relaxed), Relaxed);
            node.head.first_stored_at.set(old.head.first_stored_at.get());
        }
        if metadata.basis.timing.is_void {
            node.head.useful_until.store(0, Relaxed);
        }
        self.count_stored(node.size());
        self.touch(node, clock::now_us());
        // SAFETY: the old node was found in this shard, and the new one is still private.
        unsafe {
            if let Some(old) = old.map(|old| old.pointer) {
                shard.remove(old, &mut removed);
            }
            shard.add(self, node);
        }
        true
    }

    pub fn remove(&self, name: &Name) {
        let shard = self.shard(name.hash);
        if shard.shared().find(self, name).is_none() {
            return;
        }
        let mut removed = Removed::new(self);
        let mut shard = shard.exclusive();
        if let Some(pointer) = shard.find(self, name).map(|node| node.pointer) {
            // SAFETY: found in this shard just now.
            unsafe { shard.remove(pointer, &mut removed) };
        }
    }

    /// Shows `visit` the node under a shared lock, if it still holds the result that `metadata` describe.
    fn with_same<T>(&self, name: &Name, metadata: &Metadata, visit: impl FnOnce(Node) -> T) -> Option<T> {
        let shard = self.shard(name.hash).shared();
        shard.find(self, name).filter(|node| node.holds(metadata)).map(visit)
    }

    /// Keeps another form of a stored result, if the entry stays within `limit` bytes.
    pub fn add_form(&self, name: &Name, metadata: &Metadata, form: Form, body: &[u8], limit: usize) {
        self.add_blob(name, metadata, body, limit, |node| {
            node.body(form).is_empty().then(|| &node.head.bodies[form as usize])
        });
    }

    /// Keeps what a client was sent for a stored result, in place of messages in another layout.
    pub fn add_messages(&self, name: &Name, metadata: &Metadata, layout: Layout, messages: &[u8], limit: usize) {
        assert!(messages.starts_with(&layout.to_bytes()));
        self.add_blob(name, metadata, messages, limit, |node| {
            (!node.has_messages_in(self, layout)).then_some(&node.head.messages)
        });
    }

    /// `place` says where in the node the bytes go, if they are still wanted.
    fn add_blob(
        &self,
        name: &Name,
        metadata: &Metadata,
        bytes: &[u8],
        limit: usize,
        place: impl for<'a> Fn(Node<'a>) -> Option<&'a Cell<Blob>>,
    ) {
        let fits = |node: Node, old: &Cell<Blob>| node.result_bytes() - old.get().len() + bytes.len() <= limit;
        let rank = |node: Node| place(node).filter(|old| fits(node, old)).map(|_| self.rank(node));
        let Some(rank) = self.with_same(name, metadata, rank).flatten() else { return };
        let Some(mut space) = self.reserve(&blob::piece_sizes(bytes.len()).collect::<Vec<_>>(), rank) else { return };
        let blob = Blob::write(self, &mut space, bytes);
        let shard = self.shard(name.hash).exclusive();
        let node = shard.find(self, name).filter(|node| node.holds(metadata));
        if let Some(old) = node.and_then(|node| place(node).filter(|old| fits(node, old))) {
            let old = old.replace(blob);
            space.keep();
            drop(shard);
            // SAFETY: readers keep no pointer.
            unsafe { old.free(self) };
        }
    }

    /// Gives a stored result new metadata. False if it has been replaced, renewed or invalidated.
    pub fn renew(&self, name: &Name, old: &Metadata, new: &Metadata) -> bool {
        let shard = self.shard(name.hash).exclusive();
        let node =
            shard.find(self, name).filter(|node| node.holds(old) && node.metadata().basis.timing.expired_at == 0);
        node.inspect(|node| {
            node.head.metadata.set(*new);
            self.advance_stripe(name.hash);
        })
        .is_some()
    }

    /// Takes the turn to refresh a result, which only one caller gets in each back-off.
    /// `pause_us` gives the back-off after a number of failures, for a refresh that never reports.
    pub fn take_refresh_turn(
        &self,
        name: &Name,
        metadata: &Metadata,
        now: i64,
        pause_us: impl FnOnce(u32) -> i64,
    ) -> bool {
        let take = |node: Node| {
            let retry_at = node.head.retry_at.load(Relaxed);
            retry_at <= now && {
                let next = now + pause_us(node.failures() + 1);
                node.head.retry_at.compare_exchange(retry_at, next, Relaxed, Relaxed).is_ok()
            }
        };
        self.with_same(name, metadata, take).unwrap_or(false)
    }

    /// Starts a back-off for the result under `name`, if there is one.
    pub fn back_off(&self, name: &Name, now: i64, pause_us: impl FnOnce(u32) -> i64) {
        if let Some(node) = self.shard(name.hash).shared().find(self, name) {
            let failures = node.failures() + 1;
            node.head.failures.store(failures.try_into().unwrap_or(u16::MAX), Relaxed);
            node.head.retry_at.store(now + pause_us(failures), Relaxed);
        }
    }

    /// How many refreshes of a result have failed in a row, while it is too early for the next.
    pub fn failures_backed_off(&self, name: &Name, metadata: &Metadata, now: i64) -> u32 {
        let failures = |node: Node| if node.head.retry_at.load(Relaxed) > now { node.failures() } else { 0 };
        self.with_same(name, metadata, failures).unwrap_or(0)
    }
}

impl Node<'_> {
    fn holds(self, metadata: &Metadata) -> bool {
        let own = self.metadata();
        (own.basis.timing.began_at, own.basis.timing.delta_us, own.kind)
            == (metadata.basis.timing.began_at, metadata.basis.timing.delta_us, metadata.kind)
    }

    fn failures(self) -> u32 {
        self.head.failures.load(Relaxed).into()
    }

    fn result_bytes(self) -> usize {
        self.blobs().map(Blob::len).sum()
    }
}
