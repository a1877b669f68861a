//! `cache_refresh` computes on request, and `cache_peek` picks up the result without ever waiting.

use stampede_tests::{Call, Cluster, Session, Shape, Status, wait_for};

use crate::changes::invalidation::CHANGE_T;
use crate::changes::invalidation_races::gated_sum;
use crate::fixtures::*;

fn in_background(call: &Call) -> String {
    call.with("background => true").refresh_statement()
}

#[track_caller]
pub fn refresh_in_background_and_pick_up(session: &mut Session, call: &Call) -> String {
    let old = session.peek(call);
    assert!(session.holds(&in_background(call)));
    wait_for("the result is published", || session.peek(call).filter(|value| Some(value) != old.as_ref()))
}

#[test]
fn a_refresh_stores_a_result_whether_or_not_a_fresh_one_is_there() {
    let (cluster, mut db) = start();
    let mut reader = cluster.connect();
    for _ in 0..2 {
        assert!(db.holds(&sum().refresh_statement()));
        reader.expect_correct(&sum(), Status::Hit);
        reader.expect_shape(Shape::RowsAs("bigint"), &sum(), Status::Hit);
        db.run(CHANGE_T);
    }
    assert_eq!(refresh_in_background_and_pick_up(&mut db, &sum()), db.direct(&sum()));
}

#[test]
fn readers_keep_the_old_value_during_a_refresh() {
    let (cluster, mut db, probe) = start_probed();
    let old = db.fill(&probed());
    let mut gate = probe.close_gate(&cluster);
    let refresh = cluster.connect().start(&probed().refresh_statement());
    gate.wait_for_arrivals(1);
    assert_eq!(db.expect(&probed(), Status::Hit), old);
    gate.open();
    assert_eq!(refresh.finish(), "t");
    assert_ne!(db.expect(&probed(), Status::Hit), old);
}

#[test]
fn a_refresh_does_not_settle_for_a_computation_that_began_before_it() {
    let (cluster, mut db, probe) = start_probed();
    let (gate, leader) = hold_computation(&cluster, &probe, cluster.connect(), &gated_sum());
    db.run(CHANGE_T);
    let refresh = cluster.connect().start(&gated_sum().refresh_statement()).wait_until_blocked(&mut db);
    gate.open();
    leader.finish();
    assert_eq!(refresh.finish(), "t");
    db.expect_correct(&gated_sum(), Status::Hit);
}

#[test]
fn a_request_with_a_short_timeout_starts_a_long_report_and_a_later_one_picks_it_up() {
    let (cluster, mut db, probe) = start_probed();
    db.run("SELECT cache_grant('alice', 'manage'); ALTER ROLE alice SET statement_timeout = '1 s'");
    let report = Call::new("report", "SELECT current_user, sum(v), probe() FROM t");
    let mut gate = probe.close_gate(&cluster);
    for _ in 0..3 {
        let mut request = cluster.connect_as("alice");
        assert_eq!(request.peek(&report), None);
        assert!(request.holds(&in_background(&report)));
        gate.wait_for_arrivals(1);
    }
    db.wait_until("SELECT background AND started_at < now() - interval '1.2 s' FROM cache_activity");
    gate.open();

    let mut request = cluster.connect_as("alice");
    let result = wait_for("the report is ready", || request.peek(&report));
    assert_eq!(probe.executions(&cluster), 1);
    assert_eq!(result, request.direct(&report));
    assert_eq!(db.peek(&report), None, "another role's report");
}

#[test]
fn a_reader_joins_a_background_refresh() {
    let (cluster, mut db, probe) = start_probed();
    let mut gate = probe.close_gate(&cluster);
    assert!(db.holds(&in_background(&probed())));
    gate.wait_for_arrivals(1);
    let reader = cluster.connect().start_call(&probed()).wait_until_blocked(&mut db);
    gate.open();
    assert_eq!(reader.finish().status, Status::Coalesced);
    assert_eq!(probe.executions(&cluster), 1);
}

#[test]
fn a_background_refresh_asked_for_after_an_invalidation_delivers_though_an_older_one_is_running() {
    let (cluster, mut db, probe) = start_probed();
    let mut gate = probe.close_gate(&cluster);
    assert!(db.holds(&in_background(&gated_sum())));
    gate.wait_for_arrivals(1);
    db.run(&format!("{CHANGE_T}; SELECT cache_invalidate('sum')"));
    assert!(db.holds(&in_background(&gated_sum())));
    gate.open();
    assert_eq!(wait_for("the result is published", || db.peek(&gated_sum())), db.direct(&gated_sum()));
}

#[test]
fn without_a_worker_the_caller_computes() {
    let (_cluster, mut db) = start_with(Cluster::builder().setting("max_worker_processes", "0"));
    assert!(db.holds(&in_background(&sum())));
    db.expect_correct(&sum(), Status::Hit);
}

