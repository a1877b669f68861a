//! Many connections read checked values from a cache far too small, while faults are injected.
//! With preloading, others make exact calls on tracked tables, on the primary and on a standby.
//!
//! The seed fixes what each connection asks for and which faults come, but not how they interleave.

mod changes;
mod connection;
mod faults;
mod ledger;
mod readers;

use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::sync::Mutex;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::thread;
use std::time::{Duration, Instant};

use rand::SeedableRng;
use rand::rngs::StdRng;

use crate::{Cluster, PATIENCE, Session};

const CONNECTIONS: usize = 64;
/// These connections are never terminated, so that their memory has time to grow.
const VETERANS: usize = 8;
/// The allocator may keep a few of the largest values' worth.
const TOLERATED_GROWTH_KB: i64 = 4096;
const INITIAL_MEMORY: &str = "4MB";

/// What to run.
#[derive(Clone, Copy, Debug)]
pub struct Soak {
    pub duration: Duration,
    pub seed: u64,
    pub is_preloaded: bool,
}

/// Counts by name.
pub type Tally = BTreeMap<String, u64>;

/// What a soak that passed has done.
#[derive(Default)]
pub struct Report {
    /// Checked calls, by status. Those of an interrupted statement are left out.
    pub calls: Tally,
    /// Checked calls on the tracked tables, by kind of reader and status.
    pub exact_calls: Tally,
    /// Signals that reached a process.
    pub faults: Tally,
    pub changes: Tally,
    /// Since the last kill.
    pub evictions: i64,
    /// The veterans' mean, halfway and at the end.
    pub private_memory_kb: [i64; 2],
    /// How many entries of 100 kB fit the empty cache, before and after.
    pub capacity: [i64; 2],
}

/// What the threads of a soak share.
struct Run {
    soak: Soak,
    server: postgres::Config,
    began_at: Instant,
    has_failed: AtomicBool,
    /// Odd from just before a kill until the server is back.
    crash_phase: AtomicU32,
    /// Kills or the first faults are still to come.
    is_behind: AtomicBool,
    /// The errors that each process has been given cause for, by process id and SQLSTATE.
    excuses: Mutex<HashMap<(i32, &'static str), u32>>,
    report: Mutex<Report>,
}

impl Soak {
    /// Panics at the first thing that is wrong.
    pub fn run(self) -> Report {
        let mut cluster = self.start_cluster();
        let mut db = cluster.connect();
        db.run(include_str!("soak/schema.sql"));
        let standby = self.is_preloaded.then(|| {
            db.run(include_str!("soak/ledger.sql"));
            cluster.start_standby()
        });
        let standby_server = standby.as_ref().map(|standby| standby.client_config(crate::SUPERUSER, crate::DATABASE));
        let capacity_when_new = capacity(&mut db);
        let run = &Run {
            soak: self,
            server: cluster.client_config(crate::SUPERUSER, crate::DATABASE),
            began_at: Instant::now(),
            has_failed: AtomicBool::new(false),
            crash_phase: AtomicU32::new(0),
            is_behind: AtomicBool::new(true),
            excuses: Mutex::default(),
            report: Mutex::default(),
        };
        thread::scope(|scope| {
            for number in 0..CONNECTIONS {
                scope.spawn(move || run.take_part(number, |random| readers::read(run, number, random)));
            }
            scope.spawn(|| run.take_part(CONNECTIONS, |random| changes::write(run, random)));
            scope.spawn(|| run.take_part(CONNECTIONS + 1, |random| changes::administer(run, random)));
            if let Some(standby) = &standby_server {
                scope.spawn(|| run.take_part(CONNECTIONS + 3, |random| ledger::write(run, random)));
                for (number, reader) in (CONNECTIONS + 4..).zip(ledger::READERS.repeat(2)) {
                    scope.spawn(move || run.take_part(number, |random| ledger::read(run, standby, reader, random)));
                }
            }
            run.take_part(CONNECTIONS + 2, |random| faults::inject(run, &mut cluster, random));
        });

        let mut report = run.record(std::mem::take);
        let mut db = cluster.connect();
        report.evictions = db.integer("SELECT evictions FROM cache_stats");
        assert_nothing_is_left(&mut db);
        if let Some(standby) = standby {
            standby.wait_for_replay_of(&cluster);
            assert_nothing_is_left(&mut standby.connect());
        }
        db.run("ALTER SYSTEM RESET pg_stampede.max_memory");
        cluster.reload();
        report.capacity = [capacity_when_new, capacity(&mut db)];
        // Growing and shrinking leaves segments of other sizes, which need not pack quite as well.
        assert!(4 * report.capacity[1] >= 3 * report.capacity[0], "space was lost:\n{report}");
        let [halfway_kb, final_kb] = report.private_memory_kb;
        assert!(final_kb - halfway_kb < TOLERATED_GROWTH_KB, "private memory grew:\n{report}");
        report
    }

