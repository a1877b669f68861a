//! A table with tracked columns, and the check that only some writes to it end an entry.

use stampede_tests::{Call, Cluster, ClusterBuilder, Session, Status};

use crate::fixtures::*;
use crate::preloaded::*;

/// Tenants 0 to 9 each have an order on the 15th of January, February and March.
pub const CREATE_ORDERS: &str = "
    CREATE TABLE orders (id int PRIMARY KEY, tenant int, at timestamptz, amount int);
    INSERT INTO orders SELECT n, n % 10, make_date(2025, 1 + n / 10, 15), n FROM generate_series(0, 29) n;
    GRANT SELECT ON orders TO PUBLIC";
pub const TRACK_ORDERS: &str = "SELECT public.cache_track('orders', 'tenant'), public.cache_track('orders', 'at')";

pub fn start_tracking() -> (Cluster, Session) {
    start_tracking_with(Cluster::builder())
}

pub fn start_tracking_with(builder: ClusterBuilder) -> (Cluster, Session) {
    let (cluster, mut db) = start_with(builder.preload().setting("max_prepared_transactions", "2"));
    db.run(&format!("{CREATE_ORDERS}; {TRACK_ORDERS}"));
    (cluster, db)
}

pub fn exact_query(query: &str) -> Call {
    exact(&Call::new("orders", query))
}

pub fn total_where(condition: &str) -> Call {
    exact_query(&format!("SELECT sum(amount) FROM orders WHERE {condition}"))
}

pub fn raise(tenant: i32) -> String {
    format!("UPDATE orders SET amount = amount + 1 WHERE tenant = {tenant}")
}

/// The call's entry must outlive the `unrelated` write and not the `related` one. It is a hit again afterwards.
#[track_caller]
pub fn assert_follows_with(reader: &mut Session, call: &Call, unrelated: &str, related: &str, write: impl Fn(&str)) {
    reader.call_correct(call);
    let old = reader.expect_correct(call, Status::Hit);
    write(unrelated);
    let answer = reader.call_correct(call);
    assert_eq!(answer.status, Status::Hit, "{call:?} gave {answer:?} after {unrelated}");
    write(related);
    assert_ne!(reader.fill_correct(call), old, "no effect on {call:?}: {related}");
}

#[track_caller]
pub fn assert_follows(cluster: &Cluster, reader: &mut Session, call: &Call, unrelated: &str, related: &str) {
    assert_follows_with(reader, call, unrelated, related, |sql| cluster.connect().run(sql));
}

/// The call must depend on the orders of tenant 1, and not on those of tenant 2.
#[track_caller]
pub fn assert_follows_first_tenant(cluster: &Cluster, reader: &mut Session, call: &Call) {
    assert_follows(cluster, reader, call, &raise(2), &raise(1));
}
