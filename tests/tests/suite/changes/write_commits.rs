//! A write counts from the moment its commit is visible, however that commit arrives.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use stampede_tests::{Call, Cluster, Pending, SUPERUSER, Session, Shape, Status, quote, wait_until};

use crate::changes::invalidation::CHANGE_T;
use crate::fixtures::*;
use crate::preloaded::*;

fn start_with_prepared_transactions() -> (Cluster, Session) {
    start_with(Cluster::builder().preload().setting("max_prepared_transactions", "4"))
}

fn prepare(session: &mut Session, write: &str) {
    session.run(&format!("BEGIN; {write}; PREPARE TRANSACTION 'write'"));
}

#[test]
fn its_author_sees_a_write_at_once_and_others_at_commit() {
    let (cluster, mut db) = start_preloaded();
    let call = exact(&sum());
    let old = db.fill(&call);
    let mut author = connect_after(&cluster, SUPERUSER, &format!("BEGIN; {CHANGE_T}"));
    assert_ne!(author.expect_correct(&call, Status::Bypass), old);
    db.expect_correct(&call, Status::Hit);
    db.run("SELECT cache_clear()");
    db.fill_correct(&call);
    author.run("COMMIT");
    assert_ne!(db.fill_correct(&call), old);
}

#[test]
fn what_is_computed_in_the_middle_of_a_commit_does_not_outlive_it() {
    // The gate is a synchronous standby that never comes. Cancelling the wait lets the commit through.
    let settings = Cluster::builder().setting("synchronous_standby_names", "absent");
    let (cluster, mut db) = start_with(settings.setting("synchronous_commit", "local").preload());
    let [tracked, renewable] = [exact(&sum()), Call::new("renewable", PLAIN_SUM)];
    let old = db.fill(&tracked);
    let writer = connect_after(&cluster, SUPERUSER, "SET synchronous_commit = on").start(CHANGE_T);
    db.wait_until(&format!("SELECT wait_event = 'SyncRep' FROM pg_stat_activity WHERE pid = {}", writer.pid()));
    assert_eq!(db.call_correct(&tracked).value, old);
    db.fill_correct(&renewable);
    db.cancel_backend(writer.pid());
    writer.finish();
    assert_ne!(db.fill_correct(&tracked), old);
    db.expect_correct(&overdue(&renewable), Status::Miss);
}

#[test]
fn beside_a_counting_writer_no_exact_read_is_behind_the_direct_one() {
    const WRITES: usize = 300;
    let (cluster, mut db) = start_with_prepared_transactions();
    let as_number = |call| Shape::RowsAs("bigint").statement(&call);
    let ways_to_read = [
        as_number(exact(&sum())),
        as_number(exact(&sum())),
        as_number(overdue(&Call::new("renewable", PLAIN_SUM))),
        format!("{PLAIN_SUM} /* cache: ttl=1h invalidate_on_write=true */"),
    ];
    db.fill(&exact(&sum()));
    let is_writing = Arc::new(AtomicBool::new(true));
    let readers = ways_to_read.map(|statement| {
        let is_writing = is_writing.clone();
        Pending::spawn(cluster.connect(), move |reader| {
            while is_writing.load(SeqCst) {
                let floor = reader.integer(PLAIN_SUM);
                assert!(reader.integer(&statement) >= floor, "{statement} fell behind {floor}");
            }
            Ok(())
        })
    });
    for number in 0..WRITES {
        if number % 3 == 0 {
            prepare(&mut db, CHANGE_T);
            db.run("COMMIT PREPARED 'write'");
        } else {
            db.run(CHANGE_T);
        }
        db.call_correct(&exact(&sum()));
    }
    is_writing.store(false, SeqCst);
    readers.into_iter().for_each(Pending::finish);
    db.expect_correct(&exact(&sum()), Status::Hit);
}

#[test]
fn under_constant_writes_one_computation_runs_and_those_who_arrive_meanwhile_share_the_next() {
    const ROUNDS: usize = 4;
    let (cluster, mut db, probe) = start_probed_with(Cluster::builder().preload());
    let call = exact(&Call::new("sum", "SELECT sum(v), probe() FROM t"));
    let mut computing = db.direct(&call);
    let before = probe.executions(&cluster);
    let (mut gate, leader) = hold_computation(&cluster, &probe, cluster.connect(), &call);
    let mut sharing = vec![leader];
    for round in 1..=ROUNDS {
        db.run(CHANGE_T);
        let latecomers = start_blocked(&cluster, &call, 3);
        assert_eq!(probe.executions(&cluster), before + round);
        gate.pass_arrivals(&cluster);
        let answers = finish_all(std::mem::replace(&mut sharing, latecomers));
        assert!(answers.iter().all(|answer| answer.value == computing), "{computing}: {answers:?}");
        gate.wait_for_arrivals(1);
        computing = db.direct(&Call::new("", "SELECT sum(v), 1 AS probe FROM t"));
    }
    gate.open();
    assert!(finish_all(sharing).iter().all(|answer| answer.value == computing));
    assert_eq!(probe.executions(&cluster), before + ROUNDS + 1);
    db.expect_correct(&call, Status::Hit);
}

