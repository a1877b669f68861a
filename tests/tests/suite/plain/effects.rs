//! A hinted statement does what it would have done without the hint.

use stampede_tests::{Call, Cluster, SUPERUSER, Session, Status};

use crate::fixtures::*;
use crate::preloaded::*;

fn warnings(session: &mut Session, statement: &str) -> usize {
    session.take_notices();
    session.run(statement);
    session.take_notices().iter().filter(|notice| notice.severity() == "WARNING").count()
}

#[test]
fn it_waits_for_no_lock_on_a_partition_that_is_pruned() {
    let (cluster, mut db) = start_preloaded();
    db.run(
        "CREATE TABLE events (year int, kind int) PARTITION BY LIST (year);
         CREATE TABLE old PARTITION OF events FOR VALUES IN (1) PARTITION BY LIST (kind);
         CREATE TABLE old_rest PARTITION OF old DEFAULT;
         CREATE TABLE new PARTITION OF events FOR VALUES IN (2);
         INSERT INTO events VALUES (1, 1), (2, 2)",
    );
    db.run("BEGIN; TRUNCATE old");
    let mut reader = connect_after(&cluster, SUPERUSER, "SET lock_timeout = '10s'");
    assert_eq!(reader.fill_plain(&hinted("SELECT count(*) FROM events WHERE year = 2")), "1");
}

#[test]
fn its_effects_happen_once_and_stay_however_its_functions_treat_errors() {
    let (_cluster, mut db) = start_preloaded();
    db.run(
        "CREATE EXTENSION pg_trgm;
         CREATE TABLE receipts (n int);
         CREATE FUNCTION record(n int) RETURNS int LANGUAGE plpgsql AS $$
         BEGIN
             RAISE NOTICE 'recording';
             IF n > 2 THEN INSERT INTO receipts VALUES (n); END IF;
             RETURN n;
         EXCEPTION WHEN OTHERS THEN RAISE 'could not record';
         END $$",
    );
    for run in 1..=2 {
        assert_eq!(db.value(&hinted("SELECT record(n) FROM generate_series(1, 5) n")), "1\n2\n3\n4\n5");
        assert_eq!((db.take_notices().len(), db.integer("SELECT count(*) FROM receipts")), (5, 3 * run));
    }
    assert_eq!(db.value(&format!("{}; SELECT show_limit()", hinted("SELECT set_limit(0.75)"))), "0.75\n0.75");
    db.call_fails(&Call::new("record", "SELECT record(3)"), READ_ONLY_TRANSACTION);
    db.fill(&sum());
    db.run(&hinted("SELECT cache_invalidate('sum')"));
    db.expect(&sum(), Status::Miss);
}

#[test]
fn explain_checks_privileges() {
    let (cluster, mut db) = start_preloaded();
    db.run("CREATE TABLE secret (n int)");
    cluster.connect_as("alice").fails(&hinted("EXPLAIN VERBOSE TABLE secret"), INSUFFICIENT_PRIVILEGE);
}

#[test]
fn a_prepared_statement_keeps_the_meaning_that_it_was_prepared_with() {
    let (_cluster, mut db) = start_preloaded();
    for (query, change) in [
        ("SELECT extract(epoch FROM timestamptz '2024-01-01')", "SET TimeZone = 'Asia/Tokyo'"),
        ("SELECT extract(month FROM date '1/2/2024')", "SET DateStyle = 'ISO, DMY'"),
        ("SELECT count(*) FROM t WHERE nullif(id, 1) = NULL", "SET transform_null_equals = on"),
    ] {
        db.run(&format!("RESET ALL; DEALLOCATE ALL; PREPARE old AS {}", hinted(query)));
        let old = db.fill_plain("EXECUTE old");
        db.run(change);
        let new = db.fill_plain(&hinted(query));
        assert_ne!(new, old);
        assert_eq!((db.fill_plain("EXECUTE old"), db.value(query)), (old, new));
    }
}

#[test]
fn each_warning_is_sent_once_each_time() {
    let (_cluster, mut db) = start_with(Cluster::builder().preload().setting("log_min_messages", "error"));
    db.run("CREATE FUNCTION warn() RETURNS int LANGUAGE plpgsql AS $$ BEGIN RAISE WARNING 'careful'; RETURN 1; END $$");
    let nested = format!("SELECT {}", Call::new("inner", "SELECT warn()").expression());
    for query in ["SELECT warn()", "SELECT timestamp(9) '2024-01-01'", &nested] {
        let statements = [hinted(query), Call::new("warn", query).statement()];
        // A client that does not listen must not leave an entry for those that do.
        db.run(&format!("SET client_min_messages = error; {}; RESET client_min_messages", statements.join(";")));
        let expected = warnings(&mut db, query);
        assert!(expected > 0);
        for statement in statements {
            assert_eq!([(); 3].map(|()| warnings(&mut db, &statement)), [expected; 3], "{statement}");
        }
    }
}

