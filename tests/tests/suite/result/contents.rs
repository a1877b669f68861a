//! What a call returns: the direct query's rows, whole, to any connection.

use stampede_tests::{Call, Cluster, Status, stdout_of};

use crate::fixtures::*;

#[test]
fn a_result_is_computed_once_and_shared_with_or_without_preloading() {
    for builder in [Cluster::builder(), Cluster::builder().preload()] {
        let (cluster, mut db) = start_with(builder);
        let value = db.expect_correct(&sum(), Status::Miss);
        assert_eq!(value, r#"[{"sum": 30}]"#);
        db.run("UPDATE t SET v = 0");
        drop(db);
        assert_eq!(cluster.connect().expect(&sum(), Status::Hit), value);
    }
}

#[test]
fn every_kind_of_result_equals_the_direct_query() {
    let (cluster, mut db) = start();
    db.run(
        "CREATE TYPE mood AS ENUM ('calm', 'wild');
         CREATE DOMAIN positive AS int CHECK (VALUE > 0)",
    );
    let mut other = cluster.connect();
    for query in [
        "SELECT v FROM t WHERE false",
        "SELECT NULL::int AS nothing",
        "SELECT NULL AS untyped, 'NULL' AS word, '' AS empty",
        "SELECT FROM t",
        "SELECT 1",
        "SELECT n FROM generate_series(5000, 1, -1) n",
        "SELECT 12345678901234567890123456789.000100 AS exact, 'NaN'::numeric AS nan",
        "SELECT 0.1::float8 + 0.2 AS sum, '-Infinity'::float4 AS low, 9223372036854775807 AS high",
        r#"SELECT E'"\\\n\t' AS "odd ""name""", 'žluťoučký 🐘' AS unicode, true AS yes"#,
        "SELECT date '2024-02-29', timestamptz '2024-02-29 12:00Z', interval '1 mon 2 s'",
        r"SELECT '\x00ff'::bytea, '10.0.0.1/8'::inet, int4range(1, 5), point(1, 2)",
        "SELECT ARRAY[[1, NULL], [3, 4]] AS matrix, '{}'::text[] AS empty",
        "SELECT 'wild'::mood, 7::positive",
        "SELECT t AS whole, ROW(id, ROW('x', v)) AS nested, ARRAY[ROW(1, 'a')] AS list FROM t",
        r#"SELECT '{"b": 1, "a": [null]}'::json, '{"b": 1.50}'::jsonb"#,
    ] {
        let call = Call::new("kinds", query);
        db.expect_correct(&call, Status::Miss);
        other.expect_correct(&call, Status::Hit);
    }
}

#[test]
fn every_form_of_query_is_accepted() {
    let (_cluster, mut db) = start();
    for query in [
        "VALUES (1, 'one'), (2, 'two')",
        "TABLE t",
        "WITH RECURSIVE r(n) AS (VALUES (1) UNION SELECT n + 1 FROM r WHERE n < 3) TABLE r",
        "(SELECT id FROM t) UNION ALL (SELECT v FROM t) ORDER BY 1",
        "/* first; */ SELECT ';' AS semicolon -- last;",
    ] {
        db.fill_correct(&Call::new("forms", query));
    }
    for query in ["SELECT 1 AS n;", " SELECT 1 AS n ; -- done\n"] {
        assert_eq!(db.fill(&Call::new("forms", query)), r#"[{"n": 1}]"#);
    }
}

#[test]
fn two_columns_with_one_name_are_an_error() {
    let (_cluster, mut db) = start();
    let failure = db.call_fails(&Call::new("k", "SELECT 1 AS twin, 2 AS twin"), "42");
    assert!(failure.report().message().contains("twin"), "{failure:?}");
}

#[test]
fn a_reader_that_stops_early_leaves_the_whole_result() {
    let (cluster, mut db) = start();
    let call = Call::new("many", "SELECT n FROM generate_series(1, 1000) n");
    let first_row = format!("SELECT jsonb_array_elements({}) LIMIT 1", call.expression());
    assert_eq!(db.value(&first_row), r#"{"n": 1}"#);
    cluster.connect().expect_correct(&call, Status::Hit);
}

#[test]
fn a_query_that_fails_halfway_leaves_nothing() {
    let (cluster, mut db) = start();
    let query = "SELECT 1000 / (n - (SELECT max(v) FROM t)) AS q FROM generate_series(1, 1000) n";
    let call = Call::new("halfway", query);
    db.run("UPDATE t SET v = 500");
    db.call_fails(&call, DIVISION_BY_ZERO);
    db.run("UPDATE t SET v = 0");
    cluster.connect().fill_correct(&call);
}

#[test]
fn an_out_of_line_value_outlives_its_row() {
    let (cluster, mut db) = start();
    db.run(&format!("CREATE TABLE pages AS {}", blob("", 200).query));
    let call = Call::new("pages", "SELECT blob, pages, ARRAY[pages] AS list FROM pages");
    let value = db.fill_correct(&call);
    db.run("DELETE FROM pages");
    db.run("VACUUM pages");
    assert!(cluster.connect().expect(&call, Status::Hit) == value);
}

#[test]
fn a_latin1_database_gives_each_client_the_direct_querys_bytes() {
    let (cluster, _) = start();
    let mut db = cluster.create_database("latin", "ENCODING 'LATIN1'");
    db.run("CREATE TABLE cafés AS SELECT 'crème brûlée' AS spécialité");
    let call = Call::new("clé", "SELECT spécialité, 'où' AS lieu FROM cafés");
    assert!(db.fill_correct(&call).contains("crème brûlée"));
    assert_eq!(db.value("SELECT key FROM cache_entries"), "clé");
    let failure = db.call_fails(&Call::new("é", "SELECT 'zéro'::int"), "22P02");
    assert!(failure.report().message().contains("zéro"), "{failure:?}");

    // Views keep the statements that psql sends free of accents, whatever its encoding.
    db.run(&format!("CREATE VIEW cached AS {}", call.statement()));
    db.run(&format!("CREATE VIEW direct AS {}", call.direct_statement()));
    for (encoding, accent) in [("LATIN1", &b"cr\xe8me"[..]), ("UTF8", "crème".as_bytes())] {
        let bytes_of = |view: &str| {
            let mut psql = cluster.psql();
            psql.env("PGCLIENTENCODING", encoding);
            let output = psql.args(["latin", "-c", &format!("TABLE {view}")]).output();
            output.expect("run psql").stdout
        };
        let cached = bytes_of("cached");
        assert_eq!(cached, bytes_of("direct"), "{encoding}");
        assert!(cached.windows(accent.len()).any(|part| part == accent));
    }
}

#[test]
fn a_query_without_opaque_functions_keeps_its_parallel_plan() {
    let (cluster, mut db) = start_with(Cluster::builder().setting("log_min_messages", "debug1"));
    db.run(
        "INSERT INTO t SELECT n, n FROM generate_series(1, 10000) n;
         SET parallel_setup_cost = 0;
         SET parallel_tuple_cost = 0;
         SET min_parallel_table_scan_size = 0",
    );
    let parallel_workers = || cluster.count_in_log("starting background worker process \"parallel");
    assert_eq!(parallel_workers(), 0);
    let value = db.fill(&sum());
    assert!(parallel_workers() > 0);
    assert_eq!(value, db.direct(&sum()));
}

#[test]
fn the_switch_runs_every_query_uncached_and_keeps_the_entries() {
    let (_cluster, mut db) = start();
    let cached = db.fill(&unique());
    db.run("SET pg_stampede.enabled = off");
    let first = db.expect(&unique(), Status::Bypass);
    assert_ne!(first, cached);
    assert_ne!(db.expect(&unique(), Status::Bypass), first);
    db.run("RESET pg_stampede.enabled");
    assert_eq!(db.expect(&unique(), Status::Hit), cached);
}

#[test]
fn pgbench_reads_one_computation_through_every_protocol() {
    let (cluster, _db, probe) = start_probed();
    let script = cluster.directory().join("read.sql");
    std::fs::write(&script, probed().statement()).expect("write the script");
    for protocol in ["simple", "extended", "prepared"] {
        let mut pgbench = cluster.command("pgbench");
        pgbench.args(["-n", "-c4", "-t50", "-M", protocol, "-f"]);
        assert!(stdout_of(pgbench.arg(&script)).contains("processed: 200/200"));
    }
    assert_eq!(probe.executions(&cluster), 1);
}
