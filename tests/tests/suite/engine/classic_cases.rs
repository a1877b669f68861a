//! The cases that `scripts/strategies` measures, with gates in place of a load that takes time.

use std::time::Instant;

use stampede_tests::{Cluster, Pending, Status, wait_for, wait_until};

use crate::fixtures::*;
use crate::validity::stale::{BREAK, MEND, REVALIDATE, expire, fragile};
use crate::warm::upkeep::{keep_warm, wait_until_warm};

#[test]
fn three_hundred_reads_during_a_refresh_cause_one_load_and_none_waits() {
    let (cluster, mut db, probe) = start_probed();
    let entry = Refreshable::probed();
    let mut readers = [(); 4].map(|()| cluster.connect());
    let (gate, _) = entry.hold_refresh(&cluster, &probe, &mut db);
    // However long these take, the entry is in the second half of its life for each of them.
    let read_when_due = format!(
        "SELECT cache_get_or_compute(key, query, (clock_timestamp() - computed_at) * 1.9, beta => 1000000)
         FROM cache_entries WHERE key = '{}'",
        entry.patient.key
    );
    let old = db.expect(&entry.patient, Status::Hit);
    for number in 0..300 {
        let answer = readers[number % 4].answer(&read_when_due);
        assert_eq!((answer.status, &answer.value), (Status::Hit, &old));
    }
    gate.open();
    entry.wait_for_replacement(&mut db, &old);
    assert_eq!(probe.executions(&cluster), 2);
}

#[test]
fn a_load_as_long_as_the_ttl_runs_one_at_a_time_and_only_a_window_spares_readers_the_wait() {
    let (cluster, mut db, probe) = start_probed();
    let call = probed().ttl("0.1 s");
    db.fill(&probed());
    let mut gate = probe.close_gate(&cluster);
    for load in 2..5 {
        wait_until("a load is under way", || {
            db.call(&call.with(REVALIDATE).with("beta => 0"));
            probe.executions(&cluster) == load
        });
        gate.wait_for_arrivals(1);
        let_age(0.1);
        for _ in 0..20 {
            db.expect(&call.with(REVALIDATE), Status::Stale);
        }
        db.call_fails(&call.with("max_waiters => 0"), LOCK_NOT_AVAILABLE);
        assert_eq!(probe.executions(&cluster), load);
        gate.pass_arrivals(&cluster);
    }
}

#[test]
fn an_outage_is_covered_inside_the_window_and_is_an_error_after_it() {
    let (cluster, mut db, probe) = start_probed();
    let call = fragile().ttl("1 s").with("stale_if_error => 2, beta => 0");
    let before_fill = Instant::now();
    let old = db.fill(&fragile());
    let after_fill = Instant::now();
    db.run(BREAK);
    let mut covered = 0;
    let error = wait_for("the window closes", || {
        let least_age = after_fill.elapsed().as_secs_f64();
        let served = db.try_answer(&call.statement()).map(|answer| {
            assert!(answer.value == old && least_age <= 3.0, "{answer:?} after {least_age} s");
            covered += usize::from(answer.status == Status::StaleIfError);
        });
        served.err()
    });
    assert_eq!(error.sqlstate(), DIVISION_BY_ZERO);
    assert!(covered > 0 && before_fill.elapsed().as_secs_f64() > 3.0);

    // Pauses of at least 0.1, 0.2, 0.4, 0.8 and 1.6 s leave room for five retries.
    let failures = probe.executions(&cluster) - 1;
    assert!(failures <= 6, "{failures} failures for {covered} reads");
    assert_eq!(db.parsed::<usize>("SELECT refresh_failures FROM cache_stats"), failures);

    for _ in 0..50 {
        db.call_fails(&call, DIVISION_BY_ZERO);
    }
    assert!(probe.executions(&cluster) - 1 <= failures + 8, "the back-off goes on past the window");

    db.run(MEND);
    let recovered = wait_for("the next retry", || db.try_answer(&call.statement()).ok());
    assert_eq!(recovered.status, Status::Miss);
}

#[test]
fn a_cold_start_with_500_keys_never_exceeds_max_computations() {
    const CONNECTIONS: usize = 20;
    let (cluster, mut db, probe) = start_probed_with(Cluster::builder().setting("pg_stampede.max_computations", "3"));
    db.run(
        "CREATE FUNCTION timed_load() RETURNS tstzrange LANGUAGE plpgsql AS $$
         DECLARE began timestamptz := clock_timestamp();
         BEGIN
             PERFORM probe(), pg_sleep(0.002);
             RETURN tstzrange(began, clock_timestamp());
         END $$;
         CREATE TABLE loads (during tstzrange)",
    );
    let mut gate = probe.close_gate(&cluster);
    let read_keys = |first| {
        cluster.connect().start(&format!(
            "INSERT INTO loads SELECT cache_rows_as(NULL::tstzrange, 'key ' || n, 'SELECT timed_load()', '1 hour')
             FROM generate_series({first}, 500, {CONNECTIONS}) n"
        ))
    };
    let callers: Vec<_> = (1..=CONNECTIONS).map(read_keys).collect();
    db.wait_until(&format!("SELECT count(*) = {CONNECTIONS} - 3 FROM cache_activity WHERE state = 'queued'"));
    gate.wait_for_arrivals(3);
    gate.open();
    callers.into_iter().map(Pending::finish).for_each(drop);

    let overlaps = "SELECT (SELECT count(*) FROM loads other WHERE other.during @> lower(loads.during)) FROM loads";
    assert_eq!(db.value(&format!("SELECT count(*), max(at_once) FROM ({overlaps}) AS _ (at_once)")), "500|3");
    assert_eq!(probe.executions(&cluster), 500);
}

#[test]
fn all_the_defences_compose_on_one_key() {
    let builder = Cluster::builder().preload().setting("pg_stampede.max_computations", "1");
    let (cluster, mut db, probe) = start_probed_with(builder);
    db.run(
        "INSERT INTO cache_rules (key_prefix, stale_while_revalidate, stale_if_error, max_waiters, empty_ttl, jitter)
         VALUES ('fragile', '10 min', '1 hour', 1, '1 min', 0.1)",
    );
    let call = fragile();
    let past_revalidation = call.with("stale_while_revalidate => 0");
    db.run(&keep_warm(&call));
    let old = db.expect(&call, Status::Hit);

    // The refresh hangs.
    let mut gate = probe.close_gate(&cluster);
    db.run(BREAK);
    expire(&mut db, &call);
    assert_eq!(db.expect(&call, Status::Stale), old);
    gate.wait_for_arrivals(1);
    let waiter = start_blocked(&cluster, &past_revalidation, 1).remove(0);
    assert_eq!(db.expect(&past_revalidation, Status::StaleIfError), old);
    assert_eq!(probe.executions(&cluster), 2);

    // It fails.
    gate.open();
    assert_eq!(waiter.finish().status, Status::StaleIfError);
    db.wait_until("SELECT refresh_failures > 0 FROM cache_stats");
    assert_eq!(db.expect(&call, Status::Stale), old);

    // An invalidation ends the cover, and the warm list brings the entry back unasked.
    db.run("SELECT cache_invalidate('fragile')");
    db.call_fails(&call.with("max_waiters => 9"), DIVISION_BY_ZERO);
    db.run(MEND);
    assert_ne!(wait_until_warm(&mut db, &call), old);
    assert_store_is_sound(&mut db);
}
