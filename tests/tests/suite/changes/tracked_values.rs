//! A query that selects by a tracked column depends only on the rows with those values or times.

use stampede_tests::{Call, Session, Status, wait_until};

use super::orders::*;
use crate::fixtures::*;
use crate::preloaded::*;
use crate::warm::upkeep::{keep_warm, peek};

#[test]
fn the_value_is_found_wherever_it_comes_from() {
    let (cluster, mut db) = start_tracking();
    db.run(
        "CREATE VIEW mine AS SELECT * FROM orders WHERE tenant = current_setting('app.tenant')::int;
         CREATE VIEW totals AS SELECT tenant, sum(amount) FROM orders GROUP BY tenant;
         CREATE FUNCTION inlined(int) RETURNS SETOF orders STABLE LANGUAGE sql
             AS 'SELECT * FROM orders WHERE tenant = $1';
         CREATE FUNCTION in_sql(int) RETURNS bigint STABLE RETURN (SELECT sum(amount) FROM orders WHERE tenant = $1);
         CREATE FUNCTION in_plpgsql(wanted int) RETURNS bigint STABLE LANGUAGE plpgsql
             AS 'BEGIN RETURN (SELECT sum(amount) FROM orders WHERE tenant = wanted); END';
         CREATE FUNCTION dynamic(wanted int) RETURNS SETOF int LANGUAGE plpgsql
             AS $$ BEGIN RETURN QUERY EXECUTE 'SELECT amount FROM orders WHERE tenant = $1' USING wanted; END $$;
         SET app.tenant = 1",
    );
    let inner = total_where("tenant = 1");
    for call in [
        inner.clone(),
        total_where("1::bigint = tenant AND amount >= 0"),
        total_where("tenant IN (1, 3)"),
        total_where("tenant = 3 OR tenant = 1 OR tenant IS NULL"),
        total_where("tenant = $1").with("params => 1"),
        total_where("tenant = ANY ($1)").with("params => ROW(ARRAY[1, 3])"),
        total_where("tenant = current_setting('app.tenant')::int"),
        total_where("tenant = (SELECT min(id) FROM t)"),
        exact_query("SELECT sum(amount) FROM mine"),
        exact_query("SELECT * FROM totals WHERE tenant = 1"),
        exact_query("SELECT sum(amount) FROM inlined(1)"),
        exact_query("SELECT in_sql(1)"),
        exact_query("SELECT in_plpgsql(3), sum(in_plpgsql(1)) FROM generate_series(1, 10)"),
        exact_query("SELECT sum(d) FROM dynamic(1) d"),
        exact_query("SELECT sum(amount) FROM t JOIN orders ON tenant = t.id WHERE t.id = 1"),
        exact_query("SELECT sum(amount) FROM t LEFT JOIN orders ON tenant = t.id WHERE t.id = 1"),
        exact_query(&inner.statement()),
    ] {
        db.run("SELECT cache_clear()");
        let direct = Call::new("", &call.query.replace("ANY ($1)", "ANY ('{1, 3}')").replace("$1", "1"));
        let old = db.fill(&call);
        cluster.connect().run(&raise(2));
        assert_eq!(db.expect(&call, Status::Hit), db.direct(&direct));
        cluster.connect().run(&raise(1));
        let new = db.fill(&call);
        assert_eq!(new, db.direct(&direct));
        assert_ne!(new, old, "{call:?}");
    }
}

#[test]
fn an_outer_call_takes_over_the_values_of_an_inner_hit() {
    let (cluster, mut db) = start_tracking();
    let inner = total_where("tenant = 1");
    db.fill_correct(&inner);
    assert_follows_first_tenant(&cluster, &mut db, &exact_query(&inner.statement()));
}

#[test]
fn a_policy_gives_each_tenant_its_own_rows_to_depend_on() {
    let (cluster, mut db) = start_tracking();
    db.run(
        "ALTER TABLE orders ENABLE ROW LEVEL SECURITY;
         CREATE POLICY own ON orders USING (tenant = current_setting('app.tenant')::int)",
    );
    for (own, other) in [(1, 2), (2, 1)] {
        let mut alice = connect_after(&cluster, "alice", &format!("SET app.tenant = {own}"));
        assert_follows(&cluster, &mut alice, &total_where("true"), &raise(other), &raise(own));
    }
}

