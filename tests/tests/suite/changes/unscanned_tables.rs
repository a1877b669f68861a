//! What a result depends on although no scan shows it, and what finding the keys of a scan must not do.

use stampede_tests::{Call, Cluster, SUPERUSER, Status};

use super::orders::*;
use crate::fixtures::*;
use crate::preloaded::*;

#[test]
fn a_table_that_the_planner_left_out_counts_once_its_reason_is_gone() {
    let cases = [
        (
            "CREATE TABLE a (id int CONSTRAINT only_one UNIQUE); INSERT INTO a VALUES (1)",
            "SELECT count(*) FROM t LEFT JOIN a USING (id)",
            "ALTER TABLE a DROP CONSTRAINT only_one",
            "INSERT INTO a VALUES (1)",
        ),
        (
            "CREATE TABLE b (id int PRIMARY KEY) PARTITION BY HASH (id);
             CREATE TABLE b0 PARTITION OF b FOR VALUES WITH (MODULUS 1, REMAINDER 0); INSERT INTO b VALUES (1)",
            "SELECT count(*) FROM t LEFT JOIN b USING (id)",
            "ALTER TABLE b DROP CONSTRAINT b_pkey",
            "INSERT INTO b VALUES (1)",
        ),
        (
            "",
            "SELECT count(*) FROM orders mine LEFT JOIN orders other USING (id) WHERE mine.tenant = 1",
            "ALTER TABLE orders DROP CONSTRAINT orders_pkey",
            "INSERT INTO orders (id, tenant) VALUES (1, 2)",
        ),
        (
            "CREATE TABLE c (k int) PARTITION BY LIST (k); CREATE TABLE c1 PARTITION OF c FOR VALUES IN (1);
             CREATE TABLE rest PARTITION OF c DEFAULT PARTITION BY LIST (k); CREATE TABLE last PARTITION OF rest DEFAULT",
            "SELECT count(*) FROM rest WHERE k = 1",
            "DROP TABLE c1",
            "INSERT INTO c VALUES (1)",
        ),
        (
            "CREATE TABLE d (k int); CREATE TABLE small (CONSTRAINT is_small CHECK (k < 10)) INHERITS (d)",
            "SELECT count(*) FROM d WHERE k = 15",
            "ALTER TABLE small DROP CONSTRAINT is_small",
            "INSERT INTO small VALUES (15)",
        ),
        (
            "CREATE FUNCTION top() RETURNS int IMMUTABLE LANGUAGE sql AS 'SELECT 10';
             CREATE TABLE e (k int CHECK (k < top())); SELECT cache_track('e', 'k'); SET constraint_exclusion = on",
            "SELECT (SELECT count(*) FROM e WHERE k = 1) + (SELECT count(*) FROM e WHERE k = 15) AS n",
            "CREATE OR REPLACE FUNCTION top() RETURNS int IMMUTABLE LANGUAGE sql AS 'SELECT 20'",
            "INSERT INTO e VALUES (15)",
        ),
    ];
    let (cluster, mut db) = start_tracking();
    for (setup, query, change, write) in cases {
        db.run(setup);
        let call = exact_query(query);
        let old = db.fill_correct(&call);
        cluster.connect().run(change);
        cluster.connect().run(write);
        assert_ne!(db.call_correct(&call).value, old, "no effect on {query}");
    }
}

#[test]
fn conditions_that_the_planner_rewrites_or_drops_still_select_keys() {
    let (cluster, mut db) = start_tracking();
    db.run(
        "ALTER TABLE orders ADD is_first boolean; UPDATE orders SET is_first = tenant = 1;
         SELECT cache_track('orders', 'is_first');
         CREATE FUNCTION tenant_or_first() RETURNS int STABLE LANGUAGE plpgsql
             AS $$ BEGIN RETURN current_setting('app.tenant'); EXCEPTION WHEN undefined_object THEN RETURN 1; END $$",
    );
    for condition in ["is_first", "is_first = true", "tenant = tenant_or_first()"] {
        assert_follows_first_tenant(&cluster, &mut db, &total_where(condition));
    }
    assert_follows(&cluster, &mut db, &total_where("is_first = false"), &raise(1), &raise(2));
    db.run("CREATE INDEX ON orders (id) WHERE tenant = 1; SET enable_seqscan = off; SET enable_bitmapscan = off");
    assert_follows_first_tenant(&cluster, &mut db, &total_where("tenant = 1"));
}

