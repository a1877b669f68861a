//! What to keep: GreedyDual-Size-Frequency (Cherkasova, 1998), over a sample of the entries.

/// How many entries are compared for each eviction.
pub const SAMPLE_SIZE: usize = 24;

/// The entry with the lowest rank goes first. `floor` is the rank of the last one evicted: it
/// rises, so that what was valuable long ago is overtaken by what is read now.
#[inline]
pub fn rank(floor: f64, reads: u64, delta_us: i64, bytes: usize) -> f64 {
    floor + reads as f64 * delta_us.max(1) as f64 / bytes as f64
}
