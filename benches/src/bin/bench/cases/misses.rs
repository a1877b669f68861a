//! What computing costs, and how often it happens.

use std::time::{Duration, Instant};

use stampede_tests::{Call, Pending, Probe};

use crate::figures::{Row, Unit};
use crate::keys::MANY;
use crate::loads::{repeated, steps};
use crate::peers::plpgsql;
use crate::rounds::Pace;
use crate::server::Server;

const WAITERS: usize = 100;
const REPORT: &str = "SELECT count(*), sum(price) FROM items";
const REPORT_TTL: Duration = Duration::from_millis(50);
const TTLS_BETWEEN_WRITES: u32 = 60;

pub fn on_a_10_ms_query(pace: Pace) -> Vec<Row> {
    let server = Server::start().with_items(MANY);
    // Starting workers would hide a small difference in its noise.
    server.connect().run("ALTER TABLE items SET (parallel_workers = 0)");
    let mut session = server.connect();
    let under_new_keys = steps(move |step| session.run(&Call::new(&format!("report:{step}"), REPORT).statement()));
    let [miss, direct] = pace
        .with_more_rounds()
        .with_short_turns()
        .race([server.all_counted_as("misses", under_new_keys), repeated(server.connect(), REPORT.into())]);
    vec![Row::new("a miss", Unit::Seconds, &miss).against("the query itself", &direct).at_least(1.0 / 1.05)]
}

pub fn waiters(pace: Pace) -> Vec<Row> {
    let server = Server::start();
    let probe = Probe::install(&server.cluster, "gated");
    let statement = Call::new("gated", "SELECT gated()").statement();
    let mut observer = server.connect();
    let mut sessions: Vec<_> = (0..=WAITERS).map(|_| server.connect()).collect();

    let mut stampede = || {
        observer.run("SELECT cache_clear(), cache_stats_reset()");
        let mut gate = probe.close_gate(&server.cluster);
        let start_call = |session| {
            let statement = statement.clone();
            Pending::spawn(session, move |session| session.try_rows(&statement).map(|_| Instant::now()))
        };
        let calls: Vec<_> = sessions.drain(..).map(start_call).collect();
        gate.wait_for_arrivals(1);
        observer.wait_until(&format!("SELECT sum(waiters) = {WAITERS} FROM cache_activity"));

        let opened_at = Instant::now();
        gate.open();
        let answered_at: Vec<_>;
        (sessions, answered_at) = calls.into_iter().map(Pending::finish_and_reuse).unzip();
        assert_eq!(observer.value("SELECT computations, coalesced FROM cache_stats"), format!("1|{WAITERS}"));
        (answered_at.into_iter().max().expect("an answer") - opened_at).as_secs_f64()
    };
    // The first time, every connection also loads its catalog caches.
    stampede();
    vec![Row::new("until the last answer", Unit::Seconds, &pace.repeat(stampede)).at_most(0.020)]
}

pub fn renewal(pace: Pace) -> Vec<Row> {
    let server = Server::start().with_items(MANY / 10);
    let [mut reader, mut writer] = [server.connect(), server.connect()];
    plpgsql::install(&mut writer);
    let call = Call::new("report", REPORT).ttl(&format!("{} ms", REPORT_TTL.as_millis()));
    let statements = [call.statement(), format!("SELECT plpgsql_cache({})", call.arguments())];

    let rounds = Pace { rounds: pace.rounds.div_ceil(2), ..pace }.repeat(|| {
        writer.run("SELECT cache_stats_reset(); UPDATE items SET price = price + 1 WHERE id = 1");
        let (before, start) = (plpgsql::computations(&mut writer), Instant::now());
        while start.elapsed() < REPORT_TTL * TTLS_BETWEEN_WRITES {
            statements.iter().for_each(|statement| reader.run(statement));
        }
        assert_eq!(reader.value(&statements[0]), reader.direct(&call), "the report after a write");
        (writer.parsed::<f64>("SELECT computations FROM cache_stats"), plpgsql::computations(&mut writer) - before)
    });
    let (ours, theirs): (Vec<_>, Vec<_>) = rounds.into_iter().unzip();
    vec![Row::new("executions for each write", Unit::Count, &ours).against(plpgsql::NAME, &theirs).at_least(20.0)]
}
