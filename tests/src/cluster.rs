//! A server in a temporary directory, stopped and removed on drop.

use std::fs::{self, File};
use std::io::Write;
use std::net::{Ipv4Addr, TcpListener};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::thread;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use postgres::NoTls;
use tempfile::TempDir;

use crate::postmaster::Postmaster;
use crate::{Installation, Session, quote, stdout_of, template, wait_until};

pub const SUPERUSER: &str = "postgres";
pub const DATABASE: &str = "postgres";

/// Without TCP, the port only names the socket in the cluster's own directory.
const SOCKET_ONLY_PORT: u16 = 5432;
const LOG_LINES_SHOWN: usize = 80;

const DEFAULT_SETTINGS: &[(&str, &str)] = &[
    ("fsync", "off"),
    ("full_page_writes", "off"),
    ("shared_buffers", "32MB"),
    ("max_connections", "130"),
    ("max_wal_size", "256MB"),
    ("wal_keep_size", "64MB"),
    ("autovacuum", "off"),
    ("jit", "off"),
    ("timezone", "UTC"),
    ("log_line_prefix", "%m [%p] %b "),
];

/// The postmaster logs this once for each crash, whatever the cause.
const CRASH_MARK: &str = "terminating any other active server processes";

/// How the server reports what a transaction failed to release or unwind.
const LEAK_MARKS: &[&str] =
    &[" leak: ", "resource was not closed", "still active", "non-empty SPI stack", "you don't own a lock"];

/// Chooses how a [`Cluster`] starts.
#[derive(Default)]
#[must_use]
pub struct ClusterBuilder {
    settings: Vec<(String, String)>,
    environment: Vec<(String, String)>,
    server_program: Option<PathBuf>,
    listens_on_loopback: bool,
    skips_extension: bool,
}

impl ClusterBuilder {
    pub fn setting(mut self, name: &str, value: &str) -> Self {
        self.settings.push((name.into(), value.into()));
        self
    }

    /// Sets a variable in the server's environment.
    pub fn environment(mut self, name: &str, value: &str) -> Self {
        self.environment.push((name.into(), value.into()));
        self
    }

    /// Runs this copy of the installation's `postgres`, which finds libraries and extensions relative to itself.
    pub fn server_program(mut self, path: &Path) -> Self {
        self.server_program = Some(path.into());
        self
    }

    pub fn preload(self) -> Self {
        self.setting("shared_preload_libraries", "pg_stampede")
    }

    /// Also listens on a free port of 127.0.0.1, where any local user is trusted.
    pub fn listen_on_loopback(mut self) -> Self {
        self.listens_on_loopback = true;
        self
    }

    /// Leaves `CREATE EXTENSION` to the caller.
    pub fn without_extension(mut self) -> Self {
        self.skips_extension = true;
        self
    }

    pub fn start(self) -> Cluster {
        let mut cluster = Cluster::empty(self.listens_on_loopback);
        cluster.environment = self.environment;
        cluster.server_program = self.server_program;
        template::create_data_directory(&cluster.data_directory());
        for (name, value) in DEFAULT_SETTINGS {
            cluster.write_setting(name, value);
        }
        for (name, value) in &self.settings {
            cluster.write_setting(name, value);
        }
        cluster.start();
        if !self.skips_extension {
            cluster.connect().run("CREATE EXTENSION pg_stampede");
        }
        cluster
    }
}

/// A running server. Dropping it panics if it crashed unasked or logged a resource leak.
pub struct Cluster {
    directory: TempDir,
    loopback_port: Option<u16>,
    environment: Vec<(String, String)>,
    server_program: Option<PathBuf>,
    postmaster: Option<Postmaster>,
    intended_crashes: usize,
}

impl Cluster {
    pub fn builder() -> ClusterBuilder {
        ClusterBuilder::default()
    }

    fn empty(listens_on_loopback: bool) -> Self {
        let free_port = || TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr();
        Self {
            directory: Installation::get().private_directory(),
            loopback_port: listens_on_loopback.then(|| free_port().expect("find a free port").port()),
            environment: Vec::new(),
            server_program: None,
            postmaster: None,
            intended_crashes: 0,
        }
    }

