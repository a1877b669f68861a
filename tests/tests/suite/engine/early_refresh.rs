//! Entries that are being read are refreshed before they expire, in the background, as their caller.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use stampede_tests::{Call, Cluster, Pending, Session, Status, wait_for, wait_until};

use crate::fixtures::*;

fn wait_until_no_worker_runs(db: &mut Session) {
    db.wait_until(&format!("SELECT count(*) = 0 FROM {REFRESH_WORKERS}"));
}

/// Reads steadily until `end`, and gives the start time of each computation that it was served.
fn read_hot_key(session: &mut Session, call: &Call, end: Instant, ttl: f64) -> HashSet<String> {
    let read = format!(
        "SELECT began, extract(epoch FROM statement_timestamp()) - began
         FROM jsonb_to_recordset({}) AS result (began numeric)",
        call.expression()
    );
    let mut computations = HashSet::new();
    while Instant::now() < end {
        let answer = session.answer(&read);
        assert_eq!(answer.status, Status::Hit, "a read waited");
        let (began, age) = answer.value.split_once('|').expect("two columns");
        assert!(age.parse::<f64>().expect("seconds") <= ttl, "{answer:?}");
        computations.insert(began.to_owned());
        let_age(0.01);
    }
    computations
}

#[test]
fn a_hot_key_is_refreshed_for_ten_lifetimes_and_no_read_waits() {
    const TTL_SECONDS: f64 = 2.0;
    let (cluster, mut db, probe) = start_probed();
    let query = "SELECT extract(epoch FROM clock_timestamp()) AS began, probe(), pg_sleep(0.05)";
    let call = Call::new("hot", query).ttl(&TTL_SECONDS.to_string());
    let sessions = [(); 4].map(|()| cluster.connect());
    db.fill(&call);
    let end = Instant::now() + Duration::from_secs_f64(10.0 * TTL_SECONDS);
    let readers = sessions.map(|session| {
        let call = call.clone();
        Pending::spawn(session, move |session| Ok(read_hot_key(session, &call, end, TTL_SECONDS)))
    });
    let served: HashSet<_> = readers.into_iter().flat_map(Pending::finish).collect();

    // Each execution was served, but for one that the end may have overtaken.
    let executions = probe.executions(&cluster);
    assert!((served.len()..=served.len() + 1).contains(&executions));
    assert!((10..=21).contains(&executions), "{executions} executions");
}

#[test]
fn one_worker_refreshes_while_readers_keep_the_old_value() {
    let (cluster, mut db, probe) = start_probed();
    let entry = Refreshable::probed();
    let mut others = [(); 3].map(|()| cluster.connect());
    let (gate, worker) = entry.hold_refresh(&cluster, &probe, &mut db);
    let old = db.expect(&entry.eager, Status::Hit);
    for other in &mut others {
        assert_eq!(other.expect(&entry.eager, Status::Hit), old);
    }
    assert_eq!(db.value(&format!("SELECT pid FROM {REFRESH_WORKERS}")), worker.to_string());

    gate.open();
    entry.wait_for_replacement(&mut db, &old);
    wait_until_no_worker_runs(&mut db);
    assert_eq!(probe.executions(&cluster), 2);
    assert_eq!(db.integer("SELECT early_refreshes FROM cache_stats"), 1);
    db.wait_until("SELECT count(*) = 0 FROM pg_locks WHERE locktype IN ('advisory', 'object')");
}

#[test]
fn a_reader_that_finds_the_entry_expired_joins_the_refresh_in_progress() {
    let (cluster, mut db, probe) = start_probed();
    let entry = Refreshable::probed();
    let (gate, _) = entry.hold_refresh(&cluster, &probe, &mut db);
    let old =
        wait_for("the entry expires", || Some(db.call(&entry.patient)).filter(|answer| answer.age.as_secs() >= 3));
    let reader = cluster.connect().start_call(&entry.eager);
    let reader = reader.wait_until_blocked(&mut db);
    gate.open();
    let answer = reader.finish();
    assert_eq!(answer.status, Status::Coalesced);
    assert_ne!(answer.value, old.value);
    assert_eq!(probe.executions(&cluster), 2);
}

#[test]
fn nothing_is_refreshed_when_young_when_unread_or_with_beta_zero() {
    let (cluster, mut db, probe) = start_probed();
    let [young, unread, opted_out] = ["young", "unread", "opted out"].map(|key| Refreshable::new(key, "probe()"));
    let young = young.patient.ttl("1 min").with("beta => 1000000");
    let opted_out = opted_out.patient.ttl("4 s").with("beta => 0");
    unread.fill(&mut db);
    db.fill(&young);
    db.fill(&opted_out);
    wait_until("the unread entry has expired", || {
        db.expect(&young, Status::Hit);
        let answer = db.call(&opted_out);
        assert_eq!(answer.status, Status::Hit);
        answer.age.as_secs() >= 3
    });
    assert_eq!(probe.executions(&cluster), 3);
}

