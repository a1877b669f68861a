//! What PostgreSQL uses on a query's behalf, although no expression names it.

use stampede_tests::{Call, Status};

use crate::fixtures::*;
use crate::preloaded::*;

const SEVERITIES: &str = "
    CREATE TYPE severity AS (n int);
    CREATE FUNCTION compare(severity, severity) RETURNS int IMMUTABLE RETURN btint4cmp($1.n, $2.n);
    CREATE FUNCTION is_below(severity, severity) RETURNS bool IMMUTABLE RETURN $1.n < $2.n;
    CREATE FUNCTION is_above(severity, severity) RETURNS bool IMMUTABLE RETURN $1.n > $2.n;
    CREATE FUNCTION is_equal(severity, severity) RETURNS bool IMMUTABLE SECURITY DEFINER RETURN $1.n = $2.n;
    CREATE FUNCTION differs(severity, severity) RETURNS bool IMMUTABLE RETURN $1.n <> $2.n;
    CREATE OPERATOR < (leftarg = severity, rightarg = severity, function = is_below);
    CREATE OPERATOR > (leftarg = severity, rightarg = severity, function = is_above);
    CREATE OPERATOR <> (leftarg = severity, rightarg = severity, function = differs);
    CREATE OPERATOR = (leftarg = severity, rightarg = severity, function = is_equal, negator = <>);
    CREATE OPERATOR CLASS severity_order DEFAULT FOR TYPE severity USING btree AS
        OPERATOR 1 <, OPERATOR 3 =, OPERATOR 5 >, FUNCTION 1 compare(severity, severity);
    CREATE TABLE alarms AS SELECT ROW(n)::severity AS level FROM generate_series(1, 3) n;
    GRANT SELECT ON alarms TO alice";

#[test]
fn the_functions_that_sort_group_and_compare_are_followed() {
    let reverse =
        "CREATE OR REPLACE FUNCTION compare(severity, severity) RETURNS int IMMUTABLE RETURN btint4cmp($2.n, $1.n)";
    let merge = "CREATE OR REPLACE FUNCTION is_equal(severity, severity) RETURNS bool IMMUTABLE RETURN true";
    let negate = "CREATE OR REPLACE FUNCTION differs(severity, severity) RETURNS bool IMMUTABLE RETURN false";
    let cases = [
        ("SELECT level FROM alarms ORDER BY level LIMIT 1", reverse),
        ("SELECT ARRAY[level] AS list FROM alarms ORDER BY 1 LIMIT 1", reverse),
        ("SELECT greatest(a.level, b.level) FROM alarms a, alarms b", reverse),
        ("SELECT level, rank() OVER (ORDER BY level) FROM alarms", reverse),
        ("SELECT count(DISTINCT level) FROM alarms", merge),
        ("TABLE alarms UNION TABLE alarms", merge),
        ("SELECT count(*) FROM alarms a, alarms b WHERE NOT a.level = b.level", negate),
    ];
    assert_changes_are_seen(&cases.map(|(query, change)| Change { setup: SEVERITIES, query, change }));
}

#[test]
fn an_operator_class_that_is_added_is_seen() {
    assert_changes_are_seen(&[Change {
        setup: "CREATE TYPE pair AS (n int);
                CREATE FUNCTION compare(pair, pair) RETURNS int IMMUTABLE RETURN btint4cmp($2.n, $1.n);
                CREATE FUNCTION is_below(pair, pair) RETURNS bool IMMUTABLE RETURN $1.n > $2.n;
                CREATE FUNCTION is_equal(pair, pair) RETURNS bool IMMUTABLE RETURN $1.n = $2.n;
                CREATE OPERATOR <<< (leftarg = pair, rightarg = pair, function = is_below);
                CREATE OPERATOR === (leftarg = pair, rightarg = pair, function = is_equal)",
        query: "SELECT ROW(id)::pair FROM t ORDER BY 1",
        change: "CREATE OPERATOR CLASS reversed DEFAULT FOR TYPE pair USING btree AS
                 OPERATOR 1 <<<, OPERATOR 3 ===, FUNCTION 1 compare(pair, pair)",
    }]);
}

