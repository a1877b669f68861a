//! A query that fails or hangs: `stale_if_error`, the back-off, and what an operator is told.

use std::time::{Duration, Instant};

use stampede_tests::{Call, Cluster, Status, wait_for, wait_until};

use crate::fixtures::*;
use crate::preloaded::{Plain, hinted};
use crate::validity::stale::{BREAK, IF_ERROR, MEND, REVALIDATE, expire, fragile, overdue};

const COMPLAINT: &str = "pg_stampede could not refresh key";
const RAISE_EXCEPTION: &str = "P0001";

#[test]
fn the_old_value_covers_a_failure_for_those_who_allow_it_until_the_query_works() {
    let (_cluster, mut db, _probe) = start_probed();
    let lenient = overdue(&fragile()).with(IF_ERROR);
    let first = db.fill(&fragile());
    let old = db.expect(&lenient, Status::Miss);
    assert_ne!(old, first, "served stale though nothing failed");

    db.run(BREAK);
    assert_eq!(db.expect(&lenient, Status::StaleIfError), old);
    assert_eq!(db.value("SELECT last_error FROM cache_entries"), "22012: division by zero");
    db.call_fails(&overdue(&fragile()), DIVISION_BY_ZERO);
    db.call_fails(&Call::new("cold", &fragile().query).with(IF_ERROR), DIVISION_BY_ZERO);

    db.run(MEND);
    wait_until("the back-off ends", || db.call(&lenient).value != old);
    assert!(db.holds("SELECT last_error IS NULL FROM cache_entries"));
}

#[test]
fn a_covered_failure_leaves_the_transaction_usable() {
    let (_cluster, mut db, _probe) = start_probed();
    db.fill(&fragile());
    db.run(BREAK);
    db.run("BEGIN; CREATE TABLE notes AS SELECT 1 AS n");
    db.expect(&overdue(&fragile()).with(IF_ERROR), Status::StaleIfError);
    db.run("INSERT INTO notes VALUES (2); COMMIT");
    assert_eq!(db.integer("SELECT count(*) FROM notes"), 2);
}

#[test]
fn each_waiter_meets_one_failure_with_its_own_options() {
    let (cluster, mut db, probe) = start_probed();
    let old = db.fill(&fragile());
    db.run(BREAK);
    expire(&mut db, &fragile());
    let (gate, leader) = hold_computation(&cluster, &probe, db, &fragile());
    let lenient = start_blocked(&cluster, &fragile().with(IF_ERROR), 3);
    let strict = start_blocked(&cluster, &fragile(), 1).remove(0);
    gate.open();

    leader.fails(DIVISION_BY_ZERO);
    strict.fails(DIVISION_BY_ZERO);
    for answer in finish_all(lenient) {
        assert_eq!((answer.status, &answer.value), (Status::StaleIfError, &old));
    }
    assert_eq!(probe.executions(&cluster), 2);
}

#[test]
fn a_callers_own_cancellation_is_neither_covered_nor_counted() {
    let (cluster, mut db, probe) = start_probed();
    let old = db.fill(&probed());
    let lenient = overdue(&probed()).with(IF_ERROR);
    let (gate, leader) = hold_computation(&cluster, &probe, cluster.connect(), &lenient);
    for caller in [start_blocked(&cluster, &lenient, 1).remove(0), leader] {
        db.cancel_backend(caller.pid());
        caller.fails(QUERY_CANCELED);
    }
    connect_after(&cluster, "postgres", "SET statement_timeout = '200ms'").call_fails(&lenient, QUERY_CANCELED);

    gate.open();
    assert_ne!(db.expect(&lenient, Status::Miss), old);
    assert_eq!(db.integer("SELECT refresh_failures FROM cache_stats"), 0);
}

