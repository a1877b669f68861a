//! One statement that says the same thing many times, as a row trigger or a join does.

use stampede_tests::{Cluster, Status};

use crate::fixtures::*;

#[test]
fn a_repeated_invalidation_is_logged_once() {
    let (_cluster, mut db) = start();
    db.fill(&sum());
    db.run("SELECT cache_invalidate(relation => 't') FROM generate_series(1, 1000)");
    assert_eq!(db.integer("SELECT count(*) FROM cache_log WHERE pruned_below IS NULL"), 1);
    db.expect(&sum(), Status::Miss);
}

#[test]
fn an_open_transaction_neither_stops_the_pruning_nor_empties_the_cache() {
    let (cluster, mut db) = start();
    let mut open = cluster.connect();
    open.run("BEGIN; SELECT cache_invalidate('unique')");
    db.fill(&sum());
    db.fill(&unique());
    db.run("DO $$ BEGIN FOR n IN 1..15000 LOOP PERFORM cache_invalidate('other' || n); COMMIT; END LOOP; END $$");
    assert!(db.integer("SELECT count(*) FROM cache_log") < 10_000);
    db.expect(&sum(), Status::Hit);
    open.run("COMMIT");
    db.expect(&unique(), Status::Miss);
}

#[test]
fn the_warm_list_takes_one_key_many_times_in_a_statement() {
    let (_cluster, mut db) = start_with(Cluster::builder().preload());
    db.run("SELECT cache_keep_warm('k', 'SELECT $1', 60, params => n % 2) FROM generate_series(1, 4) n");
    assert_eq!(db.integer("SELECT sum(cache_stop_warming(key)) FROM cache_warm_list"), 2);
}