#[test]
fn a_cheap_query_is_refreshed_by_the_reader_that_drew_it() {
    let (_cluster, mut db) = start();
    let entry = Refreshable::of(unique());
    // A busy machine can make any query look expensive once.
    let old = wait_for("a computation is measured as cheap", || {
        db.run("SELECT cache_clear()");
        let value = entry.fill(&mut db);
        db.holds("SELECT delta < '4 ms' FROM cache_entries").then_some(value)
    });
    assert_reader_refreshes(&entry, &mut db, &old);
}

#[track_caller]
fn assert_reader_refreshes(entry: &Refreshable, reader: &mut Session, old: &str) {
    entry.wait_until_due(reader);
    let new = reader.expect(&entry.eager, Status::Miss);
    assert_ne!(new, old);
    assert_eq!(reader.expect(&entry.patient, Status::Hit), new);
}

#[test]
fn without_a_worker_slot_the_reader_refreshes() {
    let (_cluster, mut db) = start_with(Cluster::builder().setting("max_worker_processes", "0"));
    let entry = Refreshable::new("slow", "1");
    let old = entry.fill(&mut db);
    assert_reader_refreshes(&entry, &mut db, &old);
}

#[test]
fn past_max_workers_the_reader_refreshes_and_the_slot_comes_back() {
    let limited = Cluster::builder().setting("pg_stampede.max_workers", "1");
    let (cluster, mut db, probe) = start_probed_with(limited);
    let (held, second) = (Refreshable::probed(), Refreshable::new("second", "1"));
    let old = second.fill(&mut db);
    let (gate, _) = held.hold_refresh(&cluster, &probe, &mut db);
    assert_reader_refreshes(&second, &mut db, &old);

    gate.open();
    wait_until_no_worker_runs(&mut db);
    let old = second.draw_refresh(&mut db);
    second.wait_for_replacement(&mut db, &old);
}

#[test]
fn a_worker_has_its_callers_roles_path_and_settings() {
    let (cluster, mut db) = start();
    db.run(
        "CREATE ROLE reporting NOLOGIN ROLE alice;
         SELECT cache_grant('reporting');
         CREATE SCHEMA other CREATE VIEW t AS SELECT 7 AS v;
         GRANT USAGE ON SCHEMA other TO reporting;
         GRANT SELECT ON other.t TO reporting;
         ALTER ROLE bob SET datestyle = 'German'",
    );
    let entry = Refreshable::new(
        "caller",
        "current_user, session_user, (SELECT sum(v) FROM t),
         timestamptz '2024-03-01 20:00Z'::date::text AS day,
         current_setting('app.name', true) AS name,
         current_setting('application_name') AS application",
    );
    let callers = [
        ("alice", "SET timezone = 'Asia/Tokyo'; SET app.name = 'it''s me'"),
        ("alice", "SET ROLE reporting; SET search_path = other"),
        ("bob", "SET datestyle = 'ISO'; SET application_name = 'shop'"),
        ("postgres", "SET SESSION AUTHORIZATION reporting; SET search_path = other"),
    ];
    let mut sessions = callers.map(|(role, setup)| connect_after(&cluster, role, setup));
    entry.assert_refreshed_as_direct(&mut sessions);
}

#[test]
fn a_worker_has_no_more_rights_than_the_foreground() {
    let (cluster, mut db) = start();
    db.run(
        "CREATE TABLE secret (v int);
         CREATE FUNCTION attempt(statement text) RETURNS void LANGUAGE plpgsql
         AS $$ BEGIN IF NOT EXISTS (TABLE t) THEN EXECUTE statement; END IF; END $$",
    );
    let mut attempts = Vec::new();
    for (statement, logins) in [
        ("TABLE secret", &["alice", "postgres"][..]),
        ("DELETE FROM t", &["alice", "postgres"]),
        ("RESET ROLE; TABLE secret", &["alice"]),
        ("SET SESSION AUTHORIZATION postgres", &["alice"]),
    ] {
        for login in logins {
            let entry = Refreshable::new(&format!("{login}: {statement}"), &format!("attempt('{statement}')"));
            let mut caller = connect_after(&cluster, login, "SET ROLE alice");
            entry.fill(&mut caller);
            attempts.push((entry, caller));
        }
    }
    db.run("DELETE FROM t");
    for (entry, mut caller) in attempts {
        entry.wait_until_due(&mut caller);
        read_when_due(&entry, &mut caller);
        let last_error = format!("SELECT last_error FROM cache_entries WHERE key = '{}'", entry.patient.key);
        let in_worker = wait_for("the refresh fails", || Some(db.value(&last_error)).filter(|error| error != "NULL"));
        let Err(in_foreground) = caller.try_value(&entry.patient.ttl("0").statement()) else {
            panic!("allowed in the foreground: {}", entry.patient.key);
        };
        assert!(in_worker.contains(in_foreground.report().message()), "{in_worker}, {in_foreground:?}");
    }
}