#[test]
fn a_parallel_plan_counts_only_its_functions_tables_whole() {
    let (cluster, mut db) = start_tracking();
    db.run(
        "CREATE FUNCTION first_id() RETURNS int STABLE PARALLEL SAFE LANGUAGE sql AS 'SELECT min(id) FROM t';
         SET parallel_setup_cost = 0; SET parallel_tuple_cost = 0; SET min_parallel_table_scan_size = 0",
    );
    let call = total_where("tenant = first_id()");
    assert_follows_first_tenant(&cluster, &mut db, &call);
    assert_follows(&cluster, &mut db, &call, &raise(3), "DELETE FROM t WHERE id = 1");
}

#[test]
fn a_name_compared_under_a_nondeterministic_collation_selects_no_key() {
    let (cluster, mut db) = start_preloaded();
    db.run(
        "CREATE COLLATION any_case (provider = icu, locale = 'und-u-ks-level2', deterministic = false);
         CREATE TABLE members (login text COLLATE any_case); INSERT INTO members VALUES ('alice');
         SELECT cache_track('members', 'login'); GRANT SELECT ON members TO alice;
         ALTER TABLE t ENABLE ROW LEVEL SECURITY;
         CREATE POLICY members_only ON t USING (EXISTS (SELECT FROM members WHERE login = current_user COLLATE any_case))",
    );
    let mut alice = cluster.connect_as("alice");
    let old = alice.fill_correct(&sum());
    db.run("DELETE FROM members");
    assert_ne!(alice.call_correct(&sum()).value, old);
}

#[test]
fn a_range_is_not_read_in_a_time_zone_that_was_set_after_the_scan() {
    let (_cluster, mut db) = start_tracking();
    db.run(
        "SET timezone = 'UTC';
         CREATE FUNCTION in_new_york(n bigint) RETURNS bigint LANGUAGE plpgsql
             AS $$ BEGIN SET LOCAL timezone = 'America/New_York'; RETURN n; END $$",
    );
    let call = exact_query("SELECT in_new_york(count(*)) FROM orders WHERE at >= date '2025-06-02'");
    let old = db.fill_correct(&call);
    db.run("INSERT INTO orders (id, at) VALUES (100, '2025-06-02 01:00+00')");
    assert_ne!(db.call_correct(&call).value, old);
}

#[test]
fn a_function_that_the_query_never_reached_is_not_run_to_find_keys() {
    let (_cluster, mut db) = start_tracking();
    db.run(
        "CREATE SEQUENCE calls; SET plan_cache_mode = force_generic_plan;
         CREATE FUNCTION counted(n int) RETURNS int STABLE LANGUAGE plpgsql AS $$ BEGIN PERFORM nextval('calls'); RETURN n; END $$;
         CREATE FUNCTION refunds(n int) RETURNS bigint STABLE LANGUAGE sql
             AS 'SELECT count(*) FROM orders WHERE amount < 0 AND tenant = counted(n)'",
    );
    let query = "SELECT sum(refunds(id)) FROM t";
    db.fill_correct(&Call::new("refunds", query));
    db.run(&format!("{query} /* cache: ttl=1h */"));
    assert!(!db.holds("SELECT is_called FROM calls"));
}

#[test]
fn a_write_to_a_tracked_unlogged_table_waits_for_no_standby() {
    let settings =
        Cluster::builder().setting("synchronous_standby_names", "absent").setting("synchronous_commit", "local");
    let (cluster, mut db) = start_tracking_with(settings);
    db.run("ALTER TABLE orders SET UNLOGGED");
    let call = total_where("tenant = 1");
    assert_follows_with(&mut db, &call, &raise(2), &raise(1), |write| {
        let mut writer = connect_after(&cluster, SUPERUSER, "SELECT count(*) FROM orders");
        // Reading the catalogs for the first time may prune them, which is logged.
        writer.run(&format!("BEGIN; {write}; ROLLBACK; SET synchronous_commit = on"));
        writer.start(write).finish();
    });
}

#[test]
fn a_column_with_rows_in_it_is_not_tracked() {
    let (_cluster, mut db) = start_tracking();
    db.run("CREATE TYPE pair AS (a int, b int); ALTER TABLE orders ADD one pair, ADD many pair[]");
    for column in ["one", "many"] {
        db.fails(&format!("SELECT cache_track('orders', '{column}')"), "0A000");
    }
    db.run("ALTER TABLE orders ALTER tenant TYPE pair USING ROW(tenant, 0)");
    db.run("INSERT INTO orders (id, tenant) VALUES (100, ROW(1, 0)); ALTER TYPE pair ADD ATTRIBUTE c json");
    let call = total_where("true");
    db.fill_correct(&call);
    db.run("INSERT INTO orders (id, tenant, amount) VALUES (101, ROW(1, 0, NULL), 1)");
    db.expect_correct(&call, Status::Miss);
}
