//! `invalidate_on_write` and renewal see every way of writing a table and every way of reading one.

use std::fs;
use std::io::Write;

use stampede_tests::{Call, Cluster, SUPERUSER, Status};

use crate::changes::invalidation::CHANGE_T;
use crate::fixtures::*;
use crate::preloaded::*;

const PARTITIONS: &str = "
    CREATE TABLE p (id int, v int) PARTITION BY LIST (id);
    CREATE TABLE p1 PARTITION OF p FOR VALUES IN (1);
    CREATE TABLE rest PARTITION OF p DEFAULT PARTITION BY LIST (id);
    CREATE TABLE p2 PARTITION OF rest DEFAULT;
    INSERT INTO p TABLE t";

const PARENT_OF_T: &str = "
    CREATE TABLE parent (id int PRIMARY KEY);
    INSERT INTO parent VALUES (1), (2);
    ALTER TABLE t ADD FOREIGN KEY (id) REFERENCES parent ON DELETE CASCADE ON UPDATE SET NULL";

const BUMP_TRIGGER: &str = "
    CREATE TABLE inbox (n int);
    CREATE FUNCTION bump() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN UPDATE t SET v = v + 1; RETURN NEW; END'";

const PLPGSQL_TOTAL: &str =
    "CREATE FUNCTION total() RETURNS bigint LANGUAGE plpgsql AS 'BEGIN RETURN (SELECT sum(v) FROM t); END'";

/// Each case is a setup, a query and a write. The writer never uses the cache.
fn assert_writes_are_seen(cases: &[(&str, &str, &str)]) {
    let (cluster, mut db) = start_preloaded();
    let mut reader = cluster.connect_as("alice");
    for (number, (setup, query, write)) in cases.iter().enumerate() {
        let enter = enter_new_schema(&mut db, number, setup);
        reader.run(&enter);
        // Separate entries, so that neither call cleans up for the other.
        let [tracked, renewable] = ["tracked", "renewable"].map(|key| Call::new(&format!("{key} {number}"), query));
        let before = reader.fill_correct(&exact(&tracked));
        reader.fill(&renewable);

        connect_after(&cluster, SUPERUSER, &enter).run(write);

        let after = reader.call(&exact(&tracked));
        assert_eq!(after.value, reader.direct(&tracked), "{setup}; {query}; {write}");
        assert_ne!(after.value, before, "no effect: {write}");
        reader.expect(&exact(&tracked), Status::Hit);
        reader.expect_correct(&overdue(&renewable), Status::Miss);
    }
}

fn assert_writes_to_t_are_seen(cases: &[(&str, &str)]) {
    let query = "SELECT * FROM t ORDER BY id, v";
    assert_writes_are_seen(&cases.iter().map(|&(setup, write)| (setup, query, write)).collect::<Vec<_>>());
}

fn assert_reads_of_t_are_seen(cases: &[(&str, &str)]) {
    assert_writes_are_seen(&cases.iter().map(|&(setup, query)| (setup, query, CHANGE_T)).collect::<Vec<_>>());
}

#[test]
fn every_command_that_writes_counts() {
    assert_writes_to_t_are_seen(&[
        ("", "INSERT INTO t VALUES (3, 30)"),
        ("", CHANGE_T),
        ("", "DELETE FROM t WHERE id = 1"),
        ("", "MERGE INTO t USING (VALUES (1)) AS s (id) ON s.id = t.id WHEN MATCHED THEN DELETE"),
        ("", "MERGE INTO t USING (VALUES (3)) AS s (id) ON s.id = t.id WHEN NOT MATCHED THEN INSERT VALUES (3, 0)"),
        ("ALTER TABLE t ADD UNIQUE (id)", "INSERT INTO t VALUES (1, 0) ON CONFLICT (id) DO UPDATE SET v = 0"),
        ("ALTER TABLE t ADD UNIQUE (id)", "INSERT INTO t VALUES (3, 0) ON CONFLICT DO NOTHING"),
        ("", "TRUNCATE t"),
        ("", "EXPLAIN ANALYZE DELETE FROM t"),
        ("", "WITH gone AS (DELETE FROM t RETURNING id) SELECT count(*) FROM gone"),
        ("", "PREPARE wipe AS DELETE FROM t; EXECUTE wipe"),
        ("", "BEGIN; DECLARE c CURSOR FOR TABLE t FOR UPDATE; FETCH c; DELETE FROM t WHERE CURRENT OF c; COMMIT"),
        ("", "ALTER TABLE t ALTER v TYPE int USING v + 1"),
        ("ALTER TABLE t SET UNLOGGED", CHANGE_T),
    ]);
}

