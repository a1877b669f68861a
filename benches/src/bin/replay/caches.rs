//! The policies that are compared.

use std::collections::BTreeSet;

use rand::{Rng, SeedableRng, rngs::SmallRng};

use crate::eviction;
use crate::idleness::Clocks;
use crate::workload::Item;

pub trait Cache {
    fn store(&mut self, key: usize);
    fn read(&mut self, key: usize);
    fn evict(&mut self) -> usize;
}

/// Keeps what the extension's store keeps, and samples as it does.
struct Sampled<'a> {
    items: &'a [Item],
    capacity: usize,
    stored: Vec<usize>,
    clocks: Clocks,
    /// For each key: its hits, and the time of its last read.
    usage: Vec<(u64, u32)>,
    random: SmallRng,
}

pub fn ours(items: &[Item], capacity: usize) -> Box<dyn Cache + '_> {
    let (usage, random) = (vec![(0, 0); items.len()], SmallRng::seed_from_u64(2));
    Box::new(Sampled { items, capacity, stored: Vec::new(), clocks: Default::default(), usage, random })
}

impl Cache for Sampled<'_> {
    fn store(&mut self, key: usize) {
        self.clocks.note_stored(self.items[key].bytes, self.capacity);
        self.usage[key] = (0, self.clocks.now(0));
        self.stored.push(key);
    }

    fn read(&mut self, key: usize) {
        let hits = self.usage[key].0 + 1;
        self.usage[key] = (hits, self.clocks.now(hits));
        if hits == 1 {
            self.clocks.note_first_hit(self.items[key].bytes);
        }
    }

    fn evict(&mut self) -> usize {
        let ranked = |_| {
            let place = self.random.random_range(0..self.stored.len());
            let (item, (hits, read_at)) = (self.items[self.stored[place]], self.usage[self.stored[place]]);
            let idleness = self.clocks.idleness(hits, read_at, self.capacity);
            (eviction::rank(item.delta_us, item.bytes, hits + 1, idleness), place)
        };
        let (_, place) = (0..eviction::SAMPLE_SIZE).map(ranked).min_by(|a, b| a.0.total_cmp(&b.0)).expect("a sample");
        self.stored.swap_remove(place)
    }
}

/// An exact queue by priority, which each read sets anew.
struct Queued<'a> {
    items: &'a [Item],
    priority: fn(&Self, usize) -> f64,
    /// The bits of floats that are not negative order as the floats do.
    queue: BTreeSet<(u64, usize)>,
    /// For each key: its reads, and the bits of its priority.
    usage: Vec<(u64, u64)>,
    requests: u64,
    last_evicted: f64,
}

impl<'a> Queued<'a> {
    fn boxed(items: &'a [Item], priority: fn(&Self, usize) -> f64) -> Box<dyn Cache + 'a> {
        Box::new(Self {
            items,
            priority,
            queue: BTreeSet::new(),
            usage: vec![(0, 0); items.len()],
            requests: 0,
            last_evicted: 0.0,
        })
    }
}

pub fn lru(items: &[Item], _: usize) -> Box<dyn Cache + '_> {
    Queued::boxed(items, |cache, _| cache.requests as f64)
}

/// Cherkasova, 1998.
pub fn gdsf(items: &[Item], _: usize) -> Box<dyn Cache + '_> {
    Queued::boxed(items, |cache, key| {
        let item = cache.items[key];
        cache.last_evicted + cache.usage[key].0 as f64 * item.delta_us as f64 / item.bytes as f64
    })
}

impl Cache for Queued<'_> {
    fn store(&mut self, key: usize) {
        self.usage[key].0 = 0;
        self.read(key);
    }

    fn read(&mut self, key: usize) {
        self.queue.remove(&(self.usage[key].1, key));
        self.requests += 1;
        self.usage[key].0 += 1;
        self.usage[key].1 = (self.priority)(self, key).to_bits();
        self.queue.insert((self.usage[key].1, key));
    }

    fn evict(&mut self) -> usize {
        let (priority, key) = self.queue.pop_first().expect("a full cache");
        self.last_evicted = f64::from_bits(priority);
        key
    }
}
