//! A connection that comes back after the faults aimed at it, and accepts no other error.

use std::sync::atomic::Ordering::SeqCst;

use postgres::{Client, NoTls};

use super::Run;
use crate::{Failure, wait_for};

pub const CANCELLED: &str = "57014";
pub const TERMINATED: &str = "57P01";

pub struct Connection<'a> {
    run: &'a Run,
    config: postgres::Config,
    name: &'static str,
    link: Option<Link>,
}

struct Link {
    client: Client,
    pid: i32,
    crash_phase: u32,
}

impl<'a> Connection<'a> {
    /// Faults find their victims by `name`.
    pub fn new(run: &'a Run, role: &str, name: &'static str) -> Self {
        Self::to(run, run.server.clone(), role, name)
    }

    pub fn to(run: &'a Run, mut config: postgres::Config, role: &str, name: &'static str) -> Self {
        config.user(role);
        Self { run, config, name, link: None }
    }

    fn connect(&self) -> Result<Link, postgres::Error> {
        let crash_phase = self.run.crash_phase.load(SeqCst);
        let mut client = self.config.connect(NoTls)?;
        let pid = client.query_one("SELECT pg_backend_pid()", &[])?.get(0);
        client.batch_execute(&format!("SET application_name = '{}'", self.name))?;
        Ok(Link { client, pid, crash_phase })
    }

    /// `None` if an injected fault interrupted `work`.
    pub fn attempt<T>(&mut self, work: impl FnOnce(&mut Client) -> Result<T, postgres::Error>) -> Option<T> {
        let mut link = self.link.take().unwrap_or_else(|| wait_for("a connection opens", || self.connect().ok()));
        let result = work(&mut link.client).map_err(Failure::from);
        let is_lost = match &result {
            Ok(_) => false,
            Err(Failure::Server(report)) if report.message() == "canceling statement due to user request" => {
                assert!(self.run.use_excuse(link.pid, CANCELLED), "{} inherited a cancellation", link.pid);
                false
            }
            Err(Failure::Server(report)) if !report.code().code().starts_with("57P") => {
                panic!("{} failed with {report:?}", link.pid)
            }
            Err(failure) => {
                let has_crashed = link.crash_phase % 2 == 1 || link.crash_phase != self.run.crash_phase.load(SeqCst);
                assert!(has_crashed || self.run.use_excuse(link.pid, TERMINATED), "{} ended: {failure:?}", link.pid);
                true
            }
        };
        self.link = (!is_lost).then_some(link);
        result.ok()
    }
}

impl Run {
    pub(super) fn excuse(&self, pid: i32, sqlstate: &'static str) {
        *self.excuses.lock().expect("the excuses").entry((pid, sqlstate)).or_default() += 1;
    }

    fn use_excuse(&self, pid: i32, sqlstate: &'static str) -> bool {
        let mut excuses = self.excuses.lock().expect("the excuses");
        excuses.get_mut(&(pid, sqlstate)).filter(|left| **left > 0).map(|left| *left -= 1).is_some()
    }
}
