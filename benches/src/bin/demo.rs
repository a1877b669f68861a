//! Sends many connections at a slow report, without the cache and with it. `scripts/demo` runs it.

use std::env;
use std::process::ExitCode;
use std::sync::Barrier;
use std::thread::{self, ScopedJoinHandle, sleep};
use std::time::{Duration, Instant};

use nix::sys::signal::{SigHandler, Signal, signal};
use stampede_tests::{Call, Cluster, Probe, Session};

const CONNECTIONS: usize = 50;
const SALES_ROWS: usize = 500_000;
const TTL: Duration = Duration::from_secs(2);
const STEADY_PERIOD: Duration = Duration::from_secs(10);
const PAUSE_BETWEEN_READS: Duration = Duration::from_millis(50);

/// The probe logs each run of the report, so the count owes nothing to the extension.
const REPORT: &str = "SELECT region, count(*) AS orders, sum(amount) AS revenue
                      FROM sales WHERE (SELECT report_probe()) = 1 GROUP BY 1 ORDER BY 1";

const SUGGESTIONS: &str = r"
Run the first statement twice, then the others. \q ends the demo and removes the cluster.

  SELECT cache_get_or_compute('sales', 'SELECT region, sum(amount) FROM sales GROUP BY 1', '5 min');
  SELECT * FROM cache_last_call();
  SELECT key, hits, delta, expires_at FROM cache_entries;
";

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

struct Demo {
    readers: Vec<Session>,
    report: Call,
    probe: Probe,
    cluster: Cluster,
}

fn main() -> ExitCode {
    let arguments: Vec<_> = env::args().skip(1).collect();
    let opens_psql = arguments == ["--psql"];
    if !opens_psql && !arguments.is_empty() {
        eprintln!("usage: demo [--psql]");
        return ExitCode::FAILURE;
    }

    let mut demo = Demo::start();
    demo.compare();
    if opens_psql {
        demo.readers.clear();
        open_psql(&demo.cluster);
    }
    ExitCode::SUCCESS
}

impl Demo {
    fn start() -> Self {
        let cluster = with_progress("Starting a throwaway cluster", || {
            let builder = Cluster::builder().setting("shared_buffers", "128MB");
            builder.start()
        });
        with_progress(&format!("Loading {SALES_ROWS} sales"), || {
            load_sales(&mut cluster.connect());
        });
        Self {
            readers: (0..CONNECTIONS).map(|_| cluster.connect()).collect(),
            report: Call::new("report", REPORT).ttl(&format!("{} s", TTL.as_secs())),
            probe: Probe::install(&cluster, "report_probe"),
            cluster,
        }
    }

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
waited:        reads that ran the report or waited for it.",
            milliseconds(alone),
            table_row("", headings),
        );
    }

    /// Has every connection read for `period`, at least once, and returns a row of the table.
    fn measure(&mut self, name: &str, route: Route, period: Duration) -> String {
        let computations_before = self.probe.executions(&self.cluster);
        let start = Barrier::new(CONNECTIONS);
        let keep_reading = |session: &mut Session| {
            start.wait();
            let end = Instant::now() + period;
            let mut reads = vec![read(session, &self.report, route)];
            while Instant::now() + PAUSE_BETWEEN_READS < end {
                sleep(PAUSE_BETWEEN_READS);
                reads.push(read(session, &self.report, route));
            }
            reads
        };
        let mut reads: Vec<Read> = thread::scope(|scope| {
            let sessions = self.readers.iter_mut();
            let threads: Vec<_> = sessions.map(|session| scope.spawn(|| keep_reading(session))).collect();
            threads.into_iter().flat_map(join).collect()
        });
        let computations = self.probe.executions(&self.cluster) - computations_before;

        reads.sort_by_key(|read| read.latency);
        let percentile = |rank: usize| reads[(reads.len() * rank).div_ceil(100) - 1].latency;
        let cells = [
            reads.len().to_string(),
            computations.to_string(),
            reads.iter().filter(|read| read.waited).count().to_string(),
            milliseconds(percentile(50)),
            milliseconds(percentile(99)),
        ];
        table_row(name, cells)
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

fn open_psql(cluster: &Cluster) {
    println!("{SUGGESTIONS}");
    let mut psql = cluster.command("psql").spawn().expect("run psql");
    // From here on, Ctrl-C is for psql, where it cancels a statement.
    // SAFETY: ignoring a signal installs no handler.
    unsafe { signal(Signal::SIGINT, SigHandler::SigIgn) }.expect("ignore Ctrl-C");
    psql.wait().expect("wait for psql");
}

/// Names `work` and prints dots while it runs.
fn with_progress<T: Send>(name: &str, work: impl FnOnce() -> T + Send) -> T {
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

fn join<T>(thread: ScopedJoinHandle<'_, T>) -> T {
    thread.join().expect("a step of the demo failed")
}

fn table_row(name: &str, [reads, computations, waited, p50, p99]: [String; 5]) -> String {
    format!("{name:<24}{reads:>7}{computations:>14}{waited:>8}{p50:>13}{p99:>13}")
}

fn milliseconds(duration: Duration) -> String {
    format!("{:.1} ms", duration.as_secs_f64() * 1e3)
}
