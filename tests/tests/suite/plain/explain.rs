//! What `EXPLAIN`, `pg_stat_statements` and `auto_explain` show of a plain statement that is cached.

use stampede_tests::{Cluster, Session, Status, quote};

use crate::fixtures::*;
use crate::preloaded::*;

const NODE: &str = "Custom Scan (pg_stampede)";

fn explain(db: &mut Session, options: &str, statement: &str) -> String {
    db.value(&format!("EXPLAIN {options} {statement}"))
}

#[test]
fn explain_shows_the_cache_and_computes_nothing() {
    let (_cluster, mut db) = start_preloaded();
    db.run(&format!("PREPARE above (int) AS {}", hinted("SELECT sum(v) FROM t WHERE v > $1")));
    for options in ["", "VERBOSE", "(COSTS off, SETTINGS)"] {
        for statement in [&hinted(PLAIN_SUM), &format!("{HINT} ({PLAIN_SUM})"), "EXECUTE above(0)"] {
            let plan = explain(&mut db, options, statement);
            assert!(plan.starts_with(NODE) && !plan.contains("Cache Status"), "{options} {statement}\n{plan}");
        }
    }
    assert_eq!(db.value("SELECT computations, entries FROM cache_stats"), "0|0");
}

#[test]
fn explain_shows_the_ordinary_plan_of_what_is_not_cached() {
    let (_cluster, mut db) = start_preloaded();
    for (setup, query) in [
        ("", "SELECT sum(v) FROM t /* cache: off */"),
        ("", "TABLE t FOR UPDATE"),
        ("SET pg_stampede.enabled = off", PLAIN_SUM),
        ("RESET ALL; BEGIN ISOLATION LEVEL SERIALIZABLE", PLAIN_SUM),
    ] {
        db.run(setup);
        assert_eq!(explain(&mut db, "VERBOSE", &hinted(query)), explain(&mut db, "VERBOSE", query), "{setup}");
    }
    db.run("COMMIT; BEGIN ISOLATION LEVEL REPEATABLE READ");
    assert!(explain(&mut db, "VERBOSE", &hinted(PLAIN_SUM)).starts_with(NODE));
}

#[test]
fn explain_analyze_shows_the_status_and_age_of_the_statements_own_entry() {
    let (_cluster, mut db) = start_preloaded();
    let statement = hinted("TABLE t");
    let plan = explain(&mut db, "ANALYZE", &statement);
    assert!(plan.starts_with(NODE) && plan.contains("Cache Status: miss") && plan.contains("Cache Age: "), "{plan}");
    db.expect_plain(&statement, Status::Hit);

    let_age(0.05);
    let node = format!("({}::jsonb -> 0 -> 'Plan')", quote(&explain(&mut db, "(ANALYZE, FORMAT json)", &statement)));
    assert_eq!(db.value(&format!("SELECT {node} ->> 'Cache Status'")), "hit");
    assert!(
        db.holds(&format!("SELECT ({node} -> 'Cache Age')::float8 >= 50 AND ({node} -> 'Actual Rows')::float8 = 2"))
    );
}

#[test]
fn explain_shows_when_auto_ttl_has_taken_a_statement_up() {
    let (_cluster, mut db) = start_preloaded();
    db.run(CACHE_EVERYTHING);
    for _ in 0..2 {
        assert!(!explain(&mut db, "", PLAIN_SUM).contains(NODE));
    }
    db.fill_unasked(PLAIN_SUM);
    assert!(explain(&mut db, "ANALYZE", PLAIN_SUM).contains("Cache Status: hit"));
}

#[test]
fn a_hit_is_not_planned() {
    let (cluster, mut db) = start_preloaded();
    // The planner runs an immutable function whose arguments are constants.
    db.run(
        "CREATE FUNCTION folded() RETURNS int LANGUAGE plpgsql IMMUTABLE
             AS $$ BEGIN RAISE LOG 'was %', 'planned'; RETURN 1; END $$",
    );
    let statement = hinted("SELECT folded() FROM t");
    db.fill_plain(&statement);
    cluster.connect().expect_plain(&statement, Status::Hit);
    assert_eq!(cluster.count_in_log("was planned"), 1);
}

fn assert_works_beside_other_modules(libraries: &str) {
    let builder = Cluster::builder().setting("shared_preload_libraries", libraries);
    let (cluster, mut db) = start_with(builder.setting("pg_stat_statements.track_planning", "on"));
    db.run("CREATE EXTENSION pg_stat_statements");
    db.run(
        "SET auto_explain.log_min_duration = 0; SET auto_explain.log_analyze = on; SET auto_explain.log_verbose = on",
    );
    let counted = |query: &str| {
        format!("SELECT calls, rows FROM pg_stat_statements WHERE toplevel AND starts_with(query, '{query}')")
    };

    let query = "SELECT id, v FROM t";
    assert_eq!(db.fill_plain(&hinted(query)), db.value(query));
    assert_eq!(db.value(&counted(query)), "3|6");
    assert_eq!([NODE, "Cache Status: miss", "Cache Status: hit"].map(|text| cluster.count_in_log(text)), [2, 1, 1]);

    db.run("BEGIN ISOLATION LEVEL REPEATABLE READ");
    assert_eq!(db.value(&hinted(query)), "1|10\n2|20");
    db.run("COMMIT");
    assert_eq!(db.value(&counted(query)), "4|8");

    db.run(CACHE_EVERYTHING);
    db.run("SET pg_stat_statements.track = 'all'; SET auto_explain.log_nested_statements = on");
    assert_eq!(db.fill_unasked(PLAIN_SUM), "30");
    assert_eq!(db.value(&counted(PLAIN_SUM)), "3|3");
}

#[test]
fn it_works_when_loaded_before_pg_stat_statements_and_auto_explain() {
    assert_works_beside_other_modules("pg_stampede, pg_stat_statements, auto_explain");
}

#[test]
fn it_works_when_loaded_after_pg_stat_statements_and_auto_explain() {
    assert_works_beside_other_modules("auto_explain, pg_stat_statements, pg_stampede");
}