#[test]
fn a_background_computation_that_a_write_overtook_is_not_served() {
    let (cluster, mut db, probe) = start_probed_with(Cluster::builder().preload());
    let call = exact(&Call::new("sum", "SELECT sum(v), probe() FROM t")).with("stale_while_revalidate => '1 hour'");
    let old = db.fill(&call);
    let mut gate = probe.close_gate(&cluster);
    db.expect(&overdue(&call), Status::Stale);
    gate.wait_for_arrivals(1);
    db.run(CHANGE_T);
    gate.open();
    db.wait_until("SELECT count(*) = 0 FROM cache_activity");
    assert_ne!(db.fill_correct(&call), old);
}

#[test]
fn a_prepared_write_waits_for_its_outcome() {
    let (cluster, mut db) = start_with_prepared_transactions();
    let call = exact(&sum());
    db.run("CREATE TABLE other (n int)");
    db.fill(&call);
    let among_many_tables = format!(
        "DO $$ BEGIN FOR n IN 1..40 LOOP EXECUTE format('CREATE TABLE filler_%s AS SELECT 1', n); END LOOP; END $$;
         {CHANGE_T}"
    );
    let uncounted = format!("SET LOCAL track_counts = off; {CHANGE_T}");
    for (write, outcome, status) in [
        (CHANGE_T, "ROLLBACK", Status::Hit),
        ("INSERT INTO other VALUES (1)", "COMMIT", Status::Hit),
        (CHANGE_T, "COMMIT", Status::Miss),
        (&among_many_tables, "COMMIT", Status::Miss),
        (&uncounted, "COMMIT", Status::Miss),
    ] {
        prepare(&mut cluster.connect(), write);
        db.expect_correct(&call, Status::Hit);
        cluster.connect().run(&format!("{outcome} PREPARED 'write'"));
        assert_eq!(db.call_correct(&call).status, status, "{write}; {outcome}");
        db.expect(&call, Status::Hit);
    }
}

#[test]
fn prepared_writes_that_nobody_reads_do_not_pile_up() {
    let (cluster, mut db) = start_with_prepared_transactions();
    db.fill(&exact(&sum()));
    let mut writer = cluster.connect();
    for _ in 0..400 {
        prepare(&mut writer, CHANGE_T);
        writer.run("COMMIT PREPARED 'write'");
    }
    db.fill_correct(&exact(&sum()));
}

#[test]
fn a_prepared_write_is_still_tracked_after_a_restart_and_after_a_crash() {
    let (mut cluster, _) = start_with_prepared_transactions();
    for crashes in [false, true] {
        let mut writer = cluster.connect();
        prepare(&mut writer, CHANGE_T);
        if crashes {
            cluster.crash(writer.pid());
        } else {
            cluster.restart();
        }
        let mut reader = cluster.connect();
        let calls = [exact(&sum()), Call::new("renewable", PLAIN_SUM)];
        let old = calls.each_ref().map(|call| reader.fill_correct(call));
        cluster.connect().run("COMMIT PREPARED 'write'");
        assert_ne!(reader.fill_correct(&calls[0]), old[0]);
        reader.expect_correct(&overdue(&calls[1]), Status::Miss);
    }
}

#[test]
fn a_logical_subscriber_sees_the_first_copy_and_every_applied_change() {
    let (publisher, mut source) = start_with(Cluster::builder().setting("wal_level", "logical"));
    let (_subscriber, mut db) = start_with(Cluster::builder().preload().setting("wal_retrieve_retry_interval", "100"));
    source.run("ALTER TABLE t REPLICA IDENTITY FULL; CREATE PUBLICATION changes FOR TABLE t");
    db.run("DELETE FROM t");
    let call = exact(&sum());
    db.fill(&call);
    let address = quote(&format!("host={} user={SUPERUSER}", publisher.directory().display()));
    db.run(&format!("CREATE SUBSCRIPTION changes CONNECTION {address} PUBLICATION changes"));
    for write in ["", "INSERT INTO t VALUES (3, 30)", CHANGE_T, "DELETE FROM t WHERE id = 1", "TRUNCATE t"] {
        source.run(write);
        let published = source.direct(&call);
        wait_until("the change is applied", || db.direct(&call) == published);
        assert_eq!(db.expect(&call, Status::Miss), published, "{write}");
        // The apply worker may not have finished its commit, which the next call would take for a write.
        wait_until("the entry is kept", || db.call_correct(&call).status == Status::Hit);
    }
}