#[test]
fn what_can_be_a_denial_is_never_covered() {
    let (cluster, mut db) = start();
    db.run(
        "CREATE TABLE verdict (sqlstate text);
         CREATE FUNCTION guard() RETURNS boolean LANGUAGE plpgsql AS $$
         DECLARE code text := (TABLE verdict);
         BEGIN
             IF code IS NOT NULL THEN RAISE 'refused' USING ERRCODE = code; END IF;
             RETURN true;
         END $$;
         CREATE TABLE guarded AS TABLE t;
         ALTER TABLE guarded ENABLE ROW LEVEL SECURITY;
         CREATE POLICY guard ON guarded USING (guard());
         GRANT SELECT ON verdict, guarded TO alice",
    );
    let mut alice = cluster.connect_as("alice");
    let (plain, behind_policy) = ("SELECT guard()", "SELECT sum(v) FROM guarded");
    for (query, sqlstate, is_denial) in [
        (plain, RAISE_EXCEPTION, false),
        (plain, INSUFFICIENT_PRIVILEGE, true),
        (behind_policy, RAISE_EXCEPTION, true),
        (behind_policy, DIVISION_BY_ZERO, true),
    ] {
        let call = Call::new(sqlstate, query);
        db.run("DELETE FROM verdict");
        alice.fill_correct(&call);
        db.run(&format!("INSERT INTO verdict VALUES ('{sqlstate}')"));
        expire(&mut db, &call);
        // The second call falls into the back-off.
        for _ in 0..2 {
            if is_denial {
                alice.call_fails(&call.with(IF_ERROR), sqlstate);
            } else {
                alice.expect(&call.with(IF_ERROR), Status::StaleIfError);
            }
        }
    }
}

#[test]
fn a_wait_that_times_out_is_covered_or_is_an_error() {
    let (cluster, mut db, probe) = start_probed();
    let old = db.fill(&probed());
    expire(&mut db, &probed());
    let (gate, leader) = hold_computation(&cluster, &probe, cluster.connect(), &probed());
    let hurried = probed().with("wait_timeout => 0.05");
    db.call_fails(&hurried, LOCK_NOT_AVAILABLE);
    let covered = db.call(&hurried.with(IF_ERROR));
    assert_eq!((covered.status, covered.value), (Status::StaleIfError, old));
    assert!(covered.reason.contains("timed out"), "{}", covered.reason);

    gate.open();
    assert_eq!(leader.finish().value, db.expect(&hurried, Status::Hit));
}

fn assert_retries_back_off_and_are_reported(window: &str, status: Status) {
    const ATTEMPTS: usize = 5;
    /// The four pauses between them, if chance halves each.
    const SHORTEST_PAUSES: Duration = Duration::from_millis(100 + 200 + 400 + 800);

    let (cluster, mut db, probe) = start_probed();
    let old = db.fill(&fragile());
    db.run(BREAK);
    let began = Instant::now();
    wait_until("the query has been tried five times", || {
        assert_eq!(db.expect(&overdue(&fragile()).with(window), status), old);
        probe.executions(&cluster) > ATTEMPTS
    });
    assert!(began.elapsed() >= SHORTEST_PAUSES, "{:?}", began.elapsed());

    wait_until("each failure is counted", || {
        db.parsed::<usize>("SELECT refresh_failures FROM cache_stats") == probe.executions(&cluster) - 1
    });
    assert_eq!(db.value("SELECT last_error FROM cache_entries"), "22012: division by zero");
    let complaints = cluster.count_in_log(&format!("{COMPLAINT} \"fragile\": division by zero")) as u64;
    assert!((1..=1 + began.elapsed().as_secs() / 10).contains(&complaints), "{complaints} lines");
    assert!(db.take_notices().is_empty());
}

#[test]
fn retries_by_readers_back_off_and_are_reported() {
    assert_retries_back_off_and_are_reported(IF_ERROR, Status::StaleIfError);
}

#[test]
fn retries_by_workers_back_off_and_are_reported() {
    assert_retries_back_off_and_are_reported(REVALIDATE, Status::Stale);
}

#[test]
fn one_databases_failures_do_not_silence_anothers() {
    let (cluster, db) = start();
    let mut other = cluster.create_database("other", "");
    other.run(CREATE_T);
    for (key, mut session) in [("first", db), ("second", other)] {
        let call = Call::new(key, "SELECT 1 / v AS ratio FROM t");
        session.fill(&call);
        session.run(BREAK);
        session.expect(&overdue(&call).with(IF_ERROR), Status::StaleIfError);
        assert_eq!(cluster.count_in_log(&format!("{COMPLAINT} \"{key}\"")), 1);
        assert_eq!(session.integer("SELECT refresh_failures FROM cache_stats"), 1);
    }
}

