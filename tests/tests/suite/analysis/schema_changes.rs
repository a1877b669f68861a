//! DDL that can change an answer ends its entry; other DDL does not.

use stampede_tests::{Call, SUPERUSER, Status};

use crate::fixtures::*;
use crate::preloaded::start_preloaded;

const CHECK_VIOLATION: &str = "23514";

/// Changes that share a setup and a query.
fn changes_to(setup: &'static str, query: &'static str, changes: &[&'static str]) -> Vec<Change> {
    let with_change = |&change| Change { setup, query, change };
    changes.iter().map(with_change).collect()
}

#[test]
fn a_changed_table_is_read_afresh() {
    assert_changes_are_seen(&changes_to(
        "",
        "TABLE t",
        &[
            "DROP TABLE t",
            "DROP TABLE t; CREATE TABLE t AS SELECT 7 AS v; GRANT SELECT ON t TO alice",
            "ALTER TABLE t RENAME TO old; CREATE TABLE t (LIKE old); GRANT SELECT ON t TO alice",
            "CREATE SCHEMA archive; ALTER TABLE t SET SCHEMA archive",
            "ALTER TABLE t ADD COLUMN w int DEFAULT 5",
            "ALTER TABLE t DROP COLUMN v",
            "ALTER TABLE t RENAME COLUMN v TO w",
            "ALTER TABLE t ALTER COLUMN v TYPE text",
            "ALTER TABLE t ALTER COLUMN v TYPE int USING v + 1",
            "ALTER SCHEMA this_schema RENAME TO elsewhere",
            "TRUNCATE t",
            "CREATE TABLE child () INHERITS (t); INSERT INTO child VALUES (3, 30)",
        ],
    ));
}

#[test]
fn a_changed_view_is_read_afresh() {
    let views = changes_to(
        "CREATE VIEW inner_view AS SELECT v FROM t;
         CREATE VIEW outer_view AS SELECT sum(v) FROM inner_view;
         GRANT SELECT ON outer_view TO alice",
        "SELECT (TABLE outer_view)",
        &[
            "CREATE OR REPLACE VIEW outer_view AS SELECT count(*) AS sum FROM inner_view",
            "CREATE OR REPLACE VIEW inner_view AS SELECT id AS v FROM t",
            "TRUNCATE t",
        ],
    );
    let materialized_views = changes_to(
        "CREATE MATERIALIZED VIEW m AS TABLE t;
         CREATE UNIQUE INDEX ON m (id);
         GRANT SELECT ON m TO alice;
         UPDATE t SET v = v + 1",
        "SELECT sum(v) FROM m",
        &["REFRESH MATERIALIZED VIEW m", "REFRESH MATERIALIZED VIEW m WITH NO DATA"],
    );
    assert_changes_are_seen(&[views, materialized_views].concat());
}

#[test]
fn changed_partitions_are_read_afresh() {
    assert_changes_are_seen(&changes_to(
        "CREATE TABLE parts (id int, v int) PARTITION BY RANGE (id);
         CREATE TABLE low PARTITION OF parts FOR VALUES FROM (0) TO (10) PARTITION BY LIST (id);
         CREATE TABLE leaf PARTITION OF low FOR VALUES IN (3);
         INSERT INTO parts VALUES (3, 300);
         GRANT SELECT ON parts TO alice",
        "SELECT sum(v) FROM parts",
        &[
            "UPDATE t SET id = 99; ALTER TABLE parts ATTACH PARTITION t DEFAULT",
            "ALTER TABLE low ATTACH PARTITION t FOR VALUES IN (1, 2)",
            "ALTER TABLE low DETACH PARTITION leaf",
            "ALTER TABLE parts DETACH PARTITION low CONCURRENTLY",
            "DROP TABLE leaf",
            "TRUNCATE leaf",
        ],
    ));
}

#[test]
fn a_changed_function_is_run_afresh() {
    const FUNCTIONS: &str = "
        CREATE FUNCTION leaf() RETURNS int IMMUTABLE RETURN 1;
        CREATE FUNCTION by_sql() RETURNS bigint LANGUAGE sql AS 'SELECT leaf() + sum(v) FROM t';
        CREATE FUNCTION by_plpgsql() RETURNS bigint LANGUAGE plpgsql
            AS $$ BEGIN RETURN leaf() + (SELECT sum(v) FROM t); END $$;
        CREATE FUNCTION by_execute() RETURNS bigint LANGUAGE plpgsql
            AS $$ DECLARE n bigint; BEGIN EXECUTE 'SELECT by_sql()' INTO n; RETURN n; END $$;
        CREATE FUNCTION by_expression() RETURNS bigint LANGUAGE plpgsql
            AS $$ BEGIN RETURN leaf() + by_sql(); END $$";
    let changes = [
        "CREATE OR REPLACE FUNCTION leaf() RETURNS int IMMUTABLE RETURN 2",
        "DROP FUNCTION leaf",
        "ALTER TABLE t ALTER COLUMN v TYPE int USING 0",
    ];
    let queries = ["SELECT by_sql()", "SELECT by_plpgsql()", "SELECT by_execute()", "SELECT by_expression()"];
    assert_changes_are_seen(&queries.map(|query| changes_to(FUNCTIONS, query, &changes)).concat());
}

#[test]
fn a_changed_type_operator_or_cast_is_used_afresh() {
    assert_changes_are_seen(&[
        Change {
            setup: "CREATE TYPE mood AS ENUM ('calm'); ALTER TABLE t ADD mood mood DEFAULT 'calm'",
            query: "SELECT mood FROM t",
            change: "ALTER TYPE mood RENAME VALUE 'calm' TO 'still'",
        },
        Change {
            setup: "CREATE TYPE mood AS ENUM ('calm')",
            query: "SELECT enum_range(NULL::mood)",
            change: "ALTER TYPE mood ADD VALUE 'wild'",
        },
        Change {
            setup: "CREATE TYPE pair AS (a int, b int); ALTER TABLE t ADD p pair[] DEFAULT '{\"(1,2)\"}'",
            query: "SELECT p FROM t",
            change: "ALTER TYPE pair RENAME ATTRIBUTE a TO first",
        },
        Change {
            setup: "CREATE DOMAIN small AS int",
            query: "SELECT v::small FROM t",
            change: "ALTER DOMAIN small ADD CHECK (VALUE < 5)",
        },
        Change {
            setup: "CREATE OPERATOR <+> (FUNCTION = int4pl, LEFTARG = int, RIGHTARG = int)",
            query: "SELECT id <+> v AS n FROM t",
            change: "DROP OPERATOR <+> (int, int);
                     CREATE OPERATOR <+> (FUNCTION = int4mi, LEFTARG = int, RIGHTARG = int)",
        },
        Change {
            setup: "CREATE FUNCTION step(a int, b int) RETURNS int STRICT RETURN a + b;
                    CREATE AGGREGATE fold(int) (SFUNC = step, STYPE = int)",
            query: "SELECT fold(v) FROM t",
            change: "CREATE OR REPLACE FUNCTION step(a int, b int) RETURNS int STRICT RETURN a * b",
        },
        Change {
            setup: "CREATE TYPE mood AS ENUM ('calm');
                    CREATE FUNCTION shout(mood) RETURNS text RETURN 'CALM'::text",
            query: "SELECT 'calm'::mood::text",
            change: "CREATE CAST (mood AS text) WITH FUNCTION shout",
        },
    ]);
}

#[test]
fn a_new_object_that_takes_over_a_name_is_used_at_once() {
    assert_changes_are_seen(&[
        Change {
            setup: "",
            query: "SELECT sum(v) FROM t",
            change: "CREATE TABLE earlier.t AS SELECT 7 AS v; GRANT SELECT ON earlier.t TO alice",
        },
        Change {
            setup: "CREATE FUNCTION f(numeric) RETURNS text RETURN 'numeric'",
            query: "SELECT f(1)",
            change: "CREATE FUNCTION f(int) RETURNS text RETURN 'int'",
        },
        Change {
            setup: "CREATE FUNCTION total() RETURNS bigint LANGUAGE plpgsql AS $$
                    DECLARE n bigint; BEGIN EXECUTE 'SELECT sum(v) FROM t' INTO n; RETURN n; END $$",
            query: "SELECT total()",
            change: "CREATE VIEW earlier.t AS SELECT 7 AS v; GRANT SELECT ON earlier.t TO alice",
        },
    ]);
}

#[test]
fn a_query_on_a_catalog_is_cached_until_the_catalog_changes() {
    let (cluster, mut db) = start();
    let mut alice = cluster.connect_as("alice");
    let tables = Call::new("tables", "SELECT count(*) FROM pg_class WHERE relkind = 'r'");
    let before = alice.fill_correct(&tables);
    db.run("CREATE TABLE another ()");
    assert_ne!(alice.call_correct(&tables).value, before);
}

#[test]
fn maintenance_and_ddl_on_other_objects_keep_entries() {
    let (cluster, mut migrator, _probe) = start_probed();
    let mut alice = cluster.connect_as("alice");
    let calls = ["SELECT sum(v), gen_random_uuid() FROM t", "SELECT sum(v), gen_random_uuid(), probe() FROM t"]
        .map(|query| Call::new("kept", query));
    let values = calls.each_ref().map(|call| alice.fill(call));
    for statement in [
        "ANALYZE t",
        "VACUUM t",
        "VACUUM (FREEZE, ANALYZE)",
        "CREATE INDEX ON t (id)",
        "CREATE INDEX CONCURRENTLY ON t (v)",
        "COMMENT ON TABLE t IS 'numbers'",
        "CREATE TABLE other (v int PRIMARY KEY)",
        "GRANT SELECT ON other TO alice",
        "ALTER TABLE other ADD COLUMN w text",
        "DROP TABLE other",
        "CREATE TEMP TABLE t (v int)",
        "CREATE FUNCTION unrelated() RETURNS int RETURN 1",
        "CREATE TYPE unrelated AS ENUM ('a')",
        "CREATE SCHEMA unrelated",
        "CREATE ROLE unrelated",
    ] {
        migrator.run(statement);
        for (call, value) in calls.iter().zip(&values) {
            for reader in [&mut alice, &mut cluster.connect_as("alice")] {
                assert_eq!(&reader.call(call).value, value, "{statement}: {call:?}");
            }
        }
    }
}

#[test]
fn a_computation_that_began_before_a_change_is_not_served_after_it() {
    let (cluster, mut db, probe) = start_probed();
    let define = |version| {
        format!(
            "CREATE OR REPLACE FUNCTION version_number() RETURNS int LANGUAGE plpgsql
             AS $$ BEGIN RETURN {version}; END $$"
        )
    };
    db.run(&define(1));
    let call = Call::new("version", "SELECT version_number(), probe()");
    let (gate, leader) = hold_computation(&cluster, &probe, cluster.connect(), &call);
    db.run(&define(2));
    let latecomer = cluster.connect().start_call(&call);
    let latecomer = latecomer.wait_until_blocked(&mut db);
    gate.open();

    let (old, new) = (leader.finish().value, db.direct(&call));
    assert_ne!(old, new);
    assert_eq!(latecomer.finish().value, new);
    db.call_correct(&call);
    db.expect_correct(&call, Status::Hit);
}

#[test]
fn a_query_that_mentions_one_object_by_name_outlives_ddl_on_others() {
    let (cluster, mut db) = start_preloaded();
    db.run(
        "CREATE FUNCTION is_int(x anyelement) RETURNS boolean STABLE LANGUAGE plpgsql
             AS $$ BEGIN RETURN pg_typeof(x) = 'int'::regtype; END $$",
    );
    let calls = [
        "SELECT json_build_object('rows', count(*), 'size', pg_relation_size('t')) FROM t",
        "SELECT json_agg(v) FROM t WHERE tableoid = 't'::regclass",
        "SELECT is_int(id) FROM t",
    ]
    .map(|query| Call::new("named", query));
    let mut reader = cluster.connect();
    calls.iter().for_each(|call| _ = reader.fill_correct(call));
    for change in ["CREATE TEMP TABLE scratch (n int)", "CREATE TABLE other (n int)", "CREATE INDEX ON t (v)"] {
        db.run(change);
        calls.iter().for_each(|call| _ = reader.expect_correct(call, Status::Hit));
    }
    reader.run("CREATE TEMP TABLE own (n int)");
    calls.iter().for_each(|call| _ = reader.expect_correct(call, Status::Hit));
}

#[test]
fn a_table_that_is_named_like_a_functions_variable_is_no_dependency() {
    let (_cluster, mut db) = start_preloaded();
    db.run(
        "CREATE TABLE total (n int);
         CREATE FUNCTION counted() RETURNS int STABLE LANGUAGE plpgsql
             AS 'DECLARE total int; result int; BEGIN SELECT count(*) INTO total FROM t; RETURN total; END'",
    );
    let call = Call::new("counted", "SELECT counted()");
    db.fill_correct(&call);
    for change in ["ALTER TABLE total ADD m int", "CREATE TEMP TABLE result (n int)"] {
        db.run(change);
        db.expect_correct(&call, Status::Hit);
    }
}

#[test]
fn dropping_the_key_that_a_functions_grouping_relies_on_is_seen() {
    assert_changes_are_seen(&[Change {
        setup: "ALTER TABLE t ADD PRIMARY KEY (id);
                CREATE FUNCTION grouped() RETURNS int STABLE LANGUAGE plpgsql
                    AS 'BEGIN RETURN (SELECT v FROM t WHERE id = 1 GROUP BY id); END'",
        query: "SELECT grouped()",
        change: "ALTER TABLE t DROP CONSTRAINT t_pkey",
    }]);
}

/// PostgreSQL keeps a domain's checks for each connection, with their functions inlined.
#[test]
fn a_connection_with_an_outdated_domain_check_stores_nothing_for_others() {
    for (cluster, mut db) in [start(), start_preloaded()] {
        let define =
            |body| format!("CREATE OR REPLACE FUNCTION ok(x int) RETURNS bool IMMUTABLE LANGUAGE sql AS '{body}'");
        db.run(&format!("{}; CREATE DOMAIN d AS int CHECK (ok(VALUE))", define("SELECT x > 0")));
        let call = Call::new("checked", "SELECT 1::d AS y");
        let statement = format!("SELECT cache_json({})", call.arguments());
        let mut veteran = connect_after(&cluster, SUPERUSER, "SELECT 1::d");
        db.fill_correct(&call);

        db.run(&define("SELECT x > 5"));
        // Whether the veteran itself still passes the check is up to PostgreSQL.
        _ = outcome(&mut veteran, &statement);
        let mut newcomer = cluster.connect();
        newcomer.fails(&call.query, CHECK_VIOLATION);
        newcomer.fails(&statement, CHECK_VIOLATION);
    }
}
