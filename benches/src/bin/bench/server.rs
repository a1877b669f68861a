//! The PostgreSQL that a case runs against, and the proof that its cache did what the case claims.

use std::fs;

use postgres::Config;
use stampede_tests::{Cluster, ClusterBuilder, DATABASE, SUPERUSER, Session};

use crate::rounds::Contender;

pub const LOOPBACK: &str = "127.0.0.1";

/// Enough that only the cases about memory evict.
const AMPLE_MEMORY_MB: u32 = 256;

/// `USER_HZ`, which Linux fixes for the files of `/proc`.
const TICKS_PER_SECOND: f64 = 100.0;

pub fn client_config(port: u16) -> Config {
    let mut config = Config::new();
    config.host(LOOPBACK).port(port).user(SUPERUSER).dbname(DATABASE);
    config
}

fn field(pid: &str, file: &str, index: usize) -> f64 {
    let text = fs::read_to_string(format!("/proc/{pid}/{file}")).unwrap_or_default();
    text.split(' ').nth(index).and_then(|number| number.parse().ok()).unwrap_or(0.0)
}

/// The processor time of a running process.
pub fn cpu_seconds_of(pid: &str) -> f64 {
    field(pid, "schedstat", 0) / 1e9
}

pub struct Server {
    pub cluster: Cluster,
}

impl Server {
    pub fn start() -> Self {
        Self::with_memory(AMPLE_MEMORY_MB)
    }

    pub fn with_memory(max_memory_mb: u32) -> Self {
        Self::from(Cluster::builder().preload().setting("pg_stampede.max_memory", &format!("{max_memory_mb}MB")))
    }

    pub fn without_library() -> Self {
        Self::from(Cluster::builder().without_extension())
    }

    fn from(builder: ClusterBuilder) -> Self {
        let builder = builder
            .listen_on_loopback()
            .setting("shared_buffers", "256MB")
            .setting("max_wal_size", "1GB")
            .setting("synchronous_commit", "off");
        Self { cluster: builder.start() }
    }

    pub fn connect(&self) -> Session {
        Session::open(&client_config(self.cluster.port()))
    }

    pub fn start_standby(&self) -> Self {
        let standby = self.cluster.start_standby();
        standby.wait_for_replay_of(&self.cluster);
        Self { cluster: standby }
    }

    /// From here on, a commit on this server returns only once the standby has replayed it.
    pub fn start_synchronous_standby(&self) -> Self {
        let standby = self.start_standby();
        self.cluster.write_setting("synchronous_standby_names", "*");
        self.cluster.write_setting("synchronous_commit", "remote_apply");
        self.cluster.reload();
        let mut session = self.connect();
        session.wait_until("SELECT sync_state = 'sync' FROM pg_stat_replication");
        // Commits begin to wait when the checkpointer has read the setting, which it does before a checkpoint.
        session.run("CHECKPOINT");
        standby
    }

    /// A column of `cache_stats`.
    pub fn counter(&self, name: &str) -> u64 {
        self.connect().parsed(&format!("SELECT {name} FROM cache_stats"))
    }

    /// Adds the table `items`, whose rows take about 120 bytes each as JSON.
    pub fn with_items(self, rows: u64) -> Self {
        let mut session = self.connect();
        session.run(&format!(
            "CREATE TABLE items (id int PRIMARY KEY, name text, price numeric(8, 2), added_on date, code text);
             INSERT INTO items
             SELECT id, 'item number ' || id, id % 997 * 1.25, date '2025-01-01' + id % 365, md5(id::text)
             FROM generate_series(1, {rows}) AS id"
        ));
        session.run("VACUUM ANALYZE items");
        self
    }

    /// Fails unless `cache_stats` counts each of the contender's operations as a hit.
    pub fn all_hits<'a>(&self, contender: Contender<'a>) -> Contender<'a> {
        self.all_counted_as("hits", contender)
    }

    pub fn all_counted_as<'a>(&self, counter: &str, mut contender: Contender<'a>) -> Contender<'a> {
        let (mut observer, read) = (self.connect(), format!("SELECT {counter} FROM cache_stats"));
        Box::new(move |count| {
            let before: u64 = observer.parsed(&read);
            let turn = contender(count);
            let counted = observer.parsed::<u64>(&read) - before;
            assert_eq!(counted, turn.operations, "{read}: {}", observer.value("SELECT to_json(s) FROM cache_stats s"));
            turn
        })
    }

    /// The processor time of all the server's processes, ended ones included, once pgbench's are gone.
    pub fn cpu_seconds(&self, observer: &mut Session) -> f64 {
        let pid_file = fs::read_to_string(self.cluster.data_directory().join("postmaster.pid"));
        let postmaster = pid_file.expect("read postmaster.pid").lines().next().expect("a process id").to_owned();
        observer.wait_until("SELECT count(*) = 0 FROM pg_stat_activity WHERE application_name = 'pgbench'");
        // A backend leaves that view before it exits, and counts only once the postmaster has reaped it.
        observer.run("SELECT pg_sleep(0.03)");

        let (children_user_ticks, children_system_ticks) = (15, 16);
        let ended = field(&postmaster, "stat", children_user_ticks) + field(&postmaster, "stat", children_system_ticks);
        let pids = observer.rows("SELECT pid FROM pg_stat_activity WHERE pid <> pg_backend_pid()").concat();
        ended / TICKS_PER_SECOND + pids.iter().map(|pid| cpu_seconds_of(pid)).sum::<f64>()
    }
}
