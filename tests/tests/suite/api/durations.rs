//! The many ways to write a duration.

use postgres::types::{ToSql, Type};
use stampede_tests::Session;

use crate::fixtures::*;

fn call_with_ttl(ttl: &str) -> String {
    format!("SELECT cache_get_or_compute('k', 'SELECT 1 AS n', {ttl})")
}

/// The lifetime of the only entry, which is then removed.
fn take_lifetime_seconds(db: &mut Session) -> f64 {
    let seconds = db.parsed("SELECT extract(epoch FROM expires_at - computed_at) FROM cache_entries");
    db.run("SELECT cache_clear()");
    seconds
}

#[test]
fn every_spelling_means_the_same_lifetime() {
    let (_cluster, mut db) = start();
    for (ttl, seconds) in [
        ("'5 min'", 300.0),
        ("'5min'", 300.0),
        ("'00:05:00'", 300.0),
        ("'PT5M'", 300.0),
        ("'300'", 300.0),
        ("'5 min'::text", 300.0),
        ("'5 min'::varchar", 300.0),
        ("interval '5 min'", 300.0),
        ("300", 300.0),
        ("300::smallint", 300.0),
        ("300::bigint", 300.0),
        ("300.5", 300.5),
        ("300.5::real", 300.5),
        ("300.5::float8", 300.5),
        ("'300500 ms'", 300.5),
        ("ttl => '1 day 1 s'", 86401.0),
        ("'5 min', wait_timeout => 0.5", 300.0),
        ("'5 min', wait_timeout => interval '1 s'", 300.0),
    ] {
        db.run(&call_with_ttl(ttl));
        assert_eq!(take_lifetime_seconds(&mut db), seconds, "{ttl}");
    }
}

#[test]
fn a_driver_may_bind_a_number_or_a_string() {
    let (_cluster, mut db) = start();
    let bindings: [(&(dyn ToSql + Sync), Type); 6] = [
        (&300_i16, Type::INT2),
        (&300_i32, Type::INT4),
        (&300_i64, Type::INT8),
        (&300_f64, Type::FLOAT8),
        (&"5 min", Type::TEXT),
        (&"300", Type::VARCHAR),
    ];
    for binding in bindings {
        let name = binding.1.to_string();
        let bound = db.client.query_typed(&call_with_ttl("$1"), &[binding]);
        bound.unwrap_or_else(|error| panic!("{name}: {error:?}"));
        assert_eq!(take_lifetime_seconds(&mut db), 300.0, "{name}");
    }
}

#[test]
fn an_untyped_parameter_is_read_as_a_duration() {
    let (_cluster, mut db) = start();
    db.run(&format!("PREPARE untyped AS {}", call_with_ttl("$1")));
    for ttl in ["'5 min'", "'300'", "300", "interval '5 min'"] {
        db.run(&format!("EXECUTE untyped({ttl})"));
        assert_eq!(take_lifetime_seconds(&mut db), 300.0, "{ttl}");
    }
}

#[test]
fn a_duration_reads_back_what_it_prints() {
    let (_cluster, mut db) = start();
    for style in ["postgres", "sql_standard", "iso_8601"] {
        db.run(&format!("SET intervalstyle = {style}"));
        db.run(&call_with_ttl("format('%s', '1 day 0.25 s'::cache_duration)"));
        assert_eq!(take_lifetime_seconds(&mut db), 86400.25, "{style}");
    }
}

#[test]
fn nonsense_is_a_data_error() {
    let (_cluster, mut db) = start();
    for ttl in [
        "-1",
        "-0.5",
        "'-5 min'",
        "interval '-1 s'",
        "'NaN'::float8",
        "'NaN'::numeric",
        "'NaN'",
        "'soon'",
        "''",
        "300, beta => -1",
        "300, beta => 'NaN'",
        "300, wait_timeout => -1",
    ] {
        db.fails(&call_with_ttl(ttl), DATA_EXCEPTION_CLASS);
    }
}
