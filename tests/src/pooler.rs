//! PgBouncer in front of a cluster.

use std::fs;
use std::process::{Command, Stdio};

use nix::sys::signal::Signal;
use postgres::{Config, NoTls};

use crate::postmaster::Postmaster;
use crate::{Cluster, DATABASE, Installation, Session, wait_until};

/// Where Debian puts it, which is on root's path alone.
const PROGRAM: &str = "/usr/sbin/pgbouncer";

/// Only names a socket in the cluster's own directory.
const PORT: u16 = 6432;

/// A pool in transaction mode, stopped on drop.
pub struct Pooler {
    process: Option<Postmaster>,
    client_config: Config,
}

impl Pooler {
    /// All clients share `size` connections of `role`, which take turns.
    pub fn start(cluster: &Cluster, role: &str, size: usize) -> Self {
        let (directory, server_port) = (cluster.directory().display(), cluster.port());
        let settings = format!(
            "[databases]\n\
             {DATABASE} = host={directory} port={server_port} user={role}\n\
             [pgbouncer]\n\
             unix_socket_dir = {directory}\n\
             listen_port = {PORT}\n\
             auth_type = any\n\
             pool_mode = transaction\n\
             default_pool_size = {size}\n\
             server_round_robin = 1\n"
        );
        let settings_path = cluster.directory().join("pgbouncer.ini");
        fs::write(&settings_path, settings).expect("write PgBouncer's settings");
        Installation::get().give_to_server(&settings_path);

        let mut command = Installation::get().server_command(PROGRAM, cluster.directory());
        command.arg("--quiet").arg(settings_path).stdin(Stdio::null());
        let process = Postmaster::spawn(command);
        let mut client_config = Config::new();
        client_config.host_path(cluster.directory()).port(PORT).user(role).dbname(DATABASE);
        wait_until("PgBouncer takes connections", || {
            assert!(!process.has_exited(), "PgBouncer exited");
            client_config.connect(NoTls).is_ok()
        });
        Self { process: Some(process), client_config }
    }

    /// Outside a transaction, the next statement may reach another backend, so `pid` and
    /// `cache_last_call()` mean nothing there.
    #[track_caller]
    pub fn connect(&self) -> Session {
        Session::open(&self.client_config)
    }

    /// Points a libpq program that is [aimed](Cluster::aim) at the cluster at this pool instead.
    pub fn intercept(&self, command: &mut Command) {
        command.env("PGPORT", PORT.to_string());
    }
}

impl Drop for Pooler {
    fn drop(&mut self) {
        if let Some(process) = self.process.take() {
            // The one signal that ends every version at once and without a core file.
            process.signal(Signal::SIGKILL);
            process.quit();
        }
    }
}
