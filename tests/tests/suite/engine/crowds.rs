//! `max_waiters` and `pg_stampede.max_computations`, and how a crowd looks from outside.

use stampede_tests::{Call, Cluster, Installation, Probe, Session, Status};

use crate::fixtures::*;
use crate::validity::stale::{IF_ERROR, REVALIDATE, expire, overdue};

fn start_with_one_computation() -> (Cluster, Session, Probe) {
    let builder = Cluster::builder().setting("pg_stampede.max_computations", "1");
    start_probed_with(builder.setting("deadlock_timeout", "50ms"))
}

#[test]
fn callers_past_max_waiters_are_turned_away_until_a_place_is_free() {
    let (cluster, mut db, probe) = start_probed();
    let old = db.fill(&probed());
    expire(&mut db, &probed());
    let limited = probed().with("max_waiters => 2");
    let (gate, leader) = hold_computation(&cluster, &probe, cluster.connect(), &limited);
    db.call_fails(&probed().with("max_waiters => 0"), LOCK_NOT_AVAILABLE);
    let mut waiters = start_blocked(&cluster, &limited, 2);
    let refusal = db.call_fails(&limited, LOCK_NOT_AVAILABLE);
    assert!(refusal.report().hint().is_some_and(|hint| hint.contains("max_waiters")));
    assert_eq!(db.expect(&limited.with(IF_ERROR), Status::StaleIfError), old);

    for end in [Session::cancel_backend, Session::terminate_backend] {
        let leaver = waiters.remove(0);
        end(&mut db, leaver.pid());
        assert!(leaver.join().1.is_err());
        db.wait_until("SELECT waiters = 1 FROM cache_activity");
        waiters.extend(start_blocked(&cluster, &limited, 1));
    }
    gate.open();
    let new = leader.finish().value;
    assert!(finish_all(waiters).iter().all(|answer| answer.status == Status::Coalesced && answer.value == new));
}

#[test]
fn at_the_limit_hits_and_uncached_calls_go_on_and_a_miss_waits_its_turn() {
    let (cluster, mut db, probe) = start_with_one_computation();
    let old = db.fill(&unique());
    let (gate, leader) = hold_computation(&cluster, &probe, cluster.connect(), &probed());
    db.expect(&unique(), Status::Hit);
    db.expect(&sum().ttl("0"), Status::Bypass);
    let hurried = "wait_timeout => 0.05";
    db.call_fails(&sum().with(hurried), LOCK_NOT_AVAILABLE);
    assert_eq!(db.expect(&overdue(&unique()).with(hurried).with(IF_ERROR), Status::StaleIfError), old);

    let queued = start_blocked(&cluster, &sum(), 3);
    gate.open();
    leader.finish();
    let answers = finish_all(queued);
    assert_eq!(answers.iter().filter(|answer| answer.status == Status::Miss).count(), 1);
    assert!(answers.iter().all(|answer| answer.value == db.direct(&sum())));
}

#[test]
fn a_worker_waits_its_turn_too_while_its_readers_do_not() {
    let (cluster, mut db, probe) = start_with_one_computation();
    let old = db.fill(&unique());
    let (gate, leader) = hold_computation(&cluster, &probe, cluster.connect(), &probed());
    db.expect(&overdue(&unique()).with(REVALIDATE), Status::Stale);
    db.wait_until("SELECT state = 'queued' AND background FROM cache_activity WHERE key = 'unique'");
    assert_eq!(db.expect(&overdue(&unique()).with(REVALIDATE), Status::Stale), old);
    gate.open();
    leader.finish();
    Refreshable::of(unique()).wait_for_replacement(&mut db, &old);
}

#[test]
fn a_turn_comes_back_however_its_computation_ends() {
    let (cluster, mut db, probe) = start_with_one_computation();
    db.call_fails(&Call::new("failing", "SELECT 1 / (v - v) FROM t"), DIVISION_BY_ZERO);
    for end in [Session::cancel_backend, Session::terminate_backend] {
        db.run("SELECT cache_clear()");
        let (_gate, leader) = hold_computation(&cluster, &probe, cluster.connect(), &probed());
        let leaver = start_blocked(&cluster, &unique(), 1).remove(0);
        let next = start_blocked(&cluster, &sum(), 1).remove(0);
        for ended in [leaver, leader] {
            end(&mut db, ended.pid());
            assert!(ended.join().1.is_err());
        }
        assert_eq!(next.finish().status, Status::Miss);
    }
    assert_store_is_sound(&mut db);
}

