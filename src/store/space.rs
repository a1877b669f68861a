//! Keeping within `max_memory`: allocation, and the eviction that makes room for it.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use super::entry::Kind;
use super::node::Node;
use super::shard::Removed;
use super::{Counter, Invalidation, SHARDS, Store};
use crate::config;
use crate::pg::dsa::Pointer;
use crate::pg::{clock, guc, random, subxact};
use crate::policy::eviction;

/// Space is freed in blocks that many small entries share, so one allocation can need many
/// evictions. Past twice its size and this, it evicts only entries that rank lower.
const COLLATERAL_BYTES: usize = 256 * 1024;

#[repr(C)]
pub struct Space {
    limit: AtomicUsize,
    /// As requested; the area's own limit also covers rounding and its bookkeeping.
    used: AtomicUsize,
    pub clocks: super::idleness::Clocks,
}

/// Allocations that are freed again unless they are kept.
pub struct Reservation<'a> {
    store: &'a Store,
    pieces: Vec<(Pointer, usize)>,
    handed_out: usize,
}

impl Reservation<'_> {
    /// In the order in which the sizes were given.
    pub fn next_piece(&mut self) -> Pointer {
        self.handed_out += 1;
        self.pieces[self.handed_out - 1].0
    }

    pub fn keep(mut self) {
        self.pieces.clear();
    }

    /// Allocates the rest of `sizes`, as far as there is room.
    fn extend(&mut self, sizes: &[usize]) {
        let Store { area, shared, .. } = self.store;
        // A full /dev/shm is an error, raised under the area's locks.
        subxact::optional(|| {
            for &size in &sizes[self.pieces.len()..] {
                let fits = shared.space.used.load(Relaxed) + size <= shared.space.limit.load(Relaxed);
                let Some(pointer) = fits.then(|| area.allocate(size)).flatten() else { break };
                shared.space.used.fetch_add(size, Relaxed);
                self.pieces.push((pointer, size));
            }
        });
    }
}

impl Drop for Reservation<'_> {
    fn drop(&mut self) {
        // SAFETY: never made reachable.
        self.pieces.iter().for_each(|&(pointer, size)| unsafe { self.store.free(pointer, size) });
    }
}

struct Victim {
    pointer: Pointer,
    hash: u64,
    rank: f64,
}

impl Store {
    /// Applies a changed `max_memory`, unless this backend has yet to read a later change.
    #[inline]
    pub fn follow_configuration(&'static self) {
        let (space, limit) = (&self.shared.space, config::max_memory_bytes());
        if space.limit.load(Relaxed) != limit && !guc::is_reload_pending() {
            self.set_limit(limit);
        }
    }

    #[cold]
    fn set_limit(&'static self, limit: usize) {
        self.area.set_limit(limit);
        // A segment goes back to the system only when it is empty.
        if self.shared.space.limit.swap(limit, Relaxed) > limit {
            self.entries().invalidate(None, &[Invalidation::EVERYTHING]);
        }
    }

    pub(super) fn count_stored(&self, bytes: usize) {
        self.shared.space.clocks.note_stored(bytes, self.shared.space.limit.load(Relaxed));
    }

    pub(super) fn rank(&self, node: Node) -> f64 {
        let (space, hits) = (&self.shared.space, node.head.hits.load(Relaxed));
        let idleness = space.clocks.idleness(hits, node.head.read_at.load(Relaxed), space.limit.load(Relaxed));
        eviction::rank(node.metadata().basis.timing.delta_us, node.size(), hits + 1, idleness)
    }

    #[cfg(any(test, feature = "test_hooks"))]
    pub(super) fn used_bytes(&self) -> usize {
        self.shared.space.used.load(Relaxed)
    }

    /// Allocates all of `sizes` or nothing, evicting on behalf of something with `rank`.
    pub(super) fn reserve(&self, sizes: &[usize], rank: f64) -> Option<Reservation<'_>> {
        let total: usize = sizes.iter().sum();
        if total > self.shared.space.limit.load(Relaxed) {
            return None;
        }
        let mut space = Reservation { store: self, pieces: Vec::with_capacity(sizes.len()), handed_out: 0 };
        let (mut evicted, mut is_exhausted) = (0, false);
        for attempt in 1.. {
            space.extend(sizes);
            if space.pieces.len() == sizes.len() {
                return Some(space);
            }
            if is_exhausted {
                break;
            }
            let missing: usize = sizes[space.pieces.len()..].iter().sum();
            let goal = evicted + missing.max(evicted / 4);
            while evicted < goal && !is_exhausted {
                let ceiling = if evicted > 2 * total + COLLATERAL_BYTES { rank } else { f64::INFINITY };
                match self.evict_one(ceiling) {
                    Some(bytes) => evicted += bytes,
                    None => is_exhausted = true,
                }
            }
            if is_exhausted || attempt % 4 == 0 {
                subxact::optional(|| self.area.trim());
            }
        }
        None
    }

    /// # Safety
    /// `pointer` was reserved with `size`, and no process can reach it any more.
    pub(super) unsafe fn free(&self, pointer: Pointer, size: usize) {
        self.shared.space.used.fetch_sub(size, Relaxed);
        // SAFETY: the caller's promise.
        unsafe { self.area.free(pointer) };
    }

    /// Returns the bytes freed, or `None` if no entry was found that ranks below `ceiling`.
    fn evict_one(&self, ceiling: f64) -> Option<usize> {
        let victim = self.sample().filter(|victim| victim.rank <= ceiling)?;
        let mut removed = Removed::new(self);
        let mut shard = self.shard(victim.hash).exclusive();
        let still_there = shard.tables[0]
            .chain(self, victim.hash as u32)
            .map(Node::of_link)
            .find(|node| node.pointer == victim.pointer);
        let Some((metadata, size)) = still_there.map(|node| (node.metadata(), node.size())) else { return Some(1) };
        // SAFETY: found in this shard just now.
        unsafe { shard.remove(victim.pointer, &mut removed) };
        drop(shard);
        if metadata.kind == Kind::Rows && !metadata.basis.timing.is_void {
            self.count_in(metadata.database, Counter::Evictions);
        }
        Some(size)
    }

    /// The lowest of a random sample. An entry that no reader has a use for ranks zero.
    fn sample(&self) -> Option<Victim> {
        let (now, first_shard, start) = (clock::now_us(), random::draw::<u32>() as usize, random::draw());
        let (mut wanted, mut lowest) = (eviction::SAMPLE_SIZE, None::<Victim>);
        for step in 0..SHARDS {
            let shard = self.shared.shards[(first_shard + step) % SHARDS].0.shared();
            for node in shard.nodes(self, start).take(wanted.min(shard.len())) {
                let rank = if node.head.useful_until.load(Relaxed) < now { 0.0 } else { self.rank(node) };
                if lowest.as_ref().is_none_or(|victim| rank < victim.rank) {
                    lowest = Some(Victim { pointer: node.pointer, hash: node.hash(), rank });
                }
                wanted -= 1;
            }
            if wanted == 0 {
                break;
            }
        }
        lowest
    }
}