#[test]
fn any_other_condition_depends_on_the_whole_table() {
    let (_cluster, mut db) = start_tracking();
    for condition in [
        "tenant <> 1",
        "tenant > 1",
        "tenant + 0 = 2",
        "tenant = id",
        "tenant = 1 OR amount > 0",
        "tenant NOT IN (1, 3)",
        "tenant = 1 AND amount < (SELECT max(amount) FROM orders)",
    ] {
        db.fill_correct(&total_where(condition));
        db.run(&raise(2));
        db.expect_correct(&total_where(condition), Status::Miss);
    }
}

#[test]
fn a_row_counts_for_the_value_it_leaves_and_the_one_it_gets_however_it_is_written() {
    let (cluster, mut db) = start_tracking();
    let file = cluster.directory().join("rows");
    let copy = format!("COPY (VALUES (10{{}}, {{}}, now(), 5)) TO '{0}'; COPY orders FROM '{0}'", file.display());
    for write in [
        "UPDATE orders SET tenant = 9 WHERE id = {}",
        "UPDATE orders SET tenant = {} WHERE id = {}",
        "UPDATE orders SET tenant = NULL WHERE id = {}",
        "DELETE FROM orders WHERE id = 1{}",
        "INSERT INTO orders VALUES (1{}, {}, now(), 5)",
        "INSERT INTO orders VALUES (2{}, 9) ON CONFLICT (id) DO UPDATE SET tenant = excluded.tenant",
        "MERGE INTO orders USING (VALUES (2{})) wanted (id) ON orders.id = wanted.id
         WHEN MATCHED THEN UPDATE SET tenant = {}",
        &copy,
        "BEGIN; SAVEPOINT a; DELETE FROM orders WHERE id = 9; ROLLBACK TO a; DELETE FROM orders WHERE id = 2{}; COMMIT",
        "SET session_replication_role = replica; UPDATE orders SET amount = amount + 1 WHERE tenant = {}",
    ] {
        let [related, unrelated] = ["1", "2"].map(|tenant| write.replace("{}", tenant));
        assert_follows(&cluster, &mut db, &total_where("tenant = 1"), &unrelated, &related);
    }
}

#[test]
fn a_write_whose_values_are_not_known_counts_for_every_value() {
    let (_cluster, mut db) = start_tracking();
    let call = total_where("tenant = 1");
    for (setup, write) in [
        ("", "INSERT INTO orders SELECT n, 5100 - n, NULL, 1 FROM generate_series(100, 5099) n"),
        ("ALTER TABLE orders DISABLE TRIGGER USER", &raise(1)),
        ("ALTER TABLE orders ENABLE TRIGGER USER", "TRUNCATE orders"),
    ] {
        db.run(setup);
        db.call_correct(&call);
        let old = db.expect(&call, Status::Hit);
        db.run(write);
        assert_ne!(db.expect_correct(&call, Status::Miss), old, "{write}");
    }
}

#[test]
fn each_kind_of_scan_tells_its_values() {
    let (cluster, mut db) = start_tracking();
    db.run("CREATE INDEX ON orders (amount, tenant); CREATE INDEX ON orders (tenant)");
    let parallel = "SET parallel_setup_cost = 0; SET parallel_tuple_cost = 0; SET min_parallel_table_scan_size = 0";
    for (node, disabled, source) in [
        ("Seq Scan", &["indexscan", "bitmapscan"][..], "orders WHERE tenant = 1"),
        ("Index Scan", &["seqscan", "bitmapscan", "indexonlyscan"], "orders WHERE tenant = 1"),
        ("Index Only Scan", &["seqscan", "bitmapscan"], "orders WHERE tenant IN (1, 3) AND amount > 0"),
        ("Bitmap Heap Scan", &["seqscan", "indexscan"], "orders WHERE tenant = 1 OR tenant = 3"),
        ("Sample Scan", &[], "orders TABLESAMPLE bernoulli (100) REPEATABLE (1) WHERE tenant = 1"),
        ("Tid Range Scan", &["seqscan", "indexscan", "bitmapscan"], "orders WHERE ctid < '(9,0)' AND tenant = 1"),
        ("Parallel Seq Scan", &["indexscan", "bitmapscan"], "orders WHERE tenant = 1"),
    ] {
        db.run("RESET ALL; SELECT cache_clear()");
        disabled.iter().for_each(|method| db.run(&format!("SET enable_{method} = off")));
        if node.starts_with("Parallel") {
            db.run(&format!("{parallel}; SET parallel_leader_participation = off"));
            db.run("INSERT INTO orders SELECT n, 9, NULL, n FROM generate_series(100, 5000) n; ANALYZE orders");
            db.run("ALTER TABLE orders SET (parallel_workers = 2)");
        } else if node == "Index Only Scan" {
            db.run("DROP INDEX orders_tenant_idx");
        }
        let call = exact_query(&format!("SELECT sum(amount) FROM {source}"));
        let plan = db.value(&format!("EXPLAIN {}", call.query));
        assert!(plan.contains(node), "no {node} in\n{plan}");
        assert_follows_first_tenant(&cluster, &mut db, &call);
    }
}

