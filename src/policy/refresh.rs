//! When to refresh ahead of expiry, and how long to hold off after a failure.

/// A query quicker than this is cheaper than starting a worker.
pub const WORKER_COST_US: i64 = 5_000;

/// XFetch (Vattani, Chierichetti and Lowenstein, VLDB 2015): refresh when
/// `now - delta * beta * ln(draw) >= expiry`. `draw` gives a number in (0, 1].
#[inline]
pub fn is_due_early(left_us: i64, lifetime_us: i64, delta_us: i64, beta: f64, draw: impl FnOnce() -> f64) -> bool {
    // Without this, a query about as slow as its lifetime would be refreshed without pause.
    if beta == 0.0 || 2 * left_us > lifetime_us {
        return false;
    }
    // A quick query's window would otherwise be too short for any read to fall into.
    let floor_us = (lifetime_us / 10).min(1_000_000);
    -(delta_us.max(floor_us) as f64) * beta * draw().ln() >= left_us as f64
}

/// How long before expiry to refresh an entry that is kept warm: time enough for a worker to be
/// sent and for the query to run slower than before, and never in the first half of its life.
pub fn warming_lead_us(lifetime_us: i64, delta_us: i64) -> i64 {
    (2 * delta_us + lifetime_us / 10 + 1_000_000).min(lifetime_us / 2)
}

/// The pause after `failures` failures in a row: doubling up to a minute, less a random share of
/// up to a half. `draw` is in [0, 1).
pub fn backoff_us(failures: u32, lifetime_us: i64, delta_us: i64, draw: f64) -> i64 {
    const SHORTEST_US: i64 = 200_000;
    const LONGEST_US: i64 = 60_000_000;
    let first_us = (lifetime_us / 20).min(5_000_000).max(delta_us).clamp(SHORTEST_US, LONGEST_US);
    let pause_us = (first_us << failures.saturating_sub(1).min(16)).min(LONGEST_US);
    pause_us - (pause_us as f64 * draw / 2.0) as i64
}

#[cfg(test)]
mod tests {
    use rand::{Rng, SeedableRng, rngs::SmallRng};

    use super::*;

    const SECOND: i64 = 1_000_000;

    /// For each of many lifetimes under Poisson reads, how long before expiry a read first drew a refresh.
    fn first_draws(reads_per_second: f64, lifetime_us: i64, delta_us: i64, lifetimes: usize) -> Vec<i64> {
        let mut random = SmallRng::seed_from_u64(2015);
        let mut one_lifetime = || {
            let mut left_us = lifetime_us / 2;
            while left_us > 0 && !is_due_early(left_us, lifetime_us, delta_us, 1.0, || 1.0 - random.random::<f64>()) {
                left_us -= (-(1.0 - random.random::<f64>()).ln() / reads_per_second * 1e6) as i64;
            }
            left_us
        };
        let mut leads: Vec<i64> = (0..lifetimes).map(|_| one_lifetime()).collect();
        leads.sort_unstable();
        leads
    }

    #[test]
    fn first_fires_where_the_formula_says() {
        let leads = first_draws(200.0, 60 * SECOND, 2 * SECOND, 1001);
        let median_s = leads[leads.len() / 2] as f64 / 1e6;
        println!("median lead: {median_s:.2} s");
        assert!((median_s / 12.7 - 1.0).abs() < 0.05, "{median_s}");
    }

    #[test]
    fn a_quick_query_is_refreshed_in_time() {
        let leads = first_draws(100.0, 2 * SECOND, 50_000, 10_000);
        assert!(leads[0] > 60_000, "{}", leads[0]);
    }

    #[test]
    fn never_fires_in_the_first_half_or_without_beta() {
        assert!(!is_due_early(51, 100, SECOND, 1e9, || f64::MIN_POSITIVE));
        assert!(is_due_early(50, 100, SECOND, 1.0, || 0.5));
        assert!(!is_due_early(0, 100, SECOND, 0.0, || 0.5));
    }

    #[test]
    fn backoff_doubles_up_to_a_minute() {
        let pauses = [1, 2, 3, 40, u32::MAX].map(|failures| backoff_us(failures, 60 * SECOND, SECOND, 0.0));
        assert_eq!(pauses, [3, 6, 12, 60, 60].map(|seconds| seconds * SECOND));
        assert_eq!(backoff_us(1, 60 * SECOND, SECOND, 0.5), 2_250_000);
    }
}