#[test]
fn a_refresh_is_false_when_the_result_cannot_be_kept() {
    let (cluster, mut db) = start_with(Cluster::builder().setting("pg_stampede.max_entry_size", "64kB"));
    for (setup, call) in [
        ("", sum().ttl("0")),
        ("SET pg_stampede.enabled = off", sum()),
        ("BEGIN ISOLATION LEVEL REPEATABLE READ", sum()),
        ("BEGIN; DELETE FROM t", sum()),
        ("CREATE TEMPORARY TABLE t (v int)", sum()),
        ("", Call::new("pid", "SELECT pg_backend_pid()")),
    ] {
        let mut session = connect_after(&cluster, "postgres", setup);
        for statement in [call.refresh_statement(), in_background(&call)] {
            assert_eq!(session.value(&statement), "f", "{setup}; {statement}");
        }
    }
    assert_eq!(db.value(&blob("large", 256).refresh_statement()), "f");
    assert_eq!(db.integer("SELECT count(*) FROM cache_entries"), 0);
}

#[test]
fn a_failed_refresh_is_reported_and_keeps_the_old_value() {
    let (_cluster, mut db) = start();
    let call = Call::new("ratio", "SELECT 100 / min(v) AS ratio FROM t");
    let old = db.fill(&call);
    db.run("UPDATE t SET v = 0");
    assert!(db.holds(&in_background(&call)));
    db.wait_until("SELECT last_error LIKE '%division by zero%' FROM cache_entries");
    db.fails(&call.with("stale_if_error => '1 hour'").refresh_statement(), DIVISION_BY_ZERO);
    assert_eq!(db.expect(&call, Status::Hit), old);

    db.run("UPDATE t SET v = 1");
    assert_eq!(refresh_in_background_and_pick_up(&mut db, &call), db.direct(&call));
}

#[test]
fn a_refresh_refuses_what_a_read_refuses() {
    let (cluster, mut db) = start();
    db.run("SELECT cache_grant('alice', 'manage'); REVOKE SELECT ON t FROM alice");
    let writer = Call::new("writer", "WITH gone AS (DELETE FROM t RETURNING v) TABLE gone");
    for statement in [Call::refresh_statement, in_background] {
        db.fails(&statement(&writer), READ_ONLY_TRANSACTION);
    }
    cluster.connect_as("alice").fails(&sum().refresh_statement(), INSUFFICIENT_PRIVILEGE);
    assert_eq!(db.integer("SELECT count(*) FROM t"), 2);
}

#[test]
fn a_refresh_works_in_a_read_only_transaction_and_assigns_it_no_id() {
    let (_cluster, mut db) = start();
    db.run("BEGIN READ ONLY");
    assert!(db.holds(&unique().refresh_statement()));
    db.expect(&unique(), Status::Hit);
    refresh_in_background_and_pick_up(&mut db, &unique());
    assert!(db.holds("SELECT pg_current_xact_id_if_assigned() IS NULL"));
}

#[test]
fn a_peek_neither_computes_nor_waits() {
    let (cluster, mut db, probe) = start_probed();
    assert_eq!(db.peek(&probed()), None);
    assert_eq!(probe.executions(&cluster), 0);

    let (gate, leader) = hold_computation(&cluster, &probe, cluster.connect(), &probed());
    assert_eq!(db.peek(&probed()), None);
    gate.open();
    let computed = leader.finish().value;
    assert_eq!(db.peek(&probed()), Some(computed));

    db.run("BEGIN; LOCK TABLE t");
    assert_eq!(cluster.connect().peek(&sum()), None);
}

#[test]
fn a_peek_judges_age_by_its_own_options() {
    let (cluster, mut db, probe) = start_probed();
    let stored = Some(db.fill(&probed()));
    let_age(0.05);
    let impatient = probed().ttl("0.01");
    assert_eq!(db.peek(&impatient), None);
    assert_eq!(db.peek(&impatient.with("stale_while_revalidate => '1 hour'")), stored);
    assert_eq!(db.peek(&probed()), stored);
    assert_eq!(db.integer("SELECT count(*) FROM cache_activity"), 0);
    assert_eq!(probe.executions(&cluster), 1);
}

#[test]
fn a_peek_gives_nothing_once_access_is_withdrawn() {
    let (cluster, mut db) = start();
    let mut alice = cluster.connect_as("alice");
    let stored = alice.fill(&sum());
    assert_eq!(alice.peek(&sum()), Some(stored));
    db.run("REVOKE SELECT ON t FROM alice");
    let peeked = outcome(&mut alice, &Shape::Peek.statement(&sum()));
    assert!([Ok("NULL".into()), Err(INSUFFICIENT_PRIVILEGE.into())].contains(&peeked), "{peeked:?}");
}
