//! A hot standby has a cache of its own, which follows what it replays from the primary.

use stampede_tests::{Call, Cluster, Probe, Session, Shape, Status, wait_for, wait_until};

use crate::changes::invalidation::{CHANGE_T, SELECTORS, tagged_sum};
use crate::changes::invalidation_commits::{prepare_change, start_with_two_phase_commit};
use crate::changes::invalidation_log::outlast_the_log;
use crate::changes::invalidation_races::gated_sum;
use crate::engine::refresh_on_request::refresh_in_background_and_pick_up;
use crate::fixtures::*;

struct Pair {
    standby: Cluster,
    primary: Cluster,
    writer: Session,
    probe: Probe,
}

impl Pair {
    fn start() -> Self {
        let (primary, writer) = start_with_two_phase_commit();
        let probe = Probe::install(&primary, "probe");
        Self { standby: primary.start_standby(), primary, writer, probe }
    }

    /// Runs `sql` on the primary and waits until the standby has it.
    #[track_caller]
    fn replicate(&mut self, sql: &str) {
        self.writer.run(sql);
        self.catch_up();
    }

    fn catch_up(&self) {
        self.standby.wait_for_replay_of(&self.primary);
    }

    fn replicate_change(&mut self, selector: &str) {
        self.replicate(&format!("{CHANGE_T}; SELECT cache_invalidate({selector})"));
    }
}

#[test]
fn invalidations_are_replayed_for_old_connections_and_for_those_that_arrive_later() {
    let mut pair = Pair::start();
    let mut veteran = pair.standby.connect();
    let bystander = veteran.fill(&unique());
    veteran.fill(&tagged_sum());
    for selector in SELECTORS {
        pair.replicate_change(selector);
        veteran.fill_correct(&tagged_sum());
    }
    drop(veteran);
    for selector in SELECTORS {
        pair.replicate_change(selector);
        pair.standby.connect().fill_correct(&tagged_sum());
    }
    assert_eq!(pair.standby.connect().expect(&unique(), Status::Hit), bystander);
}

#[test]
fn an_invalidation_arrives_with_its_commit_and_no_sooner() {
    let mut pair = Pair::start();
    let mut reader = pair.standby.connect();
    reader.fill(&sum());
    pair.replicate("BEGIN; SELECT cache_invalidate('sum'); ROLLBACK");
    pair.replicate("BEGIN; SAVEPOINT a; SELECT cache_invalidate('sum'); ROLLBACK TO a; COMMIT");
    reader.expect(&sum(), Status::Hit);

    // With more subtransactions than a standby's snapshot has room for.
    let many_savepoints = "SAVEPOINT a; SELECT cache_invalidate('other');".repeat(100);
    for savepoints in ["", &many_savepoints] {
        pair.writer.run(&format!("BEGIN; {CHANGE_T}; SELECT cache_invalidate('sum'); {savepoints}"));
        pair.primary.connect().invalidate("'later'");
        pair.catch_up();
        reader.expect_correct(&sum(), Status::Hit);
        pair.replicate("COMMIT");
        reader.fill_correct(&sum());
    }

    prepare_change(&mut pair.writer);
    pair.replicate("SELECT cache_invalidate('later')");
    reader.expect_correct(&sum(), Status::Hit);
    pair.replicate("COMMIT PREPARED 'change'");
    reader.fill_correct(&sum());
}

#[test]
fn a_soft_invalidation_is_replayed_and_the_standbys_own_worker_refreshes() {
    let mut pair = Pair::start();
    let mut reader = pair.standby.connect();
    let tolerant = sum().with("stale_while_revalidate => '1 hour'");
    let old = reader.fill(&tolerant);
    pair.replicate_change("'sum', soft => true");
    assert_eq!(reader.expect(&tolerant, Status::Stale), old);
    assert_eq!(wait_for("the refresh is published", || reader.peek(&sum())), reader.direct(&sum()));

    pair.replicate(CHANGE_T);
    assert_eq!(refresh_in_background_and_pick_up(&mut reader, &sum()), reader.direct(&sum()));
    pair.replicate(CHANGE_T);
    assert!(reader.holds(&sum().refresh_statement()));
    reader.expect_shape(Shape::RowsAs("bigint"), &sum(), Status::Hit);
    assert_eq!(pair.writer.peek(&sum()), None);
}

#[test]
fn a_computation_that_outlives_a_replayed_invalidation_is_not_served_to_later_calls() {
    let mut pair = Pair::start();
    let gate = pair.probe.close_gate(&pair.primary);
    pair.catch_up();
    let leader = pair.standby.connect().start_call(&gated_sum());
    wait_until("the leader has read the table", || pair.probe.executions(&pair.standby) == 1);
    pair.replicate_change("tag => 'totals'");
    let latecomers = start_blocked(&pair.standby, &gated_sum(), 4);
    gate.open();
    pair.catch_up();

    let (old, answers) = (leader.finish().value, finish_all(latecomers));
    assert_eq!(pair.probe.executions(&pair.standby), 2);
    let new = pair.standby.connect().expect_correct(&gated_sum(), Status::Hit);
    assert_ne!(new, old);
    assert!(answers.iter().all(|answer| answer.value == new), "{answers:?}");
}

