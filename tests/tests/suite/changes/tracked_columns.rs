//! `cache_track`, `cache_untrack` and `cache_tracked`, and what DDL does to a tracked column.

use stampede_tests::{SUPERUSER, Session, Status, quote, stdout_of};

use super::orders::*;
use crate::fixtures::*;

fn tracked(db: &mut Session) -> String {
    db.value("SELECT relation::text, column_name, grain FROM cache_tracked ORDER BY 1, 2")
}

#[test]
fn bad_arguments_are_refused_and_track_nothing() {
    let (_cluster, mut db) = start_tracking();
    db.run(
        "CREATE VIEW seen AS TABLE orders;
         CREATE MATERIALIZED VIEW stored AS TABLE orders;
         CREATE TEMP TABLE scratch (id int);
         CREATE TABLE shapes (document json, places point[])",
    );
    let before = tracked(&mut db);
    for (call, sqlstate) in [
        ("cache_track('seen', 'tenant')", "42809"),
        ("cache_track('stored', 'tenant')", "42809"),
        ("cache_track('orders_pkey', 'id')", "42809"),
        ("cache_track('scratch', 'id')", "0A000"),
        ("cache_track('absent', 'id')", "42P01"),
        ("cache_track(1::oid, 'id')", "42P01"),
        ("cache_track('pg_class', 'relname')", INSUFFICIENT_PRIVILEGE),
        ("cache_track(NULL, 'id')", "22004"),
        ("cache_track('orders', NULL)", "22004"),
        ("cache_track('orders', 'absent')", "42703"),
        ("cache_track('orders', '')", "42703"),
        ("cache_track('orders', 'ctid')", "42703"),
        ("cache_track('orders', 'id, amount')", "42703"),
        ("cache_track('shapes', 'document')", "42883"),
        ("cache_track('shapes', 'places')", "42883"),
        ("cache_track('orders', 'tenant', grain => '1 hour')", "22023"),
        ("cache_track('orders', 'at', grain => '0.5 s')", "22023"),
        ("cache_track('orders', 'at', grain => 0)", DATA_EXCEPTION_CLASS),
        ("cache_track('orders', 'at', grain => '-1 hour')", DATA_EXCEPTION_CLASS),
        ("cache_track('orders', 'at', grain => 'often')", DATA_EXCEPTION_CLASS),
        ("cache_untrack('seen')", "42809"),
        ("cache_untrack(NULL)", "22004"),
        ("cache_untrack('orders', 'absent')", "42703"),
    ] {
        db.fails(&format!("SELECT {call}"), sqlstate);
    }
    assert_eq!(tracked(&mut db), before);
}

#[test]
fn tracking_takes_the_tables_owner_with_the_manage_level() {
    let (cluster, mut db) = start_tracking();
    db.run("SELECT cache_untrack('orders'), cache_grant('bob', 'manage'); GRANT ALL ON orders TO bob");
    db.run("ALTER TABLE orders OWNER TO alice");
    for role in ["alice", "bob"] {
        for function in ["cache_track", "cache_untrack"] {
            cluster.connect_as(role).fails(&format!("SELECT {function}('orders', 'tenant')"), INSUFFICIENT_PRIVILEGE);
        }
    }
    db.run("SELECT cache_grant('alice', 'manage')");
    let mut alice = connect_after(&cluster, "alice", "SELECT cache_track('orders', 'tenant')");
    assert_eq!(tracked(&mut alice), "orders|tenant|NULL");

    db.run("CREATE ROLE clerk LOGIN; GRANT UPDATE ON orders TO clerk");
    let write = |sql: &str| cluster.connect_as("clerk").run(sql);
    assert_follows_with(&mut alice, &total_where("tenant = 1"), &raise(2), &raise(1), write);
    cluster.connect_as("clerk").fails("SELECT cache_note_write()", "");
    assert_eq!(alice.integer("SELECT cache_untrack('orders')"), 1);
}

