//! Concurrent misses share one computation, whatever becomes of it.

use std::collections::HashSet;

use stampede_tests::{Answer, Call, Cluster, Pending, Session, Status};

use crate::fixtures::*;

const ADVISORY_LOCKS: &str = "pg_locks WHERE locktype = 'advisory'";
const WAITERS: usize = 19;

/// One of the callers computed, and the rest were given its value.
#[track_caller]
fn assert_shared_one_computation(answers: &[Answer]) {
    let count = |status| answers.iter().filter(|one| one.status == status).count();
    let statuses = (count(Status::Miss), count(Status::Coalesced));
    assert_eq!(statuses, (1, answers.len() - 1), "{answers:?}");
    assert!(answers.iter().all(|one| one.value == answers[0].value));
}

#[test]
fn a_hundred_connections_on_a_cold_key_run_it_once() {
    let (cluster, mut db, probe) = start_probed();
    let gate = probe.close_gate(&cluster);
    let callers = start_blocked(&cluster, &probed(), 100);
    gate.open();
    assert_shared_one_computation(&finish_all(callers));
    assert_eq!(probe.executions(&cluster), 1);
    assert_eq!(db.value("SELECT misses, coalesced FROM cache_stats"), "1|99");
}

#[test]
fn connections_that_race_for_many_cold_keys_run_each_once() {
    let (cluster, mut db) = start();
    db.run("SELECT pg_advisory_lock(1)");
    let read_all_keys = "
        SELECT pg_advisory_lock_shared(1);
        SELECT cache_get_or_compute('key ' || n, 'SELECT gen_random_uuid()', '1 hour')
        FROM generate_series(1, 300) n";
    let racers: Vec<_> = (0..12)
        .map(|_| cluster.connect().start(read_all_keys))
        .map(|racer| racer.wait_until_blocked(&mut db))
        .collect();
    db.run("SELECT pg_advisory_unlock(1)");
    let outcomes: HashSet<_> = racers.into_iter().map(Pending::finish).collect();
    assert_eq!(outcomes.len(), 1);
}

#[test]
fn an_expired_key_is_computed_once_too() {
    let (cluster, mut db, probe) = start_probed();
    let call = probed().ttl("2 s");
    let old = db.fill(&call);
    let_age(2.0);
    let gate = probe.close_gate(&cluster);
    let callers = start_blocked(&cluster, &call, 4);
    gate.open();
    let answers = finish_all(callers);
    assert_shared_one_computation(&answers);
    assert_ne!(answers[0].value, old);
    assert_eq!(probe.executions(&cluster), 2);
}

#[test]
fn other_keys_do_not_wait() {
    let (cluster, mut db, probe) = start_probed();
    let (_gate, leader) = hold_computation(&cluster, &probe, cluster.connect(), &probed());
    db.fill_correct(&sum());
    db.fill_correct(&Call::new(&probed().key, &sum().query));
    assert!(!leader.is_finished());
}

#[test]
fn waiters_wake_when_the_computation_ends_and_not_its_transaction() {
    let (cluster, mut db, probe) = start_probed();
    let in_transaction = connect_after(&cluster, "postgres", "BEGIN");
    let (gate, leader) = hold_computation(&cluster, &probe, in_transaction, &probed());
    let waiters = start_blocked(&cluster, &probed(), 3);
    gate.open();

    let (mut idle_leader, answer) = leader.finish_and_reuse();
    let value = answer.value.clone();
    assert_shared_one_computation(&[finish_all(waiters), vec![answer]].concat());
    assert_eq!(db.value(&format!("SELECT pid FROM {ADVISORY_LOCKS}")), "");
    idle_leader.run("ROLLBACK");
    assert_eq!(db.expect(&probed(), Status::Hit), value);
}

#[test]
fn the_leaders_advisory_lock_cannot_collide_with_an_applications() {
    let (cluster, mut db, probe) = start_probed();
    let (gate, leader) = hold_computation(&cluster, &probe, cluster.connect(), &probed());
    let took_the_same_numbers = db.value(&format!(
        "SELECT pg_try_advisory_lock(classid::int, objid::int),
                pg_try_advisory_lock(classid::int::bigint << 32 | objid::bigint)
         FROM {ADVISORY_LOCKS} AND pid = {}",
        leader.pid()
    ));
    assert_eq!(took_the_same_numbers, "t|t");
    gate.open();
    leader.finish();
    cluster.connect().expect(&probed().ttl("1 us"), Status::Miss);
}

/// Makes the leader fail for a reason of its own, which none of its waiters may inherit.
fn assert_one_waiter_takes_over(leader_setup: &str, disturb: impl FnOnce(&mut Session, i32), sqlstate: Option<&str>) {
    let (cluster, mut db, probe) = start_probed();
    let leader = connect_after(&cluster, "postgres", leader_setup);
    let (mut gate, leader) = hold_computation(&cluster, &probe, leader, &probed());
    let waiters = start_blocked(&cluster, &probed(), 8);
    disturb(&mut db, leader.pid());
    match sqlstate {
        Some(sqlstate) => drop(leader.fails(sqlstate)),
        None => assert!(leader.join().1.is_err()),
    }
    gate.wait_for_arrivals(1);
    gate.open();
    assert_shared_one_computation(&finish_all(waiters));
    assert_eq!(probe.executions(&cluster), 2);
    assert_store_is_sound(&mut db);
}

