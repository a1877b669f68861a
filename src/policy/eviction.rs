//! What to keep: the entries that are likely to save the most compute time per byte.
//!
//! The constants were chosen by replaying traces; `docs/performance.md` has the results.

/// How many entries are compared for each eviction.
pub const SAMPLE_SIZE: usize = 48;

/// Without a limit, an entry that was once read by everyone would never leave.
const READS_THAT_COUNT: u64 = 4096;
/// What a miss costs besides its query. It also evens out the noise in very short times.
const MISS_COST_US: i64 = 200;
/// Keeps an entry that has only just been read from outranking every other.
const LEAST_IDLENESS: f64 = 0.05;

/// Of a sample, the entry with the lowest rank goes.
pub fn rank(delta_us: i64, bytes: usize, reads: u64, idleness: f64) -> f64 {
    let root = (idleness + LEAST_IDLENESS).sqrt();
    let likelihood = (reads.min(READS_THAT_COUNT) as f64).sqrt() / (root * root.sqrt());
    likelihood * (delta_us + MISS_COST_US) as f64 / bytes as f64
}
