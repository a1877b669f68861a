//! A trace with a cost and a size for each key, and what a cache makes of it.

use std::collections::HashMap;

use rand::{Rng, SeedableRng, rngs::SmallRng};

use crate::caches::Cache;

#[derive(Clone, Copy)]
pub struct Item {
    pub delta_us: i64,
    pub bytes: usize,
}

pub struct Workload {
    /// Indexes into `items`, numbered in order of first appearance.
    requests: Vec<usize>,
    items: Vec<Item>,
}

pub struct Outcome {
    /// Spent on misses other than a key's first.
    pub lost_us: f64,
    pub hit_ratio: f64,
}

impl Workload {
    fn new(keys: &[u32], item: impl FnMut() -> Item) -> Self {
        let mut numbers = HashMap::new();
        let number = |key| {
            let next = numbers.len();
            *numbers.entry(key).or_insert(next)
        };
        let requests = keys.iter().map(number).collect();
        Self { requests, items: std::iter::repeat_with(item).take(numbers.len()).collect() }
    }

    /// Log-uniform: from 1 ms to 1 s, and from 200 bytes to 20 kB.
    pub fn with_drawn_costs(keys: &[u32]) -> Self {
        let mut random = SmallRng::seed_from_u64(1);
        Self::new(keys, || Item {
            delta_us: (1000.0 * 1000f64.powf(random.random())) as i64,
            bytes: (200.0 * 100f64.powf(random.random())) as usize,
        })
    }

    pub fn with_equal_costs(keys: &[u32]) -> Self {
        Self::new(keys, || Item { delta_us: 1000, bytes: 1000 })
    }

    /// Through a cache that holds `share` of all bytes.
    pub fn replay(&self, share: f64, new_cache: fn(&[Item], usize) -> Box<dyn Cache + '_>) -> Outcome {
        let capacity = (self.items.iter().map(|item| item.bytes).sum::<usize>() as f64 * share) as usize;
        let mut cache = new_cache(&self.items, capacity);
        let mut is_stored = vec![false; self.items.len()];
        let (mut used, mut seen, mut hits, mut lost_us) = (0, 0, 0, 0);
        for &key in &self.requests {
            let item = self.items[key];
            if is_stored[key] {
                hits += 1;
                cache.read(key);
                continue;
            }
            lost_us += if key < seen { item.delta_us } else { 0 };
            seen = seen.max(key + 1);
            if item.bytes <= capacity {
                while used + item.bytes > capacity {
                    let victim = cache.evict();
                    is_stored[victim] = false;
                    used -= self.items[victim].bytes;
                }
                cache.store(key);
                is_stored[key] = true;
                used += item.bytes;
            }
        }
        Outcome { lost_us: lost_us as f64, hit_ratio: f64::from(hits) / self.requests.len() as f64 }
    }
}
