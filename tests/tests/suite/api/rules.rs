//! `cache_rules` gives options to families of keys, with no change to their callers.

use stampede_tests::{Call, Session, Status, quote};

use crate::fixtures::*;
use crate::validity::stale::{BREAK, fragile};

const NULL_VALUE_NOT_ALLOWED: &str = "22004";
const INTEGRITY_VIOLATION_CLASS: &str = "23";

const DISABLE_SUM: &str = "INSERT INTO cache_rules (key_prefix, enabled) VALUES ('sum', false)";

/// A statement that leaves out every option, `ttl` too.
fn bare(call: &Call) -> String {
    format!("SELECT cache_get_or_compute({}, {})", quote(&call.key), quote(&call.query))
}

/// Stores an entry without any option, and gives the seconds for which it is to live.
fn lifetime_of(db: &mut Session, key: &str) -> i64 {
    db.run(&bare(&Call::new(key, "SELECT 1")));
    let of_key = format!("cache_entries WHERE key = {}", quote(key));
    db.integer(&format!("SELECT extract(epoch FROM expires_at - computed_at)::int FROM {of_key}"))
}

#[test]
fn the_longest_prefix_applies_byte_for_byte() {
    let (_cluster, mut db) = start();
    db.run(
        "INSERT INTO cache_rules (key_prefix, ttl)
         VALUES ('user:4', 300), ('', 100), ('user:', 200), ('u_er%', 400), ('é', 500)",
    );
    let lifetimes = [
        ("user:42", 300),
        ("user:4", 300),
        ("user:5", 200),
        ("user", 100),
        ("USER:4", 100),
        ("u_er%s", 400),
        ("été", 500),
    ];
    for (key, lifetime) in lifetimes {
        assert_eq!(lifetime_of(&mut db, key), lifetime, "{key}");
    }
}

#[test]
fn a_ttl_comes_from_the_call_or_from_the_one_rule_that_applies() {
    let (_cluster, mut db) = start();
    let refusal = db.fails(&bare(&sum()), NULL_VALUE_NOT_ALLOWED);
    assert!(refusal.report().hint().is_some_and(|hint| hint.contains("cache_rules")));

    db.run("INSERT INTO cache_rules (key_prefix, ttl) VALUES ('s', '1 microsecond')");
    db.fill(&sum());
    assert_eq!(db.answer(&bare(&sum())).status, Status::Miss);

    db.run("INSERT INTO cache_rules (key_prefix, beta) VALUES ('su', 0)");
    db.fails(&bare(&sum()), NULL_VALUE_NOT_ALLOWED);
}

#[test]
fn a_rule_opens_stale_windows_on_entries_that_are_there_unless_the_call_says_otherwise() {
    let (_cluster, mut db, _probe) = start_probed();
    let old = db.fill(&fragile());
    db.run(BREAK);
    db.run("INSERT INTO cache_rules (key_prefix, ttl, stale_if_error) VALUES ('frag', '1 microsecond', '1 hour')");
    let covered = db.answer(&bare(&fragile()));
    assert_eq!((covered.status, covered.value), (Status::StaleIfError, old));
    db.call_fails(&fragile().ttl("1 microsecond").with("stale_if_error => 0"), DIVISION_BY_ZERO);

    db.run("UPDATE cache_rules SET stale_if_error = NULL, stale_while_revalidate = '1 hour'");
    assert_eq!(db.answer(&bare(&fragile())).status, Status::Stale);
}

#[test]
fn the_other_options_come_from_their_columns() {
    let (cluster, mut db, probe) = start_probed();
    db.run(
        "INSERT INTO cache_rules (key_prefix, ttl, empty_ttl, jitter)
         VALUES ('empty', 1000, 70, NULL), ('jittered', 1e9, NULL, 0.5)",
    );
    db.run(&bare(&Call::new("empty", "SELECT 1 WHERE false")));
    assert!(db.holds("SELECT expires_at - computed_at = '70 s' FROM cache_entries"));
    assert!((500_000_000..1_000_000_000).contains(&lifetime_of(&mut db, "jittered")));

    let (gate, leader) = hold_computation(&cluster, &probe, cluster.connect(), &probed());
    for (option, value) in [("wait_timeout", "0.01"), ("max_waiters", "0")] {
        db.run(&format!("TRUNCATE cache_rules; INSERT INTO cache_rules (key_prefix, {option}) VALUES ('', {value})"));
        let refusal = db.call_fails(&probed(), LOCK_NOT_AVAILABLE);
        assert!(refusal.report().hint().is_some_and(|hint| hint.contains(option)));
    }
    gate.open();
    leader.finish();
}

