//! With no declaration, a query depends only on the partitions that it does not prune.

use stampede_tests::{Cluster, Session, Status};

use super::orders::*;
use crate::fixtures::*;

fn start_partitioned(partitions: usize) -> (Cluster, Session) {
    let (cluster, mut db) = start_with(Cluster::builder().preload().setting("max_locks_per_transaction", "256"));
    db.run(&format!(
        "CREATE TABLE orders (tenant int, amount int) PARTITION BY LIST (tenant);
         DO $$ BEGIN FOR n IN 1..{partitions} LOOP
             EXECUTE format('CREATE TABLE orders_%s PARTITION OF orders FOR VALUES IN (%1$s)', n);
         END LOOP; END $$;
         INSERT INTO orders SELECT n, n FROM generate_series(1, {partitions}) n"
    ));
    (cluster, db)
}

#[test]
fn partitions_pruned_by_the_planner_or_the_executor_do_not_count() {
    let (cluster, mut db) = start_partitioned(4);
    db.run(
        "CREATE FUNCTION total(wanted int) RETURNS bigint STABLE LANGUAGE plpgsql
             SET plan_cache_mode = force_generic_plan
             AS 'BEGIN RETURN (SELECT sum(amount) FROM orders WHERE tenant = wanted); END';
         SET app.tenant = 1",
    );
    for call in [
        total_where("tenant = 1"),
        total_where("tenant <> 2"),
        total_where("tenant = current_setting('app.tenant')::int"),
        total_where("tenant = (SELECT min(id) FROM t)"),
        exact_query("SELECT (SELECT sum(amount) FROM orders WHERE tenant = t.id) FROM t WHERE v = 10"),
        exact_query("SELECT total(1)"),
    ] {
        assert_follows_first_tenant(&cluster, &mut db, &call);
    }
}

#[test]
fn a_row_that_moves_in_a_new_partition_and_a_new_choice_all_count() {
    let (cluster, mut db) = start_partitioned(4);
    let move_to = |tenant| format!("UPDATE orders SET tenant = {tenant} WHERE amount = 4");
    assert_follows(&cluster, &mut db, &total_where("tenant = 1"), &move_to(2), &move_to(1));

    let chosen = total_where("tenant = (SELECT min(id) FROM t)");
    assert_follows(&cluster, &mut db, &chosen, &raise(2), "DELETE FROM t WHERE id = 1");
    assert_follows(&cluster, &mut db, &chosen, &raise(1), &raise(2));

    db.run("CREATE TABLE late AS SELECT 5 AS tenant, 5 AS amount");
    let attach = "ALTER TABLE orders ATTACH PARTITION late DEFAULT";
    assert_follows(&cluster, &mut db, &total_where("tenant = 5"), &raise(1), attach);
}

#[test]
fn writes_to_thousands_of_other_partitions_keep_the_hit() {
    let (cluster, mut db) = start_partitioned(2000);
    let all_others = "UPDATE orders SET amount = amount + 1 WHERE tenant > 1";
    db.run("SET app.tenant = 1");
    let calls = ["tenant = 1", "tenant = current_setting('app.tenant')::int", "tenant = (SELECT 1)"].map(total_where);
    let old = calls.each_ref().map(|call| db.fill_correct(call));
    cluster.connect().run(all_others);
    for (call, old) in calls.iter().zip(old) {
        assert_eq!(db.expect_correct(call, Status::Hit), old);
    }
    db.run("UPDATE orders SET amount = amount + 1");
    for call in &calls {
        db.expect_correct(call, Status::Miss);
    }
}
