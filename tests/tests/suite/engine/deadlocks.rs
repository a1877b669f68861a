//! Waiting for a computation adds no deadlock that the direct queries would not have.

use stampede_tests::{Call, Cluster, Probe, Session};

use crate::fixtures::*;

fn start_quick_to_detect() -> (Cluster, Session, Probe) {
    start_probed_with(Cluster::builder().setting("deadlock_timeout", "50ms"))
}

#[test]
fn a_caller_that_holds_the_lock_its_leader_needs_computes_for_itself() {
    let (cluster, mut db, _probe) = start_quick_to_detect();
    for (lock, query) in [("LOCK TABLE t", "SELECT sum(v) FROM t"), ("LOCK TABLE probe_gate", "SELECT probe()")] {
        let call = Call::new("blocked", query);
        let mut holder = connect_after(&cluster, "postgres", &format!("BEGIN; {lock}"));
        let leader = cluster.connect().start_call(&call);
        let leader = leader.wait_until_blocked(&mut db);
        let value = holder.call_correct(&call).value;
        holder.run("COMMIT");
        assert_eq!(leader.finish().value, value);
    }
}

#[test]
fn a_caller_that_blocks_its_leader_through_a_third_computes_for_itself() {
    let (cluster, mut db, _probe) = start_quick_to_detect();
    let call = Call::new("blocked", "SELECT probe()");
    let mut reader = connect_after(&cluster, "postgres", "BEGIN; TABLE probe_gate");
    let migration = cluster.connect().start("BEGIN; LOCK probe_gate; COMMIT");
    let migration = migration.wait_until_blocked(&mut db);
    let leader = cluster.connect().start_call(&call);
    let leader = leader.wait_until_blocked(&mut db);

    let value = reader.call_correct(&call).value;
    reader.run("COMMIT");
    migration.finish();
    assert_eq!(leader.finish().value, value);
}

#[test]
fn a_waiter_notices_when_its_leader_later_needs_its_lock() {
    let (cluster, mut db, probe) = start_quick_to_detect();
    Probe::install(&cluster, "second");
    let call = Call::new("blocked", "SELECT probe(), second()");
    let (gate, leader) = hold_computation(&cluster, &probe, cluster.connect(), &call);
    let holder = connect_after(&cluster, "postgres", "BEGIN; LOCK TABLE second_gate");
    let waiter = holder.start_call(&call).wait_until_blocked(&mut db);
    gate.open();

    let (mut holder, answer) = waiter.finish_and_reuse();
    holder.run("COMMIT");
    assert_eq!(leader.finish().value, answer.value);
}

/// Two connections lead keys `x` and `y`, and each computation asks for the other key. Those that
/// begin later do so only if `is_endless`.
fn race_keys_that_need_each_other(is_endless: bool) -> [Result<String, String>; 2] {
    let (cluster, mut db, probe) = start_quick_to_detect();
    db.run("CREATE TABLE need AS SELECT true AS other");
    let call_of = |key: &str| Call::new(key, &format!("SELECT compute_{key}()"));
    for (key, other) in [("x", "y"), ("y", "x")] {
        db.run(&format!(
            "CREATE FUNCTION compute_{key}() RETURNS jsonb LANGUAGE plpgsql AS $$
             DECLARE
                 needs_other boolean := (TABLE need);
             BEGIN
                 PERFORM probe();
                 IF needs_other THEN PERFORM {}; END IF;
                 RETURN '\"{key}\"';
             END $$",
            call_of(other).expression()
        ));
    }
    let mut gate = probe.close_gate(&cluster);
    let leaders = ["x", "y"].map(|key| cluster.connect().start(&call_of(key).statement()));
    gate.wait_for_arrivals(2);
    db.run(&format!("UPDATE need SET other = {is_endless}"));
    gate.open();
    leaders.map(|leader| leader.join().1.map_err(|failure| failure.sqlstate().into()))
}

#[test]
fn two_computations_that_wait_for_each_other_both_finish() {
    let [x, y] = race_keys_that_need_each_other(false);
    assert_eq!(x.as_deref(), Ok(r#"[{"compute_x": "x"}]"#));
    assert_eq!(y.as_deref(), Ok(r#"[{"compute_y": "y"}]"#));
}

#[test]
fn endless_recursion_across_two_connections_is_an_error_for_both() {
    for outcome in race_keys_that_need_each_other(true) {
        assert_eq!(outcome, Err(INVALID_RECURSION.into()));
    }
}

#[test]
fn a_leaders_own_deadlock_is_not_handed_to_its_waiters() {
    let (cluster, mut db, probe) = start_probed();
    Probe::install(&cluster, "second");
    let call = Call::new("victim", "SELECT probe(), second()");
    let leader = connect_after(&cluster, "postgres", "SET deadlock_timeout = '50ms'; BEGIN; LOCK TABLE t");
    let (gate, leader) = hold_computation(&cluster, &probe, leader, &call);
    let waiters = start_blocked(&cluster, &call, 3);
    let rival =
        cluster.connect().start("SET deadlock_timeout = '1min'; BEGIN; LOCK TABLE second_gate; LOCK TABLE t; COMMIT");
    let rival = rival.wait_until_blocked(&mut db);
    gate.open();

    leader.fails("40P01");
    rival.finish();
    for answer in finish_all(waiters) {
        assert_eq!(answer.value, db.direct(&call));
    }
}