#[test]
fn the_casts_and_checks_at_a_functions_edges_are_followed() {
    const OBJECTS: &str = "
        CREATE TYPE label AS ENUM ('old', 'new');
        CREATE FUNCTION to_label(int) RETURNS label RETURN 'old'::label;
        CREATE CAST (int AS label) WITH FUNCTION to_label AS ASSIGNMENT;
        CREATE FUNCTION is_allowed(int) RETURNS bool RETURN true;
        CREATE DOMAIN allowed AS int CHECK (is_allowed(VALUE));
        CREATE DOMAIN open AS int;
        CREATE TYPE holder AS (id allowed);
        CREATE FUNCTION whole() RETURNS label LANGUAGE sql AS 'SELECT 1';
        CREATE FUNCTION parts(OUT l label, OUT n int) LANGUAGE sql AS 'SELECT 1, 1';
        CREATE FUNCTION undeclared() RETURNS record LANGUAGE sql AS 'SELECT 1, 1';
        CREATE FUNCTION returned() RETURNS label LANGUAGE plpgsql AS 'BEGIN RETURN 1; END';
        CREATE FUNCTION checked() RETURNS allowed LANGUAGE sql AS 'SELECT 1';
        CREATE FUNCTION asserted() RETURNS int LANGUAGE plpgsql AS 'DECLARE unused open := 1; BEGIN RETURN 1; END'";
    let recast = "CREATE OR REPLACE FUNCTION to_label(int) RETURNS label RETURN 'new'::label";
    // The constraint is added so that every connection reads the domain's checks again.
    let forbid = "CREATE OR REPLACE FUNCTION is_allowed(int) RETURNS bool RETURN false;
                  CREATE DOMAIN unrelated AS int CHECK (true)";
    let cases = [
        ("SELECT whole()", recast),
        ("SELECT * FROM parts()", recast),
        ("SELECT * FROM undeclared() AS (l label, n int)", recast),
        ("SELECT returned()", recast),
        ("SELECT checked()", forbid),
        ("SELECT '(1)'::holder", forbid),
        ("SELECT jsonb_populate_record(NULL::holder, '{\"id\": 1}')", forbid),
        ("SELECT asserted()", "ALTER DOMAIN open ADD CHECK (VALUE > 1)"),
    ];
    assert_changes_are_seen(&cases.map(|(query, change)| Change { setup: OBJECTS, query, change }));
}

#[test]
fn a_named_type_inside_a_record_is_followed() {
    const OBJECTS: &str = "
        CREATE TYPE amount AS (cents int);
        CREATE FUNCTION declared(OUT total amount, OUT n int) LANGUAGE plpgsql AS 'BEGIN SELECT 5 INTO total; END';
        CREATE FUNCTION variable() RETURNS record LANGUAGE plpgsql
            AS 'DECLARE total amount; BEGIN SELECT 5 INTO total; RETURN total; END'";
    let change = "ALTER TYPE amount RENAME ATTRIBUTE cents TO minor";
    assert_changes_are_seen(&["SELECT declared()", "SELECT variable()"].map(|query| Change {
        setup: OBJECTS,
        query,
        change,
    }));
}

#[test]
fn names_that_are_read_or_printed_are_followed() {
    let setup = "CREATE TYPE one AS (); CREATE TYPE two AS (); CREATE FUNCTION f() RETURNS int RETURN 1;
                 CREATE TABLE refs AS SELECT 't'::regclass AS relation, 'one'::regtype AS type, 'f'::regproc AS function;
                 CREATE TEXT SEARCH CONFIGURATION words (COPY = english); GRANT SELECT ON refs TO alice";
    let cases = [
        (
            "SELECT count(*) FROM refs WHERE type::oid = 'one'::regtype",
            "ALTER TYPE one RENAME TO x; ALTER TYPE two RENAME TO one",
        ),
        (
            "SELECT count(*) FROM refs WHERE relation = ANY ('{t}'::regclass[])",
            "ALTER TABLE t RENAME TO x; CREATE TABLE t ()",
        ),
        ("SELECT concat(relation) FROM refs", "ALTER TABLE t RENAME TO x"),
        ("SELECT to_json(refs)::text FROM refs", "ALTER FUNCTION f RENAME TO g"),
        ("SELECT xmlelement(name x, type)::text FROM refs", "ALTER TYPE one RENAME TO x"),
        ("SELECT to_tsvector('words', 'cats')", "CREATE TEXT SEARCH CONFIGURATION earlier.words (COPY = simple)"),
        ("SELECT 'bob'::regrole::oid", "ALTER ROLE bob RENAME TO robert"),
    ];
    assert_changes_are_seen(&cases.map(|(query, change)| Change { setup, query, change }));
}

