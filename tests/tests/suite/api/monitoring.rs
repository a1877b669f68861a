//! The views and counters say what happened, and only to those who may know.

use stampede_tests::{Call, Status};

use crate::fixtures::*;

#[test]
fn the_last_call_belongs_to_its_connection() {
    let (cluster, mut db) = start();
    let status = "SELECT status FROM cache_last_call() WHERE status IS NOT NULL";
    let mut other = cluster.connect();
    db.expect(&sum(), Status::Miss);
    assert_eq!(other.value(status), "");
    other.expect(&sum(), Status::Hit);
    assert_eq!(db.value(status), "miss");
    assert!(db.call(&sum().ttl("0")).reason.contains("ttl"));
}

#[test]
fn an_entry_is_described_without_its_value() {
    let (cluster, mut db) = start();
    let query = "SELECT reverse('terces') AS v, current_setting('app.tenant') FROM t, pg_sleep(0.05)";
    let call = Call::new("described", query).ttl("10 min");
    let began = db.value("SELECT now()");
    let mut alice = connect_after(&cluster, "alice", "SET app.tenant = 'acme'");
    assert!(alice.fill(&call).contains("secret"));
    alice.expect(&call, Status::Hit);

    assert_eq!(
        db.value("SELECT key, role, query, rows, hits, relations, last_error FROM cache_entries"),
        format!("described|alice|{query}|2|2|{{t}}|NULL")
    );
    for condition in [
        "bytes > 0",
        "delta >= '50 ms'",
        &format!("computed_at BETWEEN '{began}' AND now() - delta"),
        "expires_at = computed_at + '10 min'",
        "'app.tenant' = ANY (varies_on)",
        "stampede_risk >= 0",
        "entry::text !~ 'secret|acme'",
    ] {
        let holds = db.holds(&format!("SELECT {condition} FROM cache_entries entry"));
        assert!(holds, "{condition}: {}", db.value("TABLE cache_entries"));
    }
}

#[test]
fn the_counters_add_up_per_database_until_reset() {
    let (cluster, mut db) = start();
    let counters = "SELECT hits, misses, bypasses, entries FROM cache_stats";
    let slow = Call::new("slow", "SELECT 1 FROM pg_sleep(0.05)");
    let mut elsewhere = cluster.create_database("elsewhere", "");
    elsewhere.fill(&unique());
    db.fill(&slow);
    db.fill(&sum());
    assert_eq!(db.integer("SELECT computations FROM cache_stats"), 2);
    db.expect(&sum().ttl("0"), Status::Bypass);
    let hundred_hits = format!("{} FROM generate_series(1, 100)", slow.statement());
    cluster.connect().run(&hundred_hits);

    assert_eq!(db.value(counters), "102|2|1|2");
    assert!(db.holds("SELECT time_saved >= '5 s' FROM cache_stats"));
    assert!(db.holds("SELECT bytes = (SELECT sum(bytes) FROM cache_entries) FROM cache_stats"));

    let before_reset = db.value("SELECT now()");
    db.run("SELECT cache_stats_reset()");
    assert_eq!(db.value(counters), "0|0|0|2");
    assert!(db.holds(&format!("SELECT stats_reset >= '{before_reset}' FROM cache_stats")));
    assert_eq!(elsewhere.value(counters), "1|1|0|1");
}

#[test]
fn clearing_removes_every_roles_entries_in_this_database_only() {
    let (cluster, mut db) = start();
    let mut elsewhere = cluster.create_database("elsewhere", "");
    let mut alice = cluster.connect_as("alice");
    let kept = elsewhere.fill(&unique());
    let old = alice.fill(&unique());
    assert_eq!(db.value("SELECT role FROM cache_entries"), "alice");

    db.run("SELECT cache_clear()");
    assert_eq!(db.value("TABLE cache_entries"), "");
    assert_ne!(alice.fill(&unique()), old);
    assert_eq!(elsewhere.expect(&unique(), Status::Hit), kept);
}

#[test]
fn a_computation_that_began_before_a_clear_is_not_kept() {
    let (cluster, mut db, probe) = start_probed();
    let (gate, leader) = hold_computation(&cluster, &probe, cluster.connect(), &probed());
    db.run("SELECT cache_clear()");
    gate.open();
    assert_ne!(leader.finish().value, db.fill(&probed()));
}

#[test]
fn a_role_sees_only_its_own_entries_and_a_monitor_sees_all() {
    let (cluster, mut db) = start();
    db.run(
        "CREATE ROLE watcher LOGIN IN ROLE pg_monitor;
         CREATE TABLE input AS SELECT '1' AS text;
         GRANT SELECT ON input TO alice;
         SELECT cache_grant('alice', 'manage'), cache_grant('bob', 'manage')",
    );
    let [mut alice, mut bob, mut watcher] = ["alice", "bob", "watcher"].map(|role| cluster.connect_as(role));
    bob.fill(&sum());
    let entry = Refreshable::new("key_marker", "(SELECT text::int FROM input) AS query_marker");
    entry.fill(&mut alice);
    db.run("UPDATE input SET text = 'error_marker'");
    entry.draw_refresh(&mut alice);
    alice.wait_until("SELECT last_error LIKE '%error_marker%' FROM cache_entries");

    let keys = "SELECT key FROM cache_entries ORDER BY key";
    assert_eq!(alice.value(keys), "key_marker");
    assert_eq!(bob.value(keys), "sum");
    assert_eq!(watcher.value(keys), "key_marker\nsum");
    assert_eq!(db.value(keys), "key_marker\nsum");
    assert_eq!(watcher.integer("SELECT entries FROM cache_stats"), 2);

    // A cheap function in a filter would run before any filter of the view's own.
    bob.run(
        "CREATE FUNCTION pg_temp.show(text) RETURNS boolean COST 0.0001 LANGUAGE plpgsql
         AS $$ BEGIN RAISE NOTICE '%', $1; RETURN true; END $$;
         SELECT FROM cache_entries WHERE pg_temp.show(key)",
    );
    let shown = bob.take_notices();
    assert_eq!(shown.iter().map(|notice| notice.message()).collect::<Vec<_>>(), ["sum"]);
}