#[test]
fn a_refresh_that_runs_out_of_time_is_a_failure_that_a_waiter_does_not_inherit() {
    let limited = Cluster::builder().setting("pg_stampede.refresh_timeout", "500ms");
    let (cluster, mut db, probe) = start_probed_with(limited);
    let old = db.fill(&probed());
    expire(&mut db, &probed());
    let mut gate = probe.close_gate(&cluster);
    let waiter = cluster.connect();
    db.expect(&probed().with(REVALIDATE), Status::Stale);
    wait_until("the worker has begun", || {
        db.holds("SELECT refresh_failures > 0 OR EXISTS (TABLE cache_activity) FROM cache_stats")
    });
    let waiter = waiter.start_call(&probed());
    wait_until("the waiter has taken over", || gate.arrivals() == [waiter.pid()]);
    db.wait_until("SELECT refresh_failures = 1 FROM cache_stats");
    assert_eq!(db.expect(&probed().with(REVALIDATE), Status::Stale), old);

    // The limit is for workers alone.
    let_age(0.6);
    gate.open();
    assert_ne!(waiter.finish().value, old);
    assert_eq!(cluster.count_in_log(COMPLAINT), 1);
}

#[test]
fn a_first_computation_is_awaited_for_the_refresh_timeout() {
    let limited = Cluster::builder().setting("pg_stampede.refresh_timeout", "100ms");
    let (cluster, mut db, probe) = start_probed_with(limited);
    let (gate, leader) = hold_computation(&cluster, &probe, cluster.connect(), &probed());
    db.call_fails(&probed(), LOCK_NOT_AVAILABLE);
    gate.open();
    assert_eq!(leader.finish().status, Status::Miss);
}

#[test]
fn a_later_stale_read_replaces_a_worker_that_was_ended() {
    let (cluster, mut db, probe) = start_probed();
    let old = db.fill(&probed());
    let lenient = overdue(&probed()).with(REVALIDATE);
    let mut gate = probe.close_gate(&cluster);
    db.expect(&lenient, Status::Stale);
    let ended = gate.wait_for_arrivals(1)[0];
    db.terminate_backend(ended);
    wait_for("another worker starts", || {
        assert_eq!(db.expect(&lenient, Status::Stale), old);
        gate.arrivals().into_iter().find(|worker| *worker != ended)
    });
    gate.open();
    Refreshable::of(probed()).wait_for_replacement(&mut db, &old);
}

/// Logging a line makes a backend read its workers' messages, which is unsafe until their query is rolled back.
/// No gate can hold a message back until then, so the test also checks that no such line is logged.
#[test]
fn a_parallel_query_may_fail_while_its_workers_send_notices() {
    let free_of_cost = ["parallel_setup_cost", "parallel_tuple_cost", "min_parallel_table_scan_size"];
    let builder = free_of_cost.iter().fold(Cluster::builder().preload(), |builder, name| builder.setting(name, "0"));
    let (primary, mut db) = start_with(builder);
    let load = |zero_at: i32| {
        format!("INSERT INTO words SELECT 'the', (n <> {zero_at})::int FROM generate_series(1, 30000) n")
    };
    db.run(&format!("CREATE TABLE words (word text, divisor int); {}; ANALYZE words", load(0)));
    // Each stop word gives a notice.
    let query = "SELECT count(*) FROM words WHERE numnode(plainto_tsquery('english', word)) + 1 / divisor > 0";
    assert!(db.value(&format!("EXPLAIN {query}")).contains("Gather"));
    let standby = primary.start_standby();
    standby.wait_for_replay_of(&primary);
    let (call, mut reader) = (Call::new("words", query), standby.connect());
    db.fill_plain(&hinted(query));
    reader.fill(&call);

    db.run(&format!("DELETE FROM words; {}", load(15000)));
    standby.wait_for_replay_of(&primary);
    db.fails(&format!("{query} /* cache: ttl=0.000001 */"), DIVISION_BY_ZERO);
    reader.call_fails(&call.ttl("0.000001"), DIVISION_BY_ZERO);
    for (server, mut session) in [(&primary, db), (&standby, reader)] {
        session.fill_correct(&sum());
        assert_eq!(server.count_in_log(COMPLAINT), 0);
    }
}
