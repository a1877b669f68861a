//! What is on the warm list is kept fresh though unread, and comes back after whatever removed it.

use std::collections::HashSet;

use stampede_tests::{Call, Cluster, Probe, Session, Status, wait_for, wait_until};

use crate::fixtures::*;
use crate::validity::stale::{BREAK, MEND, fragile};

/// A preloaded cluster in which `alice` and `bob` may keep calls warm.
pub fn start_warming() -> (Cluster, Session, Probe) {
    let (cluster, mut db, probe) = start_probed_with(Cluster::builder().preload());
    db.run("SELECT cache_grant('alice', 'manage'), cache_grant('bob', 'manage')");
    (cluster, db, probe)
}

pub fn keep_warm(call: &Call) -> String {
    format!("SELECT public.cache_keep_warm({})", call.arguments())
}

/// The cached value, if any. Looking neither computes nor draws a refresh.
pub fn peek(session: &mut Session, call: &Call) -> Option<String> {
    Some(session.value(&format!("SELECT public.cache_peek({})", call.arguments()))).filter(|value| value != "NULL")
}

#[track_caller]
pub fn wait_until_warm(session: &mut Session, call: &Call) -> String {
    wait_for(&format!("{call:?} is warm"), || peek(session, call))
}

#[track_caller]
pub fn assert_warmed_correctly(session: &mut Session, call: &Call) {
    assert_eq!(wait_until_warm(session, call), session.direct(call), "{call:?}");
}

#[test]
fn an_unread_entry_is_refreshed_again_and_again_until_that_is_stopped() {
    let (cluster, mut db, probe) = start_warming();
    let pacer = unique();
    let wait_for_refreshes = |db: &mut Session, call: &Call| {
        let mut values = HashSet::new();
        wait_until("the entry has been replaced three times", || {
            values.extend(peek(db, call));
            values.len() > 3
        });
    };
    db.run(&keep_warm(&probed().ttl("0.3 s")));
    wait_for_refreshes(&mut db, &probed());
    assert_eq!(db.integer("SELECT cache_stop_warming('probed')"), 1);

    db.run(&keep_warm(&pacer.ttl("0.3 s")));
    // The first round outlasts a worker that was already on its way.
    let executions = [(); 2].map(|()| {
        wait_for_refreshes(&mut db, &pacer);
        probe.executions(&cluster)
    });
    assert_eq!(executions[0], executions[1]);
    db.expect(&probed(), Status::Hit);
}

#[test]
fn a_refresh_begins_before_expiry_and_readers_keep_hitting_through_it() {
    let (cluster, mut db, probe) = start_warming();
    let call = probed().ttl("6 s").with("beta => 0");
    // A slow first run has the next one begin at half the lifetime.
    let mut gate = probe.close_gate(&cluster);
    let listing = cluster.connect().start(&keep_warm(&call));
    gate.wait_for_arrivals(1);
    let_age(0.7);
    gate.pass_arrivals(&cluster);
    listing.finish();

    let old = db.expect(&call, Status::Hit);
    gate.wait_for_arrivals(1);
    assert_eq!(db.expect(&call, Status::Hit), old);
    gate.open();
    Refreshable::of(probed()).wait_for_replacement(&mut db, &old);
}

#[test]
fn an_unchanged_entry_is_kept_warm_without_running_its_query() {
    let (_cluster, mut db, _probe) = start_warming();
    db.run(&keep_warm(&sum().ttl("0.3 s")));
    db.wait_until("SELECT revalidations >= 2 FROM cache_stats");
    assert_eq!(db.integer("SELECT computations FROM cache_stats"), 1);

    db.run("UPDATE t SET v = v + 1");
    let new = db.direct(&sum());
    wait_until("the write is picked up", || peek(&mut db, &sum()).as_ref() == Some(&new));
}

#[test]
fn every_database_is_warm_again_after_a_restart_and_a_crash() {
    let (mut cluster, mut db, _probe) = start_warming();
    let mut other = cluster.create_database("other", "");
    let mut values = vec![db.fill(&unique()), other.fill(&unique())];
    db.run(&keep_warm(&unique()));
    other.run(&keep_warm(&unique()));
    let crash = |cluster: &mut Cluster| {
        let victim = cluster.connect();
        cluster.crash(victim.pid());
    };
    for upset in [Cluster::restart, crash] {
        upset(&mut cluster);
        for database in ["postgres", "other"] {
            let value = wait_until_warm(&mut cluster.connect_to(database, "postgres"), &unique());
            assert!(!values.contains(&value));
            values.push(value);
        }
    }
}

#[test]
fn warming_after_a_restart_waits_for_no_client() {
    let (mut cluster, mut db, probe) = start_warming();
    db.run(&keep_warm(&probed()));
    cluster.restart();
    wait_until("the query runs again", || probe.executions(&cluster) == 2);
}

#[test]
fn a_standby_follows_the_list_and_goes_on_after_a_failover() {
    let (mut primary, mut db, _probe) = start_warming();
    db.run(&keep_warm(&sum()));
    let standby = primary.start_standby();
    let mut reader = standby.connect();
    assert_warmed_correctly(&mut reader, &sum());
    reader.fails(&keep_warm(&unique()), READ_ONLY_TRANSACTION);
    reader.fails("SELECT cache_stop_warming('sum')", READ_ONLY_TRANSACTION);
    db.run(&keep_warm(&unique()));
    wait_until_warm(&mut reader, &unique());

    primary.stop();
    standby.promote();
    reader.run("UPDATE t SET v = v + 1; SELECT cache_invalidate('sum')");
    assert_warmed_correctly(&mut reader, &sum());
}