    fn start_cluster(self) -> Cluster {
        let builder = if self.is_preloaded { Cluster::builder().preload() } else { Cluster::builder() };
        builder
            .setting("pg_stampede.max_memory", INITIAL_MEMORY)
            .setting("statement_timeout", &format!("{}s", 2 * PATIENCE.as_secs()))
            // A standby's readers are never cancelled, and it returns soon after a kill on the primary.
            .setting("max_standby_streaming_delay", "-1")
            .setting("wal_retrieve_retry_interval", "100ms")
            .setting("log_error_verbosity", "terse")
            .start()
    }
}

impl Run {
    /// The share of the duration that has passed.
    fn progress(&self) -> f64 {
        let elapsed = self.began_at.elapsed().div_duration_f64(self.soak.duration);
        // On a busy machine the faults come late, and their victims must still be there.
        if self.is_behind.load(SeqCst) { elapsed.min(0.4) } else { elapsed }
    }

    fn goes_on(&self) -> bool {
        self.progress() < 1.0 && !self.has_failed.load(SeqCst)
    }

    fn record<T>(&self, change: impl FnOnce(&mut Report) -> T) -> T {
        change(&mut self.report.lock().expect("no thread panics while recording"))
    }

    /// Gives `work` random numbers of its own, and stops the other threads if it panics.
    fn take_part(&self, number: usize, work: impl FnOnce(&mut StdRng)) {
        struct Alarm<'a>(&'a AtomicBool);
        impl Drop for Alarm<'_> {
            fn drop(&mut self) {
                self.0.fetch_or(thread::panicking(), SeqCst);
            }
        }
        let _alarm = Alarm(&self.has_failed);
        work(&mut StdRng::seed_from_u64(self.soak.seed.rotate_left(8) ^ number as u64));
    }
}

fn count(tally: &mut Tally, name: &str) {
    *tally.entry(name.into()).or_default() += 1;
}

fn assert_nothing_is_left(db: &mut Session) {
    db.wait_until("SELECT count(*) = 0 FROM pg_stat_activity WHERE backend_type = 'pg_stampede refresh'");
    db.wait_until("SELECT count(*) = 0 FROM cache_activity");
    db.wait_until("SELECT count(*) = 0 FROM pg_locks WHERE locktype = 'advisory'");
    db.run("SELECT cache_clear()");
    db.wait_until("SELECT (entries, bytes, cache_validate()) = (0, 0, 0) FROM cache_stats");
}

fn capacity(db: &mut Session) -> i64 {
    db.run(
        "SELECT cache_clear();
         SELECT cache_refresh(n::text, 'SELECT repeat(''x'', 100000)', 60) FROM generate_series(1, 100) n",
    );
    db.integer("SELECT count(*) FROM cache_entries")
}

impl fmt::Display for Report {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        for (title, tally) in [
            ("calls checked", &self.calls),
            ("exact calls checked", &self.exact_calls),
            ("faults", &self.faults),
            ("changes", &self.changes),
        ] {
            writeln!(out, "{title:<32}{:>12}", tally.values().sum::<u64>())?;
            for (name, count) in tally {
                writeln!(out, "  {name:<30}{count:>12}")?;
            }
        }
        writeln!(out, "{:<32}{:>12}", "evictions since the last kill", self.evictions)?;
        let ([halfway_kb, final_kb], [before, after]) = (self.private_memory_kb, self.capacity);
        writeln!(out, "private memory of a backend: {halfway_kb} kB halfway, {final_kb} kB at the end")?;
        write!(out, "entries of 100 kB that fit in {INITIAL_MEMORY}: {before} before, {after} after cache_clear()")
    }
}
