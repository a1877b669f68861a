//! Replays access traces through the extension's eviction policy, beside LRU and
//! GreedyDual-Size-Frequency.
//!
//!     cargo run --release -p stampede-benches --bin replay -- TRACE...
//!
//! A trace is a file of big-endian 32-bit keys, plain or compressed with xz.

mod caches;
#[path = "../../../../src/policy/eviction.rs"]
mod eviction;
#[path = "../../../../src/store/idleness.rs"]
mod idleness;
mod workload;

use std::process::{Command, ExitCode};

use workload::Workload;

const REQUEST_LIMIT: usize = 1_000_000;
const CACHE_SHARES: [f64; 2] = [0.02, 0.10];

fn read_trace(path: &str) -> Result<Vec<u32>, String> {
    // With --force, xz copies a file that is not compressed.
    let output = Command::new("xz").args(["--decompress", "--stdout", "--force", "--", path]).output();
    let output = output.map_err(|error| format!("cannot run xz: {error}"))?;
    let (keys, rest) = output.stdout.as_chunks();
    match () {
        () if !output.status.success() => Err(String::from_utf8_lossy(&output.stderr).trim().to_owned()),
        () if keys.is_empty() || !rest.is_empty() => Err(format!("{path} is not a list of 32-bit keys")),
        () => Ok(keys.iter().take(REQUEST_LIMIT).map(|key| u32::from_be_bytes(*key)).collect()),
    }
}

fn main() -> ExitCode {
    let paths: Vec<String> = std::env::args().skip(1).collect();
    let traces = match paths.iter().map(|path| read_trace(path)).collect::<Result<Vec<_>, _>>() {
        Ok(traces) if !traces.is_empty() => traces,
        outcome => {
            eprintln!("{}", outcome.err().unwrap_or("usage: replay TRACE...".into()));
            return ExitCode::FAILURE;
        }
    };
    println!("| Trace | Cache size | Time lost, of LRU's | GDSF's, of LRU's | Hit ratio with equal costs | LRU's |");
    println!("|---|---|---|---|---|---|");
    let mut shares_of_lru = Vec::new();
    for (path, keys) in paths.iter().zip(&traces) {
        let name = path.rsplit('/').next().and_then(|file| file.split('.').next()).unwrap_or(path);
        let (mixed, equal) = (Workload::with_drawn_costs(keys), Workload::with_equal_costs(keys));
        for share in CACHE_SHARES {
            let [ours, gdsf, lru] =
                [caches::ours, caches::gdsf, caches::lru].map(|cache| mixed.replay(share, cache).lost_us);
            let [our_hits, lru_hits] = [caches::ours, caches::lru].map(|cache| equal.replay(share, cache).hit_ratio);
            shares_of_lru.push(ours / lru);
            println!(
                "| `{name}` | {}% | {:.3} | {:.3} | {our_hits:.3} | {lru_hits:.3} |",
                share * 100.0,
                ours / lru,
                gdsf / lru
            );
        }
    }
    println!("\nMean time lost, of LRU's: {:.3}", shares_of_lru.iter().sum::<f64>() / shares_of_lru.len() as f64);
    ExitCode::SUCCESS
}

#[cfg(test)]
mod tests {
    use rand::{Rng, SeedableRng, rngs::SmallRng};

    use super::*;

    /// Keys whose popularity falls off as in Zipf's law.
    fn skewed_keys() -> Vec<u32> {
        let mut random = SmallRng::seed_from_u64(3);
        (0..30_000).map(|_| 5000f64.powf(random.random()) as u32).collect()
    }

    #[test]
    fn loses_less_than_half_the_time_that_lru_does() {
        let workload = Workload::with_drawn_costs(&skewed_keys());
        let [ours, lru] = [caches::ours, caches::lru].map(|cache| workload.replay(0.1, cache).lost_us);
        assert!(ours < 0.5 * lru, "{ours} against {lru}");
    }

    #[test]
    fn hits_as_often_as_lru_when_all_costs_are_equal() {
        let workload = Workload::with_equal_costs(&skewed_keys());
        let [ours, lru] = [caches::ours, caches::lru].map(|cache| workload.replay(0.1, cache).hit_ratio);
        assert!(ours >= lru, "{ours} against {lru}");
    }

    #[test]
    fn a_scan_of_ten_times_the_cache_leaves_the_hot_keys() {
        let hot = |laps: usize| (0..150).cycle().take(150 * laps);
        for laps in [3, 20] {
            let workload = Workload::with_equal_costs(&hot(laps).chain(1000..5000).chain(hot(1)).collect::<Vec<_>>());
            let [ours, lru] = [caches::ours, caches::lru].map(|cache| workload.replay(0.1, cache).lost_us);
            assert_eq!((ours, lru > 0.0), (0.0, true), "read {laps} times");
        }
    }

    #[test]
    fn a_new_working_set_displaces_one_that_was_very_hot() {
        let laps = |keys: std::ops::Range<u32>, count: usize| keys.cycle().take(200 * count);
        let misses = |count| {
            let keys: Vec<_> = laps(0..200, 300).chain(laps(1000..1200, count)).collect();
            Workload::with_equal_costs(&keys).replay(0.6, caches::ours).lost_us
        };
        assert_eq!(misses(200), misses(150));
    }
}
