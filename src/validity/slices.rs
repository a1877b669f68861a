//! Slices of time, and spans of 16, 256 and more of them. A write marks its slice and each span that
//! holds it, so that a range of any length is covered by a few dozen spans.

use std::ops::RangeInclusive;

const BITS_PER_LEVEL: u32 = 4;
const LEVELS: u32 = u32::BITS / BITS_PER_LEVEL;

/// At level zero, one slice.
#[derive(Clone, Copy, Debug, PartialEq, Hash)]
pub struct Span {
    level: u32,
    index: u32,
}

/// Moments too far from the epoch share the first or the last slice.
#[inline]
pub fn slice_of(moment_us: i64, grain_us: i64) -> u32 {
    (moment_us.div_euclid(grain_us).clamp(i32::MIN.into(), i32::MAX.into()) - i64::from(i32::MIN)) as u32
}

/// From the slice itself upwards.
#[inline]
pub fn spans_holding(slice: u32) -> impl Iterator<Item = Span> {
    (0..LEVELS).map(move |level| Span { level, index: slice >> (level * BITS_PER_LEVEL) })
}

/// The fewest spans that hold exactly these slices.
pub fn spans_covering(slices: RangeInclusive<u32>) -> impl Iterator<Item = Span> {
    let (mut next, end) = (u64::from(*slices.start()), u64::from(*slices.end()) + 1);
    std::iter::from_fn(move || {
        let width = |level: u32| 1u64 << (level * BITS_PER_LEVEL);
        let level =
            (0..LEVELS).rev().find(|level| next.is_multiple_of(width(*level)) && next + width(*level) <= end)?;
        let span = Span { level, index: (next / width(level)) as u32 };
        next += width(level);
        Some(span)
    })
}

#[cfg(test)]
mod tests {
    use rand::{Rng, SeedableRng, rngs::SmallRng};

    use super::*;

    #[test]
    fn a_write_meets_a_range_exactly_if_its_slice_is_in_it() {
        let mut random = SmallRng::seed_from_u64(15);
        for _ in 0..20_000 {
            let base = [0, u32::MAX, random.random()][random.random_range(0..3)];
            let [first, last, written] =
                [(); 3].map(|()| base.saturating_add_signed(random.random::<i32>() >> random.random_range(0..32)));
            let cover: Vec<Span> = spans_covering(first..=last).collect();
            assert!(cover.len() <= 226);
            assert_eq!(spans_holding(written).any(|span| cover.contains(&span)), (first..=last).contains(&written));
        }
    }

    #[test]
    fn slices_follow_the_order_of_time() {
        let slices = [i64::MIN, -11, -10, -1, 0, 9, 10, i64::MAX].map(|moment| slice_of(moment, 10));
        let epoch = 1 << 31;
        assert_eq!(slices, [0, epoch - 2, epoch - 1, epoch - 1, epoch, epoch, epoch + 1, u32::MAX]);
    }
}