#[test]
fn copy_counts() {
    let (cluster, mut db) = start_preloaded();
    db.fill(&exact(&sum()));
    for (before, copy) in [("", "COPY t FROM STDIN"), ("TRUNCATE t", "COPY t FROM STDIN (FREEZE)")] {
        let mut writer = connect_after(&cluster, SUPERUSER, &format!("BEGIN; {before}"));
        let mut rows = writer.client.copy_in(copy).unwrap();
        rows.write_all(b"3\t5\n4\t6\n").unwrap();
        rows.finish().unwrap();
        writer.run("COMMIT");
        db.fill_correct(&exact(&sum()));
    }
}

#[test]
fn writes_made_on_a_statements_behalf_count() {
    let with_trigger = |definition| format!("{BUMP_TRIGGER}; {definition} FOR EACH ROW EXECUTE FUNCTION bump()");
    assert_writes_to_t_are_seen(&[
        (PARENT_OF_T, "DELETE FROM parent WHERE id = 1"),
        (PARENT_OF_T, "UPDATE parent SET id = 3 WHERE id = 1"),
        (PARENT_OF_T, "TRUNCATE parent CASCADE"),
        (&with_trigger("CREATE TRIGGER bump AFTER INSERT ON inbox"), "INSERT INTO inbox VALUES (1)"),
        (
            &with_trigger("CREATE CONSTRAINT TRIGGER bump AFTER INSERT ON inbox INITIALLY DEFERRED"),
            "INSERT INTO inbox VALUES (2)",
        ),
        (
            &with_trigger("CREATE VIEW front AS TABLE inbox; CREATE TRIGGER bump INSTEAD OF INSERT ON front"),
            "INSERT INTO front VALUES (3)",
        ),
        (
            "CREATE TABLE inbox (n int); CREATE RULE wipe AS ON INSERT TO inbox DO INSTEAD DELETE FROM t",
            "INSERT INTO inbox VALUES (4)",
        ),
        ("CREATE VIEW front AS TABLE t", "UPDATE front SET v = 0"),
        ("CREATE FUNCTION wipe() RETURNS void LANGUAGE sql AS 'DELETE FROM t'", "SELECT wipe()"),
        (
            "CREATE FUNCTION wipe() RETURNS void LANGUAGE sql AS 'DELETE FROM t'",
            "BEGIN; DECLARE c CURSOR WITH HOLD FOR SELECT wipe(); COMMIT",
        ),
        ("", "DO 'BEGIN DELETE FROM t; COMMIT; INSERT INTO t VALUES (1, 1); ROLLBACK; END'"),
    ]);
}

#[test]
fn a_write_counts_whatever_else_its_transaction_does() {
    let many_savepoints = format!("BEGIN; {} COMMIT", "SAVEPOINT a; INSERT INTO t VALUES (3, 3);".repeat(70));
    assert_writes_to_t_are_seen(&[
        ("", "BEGIN; SAVEPOINT a; SAVEPOINT b; DELETE FROM t; RELEASE a; COMMIT"),
        ("", "BEGIN; SAVEPOINT a; DELETE FROM t; SAVEPOINT b; COMMIT"),
        ("", "BEGIN; DELETE FROM t WHERE id = 1; SAVEPOINT a; TRUNCATE t; ROLLBACK TO a; COMMIT"),
        ("", "BEGIN; SAVEPOINT a; DELETE FROM t; ROLLBACK TO a; DELETE FROM t WHERE id = 1; COMMIT"),
        ("", "BEGIN; DELETE FROM t; COMMIT AND CHAIN; ROLLBACK"),
        ("", "BEGIN ISOLATION LEVEL SERIALIZABLE; DELETE FROM t; COMMIT"),
        ("", "BEGIN; DELETE FROM t; ANALYZE t; SELECT pg_stat_reset(), pg_stat_force_next_flush(); COMMIT"),
        ("", "SET synchronous_commit = off; SET session_replication_role = replica; DELETE FROM t"),
        ("", "SET pg_stampede.enabled = off; DELETE FROM t"),
        ("", &many_savepoints),
    ]);
}

