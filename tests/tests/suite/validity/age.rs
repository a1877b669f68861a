//! A value is never older than the call that reads it allows.

use std::time::{Duration, Instant};

use stampede_tests::{Call, Status};

use crate::fixtures::*;

#[test]
fn an_entry_stored_for_an_hour_is_too_old_for_a_shorter_ttl() {
    let (cluster, mut db) = start();
    let old = db.fill(&unique());
    let_age(0.25);
    let new = cluster.connect().expect(&unique().ttl("0.2 s"), Status::Miss);
    assert_ne!(new, old);
    assert_eq!(db.expect(&unique(), Status::Hit), new);
}

#[test]
fn a_longer_ttl_accepts_an_entry_stored_with_a_shorter_one() {
    let (_cluster, mut db) = start();
    let value = db.expect(&unique().ttl("0.1 s"), Status::Miss);
    let_age(0.15);
    assert_eq!(db.expect(&unique(), Status::Hit), value);
}

#[test]
fn age_counts_from_the_start_of_the_computation() {
    let (cluster, mut db, probe) = start_probed();
    let before_computing = Instant::now();
    let (gate, leader) = hold_computation(&cluster, &probe, cluster.connect(), &probed());
    let_age(0.6);
    gate.open();
    let slow = leader.finish().value;

    let hit = db.call(&probed());
    assert_eq!(hit.status, Status::Hit);
    let possible_ages = Duration::from_millis(600)..before_computing.elapsed();
    assert!(possible_ages.contains(&hit.age), "{hit:?}");
    assert_ne!(db.expect(&probed().ttl("0.5 s"), Status::Miss), slow);
}

#[test]
fn entries_expire_within_one_transaction_and_one_statement() {
    let (_cluster, mut db) = start();
    let brief = unique().ttl("0.1 s");
    db.run("BEGIN");
    let first = db.fill(&unique());
    let_age(0.15);
    assert_ne!(db.expect(&brief, Status::Miss), first);

    let distinct_values = db.integer(&format!(
        "SELECT count(DISTINCT value)
         FROM (SELECT pg_sleep(0.15), {} AS value FROM generate_series(1, 3)) calls",
        brief.expression()
    ));
    assert_eq!(distinct_values, 3);
}

#[test]
fn the_clock_and_chance_keep_the_values_that_they_had() {
    let (cluster, mut db) = start();
    let call = Call::new("moment", "SELECT now(), clock_timestamp(), random()");
    let value = db.fill(&call);
    assert_eq!(cluster.connect().expect(&call, Status::Hit), value);
}

#[test]
fn a_ttl_of_zero_neither_reads_nor_stores() {
    let (_cluster, mut db) = start();
    let uncached = unique().ttl("0");
    db.expect(&uncached, Status::Bypass);
    let cached = db.fill(&unique());
    assert_ne!(db.expect(&uncached, Status::Bypass), cached);
    assert_eq!(db.expect(&unique(), Status::Hit), cached);
}

#[test]
fn extreme_lifetimes_do_not_wrap_around() {
    let (_cluster, mut db) = start();
    for huge in ["1000 years", "290000 years", "9000000000000"] {
        db.fill(&Call::new(huge, &unique().query).ttl(huge));
    }
    assert!(db.holds("SELECT bool_and(expires_at > now() + '99 years') FROM cache_entries"));

    let tiny = unique().ttl("1 microsecond");
    assert_ne!(db.call(&tiny).value, db.call(&tiny).value);
}