#[test]
fn a_standby_counts_only_a_replayed_commit_to_the_table_as_a_write() {
    let (primary, mut writer) = start_with_prepared_transactions();
    writer.run("CREATE TABLE other (n int)");
    let standby = primary.start_standby();
    standby.wait_for_replay_of(&primary);
    let mut reader = standby.connect();
    let [tracked, renewable] = [exact(&sum()), Call::new("renewable", PLAIN_SUM)];
    reader.fill(&tracked);
    reader.fill(&renewable);
    let prepared = format!("BEGIN; {CHANGE_T}; PREPARE TRANSACTION 'write'");
    for (write, status) in [
        (CHANGE_T, Status::Miss),
        ("INSERT INTO other VALUES (1)", Status::Hit),
        (&prepared, Status::Hit),
        ("COMMIT PREPARED 'write'", Status::Miss),
    ] {
        reader.expect(&overdue(&renewable), Status::Hit);
        writer.run(write);
        standby.wait_for_replay_of(&primary);
        let answer = reader.call_correct(&tracked);
        assert_eq!(answer.status, status, "{write}: {answer:?}");
        assert!(status == Status::Hit || answer.reason.contains("has been written to"), "{write}: {answer:?}");
        reader.expect(&tracked, Status::Hit);
        reader.expect_correct(&overdue(&renewable), status);
    }

    writer.run(&prepared);
    standby.wait_for_replay_of(&primary);
    standby.promote();
    reader.call_correct(&tracked);
    for write in ["COMMIT PREPARED 'write'", CHANGE_T] {
        reader.expect(&tracked, Status::Hit);
        standby.connect().run(write);
        reader.expect_correct(&tracked, Status::Miss);
    }
}

#[test]
fn a_database_without_the_extension_commits_as_ever_and_is_tracked_once_it_has_it() {
    let (cluster, mut db) = start_with_prepared_transactions();
    db.run("CREATE DATABASE bare");
    db.fill(&exact(&sum()));
    let mut writer = cluster.connect_to("bare", SUPERUSER);
    writer.run(&format!("{CREATE_T}; BEGIN; SAVEPOINT a; TRUNCATE t; ROLLBACK TO a; {CHANGE_T}; COMMIT"));
    prepare(&mut writer, CHANGE_T);
    db.expect(&exact(&sum()), Status::Hit);

    let mut reader = cluster.connect_to("bare", SUPERUSER);
    reader.run("CREATE EXTENSION pg_stampede");
    assert_eq!(reader.fill_correct(&exact(&sum())), r#"[{"sum": 32}]"#);
    writer.run("COMMIT PREPARED 'write'");
    assert_eq!(reader.fill_correct(&exact(&sum())), r#"[{"sum": 34}]"#);
}

/// A commit becomes visible before extensions are told, so nothing may be trusted from its start.
#[test]
fn a_commit_that_is_under_way_already_counts_as_a_write() {
    let builder = Cluster::builder().preload().setting("synchronous_standby_names", "absent");
    let (cluster, mut db) = start_with(builder.setting("synchronous_commit", "local"));
    let call = sum().with("invalidate_on_write => true");
    db.fill_correct(&call);
    let writer = connect_after(&cluster, "postgres", "SET synchronous_commit = on");
    let pid = writer.pid();
    let commit = writer.start("UPDATE t SET v = v + 1");
    db.wait_until("SELECT EXISTS (SELECT FROM pg_stat_activity WHERE wait_event = 'SyncRep')");
    let before = db.expect_correct(&call, Status::Miss);
    db.cancel_backend(pid);
    commit.finish();
    assert_ne!(db.expect_correct(&call, Status::Miss), before);
}

#[test]
fn a_function_that_the_planner_folds_sees_a_write_from_after_the_calling_statement_began() {
    let (cluster, mut db, probe) = start_probed_with(Cluster::builder().preload());
    db.run("CREATE FUNCTION total() RETURNS bigint IMMUTABLE LANGUAGE sql AS 'SELECT sum(v) FROM t'");
    let call = exact(&Call::new("total", "SELECT total()"));
    let old = db.fill_correct(&call);
    let mut gate = probe.close_gate(&cluster);
    let long_statement = cluster.connect().start(&format!("SELECT probe(), {}", call.expression()));
    gate.wait_for_arrivals(1);
    db.run(CHANGE_T);
    gate.open();
    long_statement.finish();
    assert_ne!(db.call_correct(&call).value, old);
}