#[test]
fn a_disabled_family_runs_uncached_whatever_the_call_says_and_is_still_invalidated() {
    let (_cluster, mut db) = start();
    let [exempt, disabled] = ["sum:exempt", "sum:other"].map(|key| Call::new(key, &sum().query));
    db.fill(&exempt);
    db.fill(&disabled);
    db.run(&format!("{DISABLE_SUM}, ('sum:exempt', true); UPDATE t SET v = v + 1"));
    db.expect(&exempt, Status::Hit);
    let answer = db.call_correct(&disabled);
    assert_eq!(answer.status, Status::Bypass);
    assert!(answer.reason.contains("cache_rules"), "{answer:?}");
    assert_eq!(db.answer(&bare(&disabled)).value, answer.value);

    db.run("SELECT cache_invalidate('sum:other')");
    db.run("DELETE FROM cache_rules");
    db.fill_correct(&disabled);
}

#[test]
fn any_committed_change_applies_to_the_next_call_on_every_connection_and_on_a_standby() {
    let (primary, _db) = start();
    let standby = primary.start_standby();
    let mut readers =
        [primary.connect_as("alice"), connect_after(&primary, "bob", "BEGIN"), standby.connect_as("alice")];
    for reader in &mut readers {
        reader.fill(&sum());
    }
    for (change, status) in [
        (DISABLE_SUM, Status::Bypass),
        ("UPDATE cache_rules SET enabled = true", Status::Hit),
        ("SET session_replication_role = replica; UPDATE cache_rules SET enabled = false", Status::Bypass),
        ("DELETE FROM cache_rules", Status::Hit),
        ("COPY cache_rules (key_prefix, enabled) FROM PROGRAM 'echo s,f' (FORMAT csv)", Status::Bypass),
        ("TRUNCATE cache_rules", Status::Hit),
    ] {
        // Each change comes from a connection that has never used the cache.
        primary.connect().run(change);
        standby.wait_for_replay_of(&primary);
        for reader in &mut readers {
            assert_eq!(reader.call(&sum()).status, status, "{change}");
        }
    }
}

#[test]
fn an_uncommitted_change_is_its_authors_alone_and_goes_with_a_rollback() {
    let (cluster, mut author) = start();
    let mut other = cluster.connect();
    author.fill(&sum());
    for (begin, undo) in [("BEGIN", "ROLLBACK"), ("BEGIN; SAVEPOINT a", "ROLLBACK TO a")] {
        author.run(&format!("{begin}; {DISABLE_SUM}"));
        author.expect(&sum(), Status::Bypass);
        other.expect(&sum(), Status::Hit);
        cluster.connect().expect(&sum(), Status::Hit);
        author.run(undo);
        author.expect(&sum(), Status::Hit);
    }
    author.run("COMMIT");
    other.expect(&sum(), Status::Hit);
}

#[test]
fn rules_stay_in_their_database() {
    let (cluster, mut db) = start();
    db.run("INSERT INTO cache_rules (key_prefix, enabled) VALUES ('', false)");
    db.expect(&unique(), Status::Bypass);
    cluster.create_database("other", "").fill(&unique());
}

#[test]
fn constraints_refuse_nonsense() {
    let (_cluster, mut db) = start();
    let insert = |column, value| format!("INSERT INTO cache_rules (key_prefix, {column}) VALUES ('a', {value})");
    for column in ["ttl", "stale_while_revalidate", "stale_if_error", "wait_timeout", "empty_ttl"] {
        for value in ["-1", "'NaN'", "'soon'"] {
            db.fails(&insert(column, value), DATA_EXCEPTION_CLASS);
        }
    }
    for (column, value) in [
        ("enabled", "NULL"),
        ("beta", "-1"),
        ("beta", "'NaN'"),
        ("beta", "'Infinity'"),
        ("max_waiters", "-1"),
        ("jitter", "-0.1"),
        ("jitter", "1.1"),
        ("jitter", "'NaN'"),
    ] {
        db.fails(&insert(column, value), INTEGRITY_VIOLATION_CLASS);
    }
    for prefixes in ["(NULL)", "(repeat('k', 1025))", "('twice'), ('twice')"] {
        db.fails(&format!("INSERT INTO cache_rules (key_prefix) VALUES {prefixes}"), INTEGRITY_VIOLATION_CLASS);
    }
}
