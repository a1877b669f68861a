//! A cluster and a pool of connections that send each read on time, however long earlier ones take.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::thread::{self, sleep};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use nix::sys::resource::{Resource, getrlimit, setrlimit};
use stampede_tests::{Call, Cluster, Session};

use crate::cases::{Case, Traffic};
use crate::record::{Load, Read, Span, Trial};

const CONNECTIONS: usize = 500;
/// Time for the pool's threads to start.
const LEAD_IN: f64 = 0.2;

struct Request {
    due_at: f64,
    trial: usize,
    statement: String,
}

pub struct Stage {
    pool: Vec<Session>,
    pub db: Session,
    cluster: Cluster,
}

fn seconds_now() -> f64 {
    SystemTime::now().duration_since(UNIX_EPOCH).expect("a time after 1970").as_secs_f64()
}

impl Stage {
    pub fn start() -> Self {
        // Each connection takes several file descriptors.
        let (_, ceiling) = getrlimit(Resource::RLIMIT_NOFILE).expect("read the limit on open files");
        setrlimit(Resource::RLIMIT_NOFILE, ceiling, ceiling).expect("raise the limit on open files");

        let builder = Cluster::builder().setting("max_connections", &(CONNECTIONS + 10).to_string());
        let cluster = builder.setting("log_min_error_statement", "panic").start();
        let mut db = cluster.connect();
        db.run(include_str!("classic.sql"));
        let connect = |_| {
            let mut session = cluster.connect();
            session.run("SELECT timed('SELECT lock_per_key(''first use'', 0, 1e6)')");
            session.call(&Call::new("first use", "SELECT load('first use', 0)"));
            session
        };
        Self { pool: (0..CONNECTIONS).map(connect).collect(), db, cluster }
    }

    /// The trials of each of the case's contenders.
    pub fn play(&mut self, case: &Case) -> Vec<Vec<Trial>> {
        let mut lanes = Vec::new();
        for (place, contender) in case.contenders.iter().enumerate() {
            let lane = |trial| (format!("{}/{place}/{trial}/", case.name), contender.strategy, place as f64);
            lanes.extend((0..contender.trials).map(lane));
        }
        let limit = if let Traffic::ColdStart { max_computations, .. } = case.traffic { max_computations } else { 0 };
        self.cluster.write_setting("pg_stampede.max_computations", &limit.to_string());
        self.cluster.reload();
        self.db.run("SELECT cache_stats_reset()");

        let mut requests = Vec::new();
        let mut origins = Vec::new();
        let start = seconds_now() + LEAD_IN;
        for (trial, (key, strategy, place)) in lanes.iter().enumerate() {
            let origin = start + place * case.stagger;
            let mut request = |after: f64, key: &str| {
                requests.push(Request {
                    due_at: origin + after,
                    trial,
                    statement: case.read_statement(*strategy, key),
                });
            };
            match case.traffic {
                Traffic::Steady { per_second, until } => {
                    request(0.0, key);
                    let first = ((case.load + LEAD_IN) * per_second) as usize;
                    (first..(until * per_second) as usize).for_each(|tick| request(tick as f64 / per_second, key));
                }
                Traffic::ColdStart { keys, .. } => (0..keys).for_each(|number| request(0.0, &format!("{key}{number}"))),
            }
            if let Some((from, until)) = case.outage {
                self.db.run(&format!("INSERT INTO outages VALUES ('{key}', {origin} + {from}, {origin} + {until})"));
            }
            origins.push(origin);
        }

        let mut trials: Vec<_> =
            origins.into_iter().map(|origin| Trial { origin, loads: Vec::new(), reads: Vec::new() }).collect();
        for (trial, read) in self.send(requests) {
            trials[trial].reads.push(read);
        }
        self.db.wait_until("SELECT NOT EXISTS (TABLE cache_activity)");
        let log = self.cluster.log();
        for (trial, (key, ..)) in trials.iter_mut().zip(&lanes) {
            trial.loads = logged_loads(&log, key);
            if let Traffic::Steady { .. } = case.traffic {
                leave_out_fill(trial);
            }
        }
        let mut trials = trials.into_iter();
        case.contenders.iter().map(|contender| trials.by_ref().take(contender.trials).collect()).collect()
    }

    fn send(&mut self, mut requests: Vec<Request>) -> Vec<(usize, Read)> {
        requests.sort_by(|a, b| a.due_at.total_cmp(&b.due_at));
        let next = AtomicUsize::new(0);
        let serve = |session: &mut Session| {
            let timed = session.client.prepare("SELECT * FROM timed($1)").expect("prepare a read");
            let mut reads = Vec::new();
            while let Some(request) = requests.get(next.fetch_add(1, Relaxed)) {
                sleep(Duration::from_secs_f64((request.due_at - seconds_now()).max(0.0)));
                let row = session.client.query_one(&timed, &[&request.statement]).expect("make a read");
                let span = Span { began: row.get("began"), ended: row.get("ended") };
                reads.push((request.trial, Read { span, value: row.get("value") }));
            }
            reads
        };
        thread::scope(|scope| {
            let threads: Vec<_> = self.pool.iter_mut().map(|session| scope.spawn(|| serve(session))).collect();
            threads.into_iter().flat_map(|thread| thread.join().expect("a reader failed")).collect()
        })
    }
}

fn logged_loads(log: &str, key_prefix: &str) -> Vec<Load> {
    let mark = format!("LOG:  load|{key_prefix}");
    let parse = |line: &str| {
        let fields: Vec<_> = line.split('|').collect();
        let [.., began, ended, failed] = fields[..] else { panic!("not a load: {line}") };
        let [began, ended] = [began, ended].map(|time| time.parse().expect("a time"));
        Load { span: Span { began, ended }, failed: failed == "t" }
    };
    log.lines().filter(|line| line.contains(&mark)).map(parse).collect()
}

fn leave_out_fill(trial: &mut Trial) {
    trial.reads.sort_by(|a, b| a.span.began.total_cmp(&b.span.began));
    let fill = trial.reads.remove(0);
    assert!(fill.span.ended < trial.reads[0].span.began, "the machine is too busy: a fill was late");
    trial.loads.retain(|load| Some(load.span.began) != fill.value);
}
