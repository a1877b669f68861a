//! `stale_while_revalidate`, and what ends either stale window early.

use stampede_tests::{Call, Cluster, Session, Status, wait_for};

use crate::fixtures::*;

pub const REVALIDATE: &str = "stale_while_revalidate => '1 hour'";
pub const IF_ERROR: &str = "stale_if_error => '1 hour'";

/// Makes [`fragile`] fail, and disturbs no entry.
pub const BREAK: &str = "UPDATE t SET v = 0";
pub const MEND: &str = "UPDATE t SET v = 1";

/// Like [`probed`], but divides by the values of `t`.
pub fn fragile() -> Call {
    Call::new("fragile", "SELECT probe() / (SELECT min(v) FROM t) AS ratio, gen_random_uuid() AS run")
}

/// The same call, for which any entry has expired: the reader's `ttl` decides.
pub fn overdue(call: &Call) -> Call {
    call.ttl("1 microsecond")
}

pub fn expire(db: &mut Session, call: &Call) {
    db.run(&format!("SELECT cache_invalidate('{}', soft => true)", call.key));
}

#[test]
fn readers_get_the_old_value_at_once_while_one_worker_refreshes() {
    let (cluster, mut db, probe) = start_probed();
    let old = db.fill(&probed());
    let lenient = overdue(&probed()).with(REVALIDATE);
    let mut gate = probe.close_gate(&cluster);
    assert_eq!(db.expect(&lenient, Status::Stale), old);
    let worker = gate.wait_for_arrivals(1)[0];
    assert_eq!(db.parsed::<i32>(&format!("SELECT pid FROM {REFRESH_WORKERS}")), worker);
    for _ in 0..3 {
        assert_eq!(cluster.connect().expect(&lenient, Status::Stale), old);
    }

    gate.open();
    Refreshable::of(probed()).wait_for_replacement(&mut db, &old);
    assert_eq!(probe.executions(&cluster), 2);
    assert_eq!(db.value("SELECT stale_hits, misses, early_refreshes FROM cache_stats"), "4|1|0");
}

#[test]
fn even_a_cheap_query_is_left_to_a_worker() {
    let (_cluster, mut db) = start();
    let old = db.fill(&unique());
    assert_eq!(db.expect(&overdue(&unique()).with(REVALIDATE), Status::Stale), old);
    Refreshable::of(unique()).wait_for_replacement(&mut db, &old);
}

#[test]
fn the_window_is_the_readers_and_not_that_of_whoever_stored_the_entry() {
    let (_cluster, mut db) = start();
    let old = db.fill(&unique().with(REVALIDATE).with(IF_ERROR));
    assert_ne!(db.expect(&overdue(&unique()), Status::Miss), old);
}

#[test]
fn without_a_worker_the_reader_refreshes_and_keeps_the_old_value_if_that_fails() {
    let (_cluster, mut db, _probe) = start_probed_with(Cluster::builder().setting("pg_stampede.max_workers", "0"));
    let lenient = overdue(&fragile()).with(REVALIDATE);
    let old = db.fill(&fragile());
    let new = db.expect(&lenient, Status::Miss);
    assert_ne!(new, old);

    db.run(BREAK);
    assert_eq!(db.expect(&lenient, Status::Stale), new);
    assert_eq!(db.integer("SELECT refresh_failures FROM cache_stats"), 1);
}

#[test]
fn a_refresh_that_hangs_does_not_lengthen_the_windows_and_they_do_not_add_up() {
    let (cluster, mut db, probe) = start_probed();
    let clocked = Call::new("clocked", "SELECT clock_timestamp() AS began, probe()");
    let old = db.fill(&clocked);
    let mut gate = probe.close_gate(&cluster);
    db.expect(&overdue(&clocked).with(REVALIDATE), Status::Stale);
    gate.wait_for_arrivals(1);

    let strict = clocked.ttl("0.1 s").with("stale_while_revalidate => 0.3, stale_if_error => 0.5");
    let is_young_enough = format!(
        "SELECT statement_timestamp() - began <= '0.6 s' FROM jsonb_to_recordset({}) AS result (began timestamptz)",
        strict.with("wait_timeout => 0.01").expression()
    );
    let refusal = wait_for("the windows close", || db.try_value(&is_young_enough).map(|is| assert_eq!(is, "t")).err());
    assert_eq!(refusal.sqlstate(), LOCK_NOT_AVAILABLE);

    let reader = start_blocked(&cluster, &strict, 1);
    gate.open();
    assert_ne!(finish_all(reader)[0].value, old);
}

/// In each case the query would fail anyway, so only the old entry could give a value.
#[test]
fn a_revoke_a_migration_or_a_hard_invalidation_closes_both_windows() {
    let (cluster, mut db) = start();
    let mut alice = cluster.connect_as("alice");
    let cases = [
        ("REVOKE SELECT ON divisor FROM alice", INSUFFICIENT_PRIVILEGE),
        ("CREATE OR REPLACE VIEW divisor AS SELECT v * 2 AS v FROM t", DIVISION_BY_ZERO),
        ("ALTER VIEW divisor RENAME v TO w", "42703"),
        ("DROP VIEW divisor", "42P01"),
        ("SELECT cache_invalidate(relation => 't')", DIVISION_BY_ZERO),
    ];
    for (change, sqlstate) in cases {
        db.run(&format!(
            "{MEND}; DROP VIEW IF EXISTS divisor;
             CREATE VIEW divisor AS SELECT v FROM t; GRANT SELECT ON divisor TO alice"
        ));
        let windows = [(REVALIDATE, Status::Stale), (IF_ERROR, Status::StaleIfError)];
        let calls = windows.map(|(window, status)| {
            let call = Call::new(&format!("{change}, {window}"), "SELECT 1 / v AS ratio FROM divisor");
            alice.fill_correct(&call);
            (overdue(&call).with(window), status)
        });
        db.run(&format!("{BREAK}; SELECT cache_stats_reset()"));
        for (call, status) in &calls {
            alice.expect(call, *status);
        }
        db.wait_until("SELECT refresh_failures = 2 FROM cache_stats");

        db.run(change);
        for (call, _) in &calls {
            alice.call_fails(call, sqlstate);
        }
    }
}

#[test]
fn a_new_policy_is_not_put_off_by_a_stale_window() {
    let (cluster, mut db) = start();
    let mut alice = cluster.connect_as("alice");
    let lenient = overdue(&sum()).with(REVALIDATE).with(IF_ERROR);
    let old = alice.fill_correct(&sum());
    alice.expect(&lenient, Status::Stale);
    db.run("ALTER TABLE t ENABLE ROW LEVEL SECURITY; CREATE POLICY first_only ON t USING (id = 1)");
    assert_ne!(alice.call_correct(&lenient).value, old);
}