#[test]
fn without_preloading_nothing_can_be_tracked_but_a_tracked_table_can_be_written_and_untracked() {
    let (mut cluster, _) = start_tracking();
    cluster.write_setting("shared_preload_libraries", "");
    cluster.restart();
    let mut db = cluster.connect();
    db.fails("SELECT cache_track('orders', 'id')", "55000");
    db.run(&raise(1));
    assert_eq!(db.integer("SELECT cache_untrack('orders')"), 2);
}

#[test]
fn a_name_is_taken_as_stored_or_as_written_in_sql() {
    let (_cluster, mut db) = start_tracking();
    db.run(r#"CREATE TABLE "Odd one" (low int, "Mixed" int, mixed int, "it's ""é"" \" int)"#);
    for (spelling, stored) in [
        ("low", "low"),
        (" LOW ", "low"),
        (r#""low""#, "low"),
        ("Mixed", "Mixed"),
        (r#""Mixed""#, "Mixed"),
        ("MIXED", "mixed"),
        (r#"it's "é" \"#, r#"it's "é" \"#),
        (r#""it's ""é"" \""#, r#"it's "é" \"#),
    ] {
        let arguments = format!(r#"'"Odd one"', {}"#, quote(spelling));
        db.run(&format!("SELECT cache_track({arguments})"));
        assert_eq!(db.value("SELECT column_name FROM cache_tracked WHERE relation <> 'orders'::regclass"), stored);
        assert_eq!(db.integer(&format!("SELECT cache_untrack({arguments})")), 1);
    }
}

#[test]
fn several_columns_are_tracked_and_untracked_each_by_itself() {
    let (cluster, mut db) = start_tracking();
    db.run(&format!("{TRACK_ORDERS}, cache_track('orders', 'id')"));
    assert_eq!(tracked(&mut db), "orders|at|01:00:00\norders|id|NULL\norders|tenant|NULL");
    let [by_tenant, by_id, by_time] = ["tenant = 1", "id = 11", "at < '2025-02-01'"].map(total_where);
    assert_follows_first_tenant(&cluster, &mut db, &by_tenant);
    assert_follows_first_tenant(&cluster, &mut db, &by_id);

    db.fill_correct(&by_time);
    db.run("SELECT cache_track('orders', 'at', grain => '1 day')");
    assert_eq!(db.value("SELECT grain FROM cache_tracked WHERE column_name = 'at'"), "24:00:00");
    db.run(&raise(1));
    db.fill_correct(&by_time);
    assert_follows(&cluster, &mut db, &by_time, "DELETE FROM orders WHERE id = 29", &raise(1));

    for removed in [1, 0] {
        assert_eq!(db.integer("SELECT cache_untrack('orders', 'tenant')"), removed);
    }
    db.run(&raise(1));
    db.fill_correct(&by_tenant);
    db.run(&raise(2));
    db.expect_correct(&by_tenant, Status::Miss);
    assert_follows_first_tenant(&cluster, &mut db, &by_id);
    assert_eq!(db.integer("SELECT cache_untrack('orders')"), 2);
    assert_eq!(tracked(&mut db), "");
}

#[test]
fn tracking_follows_a_column_that_is_renamed_or_retyped_and_ends_when_it_is_dropped() {
    let (cluster, mut db) = start_tracking();
    db.run("ALTER TABLE orders OWNER TO alice; GRANT CREATE ON SCHEMA public TO alice");
    let mut owner = cluster.connect_as("alice");
    owner.run("ALTER TABLE orders RENAME tenant TO customer; ALTER TABLE orders RENAME TO purchases");
    assert_eq!(tracked(&mut db), "purchases|at|01:00:00\npurchases|customer|NULL");
    owner.run("ALTER TABLE purchases ADD tenant int; ALTER TABLE purchases RENAME TO orders");

    let call = total_where("customer = '1'");
    let [related, unrelated] = [1, 2].map(|id| format!("UPDATE orders SET amount = amount + 1 WHERE id = {id}"));
    for new_type in ["int", "bigint", "text", "varchar"] {
        owner.run(&format!("ALTER TABLE orders ALTER customer TYPE {new_type}"));
        assert_follows(&cluster, &mut db, &call, &unrelated, &related);
    }

    // A type with no hash can still be written, and the other column is still of use.
    owner.run("ALTER TABLE orders ALTER customer TYPE json USING customer::json");
    let january = total_where("at < '2025-02-01'");
    assert_follows(&cluster, &mut db, &january, "DELETE FROM orders WHERE id = 29", &related);
    owner.run("ALTER TABLE orders DROP customer; ALTER TABLE orders ADD customer int");
    assert_eq!(tracked(&mut db), "orders|at|01:00:00");
    assert_follows(&cluster, &mut db, &january, "DELETE FROM orders WHERE id = 28", &related);
    owner.run("DROP TABLE orders");
    assert_eq!(tracked(&mut db), "");
}

#[test]
fn partitions_inherit_tracking_even_from_an_owner_who_may_not_track() {
    let (cluster, mut db) = start_tracking();
    db.run(
        "GRANT CREATE ON SCHEMA public TO alice;
         ALTER TABLE orders RENAME TO source;
         SELECT cache_untrack('source');
         SET ROLE alice;
         CREATE TABLE orders (LIKE source) PARTITION BY RANGE (id);
         CREATE TABLE first PARTITION OF orders FOR VALUES FROM (0) TO (10);
         RESET ROLE;
         SELECT cache_track('orders', 'tenant')",
    );
    cluster.connect_as("alice").run(
        "CREATE TABLE created PARTITION OF orders FOR VALUES FROM (10) TO (20);
         CREATE TABLE attached (amount int, at timestamptz, id int NOT NULL, tenant int);
         ALTER TABLE orders ATTACH PARTITION attached DEFAULT;
         INSERT INTO orders TABLE source;
         ALTER TABLE orders RENAME tenant TO customer;
         ALTER TABLE orders RENAME customer TO tenant",
    );
    assert_eq!(tracked(&mut db), "orders|tenant|NULL");
    for partition in ["first", "created", "attached"] {
        let [related, unrelated] = [1, 2].map(|tenant| raise(tenant).replace("orders", partition));
        assert_follows(&cluster, &mut db, &total_where("tenant = 1"), &unrelated, &related);
        let of_partition = exact_query(&format!("SELECT sum(amount) FROM {partition} WHERE tenant = 1"));
        assert_follows_first_tenant(&cluster, &mut db, &of_partition);
        db.fails(&format!("SELECT cache_untrack('{partition}')"), "2BP01");
    }
    db.run("ALTER TABLE orders DETACH PARTITION attached");
    assert_eq!(db.integer("SELECT cache_untrack('orders')"), 1);
    assert_eq!(db.integer("SELECT count(*) FROM cache_tracking_triggers"), 0);
}

#[test]
fn a_dump_carries_the_tracked_columns() {
    let (cluster, mut db) = start_tracking();
    db.run(
        "CREATE TABLE events (at date) PARTITION BY RANGE (at);
         CREATE TABLE all_events PARTITION OF events DEFAULT;
         SELECT cache_track('events', 'at', '7 days')",
    );
    db.run("CREATE DATABASE restored");
    let dump = cluster.directory().join("dump.sql");
    stdout_of(cluster.command("pg_dump").arg("--file").arg(&dump));
    stdout_of(cluster.psql().args(["--dbname=restored", "--file"]).arg(&dump));

    let connect = || cluster.connect_to("restored", SUPERUSER);
    assert_eq!(tracked(&mut connect()), "events|at|168:00:00\norders|at|01:00:00\norders|tenant|NULL");
    assert_follows_with(&mut connect(), &total_where("tenant = 1"), &raise(2), &raise(1), |sql| connect().run(sql));
}