#[test]
fn access_and_schema_changes_are_replayed_for_old_and_new_connections() {
    let mut pair = Pair::start();
    pair.replicate(
        "CREATE ROLE readers ROLE alice;
         CREATE VIEW totals AS SELECT sum(v) FROM t;
         GRANT SELECT ON totals TO readers;
         CREATE FUNCTION factor() RETURNS int LANGUAGE plpgsql AS 'BEGIN RETURN 1; END'",
    );
    let mut veteran = pair.standby.connect_as("alice");
    for (query, change) in [
        (
            "SELECT factor()",
            "CREATE OR REPLACE FUNCTION factor() RETURNS int LANGUAGE plpgsql AS 'BEGIN RETURN 2; END'",
        ),
        ("TABLE totals", "CREATE OR REPLACE VIEW totals AS SELECT sum(-v) FROM t"),
        ("TABLE totals", "REVOKE readers FROM alice"),
        ("TABLE t", "ALTER TABLE t ALTER id TYPE numeric(5, 2)"),
        ("TABLE t", "ALTER TABLE t ENABLE ROW LEVEL SECURITY"),
        ("TABLE t", "CREATE POLICY first_row ON t USING (id = 1)"),
        ("TABLE t", "REVOKE SELECT ON t FROM alice"),
    ] {
        // Each connection has its own key, so that neither cleans up for the other.
        let calls = ["veteran", "newcomer"].map(|who| Call::new(&format!("{who}: {change}"), query));
        let before = calls.each_ref().map(|call| Ok(veteran.fill_correct(call)));
        pair.replicate(change);
        let mut newcomer = pair.standby.connect_as("alice");
        for (reader, call) in [(&mut newcomer, &calls[1]), (&mut veteran, &calls[0])] {
            let cached = outcome(reader, &call.statement());
            assert!(!before.contains(&cached), "{}", call.key);
            assert_eq!(cached, outcome(reader, &call.direct_statement()), "{}", call.key);
        }
    }
}

#[test]
fn a_standby_that_was_idle_while_the_log_was_pruned_serves_nothing_invalidated() {
    let mut pair = Pair::start();
    pair.standby.connect().fill(&sum());
    pair.replicate_change("'sum'");
    outlast_the_log(&mut pair.writer);
    pair.catch_up();
    let mut reader = pair.standby.connect();
    reader.fill_correct(&sum());

    // One that keeps reading loses nothing to pruning.
    let oldest = pair.writer.value("SELECT min(xid) FROM cache_log");
    while pair.writer.holds(&format!("SELECT min(xid) = {oldest} FROM cache_log")) {
        pair.replicate("SELECT count(cache_invalidate(n::text)) FROM generate_series(1, 500) n");
        reader.expect(&sum(), Status::Hit);
    }
}

#[test]
fn invalidating_on_a_standby_and_clearing_anywhere_stay_on_that_server() {
    let mut pair = Pair::start();
    let mut reader = pair.standby.connect();
    pair.writer.fill(&tagged_sum());
    reader.fill(&tagged_sum());
    for selector in SELECTORS.into_iter().chain(["'sum', soft => true"]) {
        pair.standby.connect().invalidate(selector);
        reader.fill(&tagged_sum());
    }
    reader.run("SELECT cache_clear()");
    reader.fill(&tagged_sum());
    pair.writer.expect(&tagged_sum(), Status::Hit);

    pair.replicate("SELECT cache_clear()");
    reader.expect(&tagged_sum(), Status::Hit);
}

#[test]
fn a_promoted_standby_honours_the_old_primarys_last_invalidations_and_makes_its_own() {
    let mut pair = Pair::start();
    let mut reader = pair.standby.connect();
    reader.fill(&sum());
    let old = reader.fill(&unique());
    prepare_change(&mut pair.writer);
    pair.replicate("SELECT cache_invalidate('unique')");
    pair.primary.stop();
    pair.standby.promote();

    assert_ne!(reader.fill(&unique()), old);
    reader.call_correct(&sum());
    reader.expect(&sum(), Status::Hit);
    let mut writer = pair.standby.connect();
    writer.run("COMMIT PREPARED 'change'");
    reader.fill_correct(&sum());

    // A connection from before the promotion now invalidates with its transaction.
    reader.run(&format!("BEGIN; {CHANGE_T}; SELECT cache_invalidate('sum')"));
    writer.expect_correct(&sum(), Status::Hit);
    reader.run("COMMIT");
    writer.fill_correct(&sum());
    refresh_in_background_and_pick_up(&mut reader, &unique());
}

#[test]
fn a_lock_that_a_function_took_for_the_transaction_is_released_as_on_the_primary() {
    let (primary, mut db) = start_with(Cluster::builder().preload());
    db.run(
        "CREATE FUNCTION locking() RETURNS int LANGUAGE plpgsql
             AS 'BEGIN PERFORM pg_advisory_xact_lock(42); RETURN 1; END'",
    );
    let standby = primary.start_standby();
    standby.wait_for_replay_of(&primary);
    let call = Call::new("locking", "SELECT locking()");
    let [on_primary, on_standby] = [db, standby.connect()].map(|mut session| {
        session.run("BEGIN");
        let answer = outcome(&mut session, &call.statement());
        (answer, session.integer("SELECT count(*) FROM pg_locks WHERE locktype = 'advisory' AND objid = 42"))
    });
    assert_eq!(on_primary.1, 0);
    assert_eq!(on_standby, on_primary);
}
