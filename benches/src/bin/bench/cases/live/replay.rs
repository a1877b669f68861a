//! Hits on a standby that is busy replaying, and what they cost its replay.

use std::thread::sleep;
use std::time::{Duration, Instant};

use rand::Rng;

use super::orders::Orders;
use crate::duel::{self, QUICK_STATEMENTS, Side, duel};
use crate::figures::{Row, Unit, median};
use crate::loads::{Chore, beside};
use crate::rounds::Pace;
use crate::server::Server;

const TENANTS: usize = 200;
const ORDERS_PER_TENANT: usize = 100;
/// The only tenant that is read, and the only one that is never written.
const READ_TENANT: usize = 0;
const WRITES_PER_SECOND: u32 = 5_000;
const WRITERS: u32 = 4;
const READERS: usize = 2;
const LAG_SAMPLE_INTERVAL: Duration = Duration::from_millis(10);

pub fn hits(pace: Pace) -> Vec<Row> {
    let primary = Server::start();
    let orders = Orders::create(&primary, TENANTS, ORDERS_PER_TENANT).tracked(&primary);
    let standby = primary.start_standby();
    let report = Orders::report(READ_TENANT);
    [&standby, &primary].iter().for_each(|server| server.connect().run(&report));

    let mut write_times = Vec::new();
    let (costs, lags): (Vec<_>, Vec<_>) = pace
        .repeat(|| {
            let (costs, write_time) = under_writes(&primary, &standby, &orders, || {
                duel([&standby, &primary].map(|server| reader(server, &report)), pace.seconds)
            });
            write_times.push(write_time);
            let lags = [Some(report.as_str()), Some("SELECT 1"), None].map(|sql| {
                let readers = sql.iter().flat_map(|sql| [*sql; READERS]).map(|sql| {
                    let mut session = standby.connect();
                    Chore::every(Duration::ZERO, move || session.run(sql))
                });
                under_writes(&primary, &standby, &orders, || beside(readers, || replay_lag(&primary, pace.seconds))).0
            });
            (costs, lags)
        })
        .into_iter()
        .unzip();

    let [beside_hits, beside_others, alone] =
        [0, 1, 2].map(|kind| lags.iter().map(|lag| lag[kind]).collect::<Vec<_>>());
    let lag = Row::new("replay lag, beside hits", Unit::Seconds, &beside_hits);
    let mut rows = duel::rows(&costs, "on the primary", 0.5);
    rows.extend([
        Row::new("standby: hits among the reads", Unit::Share, &[hit_rate(&standby)]).at_least(0.99),
        Row::new("primary: hits among the reads", Unit::Share, &[hit_rate(&primary)]).at_least(0.99),
        Row::new("writes achieved", Unit::Throughput, &write_times),
        lag.against("with no readers", &alone),
        lag.against("beside `SELECT 1`", &beside_others),
    ]);
    rows
}

/// Starts with a standby that has caught up. Also returns the seconds between writes.
fn under_writes<T>(primary: &Server, standby: &Server, orders: &Orders, work: impl FnOnce() -> T) -> (T, f64) {
    standby.cluster.wait_for_replay_of(&primary.cluster);
    let writers = (0..WRITERS).map(|_| {
        let mut session = primary.connect();
        // Each commit is then sent at once, and not with the WAL writer's next batch.
        session.run("SET synchronous_commit = local");
        let write = move || orders.write(&mut session, rand::rng().random_range(READ_TENANT + 1..TENANTS));
        Chore::every(Duration::from_secs(1) * WRITERS / WRITES_PER_SECOND, write)
    });
    beside(writers, || {
        let (start, before) = (Instant::now(), orders.committed_writes());
        let result = work();
        (result, start.elapsed().as_secs_f64() / (orders.committed_writes() - before) as f64)
    })
}

fn reader(server: &Server, report: &str) -> Side {
    let mut session = server.connect();
    let report = session.client.prepare(report).expect("prepare");
    Side::new(
        session,
        QUICK_STATEMENTS,
        Box::new(move |session, _| _ = session.client.query(&report, &[]).expect("rows")),
    )
}

/// The median over `seconds`.
fn replay_lag(primary: &Server, seconds: f64) -> f64 {
    let (mut session, start, mut samples) = (primary.connect(), Instant::now(), Vec::new());
    while samples.is_empty() || start.elapsed().as_secs_f64() < seconds {
        sleep(LAG_SAMPLE_INTERVAL);
        let lag = session.value("SELECT extract(epoch FROM replay_lag) FROM pg_stat_replication");
        assert!(!lag.is_empty(), "the standby has disconnected");
        samples.extend(lag.parse::<f64>().ok());
    }
    median(&samples)
}

fn hit_rate(server: &Server) -> f64 {
    server.connect().parsed("SELECT hits::float8 / (hits + misses + coalesced + bypasses) FROM cache_stats")
}