#[test]
fn a_privilege_on_a_system_column_is_followed() {
    assert_changes_are_seen(&[Change {
        setup: "REVOKE SELECT ON t FROM alice; GRANT SELECT (id, tableoid) ON t TO alice",
        query: "SELECT id, tableoid FROM t",
        change: "REVOKE SELECT (tableoid) ON t FROM alice",
    }]);
}

#[test]
fn a_table_that_only_seemed_empty_to_one_snapshot_is_not_kept() {
    let (cluster, mut db) = start();
    db.run(
        "CREATE FUNCTION total() RETURNS bigint LANGUAGE plpgsql STABLE AS 'BEGIN RETURN (SELECT sum(v) FROM t); END'",
    );
    for rewrite in [
        "TRUNCATE t; INSERT INTO t VALUES (1, 1)",
        "ALTER TABLE t ALTER v TYPE bigint",
        &format!("DROP TABLE t; {CREATE_T}"),
    ] {
        let call = Call::new(rewrite, "SELECT total()");
        db.run(&format!("BEGIN; {rewrite}"));
        let miss = cluster.connect().start_call(&call).wait_until_blocked(&mut cluster.connect());
        db.run("COMMIT");
        assert_eq!(miss.finish().status, Status::Bypass);
        cluster.connect().fill_correct(&call);
    }
}

#[test]
fn an_error_that_a_function_catches_is_kept_only_if_it_is_about_a_value() {
    let (cluster, mut db) = start();
    db.run(
        "CREATE TYPE mood AS ENUM ('calm');
         CREATE FUNCTION attempt(statement text) RETURNS bool LANGUAGE plpgsql SET lock_timeout = 1
             AS 'BEGIN EXECUTE statement; RETURN true; EXCEPTION WHEN OTHERS THEN RETURN false; END'",
    );
    let attempt = |statement: &str| Call::new("attempt", &format!("SELECT attempt($${statement}$$)"));
    db.fill_correct(&attempt("SELECT 1 / (v - v) FROM t"));
    db.expect_correct(&attempt("SELECT 'wild'::mood"), Status::Bypass);
    let _holder = connect_after(&cluster, "postgres", "BEGIN; LOCK t");
    db.expect_correct(&attempt("TABLE t"), Status::Bypass);
}

#[test]
fn what_changes_without_a_commit_is_never_exact() {
    let (_cluster, mut db) = start_preloaded();
    for query in [
        "SELECT reltuples FROM pg_class WHERE relname = 't'",
        "SELECT seq_scan FROM pg_stat_user_tables",
        "SELECT count(*) FROM pg_locks",
        "SELECT pg_relation_size('t')",
    ] {
        let call = Call::new("statistics", query);
        db.fill(&call);
        assert!(db.call(&exact(&call)).reason.contains("cannot be tracked"), "{query}");
    }
}

#[test]
fn an_entry_is_renewed_only_across_ddl_that_is_known_to_be_harmless() {
    let (cluster, mut db) = start_preloaded();
    db.run("CREATE FUNCTION total() RETURNS bigint LANGUAGE plpgsql SET search_path = public AS 'BEGIN RETURN (SELECT sum(v) FROM t); END'");
    let opaque = exact(&Call::new("opaque", "SELECT total()"));
    for call in [&sum(), &opaque] {
        db.fill(call);
    }
    for harmless in [
        "ANALYZE",
        "VACUUM",
        "CREATE INDEX ON t (v)",
        "CREATE TEMP TABLE scratch (n serial PRIMARY KEY); CREATE FUNCTION pg_temp.f() RETURNS int RETURN 1",
        "CREATE TABLE other (n serial PRIMARY KEY CHECK (n > 0)); ALTER TABLE other ADD m text; GRANT ALL ON other TO bob",
        "COMMENT ON TABLE t IS 'sums'; DROP TABLE other",
    ] {
        cluster.connect().run(harmless);
        db.expect(&overdue(&sum()), Status::Hit);
        db.expect(&opaque, Status::Hit);
    }
    for unknown in [
        "CREATE FUNCTION f() RETURNS int RETURN 1",
        "CREATE CONVERSION latin FOR 'UTF8' TO 'LATIN1' FROM utf8_to_iso8859_1",
        "CREATE ACCESS METHOD other TYPE TABLE HANDLER heap_tableam_handler",
    ] {
        cluster.connect().run(unknown);
        db.expect(&sum(), Status::Hit);
        db.expect(&overdue(&sum()), Status::Miss);
    }
}