#[test]
fn a_closed_month_outlives_new_rows_but_not_a_late_one() {
    let (cluster, mut db) = start_tracking();
    let insert = |at: &str| format!("INSERT INTO orders SELECT max(id) + 1, 1, '{at}', 1 FROM orders");
    let february = "at >= '2025-02-01' AND at < '2025-03-01'";
    for (condition, outside, inside) in [
        (february, "now", "2025-02-20"),
        (february, "2025-03-01", "2025-02-28 23:59:59.999999"),
        (february, "2025-01-31 23:59:59.999999", "2025-02-01"),
        ("at BETWEEN date '2025-02-01' AND timestamp '2025-03-01'", "2025-03-01 01:00", "2025-03-01"),
        ("at >= '2025-03-01'", "2025-02-28", "infinity"),
        ("'2025-02-01' > at", "now", "-infinity"),
        ("at = '2025-02-15'", "2025-02-15 01:00", "2025-02-15"),
    ] {
        assert_follows(&cluster, &mut db, &total_where(condition), &insert(outside), &insert(inside));
    }
    let move_to_april = |id| format!("UPDATE orders SET at = '2025-04-01' WHERE id = {id}");
    assert_follows(&cluster, &mut db, &total_where(february), &move_to_april(1), &move_to_april(11));

    db.run("SET timezone = 'Asia/Tokyo'");
    let day = total_where("at >= date '2025-02-01' AND at < date '2025-02-02'");
    assert_follows(&cluster, &mut db, &day, &insert("2025-02-01 15:00+00"), &insert("2025-01-31 15:00+00"));
}

#[test]
fn a_plain_statement_and_a_renewal_go_by_values_too() {
    let (_cluster, mut db) = start_tracking();
    let query = "SELECT sum(amount) FROM orders WHERE tenant = 1";
    let renewable = Call::new("renewable", query);
    db.fill_correct(&renewable);
    db.run(CACHE_EVERYTHING);
    db.fill_unasked(query);
    for (tenant, status) in [(2, Status::Hit), (1, Status::Miss)] {
        db.run(&raise(tenant));
        assert_eq!(db.expect_plain(query, status), db.value(&format!("{query} /* cache: off */")));
        db.expect_correct(&overdue(&renewable), status);
    }
}

#[test]
fn a_warm_entry_is_computed_again_only_after_a_write_to_its_rows() {
    let (_cluster, mut db) = start_tracking();
    let call = total_where("tenant = 1");
    let count = |db: &mut Session, name| db.integer(&format!("SELECT {name} FROM cache_stats"));
    db.run(&keep_warm(&call.ttl("0.3 s")));
    wait_until("the entry is renewed", || count(&mut db, "revalidations") > 0);
    let computations = count(&mut db, "computations");
    db.run(&raise(2));
    let renewals = count(&mut db, "revalidations");
    wait_until("the entry is renewed twice more", || count(&mut db, "revalidations") > renewals + 1);
    assert_eq!(count(&mut db, "computations"), computations);

    // With a long lifetime, only the write can be the cause.
    db.run(&format!("{}; {}", keep_warm(&call), raise(1)));
    let new = db.direct(&call);
    wait_until("the entry is warm again", || peek(&mut db, &call).as_ref() == Some(&new));
}
