//! `empty_ttl` and `jitter` shorten lifetimes, and never lengthen them.

use stampede_tests::{Call, Status};

use crate::fixtures::*;
use crate::validity::stale::{REVALIDATE, overdue};

const LIFETIME: &str = "extract(epoch FROM expires_at - computed_at)";

fn lookup(id: i32) -> Call {
    Call::new(&format!("row {id}"), &format!("SELECT v FROM t WHERE id = {id}"))
}

#[test]
fn empty_ttl_applies_only_to_a_result_with_no_rows() {
    let (_cluster, mut db) = start();
    let brief = "empty_ttl => '1 microsecond'";
    for has_a_row in [lookup(1), Call::new("null", "SELECT max(v) FROM t WHERE false")] {
        db.fill_correct(&has_a_row.with(brief));
    }
    assert_eq!(db.fill(&lookup(3)), "[]");
    db.run("INSERT INTO t VALUES (3, 30)");
    assert_eq!(db.expect(&lookup(3), Status::Hit), "[]");
    db.fill_correct(&lookup(3).with(brief));
}

#[test]
fn empty_ttl_never_exceeds_ttl_and_is_followed_by_the_stale_window() {
    let (_cluster, mut db) = start();
    for (id, empty_ttl, lifetime) in [(3, "10 min", 600), (4, "1 day", 3600)] {
        db.fill(&lookup(id).with(&format!("empty_ttl => '{empty_ttl}'")));
        assert_eq!(db.integer(&format!("SELECT {LIFETIME}::int FROM cache_entries WHERE key = 'row {id}'")), lifetime);
    }
    db.expect(&overdue(&lookup(4)).with("empty_ttl => '1 day'"), Status::Miss);
    db.expect(&lookup(3).with("empty_ttl => '1 microsecond'").with(REVALIDATE), Status::Stale);
}

#[test]
fn jitter_spreads_lifetimes_over_its_fraction_and_hits_do_not_draw_again() {
    let (_cluster, mut db) = start();
    let read_all = "SELECT cache_get_or_compute('key ' || n, 'SELECT 1', 1000, jitter => 0.2)
                    FROM generate_series(1, 300) n";
    db.run(read_all);
    let fifths = format!("SELECT DISTINCT width_bucket({LIFETIME}, 800, 1000.001, 5) FROM cache_entries ORDER BY 1");
    assert_eq!(db.rows(&fifths).concat(), ["1", "2", "3", "4", "5"]);

    let expiries = "SELECT key, expires_at - computed_at FROM cache_entries ORDER BY 1";
    let before = db.value(expiries);
    db.run(read_all);
    assert_eq!(db.integer("SELECT hits FROM cache_stats"), 300);
    assert_eq!(db.value(expiries), before);
}

#[test]
fn entries_of_one_age_expire_in_the_order_that_their_jitter_gave_them() {
    let (_cluster, mut db) = start();
    db.run("SELECT cache_get_or_compute(n::text, 'SELECT 1', 1000, jitter => 1) FROM generate_series(1, 300) n");
    let_age(0.3);
    // With a ttl of twice its age, an entry has expired if jitter took more than half.
    for (order, status) in [("ASC", "miss"), ("DESC", "hit")] {
        db.run(&format!(
            "SELECT cache_get_or_compute(key, 'SELECT 1', 2 * (clock_timestamp() - computed_at), jitter => 1, beta => 0)
             FROM (SELECT * FROM cache_entries ORDER BY {LIFETIME} {order} LIMIT 1) AS extreme"
        ));
        assert_eq!(db.value("SELECT status FROM cache_last_call()"), status);
    }
}

#[test]
fn an_option_out_of_range_is_a_data_error() {
    let (_cluster, mut db) = start();
    for option in [
        "jitter => 1.5",
        "jitter => -0.1",
        "jitter => 'NaN'",
        "max_waiters => -1",
        "empty_ttl => -1",
        "stale_while_revalidate => '-1 s'",
        "stale_if_error => 'NaN'::float8",
        "wait_timeout => -1",
    ] {
        db.call_fails(&sum().with(option), DATA_EXCEPTION_CLASS);
    }
}