#[test]
fn a_writer_with_track_counts_off_counts() {
    assert_writes_to_t_are_seen(&[
        ("", "SET track_counts = off; COMMIT; DELETE FROM t"),
        ("", "SET track_counts = off; COMMIT; BEGIN; DELETE FROM t; SET track_counts = on; COMMIT"),
        ("", "BEGIN; SET LOCAL track_counts = off; DELETE FROM t; COMMIT"),
        ("", "BEGIN; SET track_counts = off; TABLE t; SET track_counts = on; COMMIT; DELETE FROM t"),
        ("CREATE FUNCTION wipe() RETURNS void LANGUAGE sql SET track_counts = off AS 'DELETE FROM t'", "SELECT wipe()"),
    ]);

    let (cluster, mut db) = start_with(Cluster::builder().preload().setting("track_counts", "off"));
    db.fill(&exact(&sum()));
    cluster.connect().run(CHANGE_T);
    db.fill_correct(&exact(&sum()));
}

#[test]
fn partitions_children_and_materialized_views_count() {
    let child = "CREATE TABLE child () INHERITS (t); INSERT INTO child VALUES (3, 30)";
    let materialized =
        "CREATE MATERIALIZED VIEW m AS TABLE t; CREATE UNIQUE INDEX ON m (id); UPDATE t SET v = v + 1 WHERE id = 1";
    assert_writes_are_seen(&[
        (PARTITIONS, "SELECT sum(v) FROM p", "INSERT INTO p VALUES (7, 7)"),
        (PARTITIONS, "SELECT sum(v) FROM p", "UPDATE p2 SET v = 0"),
        (PARTITIONS, "SELECT sum(v) FROM p", "TRUNCATE p1"),
        (PARTITIONS, "SELECT sum(v) FROM p", "ALTER TABLE p DETACH PARTITION p1"),
        (PARTITIONS, "SELECT sum(v) FROM p", "UPDATE t SET id = 9; ALTER TABLE p ATTACH PARTITION t FOR VALUES IN (9)"),
        (PARTITIONS, "SELECT sum(v) FROM p2", "UPDATE p SET id = 5 WHERE id = 1"),
        (PARTITIONS, "SELECT sum(v) FROM p WHERE id = (SELECT 1)", "UPDATE p SET id = 5 WHERE id = 1"),
        (child, PLAIN_SUM, "UPDATE child SET v = 0"),
        (child, "SELECT sum(v) FROM child", "DELETE FROM t"),
        ("", PLAIN_SUM, "CREATE TABLE child () INHERITS (t); INSERT INTO child VALUES (3, 30)"),
        (materialized, "SELECT sum(v) FROM m", "REFRESH MATERIALIZED VIEW m"),
        (materialized, "SELECT sum(v) FROM m", "REFRESH MATERIALIZED VIEW CONCURRENTLY m"),
    ]);
}

#[test]
fn a_partition_attached_later_is_tracked_too() {
    let (cluster, mut db) = start_preloaded();
    db.run(&format!("{PARTITIONS}; CREATE TABLE late (id int, v int)"));
    let call = exact(&Call::new("partitioned", "SELECT sum(v) FROM p"));
    let old = db.fill(&call);
    let mut writer = connect_after(&cluster, SUPERUSER, "ALTER TABLE rest ATTACH PARTITION late FOR VALUES IN (9)");
    db.call_correct(&call);
    db.expect(&call, Status::Hit);
    writer.run("INSERT INTO late VALUES (9, 9)");
    assert_ne!(db.fill_correct(&call), old);
}

#[test]
fn a_table_counts_wherever_the_query_reads_it() {
    assert_reads_of_t_are_seen(&[
        ("CREATE VIEW a AS TABLE t; CREATE VIEW b WITH (security_barrier) AS TABLE a", "SELECT sum(v) FROM b"),
        ("", "SELECT (SELECT max(v) FROM t)"),
        ("", "SELECT 1 AS one WHERE EXISTS (SELECT FROM t WHERE v = 10)"),
        ("", "SELECT n FROM generate_series(1, 30) n LIMIT (SELECT min(v) FROM t)"),
        ("", "SELECT v FROM (VALUES (1)) AS k (id), LATERAL (SELECT v FROM t WHERE t.id = k.id) AS found"),
        ("", "WITH RECURSIVE r (n) AS (SELECT min(v) FROM t UNION SELECT n - 1 FROM r WHERE n > 8) TABLE r"),
        ("", "VALUES (0), ((SELECT min(v) FROM t))"),
        ("", "SELECT 10 AS v EXCEPT SELECT v FROM t"),
        (
            "CREATE TABLE docs AS SELECT 10 AS id;
             ALTER TABLE docs ENABLE ROW LEVEL SECURITY;
             CREATE POLICY listed ON docs USING (id IN (SELECT v FROM t))",
            "TABLE docs",
        ),
    ]);
}

