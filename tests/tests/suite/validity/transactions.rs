//! The cache keeps a transaction's view of the data, and keeps it to that transaction.

use stampede_tests::{Call, Status};

use crate::fixtures::*;

#[test]
fn a_writer_sees_its_own_rows_and_nobody_else_does() {
    let (cluster, mut other) = start();
    let mut writer = cluster.connect();
    for write in [
        "INSERT INTO t VALUES (3, 5)",
        "UPDATE t SET v = 5",
        "DELETE FROM t",
        "MERGE INTO t USING (SELECT 1 AS id) s ON s.id = t.id WHEN MATCHED THEN DELETE",
        "SAVEPOINT s; UPDATE t SET v = 5; RELEASE s",
        "DO $$ BEGIN UPDATE t SET v = 5; EXCEPTION WHEN others THEN NULL; END $$",
    ] {
        let [warm, cold] = ["warm", "cold"].map(|key| format!("{key}: {write}"));
        let [warm, cold] = [warm, cold].map(|key| Call::new(&key, &sum().query));
        let committed = writer.fill_correct(&warm);
        writer.run(&format!("BEGIN; {write}"));
        assert_ne!(writer.expect_correct(&warm, Status::Bypass), committed);
        assert_ne!(writer.expect_correct(&cold, Status::Bypass), committed);
        other.expect_correct(&warm, Status::Hit);
        other.expect_correct(&cold, Status::Miss);
        writer.run("ROLLBACK");
        writer.expect_correct(&warm, Status::Hit);
    }
}

#[test]
fn a_write_rolled_back_to_a_savepoint_is_forgotten() {
    let (cluster, mut db) = start();
    db.run("BEGIN; SAVEPOINT s; UPDATE t SET v = 5");
    let uncommitted = db.call_correct(&sum()).value;
    db.run("ROLLBACK TO s");
    assert_ne!(db.call_correct(&sum()).value, uncommitted);
    db.run("COMMIT");
    cluster.connect().call_correct(&sum());
}

#[test]
fn own_writes_are_seen_through_views_functions_and_partitions() {
    let (cluster, mut writer) = start();
    writer.run(
        "CREATE TABLE parts (id int, v int) PARTITION BY LIST (id);
         ALTER TABLE parts ATTACH PARTITION t DEFAULT;
         CREATE VIEW w AS TABLE t;
         CREATE FUNCTION by_sql() RETURNS bigint STABLE RETURN (SELECT sum(v) FROM t);
         CREATE FUNCTION by_execute() RETURNS bigint LANGUAGE plpgsql
         AS $$ DECLARE n bigint; BEGIN EXECUTE 'SELECT sum(v) FROM t' INTO n; RETURN n; END $$",
    );
    let mut other = cluster.connect();
    for query in [
        "SELECT sum(v) FROM parts",
        "SELECT sum(v) FROM w",
        "SELECT by_sql()",
        "SELECT by_execute()",
        "SELECT query_to_xml('SELECT sum(v) FROM t', true, true, '')",
    ] {
        let call = Call::new("indirect", query);
        // The first round finds no entry, and the second finds the other connection's.
        for _ in 0..2 {
            writer.run("BEGIN; UPDATE t SET v = 5");
            let uncommitted = writer.expect_correct(&call, Status::Bypass);
            assert_ne!(other.call_correct(&call).value, uncommitted);
            writer.run("ROLLBACK");
        }
    }
}

