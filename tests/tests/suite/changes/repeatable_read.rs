//! `REPEATABLE READ` is served only what its snapshot sees, and shares only what is current.

use stampede_tests::{Call, Cluster, SUPERUSER, Session, Status};

use super::orders::*;
use crate::fixtures::*;

const BEGIN: &str = "BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT";

fn take_snapshot(server: &Cluster) -> Session {
    connect_after(server, SUPERUSER, BEGIN)
}

/// Runs `test` on a primary and on its standby, with the means to write so that the server has it.
fn on_both_servers(test: impl Fn(&Cluster, &dyn Fn(&str))) {
    let (primary, _db) = start_tracking();
    let standby = primary.start_standby();
    for server in [&primary, &standby] {
        let write = |sql: &str| {
            primary.connect().run(sql);
            standby.wait_for_replay_of(&primary);
        };
        // A standby knows the tables of the transactions that begin after its first call.
        write("");
        server.connect().fill(&sum().with("invalidate_on_write => true"));
        test(server, &write);
    }
}

#[test]
fn a_snapshot_is_served_an_entry_only_if_it_sees_the_same_rows() {
    on_both_servers(|server, write| {
        let (mut db, call) = (server.connect(), total_where("tenant = 1"));
        let old = db.fill_correct(&call);
        let mut reader = take_snapshot(server);
        reader.expect_correct(&call, Status::Hit);
        write(&raise(2));
        reader.expect_correct(&call, Status::Hit);

        write(&raise(1));
        assert_eq!(reader.call_correct(&call).value, old);
        assert_ne!(db.fill_correct(&call), old);
        assert_eq!(reader.expect_correct(&call, Status::Bypass), old);
        take_snapshot(server).expect_correct(&call, Status::Hit);
    });
}

#[test]
fn a_snapshot_is_not_served_an_older_entry_even_within_the_ttl() {
    on_both_servers(|server, write| {
        let (mut db, call) = (server.connect(), Call::new("aging", &total_where("tenant = 1").query));
        let old = db.fill_correct(&call);
        write(&raise(2));
        take_snapshot(server).expect_correct(&call, Status::Hit);
        write(&raise(1));
        assert_eq!(db.expect(&call, Status::Hit), old);
        assert_ne!(take_snapshot(server).call_correct(&call).value, old);
    });
}

#[test]
fn a_snapshots_result_is_shared_only_if_it_is_current() {
    on_both_servers(|server, write| {
        let mut reader = take_snapshot(server);
        write(&raise(2));
        let [current, outdated] = ["tenant = 1", "tenant = 2"].map(total_where);
        reader.fill_correct(&current);
        server.connect().expect_correct(&current, Status::Hit);
        let old = reader.call_correct(&outdated).value;
        assert_ne!(server.connect().fill_correct(&outdated), old);
    });
}

#[test]
fn a_write_that_was_under_way_when_the_snapshot_was_taken_stays_unseen() {
    let (cluster, mut db) = start_tracking();
    let call = total_where("tenant = 1");
    for (ending, commit) in [("", "COMMIT"), ("PREPARE TRANSACTION 'write'", "COMMIT PREPARED 'write'")] {
        let mut writer = connect_after(&cluster, SUPERUSER, &format!("BEGIN; {}; {ending}", raise(1)));
        db.run(&raise(2));
        let mut reader = take_snapshot(&cluster);
        reader.call_correct(&call);
        let old = reader.expect_correct(&call, Status::Hit);
        writer.run(commit);
        assert_ne!(db.fill_correct(&call), old);
        assert_eq!(reader.call_correct(&call).value, old);
    }
}

#[test]
fn a_transaction_sees_its_own_write_and_keeps_it_to_itself() {
    let (cluster, mut db) = start_tracking();
    let (mut author, call) = (take_snapshot(&cluster), total_where("tenant = 1"));
    let old = author.fill_correct(&call);
    author.run(&raise(1));
    assert_ne!(author.expect_correct(&call, Status::Bypass), old);
    db.expect_correct(&call, Status::Hit);
}

