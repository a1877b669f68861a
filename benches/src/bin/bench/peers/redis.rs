//! Redis, holding a result that the application has put there.

use std::fs::File;
use std::process::Command;

use stampede_tests::stdout_of;

use super::Daemon;
use crate::pgbench::CLIENTS;
use crate::rounds::{Contender, Turn};
use crate::server::LOOPBACK;

pub const NAME: &str = "Redis `GET`";
const KEY: &str = "result";

pub struct Redis {
    daemon: Daemon,
}

impl Redis {
    pub fn holding(value: &str) -> Self {
        let mut daemon = Daemon::prepare();
        let port = daemon.port.to_string();
        daemon.start("redis-server", &["--bind", LOOPBACK, "--port", &port, "--save", ""]);
        let value_file = File::open(daemon.write_file("value", value)).expect("open the value");
        let redis = Self { daemon };
        stdout_of(redis.command("redis-cli").args(["-x", "SET", KEY]).stdin(value_file));
        let stored = stdout_of(redis.command("redis-cli").args(["STRLEN", KEY]));
        assert_eq!(stored.trim(), value.len().to_string(), "bytes that Redis holds");
        redis
    }

    pub fn gets(&self) -> Contender<'_> {
        Box::new(|count| {
            let operations = count.next_multiple_of(CLIENTS);
            // With threads, redis-benchmark notices the end only four times a second.
            let mut benchmark = self.command("redis-benchmark");
            benchmark.args(["--csv", "-c", &CLIENTS.to_string(), "-n", &operations.to_string(), "GET", KEY]);
            let report = stdout_of(&mut benchmark);
            let rate = report.lines().find_map(|line| line.split(',').nth(1)?.trim_matches('"').parse::<f64>().ok());
            Turn { operations, seconds: operations as f64 / rate.expect("redis-benchmark reports a rate") }
        })
    }

    fn command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command.args(["-h", LOOPBACK, "-p", &self.daemon.port.to_string()]).env_remove("REDISCLI_AUTH");
        command
    }
}
