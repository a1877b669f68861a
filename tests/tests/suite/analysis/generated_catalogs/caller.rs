//! A connection that makes cached calls, and the oracle that judges them.

use stampede_tests::{Cluster, Session};

use super::history::Log;
use crate::fixtures::*;

/// A value, or an SQLSTATE.
pub type Outcome = Result<String, String>;

/// Who a caller is: all that a new connection needs in order to deserve the same answers.
#[derive(Clone)]
pub struct Profile {
    pub login: &'static str,
    /// One `SET` statement each, beginning with the search path's.
    pub settings: Vec<String>,
    /// What `fixed.visitor` remembers for this connection.
    pub visitor: usize,
}

impl Profile {
    pub fn search_path(&self) -> &str {
        &self.settings[0]
    }
}

/// A statement that goes through the cache, and one that gives the same without it.
pub struct Statements {
    pub cached: String,
    pub direct: String,
}

pub enum Verdict {
    Equal,
    /// The direct query was out of date, and the cached call was not.
    Excused,
    Wrong(String),
}

pub struct Caller {
    pub name: String,
    pub profile: Profile,
    session: Session,
    has_visited: bool,
    log: Log,
}

impl Caller {
    pub fn connect(cluster: &Cluster, name: &str, profile: Profile, log: Log) -> Self {
        log.record(name, &format!("\\connect - {}", profile.login));
        let session = cluster.connect_as(profile.login);
        let mut this = Self { name: name.into(), profile, session, has_visited: false, log };
        if this.profile.login == "gateway" {
            this.run("SET ROLE alice");
        }
        this.adopt(this.profile.settings.clone());
        this
    }

    pub fn adopt(&mut self, settings: Vec<String>) {
        self.run(&settings.join("; "));
        self.profile.settings = settings;
    }

    /// PostgreSQL 15 does not work out again which schemas of the path a connection may use when a role's
    /// memberships change. It does at the next definer function, so two direct queries in a row can differ.
    pub fn resolve_search_path(&mut self) {
        let statement = self.profile.search_path().to_owned();
        self.run(&statement);
    }

    /// Makes the cached call, and returns the direct query's outcome with the verdict.
    pub fn compare(&mut self, cluster: &Cluster, statements: &Statements) -> (Outcome, Verdict) {
        self.prepare_for(&statements.direct);
        let cached = outcome(&mut self.session, &statements.cached);
        let direct = outcome(&mut self.session, &statements.direct);
        let verdict = if cached == direct {
            Verdict::Equal
        } else {
            self.judge_difference(cluster, &statements.direct, &cached, &direct)
        };
        (direct, verdict)
    }

    /// The direct query can itself be out of date. A connection keeps PL/pgSQL's plans, with their resolved
    /// names, folded constants, casts and domain checks, through much DDL that would change them. So the
    /// answer after `DISCARD PLANS` is right too, and so is a new connection's. Neither is asked for before
    /// there is a difference, since that would also wipe out any stale state of the cache's own.
    fn judge_difference(&mut self, cluster: &Cluster, statement: &str, cached: &Outcome, direct: &Outcome) -> Verdict {
        let last_call = outcome(&mut self.session, "SELECT status, reason FROM public.cache_last_call()");
        self.run("DISCARD PLANS");
        let replanned = outcome(&mut self.session, statement);
        if *cached == replanned {
            return Verdict::Excused;
        }
        let mut twin = Self::connect(cluster, "twin", self.profile.clone(), Log::default());
        twin.prepare_for(statement);
        let fresh = outcome(&mut twin.session, statement);
        if *cached == fresh {
            return Verdict::Excused;
        }
        Verdict::Wrong(format!(
            "cached:              {cached:?}\n\
             direct:              {direct:?}\n\
             after DISCARD PLANS: {replanned:?}\n\
             on a new connection: {fresh:?}\n\
             cache_last_call():   {last_call:?}"
        ))
    }

    /// Starting Perl is slow, so a connection does so only when a query needs it.
    fn prepare_for(&mut self, statement: &str) {
        if statement.contains("fixed.visitor") && !self.has_visited {
            self.run(&format!("SELECT fixed.visitor({})", self.profile.visitor));
            self.has_visited = true;
        }
    }

    fn run(&mut self, statement: &str) {
        self.log.record(&self.name, statement);
        self.session.run(statement);
    }
}