#[test]
fn a_refresh_outlives_its_caller_and_the_callers_statement_timeout() {
    let (cluster, mut db, probe) = start_probed();
    db.run("ALTER ROLE alice SET statement_timeout = '1s'");
    let entry = Refreshable::probed();
    let mut alice = cluster.connect_as("alice");
    let (gate, _) = entry.hold_refresh(&cluster, &probe, &mut alice);
    let old = alice.expect(&entry.patient, Status::Hit);
    drop(alice);
    let_age(1.1);
    gate.open();
    entry.wait_for_replacement(&mut cluster.connect_as("alice"), &old);
}

/// Reads as if the entry were always in the second half of its life, so that it never expires.
fn read_when_due(entry: &Refreshable, session: &mut Session) -> String {
    let age = session.call(&entry.patient).age.as_secs_f64();
    let due = entry.eager.ttl(&format!("{:.3} s", age * 1.95));
    session.expect(&due, Status::Hit)
}

fn wait_until_a_read_gets_it_refreshed(entry: &Refreshable, session: &mut Session, old: &str) {
    wait_until("a later read starts another refresh", || {
        session.expect(&entry.patient, Status::Hit) != old || read_when_due(entry, session) != old
    });
}

#[test]
fn a_failed_refresh_keeps_the_entry_backs_off_and_is_tried_again() {
    let (cluster, mut db, probe) = start_probed();
    let entry = Refreshable::new("fragile", "probe() / (SELECT min(v) FROM t) AS ratio");
    let old = entry.fill(&mut db);
    db.run("UPDATE t SET v = 0");
    entry.draw_refresh(&mut db);
    db.wait_until("SELECT refresh_failures = 1 FROM cache_stats");
    assert!(db.holds("SELECT last_error LIKE '%division by zero%' FROM cache_entries"));

    for _ in 0..50 {
        assert_eq!(read_when_due(&entry, &mut db), old);
        let_age(0.01);
    }
    let executions = probe.executions(&cluster);
    assert!(executions <= 8, "{executions} executions for 50 reads");

    db.run("UPDATE t SET v = 1");
    wait_until_a_read_gets_it_refreshed(&entry, &mut db, &old);
    assert!(db.holds("SELECT last_error IS NULL FROM cache_entries"));
}

#[test]
fn a_later_read_replaces_a_worker_that_was_ended() {
    let (cluster, mut db, probe) = start_probed();
    let entry = Refreshable::probed();
    let (gate, worker) = entry.hold_refresh(&cluster, &probe, &mut db);
    let old = db.expect(&entry.patient, Status::Hit);
    db.terminate_backend(worker);
    wait_until_no_worker_runs(&mut db);
    gate.open();
    wait_until_a_read_gets_it_refreshed(&entry, &mut db, &old);
    assert_store_is_sound(&mut db);
}

#[test]
fn a_worker_is_cancelled_after_the_refresh_timeout() {
    let limited = Cluster::builder().setting("pg_stampede.refresh_timeout", "1s");
    let (cluster, mut db, probe) = start_probed_with(limited);
    let entry = Refreshable::probed();
    let (_gate, _) = entry.hold_refresh(&cluster, &probe, &mut db);
    wait_until_no_worker_runs(&mut db);
    db.expect(&entry.patient, Status::Hit);
    assert_eq!(db.integer("SELECT refresh_failures FROM cache_stats"), 1);
}

#[test]
fn a_refresh_that_began_before_a_revoke_is_not_served_after_it() {
    let (cluster, mut db, probe) = start_probed();
    let entry = Refreshable::new("sum", "(SELECT sum(v) FROM t), probe()");
    let mut alice = cluster.connect_as("alice");
    let (gate, _) = entry.hold_refresh(&cluster, &probe, &mut alice);
    db.run("REVOKE SELECT ON t FROM alice");
    gate.open();
    wait_until_no_worker_runs(&mut db);
    alice.call_fails(&entry.patient, INSUFFICIENT_PRIVILEGE);
}

#[test]
fn a_refresh_drawn_in_a_read_only_transaction_assigns_no_transaction_id() {
    let (_cluster, mut db) = start();
    let next_id = "SELECT pg_snapshot_xmax(pg_current_snapshot())";
    let before = db.value(next_id);
    db.run("BEGIN READ ONLY");
    let mut sessions = [db];
    Refreshable::new("slow", "(SELECT sum(v) FROM t)").assert_refreshed_as_direct(&mut sessions);
    let [mut db] = sessions;
    db.run("COMMIT");
    assert_eq!(db.value("SELECT pg_current_xact_id()"), before);
}