#[test]
fn a_waiter_takes_over_from_a_cancelled_leader() {
    assert_one_waiter_takes_over("", Session::cancel_backend, Some(QUERY_CANCELED));
}

#[test]
fn a_waiter_takes_over_from_a_terminated_leader() {
    assert_one_waiter_takes_over("", Session::terminate_backend, None);
}

#[test]
fn a_waiter_takes_over_from_a_leader_whose_statement_times_out() {
    let setup = "SET statement_timeout = '1.5s'";
    assert_one_waiter_takes_over(setup, |_, _| {}, Some(QUERY_CANCELED));
}

#[test]
fn a_waiter_takes_over_from_a_leader_whose_lock_times_out() {
    let setup = "SET lock_timeout = '1.5s'";
    assert_one_waiter_takes_over(setup, |_, _| {}, Some(LOCK_NOT_AVAILABLE));
}

#[test]
fn a_waiter_that_gives_up_disturbs_nobody() {
    let (cluster, mut db, probe) = start_probed();
    let (gate, leader) = hold_computation(&cluster, &probe, cluster.connect(), &probed());
    let mut callers = start_blocked(&cluster, &probed(), 4);

    let cancelled = callers.remove(0);
    db.cancel_backend(cancelled.pid());
    cancelled.fails(QUERY_CANCELED);
    let terminated = callers.remove(0);
    db.terminate_backend(terminated.pid());
    assert!(terminated.join().1.is_err());
    db.call_fails(&probed().with("wait_timeout => 0.1"), LOCK_NOT_AVAILABLE);
    db.run("SET statement_timeout = '100ms'");
    db.call_fails(&probed(), QUERY_CANCELED);

    gate.open();
    callers.push(leader);
    assert_shared_one_computation(&finish_all(callers));
    assert_eq!(probe.executions(&cluster), 1);
    assert_store_is_sound(&mut db);
}

#[test]
fn lock_timeout_does_not_apply_to_waiting() {
    let (cluster, mut db, probe) = start_probed();
    let (gate, leader) = hold_computation(&cluster, &probe, cluster.connect(), &probed());
    let impatient = connect_after(&cluster, "postgres", "SET lock_timeout = '10ms'");
    let waiter = impatient.start_call(&probed()).wait_until_blocked(&mut db);
    let_age(0.3);
    gate.open();
    assert_shared_one_computation(&finish_all(vec![leader, waiter]));
}

#[test]
fn callers_of_a_result_too_large_to_keep_run_side_by_side() {
    let limited = Cluster::builder().setting("pg_stampede.max_entry_size", "64kB");
    let (cluster, mut db, probe) = start_probed_with(limited);
    let call = Call::new("large", &format!("SELECT probe(), ({})", blob("", 100).query));
    let expected = db.direct(&call);
    let (mut gate, leader) = hold_computation(&cluster, &probe, cluster.connect(), &call);
    let mut callers = start_blocked(&cluster, &call, WAITERS);

    gate.pass_arrivals(&cluster);
    gate.wait_for_arrivals(WAITERS);
    callers.extend(start_blocked(&cluster, &call, 2));
    gate.wait_for_arrivals(WAITERS + 2);
    gate.open();
    callers.push(leader);
    for answer in finish_all(callers) {
        assert_eq!(answer.status, Status::Bypass);
        assert!(answer.value == expected);
    }
}

#[test]
fn callers_for_whom_a_computation_is_too_old_share_the_next() {
    let (cluster, _db, probe) = start_probed();
    let call = probed().ttl("0.2 s");
    let (mut gate, leader) = hold_computation(&cluster, &probe, cluster.connect(), &call);
    let_age(0.25);
    let latecomers = start_blocked(&cluster, &call, WAITERS);

    // The next computation outlasts the ttl as well, but it began after they called.
    gate.pass_arrivals(&cluster);
    gate.wait_for_arrivals(1);
    let_age(0.25);
    gate.open();
    let answers = finish_all(latecomers);
    assert_shared_one_computation(&answers);
    assert_ne!(answers[0].value, leader.finish().value);
    assert_eq!(probe.executions(&cluster), 2);
}

#[test]
fn a_caller_that_came_in_time_accepts_a_computation_that_outlasts_its_ttl() {
    let (cluster, db, probe) = start_probed();
    let call = probed().ttl("1.5 s");
    let (gate, leader) = hold_computation(&cluster, &probe, cluster.connect(), &call);
    let waiter = db.start_call(&call);
    let_age(1.6);
    gate.open();
    assert_shared_one_computation(&finish_all(vec![leader, waiter]));
}