#[test]
fn a_writers_rows_do_not_reach_those_who_call_while_it_computes() {
    let (cluster, mut db, probe) = start_probed();
    db.run(
        "CREATE FUNCTION total() RETURNS bigint LANGUAGE plpgsql
         AS $$ BEGIN PERFORM probe(); RETURN (SELECT sum(v) FROM t); END $$",
    );
    let call = Call::new("total", "SELECT total()");
    let writer = connect_after(&cluster, "postgres", "BEGIN; UPDATE t SET v = 1");
    let (gate, writer) = hold_computation(&cluster, &probe, writer, &call);
    let readers = start_blocked(&cluster, &call, 3);
    gate.open();
    assert_eq!(writer.finish().value, r#"[{"total": 2}]"#);
    for answer in finish_all(readers) {
        assert_eq!(answer.value, db.direct(&call));
    }
}

#[test]
fn uncommitted_ddl_is_seen_by_its_author_alone() {
    let (cluster, mut author) = start();
    author.run("CREATE FUNCTION f() RETURNS int RETURN 1");
    let [warm, cold] = ["warm", "cold"].map(|key| Call::new(key, "SELECT f()"));
    let committed = author.fill_correct(&warm);
    author.run("BEGIN; CREATE OR REPLACE FUNCTION f() RETURNS int RETURN 2");
    for call in [&warm, &cold] {
        assert_ne!(author.call_correct(call).value, committed);
        assert_eq!(cluster.connect().call(call).value, committed);
    }
    author.run("ROLLBACK");
    assert_eq!(author.call(&cold).value, committed);
}

#[test]
fn a_write_to_another_table_leaves_the_cache_on() {
    let (cluster, mut db) = start();
    db.run("CREATE TABLE audit (v int)");
    db.run("BEGIN; INSERT INTO audit VALUES (1)");
    db.fill_correct(&sum());
    cluster.connect().expect_correct(&sum(), Status::Hit);
    db.run("INSERT INTO audit VALUES (2); COMMIT");
    assert_eq!(db.integer("SELECT count(*) FROM audit"), 2);
}

#[test]
fn a_snapshot_transaction_neither_reads_nor_fills_the_cache() {
    let (cluster, mut db) = start();
    for level in ["REPEATABLE READ", "SERIALIZABLE"] {
        let [warm, cold] = ["warm", "cold"].map(|key| format!("{key}: {level}"));
        let [warm, cold] = [warm, cold].map(|key| Call::new(&key, &sum().query));
        let begin = format!("BEGIN ISOLATION LEVEL {level}; SELECT 1");
        let mut isolated = connect_after(&cluster, "postgres", &begin);
        db.run("UPDATE t SET v = v + 1");
        let newest = db.fill_correct(&warm);
        assert_ne!(isolated.expect_correct(&warm, Status::Bypass), newest);
        assert!(isolated.call(&cold).reason.to_lowercase().contains("isolation"));
        db.expect_correct(&cold, Status::Miss);
    }
}

#[test]
fn a_call_late_in_a_long_statement_does_not_store_its_old_snapshot() {
    let (cluster, mut db, probe) = start_probed();
    let mut gate = probe.close_gate(&cluster);
    let statement = format!("SELECT probe(), {}", sum().expression());
    let long_statement = cluster.connect().start(&statement);
    gate.wait_for_arrivals(1);
    db.run("UPDATE t SET v = 5");
    gate.open();
    long_statement.finish();
    db.expect_correct(&sum(), Status::Hit);
}

#[test]
fn reading_assigns_no_transaction_id() {
    let (_cluster, mut db, _probe) = start_probed();
    for begin in ["BEGIN", "BEGIN READ ONLY"] {
        for query in ["SELECT sum(v) FROM t", "SELECT probe()"] {
            assert_reading_assigns_no_transaction_id(&mut db, &Call::new(begin, query), begin);
        }
    }
}

#[test]
fn reading_writes_no_wal() {
    let (_cluster, mut db) = start();
    // Any first reader may log hint bits and prune pages. This leaves none of that to do.
    db.run("VACUUM FREEZE");
    let mut writes_wal = |statement: &str| {
        let plan = db.value(&format!("EXPLAIN (ANALYZE, WAL) {statement}"));
        plan.contains("WAL: records")
    };
    assert!(!writes_wal(&sum().statement()), "a miss");
    assert!(!writes_wal(&sum().statement()), "a hit");
    assert!(writes_wal("DELETE FROM t"));
}
