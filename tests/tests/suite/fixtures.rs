//! Set-up that several subjects share.

use std::time::Duration;

use stampede_tests::{
    Answer, Call, ClosedGate, Cluster, ClusterBuilder, PATIENCE, Pending, Probe, Session, Status, wait_for, wait_until,
};

pub const DIVISION_BY_ZERO: &str = "22012";
pub const READ_ONLY_TRANSACTION: &str = "25006";
pub const INSUFFICIENT_PRIVILEGE: &str = "42501";
pub const INVALID_RECURSION: &str = "42P19";
pub const PROGRAM_LIMIT_EXCEEDED: &str = "54000";
pub const LOCK_NOT_AVAILABLE: &str = "55P03";
pub const QUERY_CANCELED: &str = "57014";
pub const DATA_EXCEPTION_CLASS: &str = "22";

pub const REFRESH_WORKERS: &str = "pg_stat_activity WHERE backend_type = 'pg_stampede refresh'";

/// The table that [`sum`] reads.
pub const CREATE_T: &str = "CREATE TABLE t (id int, v int); INSERT INTO t VALUES (1, 10), (2, 20)";

/// A cluster and a superuser's connection to it, with a table `t` and two roles, `alice` and `bob`,
/// who may read `t` and use the cache.
pub fn start() -> (Cluster, Session) {
    start_with(Cluster::builder())
}

pub fn start_with(builder: ClusterBuilder) -> (Cluster, Session) {
    let hang_guard = format!("{}s", PATIENCE.as_secs());
    let cluster = builder.setting("statement_timeout", &hang_guard).start();
    cluster.connect().run(&format!(
        "{CREATE_T};
         CREATE ROLE alice LOGIN;
         CREATE ROLE bob LOGIN;
         GRANT SELECT ON t TO alice, bob;
         SELECT cache_grant('alice'), cache_grant('bob')"
    ));
    let db = cluster.connect();
    (cluster, db)
}

/// [`start`], with a function `probe()`.
pub fn start_probed() -> (Cluster, Session, Probe) {
    start_probed_with(Cluster::builder())
}

pub fn start_probed_with(builder: ClusterBuilder) -> (Cluster, Session, Probe) {
    let (cluster, db) = start_with(builder);
    let probe = Probe::install(&cluster, "probe");
    (cluster, db, probe)
}

pub fn sum() -> Call {
    Call::new("sum", "SELECT sum(v) FROM t")
}

/// Each execution gives another value, and no function in it is opaque.
pub fn unique() -> Call {
    Call::new("unique", "SELECT gen_random_uuid() AS run")
}

/// Each execution passes `probe()` and gives another value.
pub fn probed() -> Call {
    Call::new("probed", "SELECT probe(), gen_random_uuid() AS run")
}

/// A result of about this size that does not compress.
pub fn blob(key: &str, kilobytes: usize) -> Call {
    let digests = kilobytes * 1024 / 32;
    let query = format!("SELECT string_agg(md5(n::text), '') AS blob FROM generate_series(1, {digests}) n");
    Call::new(key, &query)
}

/// Lets time pass, for tests about lifetimes. Races are forced with gates instead.
pub fn let_age(seconds: f64) {
    std::thread::sleep(Duration::from_secs_f64(seconds));
}

/// A new connection after `setup`.
pub fn connect_after(cluster: &Cluster, role: &str, setup: &str) -> Session {
    let mut session = cluster.connect_as(role);
    session.run(setup);
    session
}

/// Starts `count` calls that must all block.
pub fn start_blocked(cluster: &Cluster, call: &Call, count: usize) -> Vec<Pending<Answer>> {
    let mut observer = cluster.connect();
    let calls: Vec<_> = (0..count).map(|_| cluster.connect().start_call(call)).collect();
    let once_blocked = |call: Pending<_>| call.wait_until_blocked(&mut observer);
    calls.into_iter().map(once_blocked).collect()
}

pub fn finish_all(calls: Vec<Pending<Answer>>) -> Vec<Answer> {
    calls.into_iter().map(Pending::finish).collect()
}

/// Has `leader` begin a computation, and holds it at the probe's gate.
pub fn hold_computation(
    cluster: &Cluster,
    probe: &Probe,
    leader: Session,
    call: &Call,
) -> (ClosedGate, Pending<Answer>) {
    let mut gate = probe.close_gate(cluster);
    let leader = leader.start_call(call);
    assert_eq!(gate.wait_for_arrivals(1), [leader.pid()]);
    (gate, leader)
}

/// Each setup must give the call another value, and an entry that is still there after the others.
#[track_caller]
pub fn assert_entry_per_setup(session: &mut Session, call: &Call, setups: &[&str]) {
    let mut values = Vec::new();
    for setup in setups {
        session.run(setup);
        let value = session.fill_correct(call);
        assert!(!values.contains(&value), "no effect: {setup}");
        values.push(value);
    }
    for setup in setups {
        session.run(setup);
        session.expect_correct(call, Status::Hit);
    }
}

/// A miss and a hit in one transaction, which must end up without an id.
pub fn assert_reading_assigns_no_transaction_id(session: &mut Session, call: &Call, begin: &str) {
    session.run(begin);
    session.fill_correct(call);
    assert!(session.holds("SELECT pg_current_xact_id_if_assigned() IS NULL"));
    session.run("COMMIT");
}

/// An entry, and the means to have it refreshed early.
pub struct Refreshable {
    /// Reads the entry without ever expiring or refreshing it.
    pub patient: Call,
    /// Draws a refresh as soon as the entry has lived half its life.
    pub eager: Call,
}

impl Refreshable {
    const TTL_SECONDS: f64 = 3.0;

