//! The first act: many connections want one slow report, without the cache and with it.

use std::time::{Duration, Instant};

use stampede_tests::{Call, Cluster, Probe, Session};

use crate::crowd::{CONNECTIONS, Crowd, PAUSE_BETWEEN_READS};
use crate::display::{milliseconds, percentiles, table_row, with_progress};

const SALES_ROWS: usize = 500_000;
const TTL: Duration = Duration::from_secs(2);
const STEADY_PERIOD: Duration = Duration::from_secs(10);

/// The probe logs each run of the report, so the count owes nothing to the extension.
const REPORT: &str = "SELECT region, count(*) AS orders, sum(amount) AS revenue
                      FROM sales WHERE (SELECT report_probe()) = 1 GROUP BY 1 ORDER BY 1";

#[derive(Clone, Copy)]
enum Route {
    Direct,
    Cached,
}

struct Read {
    latency: Duration,
    /// Whether it ran the report or waited for another's run.
    waited: bool,
}

struct Act<'a> {
    crowd: Crowd,
    report: Call,
    probe: Probe,
    cluster: &'a Cluster,
}

pub fn show(cluster: &Cluster) {
    with_progress(&format!("Loading {SALES_ROWS} sales"), || load_sales(&mut cluster.connect()));
    let report = Call::new("report", REPORT).ttl(&format!("{} s", TTL.as_secs()));
    Act { crowd: Crowd::connect(cluster), report, probe: Probe::install(cluster, "report_probe"), cluster }.compare();
}

impl Act<'_> {
    fn compare(&mut self) {
        let mut session = self.cluster.connect();
        let version = session.value("SHOW server_version");
        let alone = read(&mut session, &self.report, Route::Direct).latency;

        let rows = [
            ("Cold start, no cache", Route::Direct, Duration::ZERO),
            ("Steady, no cache", Route::Direct, STEADY_PERIOD),
            ("Cold start, pg_stampede", Route::Cached, Duration::ZERO),
            ("Steady, pg_stampede", Route::Cached, STEADY_PERIOD),
        ];
        let [cold_direct, steady_direct, cold_cached, steady_cached] =
            rows.map(|(name, route, period)| with_progress(name, || self.measure(name, route, period)));
        let headings = ["reads", "computations", "waited", "p50", "p99"].map(String::from);

        println!(
            "
PostgreSQL {version}, {CONNECTIONS} connections, a report that takes {} alone.

{}
{cold_direct}
{cold_cached}
{steady_direct}
{steady_cached}

Cold start:    every connection asks once, at the same moment.
Steady:        each asks again {PAUSE_BETWEEN_READS:?} after its answer, for {STEADY_PERIOD:?}; the ttl is {TTL:?}.
computations:  runs of the report, counted from the server's log.
waited:        reads that ran the report or waited for it.
",
            milliseconds(alone),
            table_row("", headings),
        );
    }

    /// Has every connection read for `period`, at least once, and returns a row of the table.
    fn measure(&mut self, name: &str, route: Route, period: Duration) -> String {
        let computations_before = self.probe.executions(self.cluster);
        let reads = self.crowd.read_for(period, |_, session| read(session, &self.report, route));
        let computations = self.probe.executions(self.cluster) - computations_before;

        let waited = reads.iter().filter(|read| read.waited).count();
        let [p50, p99] = percentiles(reads.iter().map(|read| read.latency));
        table_row(name, [reads.len().to_string(), computations.to_string(), waited.to_string(), p50, p99])
    }
}

fn load_sales(session: &mut Session) {
    session.run(&format!(
        "CREATE TABLE sales AS
         SELECT id,
                (ARRAY['Africa', 'Americas', 'Asia', 'Europe', 'Oceania'])[1 + id % 5] AS region,
                current_date - id % 365 AS sold_on,
                (random() * 500)::numeric(8, 2) AS amount
         FROM generate_series(1, {SALES_ROWS}) AS id"
    ));
    session.run("VACUUM ANALYZE sales");
}

fn read(session: &mut Session, report: &Call, route: Route) -> Read {
    let statement = match route {
        Route::Direct => report.direct_statement(),
        Route::Cached => report.statement(),
    };
    let start = Instant::now();
    session.run(&statement);
    let latency = start.elapsed();
    let waited = match route {
        Route::Direct => true,
        Route::Cached => session.holds("SELECT status <> 'hit' FROM cache_last_call()"),
    };
    Read { latency, waited }
}
