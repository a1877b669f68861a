//! What the preloaded library costs writers.

use crate::figures::{Row, Unit};
use crate::keys::Keys;
use crate::pgbench;
use crate::rounds::{Contender, Pace, Turn};
use crate::server::Server;

pub const BASELINE: &str = "no library";
const BALANCES: [&str; 3] = [
    "SELECT abalance FROM pgbench_accounts WHERE aid = #",
    "SELECT tbalance FROM pgbench_tellers WHERE tid = 1 + # % 10",
    "SELECT bbalance FROM pgbench_branches WHERE bid = 1 + # % 2",
];

/// How many entries are computed again after each turn, so that every turn has live ones to invalidate.
const REFILLED: u64 = 10;

/// Reports processor time too, which other work on the machine disturbs less than it does throughput.
pub fn writers(pace: Pace, entries: u64) -> Vec<Row> {
    let (ours, bare) = (Server::start(), Server::without_library());
    [&ours, &bare].iter().for_each(|server| pgbench::initialize(server.cluster.port()));
    let mut session = ours.connect();
    let keys = Keys::create(&ours, "balance", entries, &BALANCES)
        .calling("cache_get_or_compute(key, query, '1 hour', invalidate_on_write => true)")
        .filled(&mut session);
    assert_eq!(session.parsed::<u64>("SELECT entries FROM cache_stats"), entries, "entries stored");
    let mut refill =
        ours.all_counted_as("misses", Box::new(|count| Turn::time(count, || keys.read(&mut session, 1..=count))));

    let pace = pace.with_more_rounds();
    let (mut our_cpu, mut bare_cpu) = (Vec::new(), Vec::new());
    let mut our_load = metered(&ours, &mut our_cpu);
    let our_turn = move |count| {
        let turn = our_load(count);
        refill(REFILLED);
        turn
    };
    let [our_time, bare_time] = pace.race([Box::new(our_turn), metered(&bare, &mut bare_cpu)]);
    let [our_cpu, bare_cpu] = [&our_cpu, &bare_cpu].map(|turns| &turns[turns.len() - pace.rounds..]);
    vec![
        Row::new("transactions", Unit::Throughput, &our_time).against(BASELINE, &bare_time).at_least(0.98),
        Row::new("server CPU for each", Unit::Seconds, our_cpu).against(BASELINE, bare_cpu).at_least(0.98),
    ]
}

/// Adds the server's processor time per transaction to `cpu` at each turn.
fn metered<'a>(server: &'a Server, cpu: &'a mut Vec<f64>) -> Contender<'a> {
    let (mut observer, mut load) = (server.connect(), pgbench::tpcb(server.cluster.port()));
    Box::new(move |count| {
        let before = server.cpu_seconds(&mut observer);
        let turn = load(count);
        cpu.push((server.cpu_seconds(&mut observer) - before) / turn.operations as f64);
        turn
    })
}