    pub fn of(patient: Call) -> Self {
        let eager = patient.ttl(&Self::TTL_SECONDS.to_string()).with("beta => 1000000");
        Self { patient, eager }
    }

    /// Slow enough for a worker. `columns` is a select list; a `run` column tells executions apart.
    pub fn new(key: &str, columns: &str) -> Self {
        let query = format!("SELECT {columns}, gen_random_uuid() AS run FROM pg_sleep(0.02)");
        Self::of(Call::new(key, &query))
    }

    pub fn probed() -> Self {
        Self::new("refreshable", "public.probe()")
    }

    /// The same calls with more named arguments.
    pub fn with(&self, named_arguments: &str) -> Self {
        Self { patient: self.patient.with(named_arguments), eager: self.eager.with(named_arguments) }
    }

    pub fn fill(&self, session: &mut Session) -> String {
        session.fill(&self.eager)
    }

    pub fn wait_until_due(&self, session: &mut Session) {
        wait_until("the entry has lived half its life", || {
            session.call(&self.patient).age.as_secs_f64() > Self::TTL_SECONDS * 0.51
        });
    }

    /// Makes the read that starts a refresh, which must itself be answered from the cache.
    #[track_caller]
    pub fn draw_refresh(&self, session: &mut Session) -> String {
        self.wait_until_due(session);
        session.expect(&self.eager, Status::Hit)
    }

    /// Fills the entry, starts its refresh and holds that at the gate. Also gives the worker's id.
    pub fn hold_refresh(&self, cluster: &Cluster, probe: &Probe, session: &mut Session) -> (ClosedGate, i32) {
        self.fill(session);
        let mut gate = probe.close_gate(cluster);
        self.draw_refresh(session);
        let worker = gate.wait_for_arrivals(1)[0];
        (gate, worker)
    }

    /// The value that replaces `old` without any reader computing it.
    #[track_caller]
    pub fn wait_for_replacement(&self, session: &mut Session, old: &str) -> String {
        wait_for("a refresh is published", || {
            Some(session.expect(&self.patient, Status::Hit)).filter(|value| value != old)
        })
    }

    /// Refreshes each session's own entry in the background, and checks that the worker got what the
    /// direct query gets in that session.
    pub fn assert_refreshed_as_direct(&self, sessions: &mut [Session]) {
        let without_run = |statement: String| format!("SELECT (({statement}) -> 0) - 'run'");
        let filled: Vec<_> = sessions.iter_mut().map(|one| self.fill(one)).collect();
        for session in sessions.iter_mut() {
            self.draw_refresh(session);
        }
        for (session, old) in sessions.iter_mut().zip(filled) {
            self.wait_for_replacement(session, &old);
            let refreshed = session.answer(&without_run(self.patient.statement()));
            assert_eq!(refreshed.status, Status::Hit);
            let direct = session.value(&without_run(self.patient.direct_statement()));
            assert_eq!(refreshed.value, direct);
        }
    }
}

/// A committed change that must stop an entry from being served.
#[derive(Clone)]
pub struct Change {
    pub setup: &'static str,
    pub query: &'static str,
    pub change: &'static str,
}

/// Tries each change in a schema of its own that holds a table `t`, on an entry of `alice`'s.
///
/// The change comes from a connection that has never loaded the library. Afterwards the cache must
/// give what the direct query gives, value or error, both to a connection that had been hitting and
/// to a new one. Each has its own key, so that neither cleans up for the other.
///
/// In a change, `this_schema` names the case's schema and `earlier.` one before it on the path.
pub fn assert_changes_are_seen(changes: &[Change]) {
    let (cluster, mut migrator) = start();
    for (number, case) in changes.iter().enumerate() {
        let enter_schema = format!("SET search_path = earlier_{number}, case_{number}");
        migrator.run(&format!(
            "CREATE SCHEMA earlier_{number};
             CREATE SCHEMA case_{number};
             GRANT USAGE ON SCHEMA earlier_{number}, case_{number} TO alice, bob;
             SET search_path = case_{number};
             {CREATE_T};
             GRANT SELECT ON t TO alice;
             {}",
            case.setup
        ));
        let calls = ["veteran", "newcomer"].map(|who| format!("{who}: {}", case.change));
        let calls = calls.map(|key| Call::new(&key, case.query));
        let mut veteran = connect_after(&cluster, "alice", &enter_schema);
        let before = veteran.fill_correct(&calls[0]);
        veteran.fill(&calls[1]);

        let earlier_schema = format!("earlier_{number}.");
        let change = case.change.replace("earlier.", &earlier_schema);
        migrator.run(&change.replace("this_schema", &format!("case_{number}")));

        let newcomer = connect_after(&cluster, "alice", &enter_schema);
        for (mut reader, call) in [veteran, newcomer].into_iter().zip(&calls) {
            let cached = outcome(&mut reader, &call.statement());
            let direct = outcome(&mut reader, &call.direct_statement());
            assert_ne!(direct, Ok(before.clone()), "no effect: {}", case.change);
            assert_eq!(cached, direct, "{}", call.key);
        }
    }
}

/// Checks the store's invariants, and that every allocated byte belongs to something.
#[track_caller]
pub fn assert_store_is_sound(db: &mut Session) {
    db.run("CREATE OR REPLACE FUNCTION cache_validate() RETURNS bigint LANGUAGE c AS 'pg_stampede'");
    db.wait_until("SELECT cache_validate() = 0");
}

/// A statement's value or its SQLSTATE.
pub fn outcome(session: &mut Session, statement: &str) -> Result<String, String> {
    let result = session.try_value(statement);
    result.map_err(|failure| failure.sqlstate().to_owned())
}
