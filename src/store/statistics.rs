//! A database's counters.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicI64, AtomicU64};

use crate::pg::{clock, process};

/// In the order of the columns of `cache_stats`.
#[derive(Clone, Copy)]
pub enum Counter {
    Hits,
    Misses,
    Coalesced,
    StaleHits,
    Bypasses,
    Computations,
    EarlyRefreshes,
    Revalidations,
    RefreshFailures,
    Evictions,
    TimeSavedUs,
}

const COUNTERS: usize = Counter::TimeSavedUs as usize + 1;
/// Backends spread over this many copies of the counters, which lie a cache line apart.
const COPIES: usize = 16;

/// Starts as zeros, and needs no lock.
#[repr(C)]
pub struct Statistics {
    reset_at: AtomicI64,
    copies: [[AtomicU64; COUNTERS + 8]; COPIES],
}

impl Statistics {
    #[inline]
    pub fn count(&self, counter: Counter, amount: u64) {
        self.copies[process::number() % COPIES][counter as usize].fetch_add(amount, Relaxed);
    }

    /// By [`Counter`], and the timestamp of the last reset.
    pub fn totals(&self) -> ([u64; COUNTERS], i64) {
        let total =
            |counter: usize| self.copies.iter().fold(0u64, |sum, copy| sum.wrapping_add(copy[counter].load(Relaxed)));
        (std::array::from_fn(total), self.reset_at.load(Relaxed))
    }

    pub fn reset(&self) {
        self.copies.iter().flatten().for_each(|counter| counter.store(0, Relaxed));
        self.reset_at.store(clock::timestamp(), Relaxed);
    }
}