    /// Holds the Unix socket, the log and the data directory, and has room for scratch files.
    pub fn directory(&self) -> &Path {
        self.directory.path()
    }

    pub fn data_directory(&self) -> PathBuf {
        self.directory().join("data")
    }

    pub fn port(&self) -> u16 {
        self.loopback_port.unwrap_or(SOCKET_ONLY_PORT)
    }

    /// For callers that want a bare `postgres::Client`.
    pub fn client_config(&self, role: &str, database: &str) -> postgres::Config {
        let mut config = postgres::Config::new();
        config.host_path(self.directory()).port(self.port());
        config.user(role).dbname(database);
        config
    }

    /// A new connection as the superuser. It has not loaded the library unless that is preloaded.
    #[track_caller]
    pub fn connect(&self) -> Session {
        self.connect_as(SUPERUSER)
    }

    #[track_caller]
    pub fn connect_as(&self, role: &str) -> Session {
        self.connect_to(DATABASE, role)
    }

    #[track_caller]
    pub fn connect_to(&self, database: &str, role: &str) -> Session {
        Session::open(&self.client_config(role, database))
    }

    /// Creates a database with the extension in it. `options` are those of `CREATE DATABASE`.
    #[track_caller]
    pub fn create_database(&self, name: &str, options: &str) -> Session {
        self.connect().run(&format!("CREATE DATABASE {name} TEMPLATE template0 {options}"));
        let mut session = self.connect_to(name, SUPERUSER);
        session.run("CREATE EXTENSION pg_stampede");
        session
    }

    /// A client program such as `psql`, `pgbench` or `pg_dump`, aimed at this cluster.
    pub fn command(&self, program: &str) -> Command {
        let mut command = Installation::get().command(program);
        self.aim(&mut command);
        command
    }

    /// Sets the variables by which any libpq program finds this cluster.
    pub fn aim(&self, command: &mut Command) {
        command
            .env("PGHOST", self.directory())
            .env("PGPORT", self.port().to_string())
            .env("PGUSER", SUPERUSER)
            .env("PGDATABASE", DATABASE);
    }

    /// `psql` that prints bare values and stops at the first error.
    pub fn psql(&self) -> Command {
        let mut command = self.command("psql");
        command.args(["-XAtq", "--set=ON_ERROR_STOP=1"]);
        command
    }

    pub fn log(&self) -> String {
        let bytes = fs::read(self.log_path()).unwrap_or_default();
        String::from_utf8_lossy(&bytes).into_owned()
    }

    pub fn count_in_log(&self, text: &str) -> usize {
        self.log().matches(text).count()
    }

    fn log_path(&self) -> PathBuf {
        self.directory().join("server.log")
    }

    /// Adds to `postgresql.conf`; [`reload`](Self::reload) or [`restart`](Self::restart) applies it.
    pub fn write_setting(&self, name: &str, value: &str) {
        let mut file = open_for_appending(&self.data_directory().join("postgresql.conf"));
        writeln!(file, "{name} = {}", quote(value)).expect("write a setting");
    }

    /// Returns once every connection will see the new configuration at its next statement.
    pub fn reload(&self) {
        let load_time = || self.connect().value("SELECT pg_conf_load_time()");
        let before = load_time();
        self.postmaster().signal(Signal::SIGHUP);
        wait_until("the configuration is reloaded", || load_time() != before);
    }

    /// Starts the stopped server and waits until it takes connections.
    pub fn start(&mut self) {
        assert!(self.postmaster.is_none(), "the server is already running");
        let log = open_for_appending(&self.log_path());
        let addresses = self.loopback_port.map_or("", |_| "127.0.0.1");
        let program = self.server_program.as_deref().map_or("postgres".into(), Path::to_string_lossy);
        let mut command = Installation::get().server_command(&program, self.directory());
        command
            .args(["-D", "data", "-h", addresses])
            .args(["-p", &self.port().to_string(), "-k"])
            .arg(self.directory())
            .envs(self.environment.iter().cloned())
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .stderr(log);
        self.postmaster = Some(Postmaster::spawn(command));
        self.wait_until_ready();
    }