#[test]
fn a_miss_and_a_hit_both_keep_truncate_off_until_the_transaction_ends() {
    let (cluster, mut db) = start_tracking();
    db.run(
        "CREATE FUNCTION total() RETURNS bigint STABLE LANGUAGE plpgsql
             AS 'BEGIN RETURN (SELECT sum(amount) FROM orders); END';
         SET lock_timeout = 1",
    );
    for call in [total_where("tenant = 1"), exact_query("SELECT total()")] {
        for status in [Status::Miss, Status::Hit] {
            let mut reader = take_snapshot(&cluster);
            reader.expect(&call, status);
            db.fails("TRUNCATE orders", LOCK_NOT_AVAILABLE);
            reader.run("COMMIT");
            db.run("BEGIN; LOCK orders; ROLLBACK");
        }
    }
}

#[test]
fn serializable_runs_the_query_itself() {
    let (_cluster, mut db) = start_tracking();
    let call = total_where("tenant = 1");
    db.fill_correct(&call);
    db.run("BEGIN ISOLATION LEVEL SERIALIZABLE");
    db.expect(&call, Status::Bypass);
    assert!(
        db.holds("SELECT EXISTS (SELECT FROM pg_locks WHERE mode = 'SIReadLock' AND relation = 'orders'::regclass)")
    );
}

#[test]
fn a_hit_that_waits_for_a_migration_is_judged_after_it() {
    let (cluster, mut db) = start_tracking();
    let call = total_where("tenant = 1");
    for migration in ["ALTER TABLE orders ENABLE ROW LEVEL SECURITY", "TRUNCATE orders"] {
        let mut alice = cluster.connect_as("alice");
        db.run("ALTER TABLE orders DISABLE ROW LEVEL SECURITY");
        let old = alice.fill_correct(&call);
        db.run(&format!("BEGIN; {migration}"));
        alice.run(BEGIN);
        assert_eq!(alice.value(&format!("SELECT cache_peek({}) IS NULL", call.arguments())), "t");
        let waiting = alice.start_call(&call).wait_until_blocked(&mut cluster.connect());
        db.run("COMMIT");
        let (mut alice, answer) = waiting.finish_and_reuse();
        assert_eq!(answer.value, alice.direct(&call));
        assert_ne!(answer.value, old);
    }
}

#[test]
fn a_call_locks_the_views_and_partitions_that_the_query_does_and_no_others() {
    let (cluster, mut db) = start_tracking();
    db.run(
        "CREATE TABLE p (k int) PARTITION BY LIST (k); CREATE VIEW w AS TABLE p; SET lock_timeout = 1;
         CREATE TABLE p1 PARTITION OF p FOR VALUES IN (1); CREATE TABLE p2 PARTITION OF p FOR VALUES IN (2)",
    );
    for status in [Status::Miss, Status::Hit] {
        let mut reader = take_snapshot(&cluster);
        reader.expect(&exact_query("SELECT count(*) FROM w WHERE k = 1"), status);
        db.fails("DROP VIEW w", LOCK_NOT_AVAILABLE);
        db.fails("TRUNCATE p1", LOCK_NOT_AVAILABLE);
        db.run("BEGIN; LOCK p2; ROLLBACK");
        reader.run("COMMIT");
    }
}

#[test]
fn an_imported_snapshot_from_before_a_rewrite_shares_nothing() {
    let (cluster, mut db) = start_tracking();
    let (mut exporter, mut importer) = (take_snapshot(&cluster), cluster.connect());
    let snapshot = exporter.value("SELECT pg_export_snapshot()");
    db.run("ALTER TABLE orders ALTER amount TYPE bigint");
    let [stored, new] = ["tenant = 1", "tenant = 2"].map(total_where);
    importer.fill_correct(&stored);
    importer.run(&format!("BEGIN ISOLATION LEVEL REPEATABLE READ; SET TRANSACTION SNAPSHOT '{snapshot}'"));
    importer.expect_correct(&stored, Status::Bypass);
    importer.expect_correct(&new, Status::Bypass);
    db.fill_correct(&new);
}
