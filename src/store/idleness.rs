//! How long ago an entry was read, for eviction.

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// Each byte that gets its first hit shows that this many were worth storing.
const JUSTIFIED_PER_HIT_BYTE: u64 = 64;
/// Stores that nothing has justified are a scan while they come to this many times the cache's size.
/// Beyond that they may be a new working set, which has no room to get its hits in.
const SCAN_SIZES: Range<f64> = 0.5..64.0;

/// Time, told in bytes stored, which suits any load. Entries that have had a hit go by a second
/// clock, which stops during a scan.
#[derive(Default)]
#[repr(C)]
pub struct Clocks {
    stored: AtomicU64,
    stored_outside_scans: AtomicU64,
    unjustified: AtomicU64,
}

impl Clocks {
    pub fn note_stored(&self, bytes: usize, capacity: usize) {
        let [least, most] = [SCAN_SIZES.start, SCAN_SIZES.end].map(|times| (times * capacity as f64) as u64);
        let bytes = bytes as u64;
        self.stored.fetch_add(bytes, Relaxed);
        if !(least..most).contains(&self.unjustified.update(Relaxed, Relaxed, |sum| (sum + bytes).min(most))) {
            self.stored_outside_scans.fetch_add(bytes, Relaxed);
        }
    }

    pub fn note_first_hit(&self, bytes: usize) {
        self.unjustified.update(Relaxed, Relaxed, |sum| sum.saturating_sub(JUSTIFIED_PER_HIT_BYTE * bytes as u64));
    }

    /// For an entry with so many hits. In kilobytes, and wraps around.
    #[inline]
    pub fn now(&self, hits: u64) -> u32 {
        (if hits == 0 { &self.stored } else { &self.stored_outside_scans }.load(Relaxed) >> 10) as u32
    }

    /// How much has been stored since an entry's last read, as a share of `capacity`.
    pub fn idleness(&self, hits: u64, read_at: u32, capacity: usize) -> f64 {
        f64::from((self.now(hits).wrapping_sub(read_at) as i32).max(0)) * 1024.0 / capacity as f64
    }
}
