//! `cache_advice` picks what is worth caching out of `pg_stat_statements`.

use stampede_tests::{Cluster, SUPERUSER, Session};

use crate::fixtures::*;

const NOT_IN_PREREQUISITE_STATE: &str = "55000";

fn start_tracking() -> (Cluster, Session) {
    start_with(Cluster::builder().setting("shared_preload_libraries", "pg_stat_statements"))
}

fn start_advised() -> (Cluster, Session) {
    let (cluster, mut db) = start_tracking();
    db.run("CREATE EXTENSION pg_stat_statements");
    (cluster, db)
}

/// Of the statements that name a column `mark_...`, those names, in the view's order.
fn marks(session: &mut Session) -> Vec<String> {
    session.rows(r"SELECT substring(query FROM 'mark_(\w+)') FROM cache_advice WHERE query ~ 'mark_'").concat()
}

#[test]
fn it_says_what_is_missing_and_works_once_that_is_installed_in_any_schema() {
    let (_cluster, mut db) = start_tracking();
    db.run("SELECT v AS mark_early FROM t");
    for (remedy, sql) in [
        ("CREATE EXTENSION pg_stat_statements", "CREATE EXTENSION pg_stat_statements VERSION '1.8'"),
        ("ALTER EXTENSION pg_stat_statements UPDATE", "ALTER EXTENSION pg_stat_statements UPDATE"),
    ] {
        let failure = db.fails("TABLE cache_advice", NOT_IN_PREREQUISITE_STATE);
        assert!(failure.report().hint().is_some_and(|hint| hint.contains(remedy)), "{failure:?}");
        db.run(sql);
    }
    assert_eq!(marks(&mut db), ["early"]);

    db.run(r#"CREATE SCHEMA "Odd %s"; ALTER EXTENSION pg_stat_statements SET SCHEMA "Odd %s""#);
    assert_eq!(marks(&mut db), ["early"]);
    db.run("DROP EXTENSION pg_stat_statements");
    db.fails("TABLE cache_advice", NOT_IN_PREREQUISITE_STATE);
}

#[test]
fn statements_come_in_order_of_rate_times_run_time() {
    let (_cluster, mut db) = start_advised();
    db.run("SELECT id AS mark_rare FROM t WHERE id = 1");
    for _ in 0..5 {
        db.run("SELECT v AS mark_frequent FROM t, pg_sleep(0.01)");
    }
    assert!(db.holds(
        "SELECT role = 'postgres'::regrole AND calls = 5 AND mean_rows = 2 AND mean_time >= '10 ms'
             AND calls_per_second > 0 AND calls_per_second <= 5
             AND abs(calls_per_second * date_part('epoch', mean_time) / stampede_risk - 1) < 0.001
         FROM cache_advice WHERE query ~ 'mark_frequent'"
    ));
    let risks = db.rows("SELECT stampede_risk FROM cache_advice").concat();
    let risks: Vec<f64> = risks.iter().map(|risk| risk.parse().expect("a number")).collect();
    assert!(risks.len() >= 2 && risks.iter().rev().is_sorted(), "{risks:?}");
}

#[test]
fn only_this_databases_uncached_reads_are_listed() {
    let (cluster, mut db) = start_advised();
    for statement in [
        "select v AS mark_plain FROM t",
        "(SELECT v AS mark_bracketed, id FROM t)",
        "WITH mark_with AS (TABLE t) TABLE mark_with",
        "/* update ** set */ -- it's into\n SELECT id AS mark_commented, v AS \"into\", 'for update' FROM t",
        "UPDATE t AS mark_update SET v = 1",
        "WITH mark_update AS (UPDATE t SET v = 2 RETURNING v) TABLE mark_update",
        "WITH mark_insert AS (INSERT INTO t VALUES (3, 3)) SELECT",
        "WITH mark_delete AS (DELETE FROM t WHERE id = 3) SELECT",
        "SELECT v AS mark_locked FROM t FOR NO KEY UPDATE",
        "SELECT v AS mark_shared FROM t FOR SHARE",
        "SELECT v INTO mark_created FROM t",
        "EXPLAIN SELECT v AS mark_explained FROM t",
        &format!("{} AS mark_cached", sum().statement()),
    ] {
        db.run(statement);
    }
    cluster.connect_to("template1", SUPERUSER).run("SELECT 1, 2, 3 AS mark_elsewhere");
    let mut listed = marks(&mut db);
    listed.sort();
    assert_eq!(listed, ["bracketed", "commented", "plain", "with"]);
}

#[test]
fn a_role_sees_its_own_statements_and_a_monitor_sees_all() {
    let (cluster, mut db) = start_advised();
    db.run("SELECT cache_grant('alice', 'manage'); CREATE ROLE monitor LOGIN IN ROLE pg_monitor");
    let mut alice = connect_after(&cluster, "alice", "SELECT v AS mark_alice FROM t");
    let mut bob = connect_after(&cluster, "bob", "SELECT id AS mark_bob FROM t");

    bob.fails("TABLE cache_advice", INSUFFICIENT_PRIVILEGE);
    db.run("GRANT pg_read_all_stats TO alice");
    assert_eq!(marks(&mut alice), ["alice"]);
    assert_eq!(marks(&mut cluster.connect_as("monitor")).len(), 2);
}