#[test]
fn a_functions_own_query_may_have_been_parallel() {
    let (_cluster, mut db) = start_preloaded();
    db.run(
        "CREATE FUNCTION rate() RETURNS int LANGUAGE sql IMMUTABLE PARALLEL SAFE AS 'SELECT 2';
         CREATE FUNCTION price(v int) RETURNS int LANGUAGE plpgsql IMMUTABLE PARALLEL SAFE AS 'BEGIN RETURN v * rate(); END';
         CREATE FUNCTION report() RETURNS SETOF bigint LANGUAGE plpgsql STABLE
             SET parallel_setup_cost = 0 SET min_parallel_table_scan_size = 0 SET max_parallel_workers = 2
             AS 'BEGIN RETURN QUERY SELECT sum(price(v)) FROM t; END'",
    );
    db.fill_correct(&Call::new("report", "SELECT report(), current_setting('max_parallel_workers')"));
    assert_eq!(db.fill_plain(&hinted("SELECT report()")), "60");
}

#[test]
fn the_planner_is_given_its_comments_in_a_worker_too() {
    let builder = Cluster::builder().setting("shared_preload_libraries", "pg_stampede, auto_explain");
    let (cluster, mut db) = start_with(builder);
    db.run("SET auto_explain.log_min_duration = 0; SET auto_explain.log_nested_statements = on");
    let statement = "/*+ SeqScan(t) */ SELECT random() FROM t /* cache: ttl=1ms stale_while_revalidate=1h */";
    let old = db.expect_plain(statement, Status::Miss);
    assert_eq!(cluster.count_in_log("Query Text: /*+ SeqScan(t) */"), 2);
    let_age(0.01);
    db.expect_plain(statement, Status::Stale);
    stampede_tests::wait_until("a worker has run it", || cluster.count_in_log("Query Text: /*+ SeqScan(t) */") == 4);
    db.wait_until("SELECT NOT EXISTS (TABLE cache_activity)");
    assert_ne!(db.expect_plain(&statement.replace("1ms", "1h"), Status::Hit), old);
}

#[test]
fn its_waiters_get_its_error() {
    let (cluster, mut db, probe) = start_probed_with(Cluster::builder().preload());
    let (statement, mut gate) = (hinted("SELECT 1 / (probe() - 1)"), probe.close_gate(&cluster));
    let runs = [(); 3].map(|()| cluster.connect().start(&statement).wait_until_blocked(&mut db));
    gate.wait_for_arrivals(1);
    gate.open();
    runs.into_iter().for_each(|run| _ = run.fails(DIVISION_BY_ZERO));
    assert_eq!(probe.executions(&cluster), 1);
}

#[test]
fn its_function_may_build_an_index_in_parallel() {
    let (_cluster, mut db) = start_with(Cluster::builder().preload().setting("min_parallel_table_scan_size", "0"));
    db.run(
        "CREATE TABLE big AS SELECT generate_series(1, 50000) AS n;
         CREATE FUNCTION same(n int) RETURNS int IMMUTABLE PARALLEL SAFE LANGUAGE sql AS 'SELECT n';
         CREATE FUNCTION indexed(n int) RETURNS int IMMUTABLE PARALLEL SAFE LANGUAGE plpgsql
             AS 'BEGIN RETURN public.same(n); END';
         CREATE FUNCTION build() RETURNS int LANGUAGE plpgsql
             AS 'BEGIN CREATE INDEX ON big (indexed(n)); RETURN 1; END'",
    );
    assert_eq!(db.value("SELECT build()"), db.value(&hinted("SELECT build()")));
    assert_eq!(db.integer("SELECT count(*) FROM pg_indexes WHERE tablename = 'big'"), 2);
}

#[test]
fn a_prepared_statement_shares_no_entry_with_a_text_that_now_means_another_field() {
    let (cluster, mut db) = start_preloaded();
    let query = "SELECT (p).a FROM pairs";
    db.run("CREATE TYPE pair AS (a int, b int); CREATE TABLE pairs AS SELECT '(1,2)'::pair AS p");
    db.run(&format!("PREPARE old AS {}", hinted(query)));
    let old = db.fill_plain("EXECUTE old");
    let swap = "ALTER TYPE pair RENAME ATTRIBUTE a TO x; ALTER TYPE pair RENAME ATTRIBUTE b TO a";
    let mut newcomer = connect_after(&cluster, SUPERUSER, swap);
    db.run("EXECUTE old");
    let new = newcomer.fill_plain(&hinted(query));
    assert_ne!(new, old);
    assert_eq!(new, newcomer.value(query));
}
