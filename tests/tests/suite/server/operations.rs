//! Restarts, crashes, standbys and database administration with a cache in use.

use stampede_tests::{ClosedGate, Cluster, Probe, SUPERUSER, Session, Status};

use crate::fixtures::*;

#[test]
fn a_restart_empties_the_cache() {
    let (mut cluster, mut db) = start();
    let old = db.fill(&unique());
    cluster.restart();
    assert_ne!(cluster.connect().fill(&unique()), old);
}

#[test]
fn a_crash_in_the_middle_of_a_computation_leaves_an_empty_cache_that_works() {
    for builder in [Cluster::builder(), Cluster::builder().preload()] {
        let (mut cluster, _db, probe) = start_probed_with(builder);
        for _ in 0..2 {
            cluster.connect().fill(&unique());
            let (_gate, leader) = hold_computation(&cluster, &probe, cluster.connect(), &probed());
            let waiter = start_blocked(&cluster, &probed(), 1).remove(0);
            cluster.crash(leader.pid());
            assert!(leader.join().1.is_err() && waiter.join().1.is_err());
            assert_eq!(cluster.connect().value("TABLE cache_entries"), "");
        }
        cluster.connect().fill(&probed());
    }
}

/// Leaves a refresh running in the database `busy`, with no other connection to it.
fn start_with_endless_refresh() -> (Cluster, Session) {
    let (cluster, mut db) = start();
    let mut reader = cluster.create_database("busy", "");
    reader.run("CREATE TABLE delay AS SELECT 0 AS seconds");
    let entry = Refreshable::new("endless", "pg_sleep((TABLE delay))");
    entry.fill(&mut reader);
    reader.run("UPDATE delay SET seconds = 3600");
    entry.draw_refresh(&mut reader);
    db.wait_until(&format!("SELECT wait_event = 'PgSleep' FROM {REFRESH_WORKERS}"));
    (cluster, db)
}

#[test]
fn a_long_refresh_does_not_keep_its_database_from_being_dropped() {
    let (cluster, mut db) = start_with_endless_refresh();
    db.run("DROP DATABASE busy");
    let mut namesake = cluster.create_database("busy", "");
    assert_eq!(namesake.value("TABLE cache_entries"), "");
}

#[test]
fn a_long_refresh_does_not_keep_its_database_from_being_renamed() {
    let (cluster, mut db) = start_with_endless_refresh();
    db.run("ALTER DATABASE busy RENAME TO renamed");
    cluster.connect_to("renamed", SUPERUSER).fill(&unique());
}

#[test]
fn a_long_refresh_does_not_keep_its_database_from_being_cloned() {
    let (cluster, mut db) = start_with_endless_refresh();
    db.run("CREATE DATABASE clone TEMPLATE busy");
    let mut clone = cluster.connect_to("clone", SUPERUSER);
    assert_eq!(clone.value("TABLE cache_entries"), "");
}

#[test]
fn a_long_refresh_does_not_hold_up_a_fast_shutdown() {
    let (mut cluster, _db) = start_with_endless_refresh();
    cluster.stop();
    assert_eq!(cluster.count_in_log("database system is shut down"), 1);
}

#[test]
fn waiters_do_not_hold_up_a_fast_shutdown() {
    let (mut cluster, _db, probe) = start_probed();
    let _gate = probe.close_gate(&cluster);
    let _callers = start_blocked(&cluster, &probed(), 4);
    cluster.stop();
    assert_eq!(cluster.count_in_log("database system is shut down"), 1);
}

/// The gate's lock reaches the standby with the primary's WAL.
fn close_gate_on_standby(probe: &Probe, primary: &Cluster, standby: &Cluster) -> ClosedGate {
    let gate = probe.close_gate(primary);
    standby.wait_for_replay_of(primary);
    gate
}

#[test]
fn a_standby_caches_coalesces_and_refreshes_on_its_own() {
    let (primary, mut db, probe) = start_probed();
    let on_primary = db.fill(&unique());
    let standby = primary.start_standby();
    let mut reader = standby.connect();
    assert_ne!(reader.fill(&unique()), on_primary);
    assert_reading_assigns_no_transaction_id(&mut reader, &sum(), "BEGIN");

    let gate = close_gate_on_standby(&probe, &primary, &standby);
    let callers = start_blocked(&standby, &probed(), 5);
    gate.open();
    standby.wait_for_replay_of(&primary);
    finish_all(callers);
    assert_eq!(probe.executions(&standby), 1);

    Refreshable::new("slow", "(SELECT sum(v) FROM t)").assert_refreshed_as_direct(&mut [reader]);
}

#[test]
fn a_standby_honours_a_revoke_once_replayed_and_works_after_promotion() {
    let (primary, mut db) = start();
    let standby = primary.start_standby();
    let [mut alice, mut bob] = ["alice", "bob"].map(|role| standby.connect_as(role));
    alice.fill_correct(&sum());
    db.run("REVOKE SELECT ON t FROM alice");
    standby.wait_for_replay_of(&primary);
    alice.call_fails(&sum(), INSUFFICIENT_PRIVILEGE);

    standby.promote();
    bob.call_correct(&sum());
    bob.expect_correct(&sum(), Status::Hit);
}
