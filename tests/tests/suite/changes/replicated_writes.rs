//! A standby or a subscriber knows which tables and which tracked values were written.

use std::fs;

use stampede_tests::{Cluster, SUPERUSER, Session, Status, quote, wait_until};

use super::invalidation::CHANGE_T;
use super::orders::*;
use crate::fixtures::*;
use crate::preloaded::*;

fn replicate(primary: &Cluster, standby: &Cluster, sql: &str) {
    primary.connect().run(sql);
    standby.wait_for_replay_of(primary);
}

#[track_caller]
fn assert_follows_tables_and_values(reader: &mut Session, write: impl Fn(&str)) {
    write("");
    assert_follows_with(reader, &exact(&sum()), &raise(1), CHANGE_T, &write);
    assert_follows_with(reader, &total_where("tenant = 1"), &raise(2), &raise(1), &write);
    let [january, march] = [5, 25].map(|id| format!("UPDATE orders SET amount = amount + 1 WHERE id = {id}"));
    assert_follows_with(reader, &total_where("at < '2025-02-01'"), &march, &january, &write);
}

#[test]
fn a_streaming_standby_and_one_behind_it_follow_tables_and_values() {
    // A backup of a standby needs full pages.
    let (primary, _db) = start_tracking_with(Cluster::builder().setting("full_page_writes", "on"));
    let first = primary.start_standby();
    let second = first.start_standby();
    for standby in [&first, &second] {
        assert_follows_tables_and_values(&mut standby.connect(), |sql| replicate(&primary, standby, sql));
    }
}

#[test]
fn a_standby_that_restores_from_an_archive_follows_tables_and_values() {
    let builder = Cluster::builder().setting("archive_mode", "on").setting("wal_retrieve_retry_interval", "20ms");
    let (primary, mut db) =
        start_tracking_with(builder.setting("archive_command", "cp %p ../part && mv ../part ../%f"));
    let mut standby = primary.start_standby();
    standby.stop();
    fs::write(standby.data_directory().join("postgresql.auto.conf"), "").expect("remove primary_conninfo");
    standby.write_setting("restore_command", &format!("cp {}/%f %p", primary.directory().display()));
    standby.start();
    let mut reader = standby.connect();
    assert_follows_tables_and_values(&mut reader, |sql| {
        let mut writer = connect_after(&primary, SUPERUSER, sql);
        let position = writer.value("SELECT pg_logical_emit_message(true, 'stampede_tests', '')");
        writer.run("SELECT pg_switch_wal()");
        standby.connect().wait_until(&format!("SELECT pg_last_wal_replay_lsn() >= '{position}'"));
    });
    assert_eq!(reader.integer("SELECT count(*) FROM pg_stat_wal_receiver"), 0);
    assert!(db.holds("SELECT archived_count > 0 FROM pg_stat_archiver"));
}

#[test]
fn a_standby_counts_a_write_when_it_commits_in_one_phase_or_two() {
    let (primary, mut db) = start_tracking();
    let standby = primary.start_standby();
    let (mut reader, call) = (standby.connect(), total_where("tenant = 1"));
    standby.wait_for_replay_of(&primary);
    reader.fill_correct(&call);
    let many_savepoints = format!("SAVEPOINT a; {};", raise(2)).repeat(100);
    for (ending, outcome, has_committed) in [
        ("", "COMMIT", true),
        ("", "ROLLBACK", false),
        (&many_savepoints, "COMMIT", true),
        ("PREPARE TRANSACTION 'write'", "COMMIT PREPARED 'write'", true),
        ("PREPARE TRANSACTION 'write'", "ROLLBACK PREPARED 'write'", false),
    ] {
        for tenant in [2, 1] {
            db.run(&format!("BEGIN; SAVEPOINT a; {}; {ending}", raise(tenant)));
            standby.wait_for_replay_of(&primary);
            reader.expect_correct(&call, Status::Hit);
            db.run(outcome);
            standby.wait_for_replay_of(&primary);
            reader.expect_correct(&call, if has_committed && tenant == 1 { Status::Miss } else { Status::Hit });
        }
    }
}