#[test]
fn entries_are_warm_again_after_a_migration_an_invalidation_or_a_write() {
    let (_cluster, mut db, _probe) = start_warming();
    let changes = [
        ("replaced", "CREATE OR REPLACE VIEW replaced_view AS SELECT v * 2 AS v FROM replaced", "beta => 1"),
        ("recreated", "DROP TABLE recreated CASCADE; CREATE TABLE recreated_view AS SELECT 7 AS v", "beta => 1"),
        ("invalidated", "SELECT cache_invalidate(tag => 'hard')", "tags => '{hard}'"),
        ("expired", "SELECT cache_invalidate(tag => 'soft', soft => true)", "tags => '{soft}'"),
        ("written", "", "invalidate_on_write => true"),
    ];
    let calls = changes.map(|(table, _, options)| {
        db.run(&format!("CREATE TABLE {table} AS TABLE t; CREATE VIEW {table}_view AS SELECT v FROM {table}"));
        let call = Call::new(table, &format!("SELECT sum(v) FROM {table}_view")).with(options);
        db.run(&keep_warm(&call));
        db.expect_correct(&call, Status::Hit);
        call
    });
    // Once workers have stored the entries, only noticing a change can bring one back within the hour.
    db.run("SELECT cache_clear()");
    calls.iter().for_each(|call| assert_warmed_correctly(&mut db, call));
    for (table, change, _) in changes {
        db.run(&format!("UPDATE {table} SET v = v + 1; {change}"));
    }
    calls.iter().for_each(|call| assert_warmed_correctly(&mut db, call));
}

#[test]
fn each_row_is_warmed_with_its_callers_role_settings_and_parameters() {
    let (mut cluster, mut db, _probe) = start_warming();
    db.run(
        "CREATE ROLE reporting NOLOGIN ROLE alice;
         SELECT cache_grant('reporting', 'manage');
         CREATE SCHEMA other CREATE VIEW t AS SELECT 7 AS v;
         GRANT USAGE ON SCHEMA other TO reporting;
         GRANT SELECT ON other.t TO reporting;
         ALTER TABLE t ENABLE ROW LEVEL SECURITY;
         CREATE POLICY tenant ON t USING (id = current_setting('app.tenant')::int)",
    );
    let query = "SELECT current_user, session_user, sum(v), $1::timestamptz::date AS day, $2::text AS note FROM t";
    let callers = [
        ("alice", "SET app.tenant = 1", "ROW('2024-03-01 20:00Z', 'it''s')"),
        ("alice", "SET app.tenant = 2", "ROW('2024-03-01 20:00Z', 'it''s')"),
        ("alice", "SET app.tenant = 2; SET timezone = 'Asia/Tokyo'", "ROW('2024-03-01 20:00Z', 'it''s')"),
        ("bob", "SET app.tenant = 1; SET datestyle = 'German'", "ROW(timestamptz '02.03.2024', NULL)"),
        ("bob", "SET app.tenant = 1; SET datestyle = 'German'", "ROW(timestamptz '02.03.2024', 'NULL')"),
        ("alice", "SET ROLE reporting; SET search_path = other", "ROW('2024-03-01', '')"),
    ];
    let report = |params| Call::new("report", query).with(&format!("params => {params}"));
    let values = callers.map(|(role, setup, params)| {
        let mut caller = connect_after(&cluster, role, setup);
        caller.run(&keep_warm(&report(params)));
        caller.expect(&report(params), Status::Hit)
    });
    assert_eq!(values.iter().collect::<HashSet<_>>().len(), callers.len());

    cluster.restart();
    for ((role, setup, params), value) in callers.into_iter().zip(values) {
        assert_eq!(wait_until_warm(&mut connect_after(&cluster, role, setup), &report(params)), value, "{setup}");
    }
}

#[test]
fn rows_are_warmed_a_few_at_a_time_and_leave_workers_for_readers() {
    let (cluster, mut db, probe) = start_warming();
    let calls: Vec<_> = (0..6).map(|number| Call::new(&format!("key {number}"), &probed().query)).collect();
    calls.iter().for_each(|call| db.run(&keep_warm(call)));
    let mut gate = probe.close_gate(&cluster);
    db.run("SELECT cache_clear()");
    gate.wait_for_arrivals(2);
    for backend_type in ["pg_stampede launcher", "pg_stampede warm list"] {
        db.wait_until(&format!("SELECT count(*) = 1 FROM pg_stat_activity WHERE backend_type = '{backend_type}'"));
    }
    db.run(&format!("SELECT cache_refresh({}, background => true)", unique().arguments()));
    assert!(db.holds("SELECT reason LIKE '%background worker%' FROM cache_last_call()"));
    wait_until_warm(&mut db, &unique());

    for wave in 1..=3 {
        wait_until("the next two have begun", || probe.executions(&cluster) >= calls.len() + 2 * wave);
        gate.wait_for_arrivals(2);
        assert_eq!(probe.executions(&cluster), calls.len() + 2 * wave);
        gate.pass_arrivals(&cluster);
    }
    calls.iter().for_each(|call| drop(wait_until_warm(&mut db, call)));
}

#[test]
fn a_row_that_fails_is_reported_holds_up_no_other_and_recovers() {
    let (cluster, mut db, _probe) = start_warming();
    db.run(&keep_warm(&fragile().ttl("4 s")));
    db.run(&keep_warm(&sum()));
    db.run(BREAK);
    db.run("SELECT cache_clear()");
    assert_warmed_correctly(&mut db, &sum());
    db.wait_until("SELECT refresh_failures > 0 FROM cache_stats");
    wait_until("the failure is logged", || cluster.count_in_log("could not refresh key \"fragile\"") > 0);
    db.run(MEND);
    wait_until_warm(&mut db, &fragile());
}
