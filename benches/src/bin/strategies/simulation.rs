//! XFetch over many lifetimes on a simulated clock: the paper's rule beside the extension's own code.

use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};

#[expect(dead_code, reason = "only the rule for early refresh is simulated")]
#[path = "../../../../src/policy/refresh.rs"]
mod policy;

const READ_EVERY_US: usize = 5_000;
const LOAD_US: i64 = 2_000_000;
const TTL_US: i64 = 60_000_000;
const LIFETIMES: usize = 2001;

struct Figures {
    median_lead_seconds: f64,
    /// The reads that fire before the first refresh has ended. Without a lock, each is a load.
    mean_firings: f64,
}

pub fn summary() -> String {
    let paper = simulate(|left_us, draw| -(LOAD_US as f64) * draw.ln() >= left_us as f64);
    let extension = simulate(|left_us, draw| policy::is_due_early(left_us, TTL_US, LOAD_US, 1.0, || draw));
    format!(
        "Over {LIFETIMES} simulated lifetimes at 200 reads/s, load 2 s and ttl 60 s, the refresh begins a median \
         {:.2} s before expiry by XFetch's formula, and {:.2} s by pg_stampede's code. \
         XFetch alone makes a mean of {:.2} loads.",
        paper.median_lead_seconds, extension.median_lead_seconds, paper.mean_firings
    )
}

fn simulate(fires: impl Fn(i64, f64) -> bool) -> Figures {
    let mut random = SmallRng::seed_from_u64(2015);
    let (mut leads_us, mut firings) = (Vec::new(), 0);
    for _ in 0..LIFETIMES {
        let mut read_fires = |left_us: &i64| fires(*left_us, 1.0 - random.random::<f64>());
        let mut reads = (0..=TTL_US).rev().step_by(READ_EVERY_US);
        let lead_us = reads.find(&mut read_fires).unwrap_or(0);
        firings += 1 + reads.take_while(|left_us| lead_us - left_us < LOAD_US).filter(read_fires).count();
        leads_us.push(lead_us);
    }
    leads_us.sort_unstable();
    Figures {
        median_lead_seconds: leads_us[LIFETIMES / 2] as f64 / 1e6,
        mean_firings: firings as f64 / LIFETIMES as f64,
    }
}