#[test]
fn writes_are_followed_across_restarts_and_a_promotion() {
    let (mut primary, mut db) = start_tracking_with(Cluster::builder().setting("wal_retrieve_retry_interval", "20ms"));
    let mut standby = primary.start_standby();
    let call = total_where("tenant = 1");

    // The restarted standby has not read this transaction's rows.
    db.run(&format!("BEGIN; {}", raise(1)));
    standby.wait_for_replay_of(&primary);
    standby.restart();
    standby.wait_for_replay_of(&primary);
    let mut reader = standby.connect();
    reader.fill_correct(&call);
    db.run("COMMIT");
    standby.wait_for_replay_of(&primary);
    reader.fill_correct(&call);
    assert_follows_tables_and_values(&mut reader, |sql| replicate(&primary, &standby, sql));

    primary.restart();
    assert_follows_tables_and_values(&mut reader, |sql| replicate(&primary, &standby, sql));

    reader.call_correct(&call);
    let old = reader.expect(&call, Status::Hit);
    replicate(&primary, &standby, &raise(1));
    primary.stop();
    standby.promote();
    assert_ne!(reader.fill_correct(&call), old);
    assert_follows_tables_and_values(&mut reader, |sql| standby.connect().run(sql));
}

#[test]
fn behind_a_primary_that_is_not_preloaded_a_standby_follows_tables() {
    let (mut primary, _) = start_tracking_with(Cluster::builder().setting("wal_retrieve_retry_interval", "20ms"));
    let standby = primary.start_standby();
    primary.write_setting("shared_preload_libraries", "");
    primary.restart();
    standby.wait_for_replay_of(&primary);
    let (mut reader, write) = (standby.connect(), |sql: &str| replicate(&primary, &standby, sql));
    assert_follows_with(&mut reader, &exact(&sum()), &raise(1), CHANGE_T, write);
    assert_follows_with(&mut reader, &total_where("tenant = 1"), CHANGE_T, &raise(1), write);
}

#[test]
fn a_standby_without_the_library_replays_tracked_writes() {
    let (primary, mut db) = start_tracking();
    let mut standby = primary.start_standby();
    standby.write_setting("shared_preload_libraries", "");
    standby.restart();
    replicate(&primary, &standby, &raise(1));
    let call = total_where("tenant = 1");
    assert_eq!(standby.connect().direct(&call), db.direct(&call));
}

#[test]
fn logical_decoding_shows_only_the_rows() {
    let (_cluster, mut db) = start_tracking_with(Cluster::builder().setting("wal_level", "logical"));
    db.run("SELECT pg_create_logical_replication_slot('slot', 'test_decoding')");
    db.run("DELETE FROM orders WHERE id = 1");
    let changes = db.value("SELECT data FROM pg_logical_slot_get_changes('slot', NULL, NULL, 'include-xids', 'off')");
    assert_eq!(changes, "BEGIN\ntable public.orders: DELETE: id[integer]:1\nCOMMIT");
}

#[test]
fn a_logical_subscriber_follows_the_values_that_it_applies() {
    let (publisher, mut source) = start_with(Cluster::builder().setting("wal_level", "logical"));
    let (subscriber, mut db) = start_tracking_with(Cluster::builder().setting("wal_retrieve_retry_interval", "100"));
    source.run(&format!("{CREATE_ORDERS}; CREATE TABLE marks (n int); CREATE PUBLICATION changes FOR ALL TABLES"));
    source.run("ALTER TABLE t REPLICA IDENTITY FULL");
    db.run("CREATE TABLE marks (n int)");
    let address = quote(&format!("host={} user={SUPERUSER}", publisher.directory().display()));
    db.run(&format!("CREATE SUBSCRIPTION changes CONNECTION {address} PUBLICATION changes WITH (copy_data = false)"));
    assert_follows_tables_and_values(&mut db, |sql| {
        let mut source = connect_after(&publisher, SUPERUSER, sql);
        // Once a later transaction shows, the apply worker has finished the commit of this one.
        source.run("INSERT INTO marks VALUES (1)");
        let (mut observer, marks) = (subscriber.connect(), "SELECT count(*) FROM marks");
        wait_until("the change is applied", || observer.integer(marks) == source.integer(marks));
    });
}
