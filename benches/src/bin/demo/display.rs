//! Progress and figures for the terminal.

use std::thread::{self, ScopedJoinHandle, sleep};
use std::time::Duration;

/// Names `work` and prints dots while it runs.
pub fn with_progress<T: Send>(name: &str, work: impl FnOnce() -> T + Send) -> T {
    const POLL_INTERVAL: Duration = Duration::from_millis(50);
    const POLLS_PER_DOT: u32 = 10;

    eprint!("==> {name} ");
    thread::scope(|scope| {
        let worker = scope.spawn(work);
        for poll in (0..).take_while(|_| !worker.is_finished()) {
            if poll % POLLS_PER_DOT == 0 {
                eprint!(".");
            }
            sleep(POLL_INTERVAL);
        }
        eprintln!();
        join(worker)
    })
}

pub fn join<T>(thread: ScopedJoinHandle<'_, T>) -> T {
    thread.join().expect("a step of the demo failed")
}

pub fn table_row(name: &str, [reads, first, second, p50, p99]: [String; 5]) -> String {
    format!("{name:<24}{reads:>7}{first:>14}{second:>8}{p50:>13}{p99:>13}")
}

pub fn milliseconds(duration: Duration) -> String {
    format!("{:.1} ms", duration.as_secs_f64() * 1e3)
}

/// The median and the 99th percentile.
pub fn percentiles(latencies: impl Iterator<Item = Duration>) -> [String; 2] {
    let mut sorted: Vec<_> = latencies.collect();
    sorted.sort();
    [50, 99].map(|rank| milliseconds(sorted[(sorted.len() * rank).div_ceil(100) - 1]))
}