    /// Fast shutdown.
    pub fn stop(&mut self) {
        self.postmaster().signal(Signal::SIGINT);
        wait_until("the server stops", || self.postmaster().has_exited());
        self.postmaster = None;
    }

    pub fn restart(&mut self) {
        self.stop();
        self.start();
    }

    /// Sends SIGKILL to one of this cluster's processes and waits for the end of crash recovery.
    pub fn crash(&mut self, pid: i32) {
        let is_ours = format!("SELECT {pid} IN (SELECT pid FROM pg_stat_activity)");
        assert!(self.connect().holds(&is_ours), "{pid} is not a backend");
        self.intended_crashes += 1;
        kill(Pid::from_raw(pid), Signal::SIGKILL).expect("kill a backend");
        wait_until("the postmaster notices the crash", || self.count_in_log(CRASH_MARK) >= self.intended_crashes);
        self.wait_until_ready();
    }

    /// A streaming hot standby with this cluster's settings.
    pub fn start_standby(&self) -> Cluster {
        let mut standby = Self::empty(self.loopback_port.is_some());
        standby.server_program.clone_from(&self.server_program);
        let mut backup = Installation::get().server_command("pg_basebackup", standby.directory());
        self.aim(&mut backup);
        backup.args(["--pgdata=data", "--checkpoint=fast", "--no-sync"]);
        stdout_of(backup.arg("--write-recovery-conf"));
        standby.start();
        standby
    }

    /// Waits until this standby has replayed all that `primary` has done so far.
    pub fn wait_for_replay_of(&self, primary: &Cluster) {
        // A committed message flushes what came before it, such as an open transaction's locks.
        let position = primary.connect().value("SELECT pg_logical_emit_message(true, 'stampede_tests', '')");
        self.connect().wait_until(&format!("SELECT pg_last_wal_replay_lsn() >= '{position}'"));
    }

    pub fn promote(&self) {
        assert!(self.connect().holds("SELECT pg_promote()"));
    }

    fn postmaster(&self) -> &Postmaster {
        self.postmaster.as_ref().expect("the server is stopped")
    }

    fn wait_until_ready(&self) {
        let config = self.client_config(SUPERUSER, DATABASE);
        wait_until("the server takes connections", || {
            assert!(!self.postmaster().has_exited(), "the server exited");
            config.connect(NoTls).is_ok()
        });
    }

    fn fault_in(&self, log: &str) -> Option<String> {
        if log.matches(CRASH_MARK).count() > self.intended_crashes {
            return Some("the server crashed".into());
        }
        log.lines()
            .filter(|line| line.contains("WARNING:"))
            .find(|line| LEAK_MARKS.iter().any(|mark| line.contains(mark)))
            .map(|line| format!("the server reported a leak: {line}"))
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        if let Some(postmaster) = self.postmaster.take() {
            // A round trip through the postmaster lets it log a crash that has only just happened.
            drop(self.client_config(SUPERUSER, DATABASE).connect(NoTls));
            postmaster.quit();
        }
        let log = self.log();
        let fault = self.fault_in(&log);
        if thread::panicking() || fault.is_some() {
            let lines: Vec<_> = log.lines().collect();
            let tail = &lines[lines.len().saturating_sub(LOG_LINES_SHOWN)..];
            eprintln!("---- end of the server log ----\n{}", tail.join("\n"));
        }
        match fault {
            Some(fault) if thread::panicking() => eprintln!("{fault}"),
            Some(fault) => panic!("{fault}"),
            None => {}
        }
    }
}

fn open_for_appending(path: &Path) -> File {
    let file = File::options().create(true).append(true).open(path);
    file.unwrap_or_else(|error| panic!("could not open {}: {error}", path.display()))
}
