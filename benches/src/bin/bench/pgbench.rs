//! Load from clients, through `pgbench`.

use std::io::Write;
use std::process::Command;

use stampede_tests::{DATABASE, Installation, SUPERUSER, stdout_of};
use tempfile::NamedTempFile;

use crate::rounds::{Contender, Turn};
use crate::server::LOOPBACK;

pub const CLIENTS: u64 = 8;
const THREADS: u64 = 2;

#[derive(Clone, Copy)]
pub enum Protocol {
    Simple,
    Prepared,
}

impl Protocol {
    pub fn name(self) -> &'static str {
        match self {
            Self::Simple => "simple",
            Self::Prepared => "prepared",
        }
    }
}

/// Creates pgbench's own tables, with a branch for each client.
pub fn initialize(port: u16) {
    stdout_of(command(port).args(["--initialize", "--init-steps=tGvp", &format!("--scale={CLIENTS}")]));
}

pub fn statement(port: u16, protocol: Protocol, sql: &str) -> Contender<'static> {
    let mut script = NamedTempFile::new().expect("create a script");
    writeln!(script, "{sql}").expect("write a script");
    Box::new(move |count| run(command(port).arg("--file").arg(script.path()), protocol, count))
}

pub fn tpcb(port: u16) -> Contender<'static> {
    Box::new(move |count| run(command(port).args(["--builtin", "tpcb-like"]), Protocol::Prepared, count))
}

fn command(port: u16) -> Command {
    let mut command = Installation::get().command("pgbench");
    command.args(["--host", LOOPBACK, "--port", &port.to_string(), "--username", SUPERUSER]);
    command.env("PGDATABASE", DATABASE).env("LC_ALL", "C");
    command
}

fn run(command: &mut Command, protocol: Protocol, count: u64) -> Turn {
    let for_each_client = count.div_ceil(CLIENTS);
    let report = stdout_of(
        command
            .args(["--no-vacuum", "--protocol", protocol.name()])
            .args([format!("--client={CLIENTS}"), format!("--jobs={THREADS}")])
            .arg(format!("--transactions={for_each_client}")),
    );
    // This rate leaves out the time taken to connect.
    let rate = report.lines().find_map(|line| line.strip_prefix("tps = ")?.split(' ').next()?.parse::<f64>().ok());
    let operations = for_each_client * CLIENTS;
    Turn { operations, seconds: operations as f64 / rate.expect("pgbench reports a rate") }
}
