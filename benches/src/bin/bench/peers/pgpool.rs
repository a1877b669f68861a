//! Pgpool-II with its in-memory query cache.

use postgres::{NoTls, SimpleQueryMessage};
use stampede_tests::{SUPERUSER, Session};

use super::Daemon;
use crate::pgbench::{self, CLIENTS, Protocol};
use crate::rounds::{Contender, Pace};
use crate::server::{LOOPBACK, Server, client_config};

pub struct Pgpool {
    daemon: Daemon,
}

impl Pgpool {
    pub fn start(server: &Server) -> Self {
        Self::with_backends(&format!(
            "backend_clustering_mode = 'raw'
             load_balance_mode = off
             {}",
            backend(0, server, 1)
        ))
    }

    /// Sends writes to the primary, and the reads that its cache does not answer to the standby.
    pub fn start_reading_from(standby: &Server, primary: &Server) -> Self {
        Self::with_backends(&format!(
            "backend_clustering_mode = 'streaming_replication'
             load_balance_mode = on
             sr_check_user = '{SUPERUSER}'
             {}
             {}",
            backend(0, primary, 0),
            backend(1, standby, 1)
        ))
    }

    fn with_backends(backends: &str) -> Self {
        let mut daemon = Daemon::prepare();
        let (directory, port) = (daemon.directory.path().display(), daemon.port);
        let children = 2 * CLIENTS;
        // A result must fit in one block. Version 4.4 renamed socket_dir, and each ignores the other's name.
        let settings = format!(
            "{backends}
             listen_addresses = '{LOOPBACK}'
             port = {port}
             pcp_listen_addresses = ''
             socket_dir = '{directory}'
             unix_socket_directories = '{directory}'
             pcp_socket_dir = '{directory}'
             pid_file_name = '{directory}/pgpool.pid'
             logdir = '{directory}'
             pool_passwd = ''
             num_init_children = {children}
             sr_check_period = 0
             memory_cache_enabled = on
             memqcache_auto_cache_invalidation = on
             memqcache_oiddir = '{directory}/oids'
             memqcache_max_num_cache = 10000
             memqcache_maxcache = 16MB
             memqcache_cache_block_size = 32MB
             memqcache_total_size = 128MB\n"
        );
        let (settings, no_users) = (daemon.write_file("pgpool.conf", &settings), daemon.write_file("pcp.conf", ""));
        daemon.start("pgpool", &["--dont-detach", "--config-file", &settings, "--pcp-file", &no_users]);
        Self { daemon }
    }

    pub fn connect(&self) -> Session {
        Session::open(&client_config(self.daemon.port))
    }

    /// Tries each form of a result under both protocols, and returns the fastest way with its name.
    pub fn at_its_best(&self, pace: Pace, forms: &[(&str, &str)]) -> (String, Contender<'_>) {
        let ways = forms.iter().flat_map(|form| [Protocol::Simple, Protocol::Prepared].map(|mode| (mode, form)));
        let trials = ways.map(|(protocol, (form, sql))| {
            let mut contender = self.hits(protocol, sql);
            (pace.warm_up(&mut contender), format!("Pgpool-II ({}, {form})", protocol.name()), contender)
        });
        let (_, name, contender) = trials.min_by(|a, b| a.0.total_cmp(&b.0)).expect("a form to try");
        (name, contender)
    }

    /// Fails unless Pgpool-II's own statistics show that it served from its cache.
    pub fn hits(&self, protocol: Protocol, sql: &str) -> Contender<'_> {
        let mut contender = pgbench::statement(self.daemon.port, protocol, sql);
        contender(1);
        Box::new(move |count| {
            let before = self.hits_and_misses();
            let turn = contender(count);
            let after = self.hits_and_misses();
            let [hits, misses] = [after[0] - before[0], after[1] - before[1]];
            // It counts its own catalog lookups too, and a connection's last statement only after the answer.
            let is_served = hits + CLIENTS >= turn.operations && misses <= CLIENTS;
            assert!(is_served, "Pgpool-II, {}: {hits} hits and {misses} misses", protocol.name());
            turn
        })
    }

    pub fn hits_and_misses(&self) -> [u64; 2] {
        ["num_cache_hits", "num_selects"].map(|column| self.counts("pool_cache", column)[0])
    }

    /// How many reads it has sent to the primary and to the standby.
    pub fn selects_by_server(&self) -> [u64; 2] {
        self.counts("pool_nodes", "select_cnt").try_into().expect("two servers")
    }

    fn counts(&self, report: &str, column: &str) -> Vec<u64> {
        let mut client = client_config(self.daemon.port).connect(NoTls).expect("connect to Pgpool-II");
        let messages = client.simple_query(&format!("SHOW {report}")).expect("read Pgpool-II's statistics");
        let count_in = |message: &SimpleQueryMessage| match message {
            SimpleQueryMessage::Row(row) => row.get(column)?.trim().parse().ok(),
            _ => None,
        };
        messages.iter().filter_map(count_in).collect()
    }
}

fn backend(number: usize, server: &Server, weight: u32) -> String {
    format!(
        "backend_hostname{number} = '{LOOPBACK}'
         backend_port{number} = {}
         backend_weight{number} = {weight}",
        server.cluster.port()
    )
}