#[test]
fn a_nested_call_needs_no_turn_of_its_own() {
    let (_cluster, mut db, _probe) = start_with_one_computation();
    db.fill(&Call::new("outer", &sum().with("wait_timeout => 0").statement()));
    db.expect_correct(&sum(), Status::Hit);
}

#[test]
fn a_nested_call_does_not_wait_for_a_leader_that_waits_for_its_turn() {
    let (cluster, mut db, probe) = start_with_one_computation();
    let outer = Call::new("outer", &format!("SELECT probe(), {}", sum().expression()));
    let (gate, leader) = hold_computation(&cluster, &probe, cluster.connect(), &outer);
    let queued = start_blocked(&cluster, &sum(), 1).remove(0);
    gate.open();
    assert_eq!(leader.finish().value, db.direct(&outer));
    assert_eq!(queued.finish().value, db.direct(&sum()));
}

#[test]
fn a_caller_that_blocks_the_only_computation_does_not_wait_for_its_turn() {
    let (cluster, mut db, _probe) = start_with_one_computation();
    db.run("BEGIN; LOCK TABLE probe_gate");
    let leader = start_blocked(&cluster, &probed(), 1).remove(0);
    db.call_correct(&sum());
    db.run("COMMIT");
    assert_eq!(leader.finish().status, Status::Miss);
}

#[test]
fn the_limit_holds_across_databases_and_a_reload_lifts_it() {
    let (cluster, _db, probe) = start_with_one_computation();
    let mut other = cluster.create_database("other", "");
    let (gate, leader) = hold_computation(&cluster, &probe, cluster.connect(), &probed());
    other.call_fails(&unique().with("wait_timeout => 0.05"), LOCK_NOT_AVAILABLE);
    assert_eq!(other.value("TABLE cache_activity"), "");
    cluster.write_setting("pg_stampede.max_computations", "0");
    cluster.reload();
    other.fill(&unique());
    gate.open();
    leader.finish();
}

#[test]
fn the_views_show_who_computes_who_queues_and_who_waits() {
    let (cluster, mut db, probe) = start_with_one_computation();
    let began = db.value("SELECT clock_timestamp() - interval '10 ms'");
    let (gate, leader) = hold_computation(&cluster, &probe, cluster.connect_as("alice"), &probed());
    let [waiter, queued] = [("alice", probed()), ("bob", sum())]
        .map(|(role, call)| cluster.connect_as(role).start_call(&call).wait_until_blocked(&mut db));

    let activity = format!(
        "SELECT key, role, query, pid, state, background, waiters, started_at BETWEEN '{began}' AND clock_timestamp()
         FROM cache_activity ORDER BY key"
    );
    let computing = format!("probed|alice|{}|{}|computing|f|1|t", probed().query, leader.pid());
    let queueing = format!("sum|bob|{}|{}|queued|f|0|t", sum().query, queued.pid());
    assert_eq!(db.value(&activity), format!("{computing}\n{queueing}"));
    db.run("SELECT cache_grant('bob', 'manage')");
    assert_eq!(cluster.connect_as("bob").value(&activity), queueing);

    for (pid, name) in [(waiter.pid(), "StampedeComputation"), (queued.pid(), "StampedeTurn")] {
        // Extensions can name their wait events from version 17.
        let event = if Installation::get().major_version() >= 17 { name } else { "Extension" };
        db.wait_until(&format!("SELECT wait_event = '{event}' FROM pg_stat_activity WHERE pid = {pid}"));
    }
    gate.open();
    finish_all(vec![leader, waiter, queued]);
    assert_eq!(db.value(&activity), "");
}

#[test]
fn a_worker_shows_its_role_and_query_in_both_views() {
    let (cluster, mut db, probe) = start_probed();
    let mut alice = cluster.connect_as("alice");
    alice.fill(&probed());
    let mut gate = probe.close_gate(&cluster);
    alice.expect(&overdue(&probed()).with(REVALIDATE), Status::Stale);
    gate.wait_for_arrivals(1);
    let described = db.value(
        "SELECT key, background, backend_type, usename, backend.state, backend.query
         FROM cache_activity JOIN pg_stat_activity AS backend USING (pid)",
    );
    assert_eq!(described, format!("probed|t|pg_stampede refresh|alice|active|{}", probed().query));
}