#[test]
fn a_table_counts_whatever_function_reads_it() {
    let total = |definition| format!("CREATE FUNCTION total() RETURNS bigint {definition}");
    let plus_total = "CREATE FUNCTION plus(bigint, int) RETURNS bigint RETURN $1 + $2 + (SELECT sum(v) FROM t)";
    assert_reads_of_t_are_seen(&[
        (&total("LANGUAGE sql STABLE AS 'SELECT sum(v) FROM t'"), "SELECT total()"),
        (&total("LANGUAGE sql IMMUTABLE AS 'SELECT sum(v) FROM t'"), "SELECT total()"),
        (&total("BEGIN ATOMIC SELECT sum(v) FROM t; END"), "SELECT total()"),
        (PLPGSQL_TOTAL, "SELECT total()"),
        (&format!("{PLPGSQL_TOTAL}; ALTER FUNCTION total IMMUTABLE"), "SELECT total()"),
        (&format!("{PLPGSQL_TOTAL}; ALTER FUNCTION total SECURITY DEFINER"), "SELECT total()"),
        (&format!("{PLPGSQL_TOTAL}; CREATE VIEW totals AS SELECT total()"), "TABLE totals"),
        (
            &total(
                "LANGUAGE plpgsql AS $$ DECLARE n bigint;
                 BEGIN EXECUTE 'SELECT sum(v) FROM ' || 't' INTO n; RETURN n; END $$",
            ),
            "SELECT total()",
        ),
        (
            &total(
                "LANGUAGE plpgsql AS $$ BEGIN RAISE '%', (SELECT sum(v) FROM t);
                 EXCEPTION WHEN raise_exception THEN RETURN SQLERRM; END $$",
            ),
            "SELECT total()",
        ),
        (
            &format!("{PLPGSQL_TOTAL}; CREATE FUNCTION echo(n bigint DEFAULT total()) RETURNS bigint RETURN n"),
            "SELECT echo()",
        ),
        (
            &format!("{plus_total}; CREATE OPERATOR <+> (FUNCTION = plus, LEFTARG = bigint, RIGHTARG = int)"),
            "SELECT 1::bigint <+> 1 AS n",
        ),
        (
            &format!("{plus_total}; CREATE AGGREGATE pile(int) (SFUNC = plus, STYPE = bigint, INITCOND = 0)"),
            "SELECT pile(1)",
        ),
        ("", "SELECT query_to_xml('SELECT sum(v) FROM t', true, true, '')::text AS document"),
    ]);
}

#[test]
fn a_function_whose_plan_the_connection_has_cached_is_still_watched() {
    let (cluster, mut db) = start_preloaded();
    db.run(&format!("{PLPGSQL_TOTAL}; SELECT total() FROM generate_series(1, 10)"));
    let call = exact(&Call::new("total", "SELECT total()"));
    for _ in 0..3 {
        db.fill_correct(&call);
        cluster.connect().run(CHANGE_T);
    }
}

#[test]
fn a_nested_call_is_exact_when_the_outer_one_is() {
    let (cluster, mut db) = start_preloaded();
    for inner in [exact(&sum()), sum()] {
        db.run("SELECT cache_clear()");
        let outer = exact(&Call::new("outer", &format!("SELECT {} -> 0 -> 'sum' AS sum", inner.expression())));
        db.fill(&inner);
        assert_eq!(db.fill(&outer), db.direct(&sum()));
        cluster.connect().run(CHANGE_T);
        assert_eq!(db.expect(&outer, Status::Miss), db.direct(&sum()), "{inner:?}");
        db.expect(&outer, Status::Hit);
    }
}

