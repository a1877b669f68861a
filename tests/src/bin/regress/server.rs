//! A server that runs the suite's files, one at a time.

use std::fs::{self, File};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use stampede_tests::{Cluster, Installation, SUPERUSER};
use tempfile::TempDir;

use crate::compare::Statement;
use crate::relay;

/// Some of the suite's statements name it.
const DATABASE: &str = "regression";

/// After the semicolon, so that positions in error messages stay the same.
const HINT: &str = "\n/* cache: ttl=1h invalidate_on_write */";

#[derive(Clone, Copy, PartialEq)]
pub enum Mode {
    Plain,
    Hinted,
    Auto,
}

impl Mode {
    pub fn name(self) -> &'static str {
        match self {
            Self::Plain => "plain",
            Self::Hinted => "hinted",
            Self::Auto => "auto_ttl",
        }
    }
}

pub struct Server {
    pub mode: Mode,
    cluster: Cluster,
    /// Holds the relay's socket and the files that the suite writes.
    directory: TempDir,
    listener: UnixListener,
}

fn socket_in(directory: &Path, port: u16) -> PathBuf {
    directory.join(format!(".s.PGSQL.{port}"))
}

impl Server {
    pub fn start(mode: Mode) -> Self {
        let directory = Installation::get().private_directory();
        let results = directory.path().join("results");
        fs::create_dir(&results).expect("create a folder for results");
        Installation::get().give_to_server(&results);

        let mut cluster = Cluster::builder()
            .without_extension()
            .setting("max_prepared_transactions", "2")
            .setting("shared_buffers", "128MB")
            .setting("synchronize_seqscans", "off")
            // The suite provokes warnings that the harness would take for leaks. Real ones show as differences.
            .setting("log_min_messages", "log")
            // The suite's subscriptions name no host, and must not reach the machine's own server.
            .setting("max_logical_replication_workers", "0")
            .environment("PGHOST", &results.to_string_lossy())
            .start();
        // The plain server gets the extension's objects too, so that catalogs and OIDs are the same everywhere.
        // Nothing calls them there, so after the restart it never loads the library.
        cluster.connect().run(&format!("CREATE DATABASE {DATABASE} TEMPLATE template0"));
        cluster.connect_to(DATABASE, SUPERUSER).run(
            "CREATE SCHEMA stampede;
             CREATE EXTENSION pg_stampede SCHEMA stampede;
             GRANT USAGE ON SCHEMA stampede TO PUBLIC;
             GRANT EXECUTE ON ALL FUNCTIONS IN SCHEMA stampede TO PUBLIC",
        );
        if mode != Mode::Plain {
            cluster.write_setting("shared_preload_libraries", "pg_stampede");
        }
        if mode == Mode::Auto {
            cluster.write_setting("pg_stampede.auto_ttl", "1h");
            cluster.write_setting("pg_stampede.auto_min_duration", "0");
        }
        cluster.restart();

        let listener = UnixListener::bind(socket_in(directory.path(), cluster.port())).expect("listen for psql");
        Self { mode, cluster, directory, listener }
    }

    /// Runs `sql/<test>.sql` of the suite in `source`, as `pg_regress` would.
    pub fn run(&self, source: &Path, test: &str) -> Vec<Statement> {
        let script = source.join(format!("sql/{test}.sql"));
        let script = File::open(&script).unwrap_or_else(|error| panic!("could not open {}: {error}", script.display()));
        let mut psql = self.cluster.command("psql");
        psql.args(["-Xq", "--set=HIDE_TABLEAM=on", "--set=HIDE_TOAST_COMPRESSION=on"])
            .current_dir(self.directory.path())
            .env("PGHOST", self.directory.path())
            .env("PGDATABASE", DATABASE)
            .env("PGAPPNAME", format!("pg_regress/{test}"))
            .env("PGTZ", "America/Los_Angeles")
            .env("PGDATESTYLE", "Postgres, MDY")
            .env("PGOPTIONS", "-c intervalstyle=postgres_verbose")
            .env("PG_ABS_SRCDIR", source)
            .env("PG_ABS_BUILDDIR", self.directory.path())
            .env("PG_LIBDIR", source)
            .env("PG_DLSUFFIX", ".so")
            .stdin(script)
            .stdout(Stdio::null())
            .stderr(Stdio::null());

        let (exchanges, has_ended) = (Mutex::default(), AtomicBool::new(false));
        let socket = socket_in(self.cluster.directory(), self.cluster.port());
        let suffix = if self.mode == Mode::Hinted { HINT } else { "" };
        let status = thread::scope(|scope| {
            let waiter = scope.spawn(|| {
                let status = psql.status();
                has_ended.store(true, Ordering::SeqCst);
                // One more connection ends the loop below.
                UnixStream::connect(socket_in(self.directory.path(), self.cluster.port())).expect("wake the listener");
                status.expect("run psql")
            });
            for client in self.listener.incoming().take_while(|_| !has_ended.load(Ordering::SeqCst)) {
                // A connection that breaks shows in psql's exit status.
                scope.spawn(|| relay::serve(client?, &socket, suffix, &exchanges));
            }
            waiter.join().expect("wait for psql")
        });
        let exchanges = exchanges.into_inner().expect("no relay has panicked");
        assert!(
            status.success(),
            "{test} lost its connection to the {} server, after:\n{}",
            self.mode.name(),
            exchanges.last().map_or("", |last| &last.sql)
        );
        let directory = self.directory.path().to_string_lossy();
        exchanges.iter().map(|exchange| Statement::new(exchange, &directory)).collect()
    }

    pub fn hits(&self) -> i64 {
        self.cluster.connect_to(DATABASE, SUPERUSER).integer("SELECT hits FROM stampede.cache_stats")
    }
}
