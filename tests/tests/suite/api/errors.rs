//! A call raises the errors that its query would raise, and clear ones of its own.

use stampede_tests::{Call, Failure, Status};

use crate::fixtures::*;

const CREATE_RAISE: &str = "
    CREATE FUNCTION raise(state text) RETURNS int LANGUAGE plpgsql AS $$
    BEGIN
        RAISE 'out of %', 'cheese, 100%' USING ERRCODE = state,
            DETAIL = 'The larder is empty.', HINT = 'Buy more.', SCHEMA = 'farm', TABLE = 'larder',
            COLUMN = 'cheese', CONSTRAINT = 'stocked', DATATYPE = 'food';
    END $$";

/// What a client can act on. The context and position may differ, since the call is a frame more.
fn essentials(failure: &Failure) -> [Option<&str>; 9] {
    let report = failure.report();
    [
        Some(report.code().code()),
        Some(report.message()),
        report.detail(),
        report.hint(),
        report.schema(),
        report.table(),
        report.column(),
        report.constraint(),
        report.datatype(),
    ]
}

#[test]
fn a_querys_error_arrives_unchanged() {
    let (cluster, mut db) = start();
    db.run(CREATE_RAISE);
    db.run(
        "CREATE DOMAIN small AS int CONSTRAINT is_small CHECK (VALUE < 5);
         CREATE TABLE secret (v int)",
    );
    let mut alice = cluster.connect_as("alice");
    for (query, sqlstate) in [
        ("SELEKT 1", "42601"),
        ("SELECT 'unterminated", "42601"),
        ("SELECT * FROM missing", "42P01"),
        ("SELECT idd FROM t", "42703"),
        ("SELECT lower(v) FROM t", "42883"),
        ("SELECT * FROM secret", INSUFFICIENT_PRIVILEGE),
        ("SELECT 1 / (v - 20) FROM t", DIVISION_BY_ZERO),
        ("SELECT ('{' || v)::jsonb FROM t", "22P02"),
        ("SELECT v::small FROM t", "23514"),
        ("SELECT raise('P0001')", "P0001"),
        ("SELECT raise('ZQ123')", "ZQ123"),
    ] {
        let direct = alice.fails(query, sqlstate);
        let call = Call::new("failing", query);
        for call in [&call, &call, &call.ttl("0")] {
            let cached = alice.call_fails(call, sqlstate);
            assert_eq!(essentials(&cached), essentials(&direct), "{call:?}");
        }
    }
    alice.fill_correct(&sum());
}

#[test]
fn an_error_keeps_the_context_of_the_function_that_raised_it() {
    let (_cluster, mut db) = start();
    db.run(CREATE_RAISE);
    let failure = db.call_fails(&Call::new("k", "SELECT raise('ZQ123')"), "ZQ123");
    let context = failure.report().where_().unwrap_or_default();
    assert!(context.contains("raise(text) line 3"), "{failure:?}");
}

#[test]
fn waiters_share_a_failure_whole_and_nobody_runs_it_again() {
    let (cluster, mut db, probe) = start_probed();
    db.run(CREATE_RAISE);
    let call = Call::new("failing", "SELECT probe(), raise('ZQ123')");
    let (gate, leader) = hold_computation(&cluster, &probe, cluster.connect(), &call);
    let waiters = start_blocked(&cluster, &call, 19);
    gate.open();

    let original = leader.fails("ZQ123");
    for waiter in waiters {
        assert_eq!(essentials(&waiter.fails("ZQ123")), essentials(&original));
    }
    assert_eq!(probe.executions(&cluster), 1);

    db.call_fails(&call, "ZQ123");
    assert_eq!(probe.executions(&cluster), 2, "an error is not cached");
}

#[test]
fn statements_that_do_not_use_the_cache_keep_their_errors() {
    let (cluster, mut db) = start();
    db.run(CREATE_RAISE);
    db.fill(&sum());
    let mut never_loaded = cluster.connect();
    for (statement, sqlstate) in [
        ("SELECT raise('ZQ123')", "ZQ123"),
        ("SELECT idd FROM t", "42703"),
        ("SELECT 1 / 0", DIVISION_BY_ZERO),
        ("DO $$ BEGIN PERFORM raise('ZQ123'); END $$", "ZQ123"),
        ("CREATE TABLE u (v missing_type)", "42704"),
    ] {
        let loaded = db.fails(statement, sqlstate);
        let plain = never_loaded.fails(statement, sqlstate);
        assert_eq!(loaded.report(), plain.report());
    }
}

#[test]
fn a_caught_error_leaves_the_transaction_usable_and_writable() {
    let (_cluster, mut db) = start();
    let failing = Call::new("failing", "SELECT 1 / (v - 20) FROM t");
    db.run("BEGIN");
    db.run(&format!(
        "DO $do$ BEGIN
             PERFORM {};
         EXCEPTION WHEN division_by_zero THEN
             CREATE TABLE caught AS SELECT true AS caught;
         END $do$",
        failing.expression()
    ));
    db.fill_correct(&sum());
    db.run("SET ROLE alice; COMMIT; RESET ROLE");
    assert!(db.holds("TABLE caught"));
}

#[test]
fn a_null_key_or_query_is_a_data_error() {
    let (_cluster, mut db) = start();
    for arguments in ["NULL, 'SELECT 1', 60", "'k', NULL, 60"] {
        let statement = format!("SELECT cache_get_or_compute({arguments})");
        db.fails(&statement, DATA_EXCEPTION_CLASS);
    }
}

#[test]
fn a_key_may_be_1024_bytes_and_no_more() {
    let (_cluster, mut db) = start();
    let with_key = |key: &str| Call::new(key, &unique().query);
    let stem = "k".repeat(1023);
    db.fill(&with_key(&format!("{stem}a")));
    db.expect(&with_key(&format!("{stem}b")), Status::Miss);
    db.call_fails(&with_key(&format!("{stem}é")), PROGRAM_LIMIT_EXCEEDED);
}