#[test]
fn what_changes_no_row_of_its_tables_keeps_the_entry() {
    let (cluster, mut db) = start_preloaded();
    db.run("CREATE TABLE other (n int); CREATE TABLE child () INHERITS (t)");
    let call = exact(&Call::new("sum", "SELECT sum(v) FROM ONLY t"));
    db.fill(&call);
    let mut writer = cluster.connect();
    for harmless in [
        "BEGIN; DELETE FROM t; ROLLBACK",
        "BEGIN; TRUNCATE t; ROLLBACK",
        "BEGIN; SAVEPOINT a; DELETE FROM t; ROLLBACK TO a; INSERT INTO other VALUES (1); COMMIT",
        "BEGIN; SAVEPOINT a; SAVEPOINT b; DELETE FROM t; RELEASE b; ROLLBACK TO a; COMMIT",
        "DO 'BEGIN DELETE FROM t; RAISE division_by_zero; EXCEPTION WHEN division_by_zero THEN NULL; END'",
        "INSERT INTO other SELECT v FROM t",
        "INSERT INTO child VALUES (3, 30)",
        "TRUNCATE other",
        "UPDATE t SET v = 0 WHERE id = 99",
        "SELECT FROM t FOR UPDATE",
        "CREATE TEMP TABLE t AS TABLE t; DELETE FROM t; DROP TABLE t",
        "VACUUM ANALYZE t",
        "CREATE INDEX ON t (id)",
    ] {
        writer.run(harmless);
        assert_eq!(db.call_correct(&call).status, Status::Hit, "{harmless}");
    }
    writer.fails("UPDATE t SET v = 1 / (id - 2)", DIVISION_BY_ZERO);
    cluster.create_database("elsewhere", "").run(CREATE_T);
    db.expect_correct(&call, Status::Hit);
    assert_eq!(db.integer("SELECT count(*) FROM pg_trigger WHERE tgrelid = 't'::regclass"), 0);
}

#[test]
fn the_reader_chooses_exactness_whoever_stored_the_entry() {
    let (_cluster, mut db) = start_preloaded();
    let old = db.fill(&sum().with("stale_while_revalidate => '1 hour'"));
    db.expect(&exact(&sum()), Status::Hit);
    db.run(CHANGE_T);
    assert_eq!(db.expect(&sum(), Status::Hit), old);
    assert_eq!(db.peek(&exact(&sum())), None);
    let answer = db.call_correct(&exact(&sum()).with("stale_while_revalidate => '1 hour'"));
    assert!(answer.status == Status::Miss && answer.reason.contains("written"), "{answer:?}");

    db.run(&format!("INSERT INTO cache_rules (key_prefix, invalidate_on_write) VALUES ('su', true); {CHANGE_T}"));
    assert_eq!(db.expect(&sum().with("invalidate_on_write => false"), Status::Hit), answer.value);
    db.expect_correct(&sum(), Status::Miss);
}

#[test]
fn stale_if_error_does_not_bring_back_what_a_write_replaced() {
    let (_cluster, mut db) = start_preloaded();
    let call = exact(&Call::new("share", "SELECT sum(100 / v) FROM t")).with("stale_if_error => '1 hour'");
    db.fill(&call);
    db.run("UPDATE t SET v = 0");
    db.call_fails(&call, DIVISION_BY_ZERO);
}

#[test]
fn what_cannot_be_tracked_is_computed_each_time_with_a_reason() {
    let (cluster, mut db) = start_preloaded();
    let file = cluster.directory().join("numbers.csv");
    fs::write(&file, "0\n").unwrap();
    db.run(&format!(
        "CREATE EXTENSION file_fdw;
         CREATE EXTENSION pg_trgm;
         CREATE SERVER files FOREIGN DATA WRAPPER file_fdw;
         CREATE TABLE mixed (n int) PARTITION BY LIST (n);
         CREATE FOREIGN TABLE numbers PARTITION OF mixed DEFAULT SERVER files OPTIONS (filename '{}');
         CREATE FUNCTION number() RETURNS int LANGUAGE plpgsql AS 'BEGIN RETURN (TABLE numbers); END';
         CREATE SEQUENCE counter;
         CREATE VIEW compiled AS SELECT sum(v), show_limit() FROM t",
        file.display()
    ));
    let queries =
        ["TABLE numbers", "TABLE mixed", "SELECT number()", "SELECT last_value FROM counter", "TABLE compiled"];
    for (number, query) in (100..).zip(queries) {
        let call = Call::new("untracked", query);
        let old = db.fill_correct(&call);
        fs::write(&file, format!("{number}\n")).unwrap();
        db.run(&format!("SELECT setval('counter', {number}); {CHANGE_T}"));
        assert_ne!(db.call_correct(&exact(&call)).value, old, "{query}");
        let again = db.call_correct(&exact(&call));
        assert!(again.status != Status::Hit && again.reason.contains("cannot be tracked"), "{query}: {again:?}");
        db.expect(&overdue(&call), Status::Miss);
    }
}

#[test]
fn without_preloading_it_is_an_error_that_names_the_setting() {
    let (_cluster, mut db) = start();
    db.fill(&sum().with("invalidate_on_write => false"));
    db.run("INSERT INTO cache_rules (key_prefix, invalidate_on_write) VALUES ('unique', true)");
    for call in [exact(&sum()), unique()] {
        let failure = db.call_fails(&call, "55000");
        assert!(failure.report().message().contains("shared_preload_libraries"), "{failure:?}");
    }
}
