//! An entry that comes due is renewed without running its query, but only when that is certain to be right.

use stampede_tests::{Call, Cluster, SUPERUSER, Session, Status, wait_until};

use crate::changes::invalidation::CHANGE_T;
use crate::fixtures::*;
use crate::preloaded::*;

const OBJECTS: &str = "
    CREATE TABLE events (at timestamptz, day date, word text, document jsonb);
    INSERT INTO events VALUES ('2025-03-01 12:00+00', '2025-03-01', 'now', '{\"at\": \"now\"}');
    CREATE VIEW totals AS SELECT sum(v) FROM t;
    CREATE VIEW past AS SELECT * FROM events WHERE at < now();
    CREATE MATERIALIZED VIEW frozen AS SELECT random();
    CREATE FUNCTION total() RETURNS bigint LANGUAGE sql AS 'SELECT sum(v) FROM t';
    CREATE FUNCTION moment() RETURNS timestamptz LANGUAGE sql IMMUTABLE AS 'SELECT now()';
    CREATE FUNCTION today() RETURNS date LANGUAGE sql AS $$ SELECT 'today'::date $$;
    CREATE FUNCTION as_of(at timestamptz DEFAULT now()) RETURNS timestamptz RETURN at;
    CREATE FUNCTION opaque() RETURNS int LANGUAGE plpgsql IMMUTABLE AS 'BEGIN RETURN 1; END';
    CREATE FUNCTION shuffled(float8, int) RETURNS float8 RETURN random();
    CREATE AGGREGATE any_number(int) (SFUNC = shuffled, STYPE = float8);
    CREATE DOMAIN future AS date CHECK (VALUE > current_date);
    CREATE TABLE offers AS SELECT date '2999-01-01' AS until;
    ALTER TABLE offers ENABLE ROW LEVEL SECURITY;
    CREATE POLICY running ON offers USING (until > current_date);
    GRANT SELECT ON ALL TABLES IN SCHEMA public TO alice";

fn counts(db: &mut Session) -> String {
    db.value("SELECT computations, revalidations FROM cache_stats")
}

/// Fills an entry for each query, and checks how it is served once it has expired.
fn assert_once_expired(queries: &[&str], status: Status) {
    let (cluster, mut db) = start_preloaded();
    db.run(OBJECTS);
    let mut alice = cluster.connect_as("alice");
    for query in queries {
        let call = Call::new("due", query);
        alice.fill(&call);
        db.run("SELECT cache_stats_reset()");
        if status == Status::Hit {
            alice.expect_correct(&overdue(&call), status);
            assert_eq!(counts(&mut db), "0|1", "{query}");
        } else {
            alice.expect(&overdue(&call), status);
            assert_eq!(counts(&mut db), "1|0", "{query}");
        }
    }
}

#[test]
fn a_deterministic_query_is_renewed() {
    let queries = [
        PLAIN_SUM,
        "SELECT 1 AS one",
        "SELECT * FROM t WHERE false",
        "TABLE totals",
        "TABLE frozen",
        "SELECT total()",
        "SELECT id, rank() OVER (ORDER BY v DESC), v::text, v / 3.0 AS third FROM t ORDER BY id",
        "SELECT date_trunc('day', at), to_char(at, 'YYYY'), at::date, at + interval '1 day' AS next FROM events",
        "SELECT count(*) FROM events WHERE day >= '2025-01-01' AND at AT TIME ZONE 'Asia/Tokyo' > day",
        "SELECT jsonb_agg(t ORDER BY id), current_user, current_setting('app.tenant', true) FROM t",
    ];
    assert_once_expired(&queries, Status::Hit);
}

#[test]
fn what_depends_on_the_clock_is_computed_again() {
    let queries = [
        "SELECT now()",
        "SELECT clock_timestamp()",
        "SELECT statement_timestamp()",
        "SELECT timeofday()",
        "SELECT current_date",
        "SELECT localtime",
        "SELECT count(*) FROM events WHERE at > current_timestamp - interval '1 day'",
        "SELECT age(day) FROM events",
        "TABLE past",
        "TABLE offers",
        "SELECT moment()",
        "SELECT as_of()",
        "SELECT '2999-01-01'::date::future",
    ];
    assert_once_expired(&queries, Status::Miss);
}

#[test]
fn text_that_may_name_a_moment_is_computed_again() {
    let queries = [
        "SELECT count(*) FROM events WHERE day < 'today'",
        "SELECT timestamptz ' NOW '",
        "SELECT timestamp 'yesterday 10:00'",
        "SELECT E'\\x74omorrow'::date",
        "SELECT '{today}'::date[]",
        "SELECT '[today,)'::daterange",
        "SELECT today()",
        "SELECT word::timestamptz FROM events",
        "SELECT word::varchar::date FROM events",
        "SELECT ARRAY[word]::timestamp[] FROM events",
        "SELECT ('n' || 'ow')::time",
        "SELECT parsed.at FROM events, jsonb_to_record(document) AS parsed (at timestamptz)",
        "SELECT (jsonb_populate_record(NULL::events, document)).at FROM events",
    ];
    assert_once_expired(&queries, Status::Miss);
}

#[test]
fn what_depends_on_chance_or_on_the_unseen_is_computed_again() {
    let queries = [
        "SELECT random()",
        "SELECT gen_random_uuid()",
        "SELECT id FROM t ORDER BY random() LIMIT 1",
        "SELECT any_number(v) FROM t",
        "SELECT count(*) FROM t TABLESAMPLE BERNOULLI (50)",
        "SELECT count(*) FROM t TABLESAMPLE SYSTEM (50)",
        "SELECT opaque()",
        "SELECT query_to_xml('SELECT random()', true, true, '')",
        "SELECT xmax::text FROM t",
        "SELECT pg_relation_size('t')",
        "SELECT reltuples FROM pg_class WHERE relname = 't'",
        "SELECT count(*) FROM pg_stat_activity",
        "SELECT count(*) FROM pg_locks",
    ];
    assert_once_expired(&queries, Status::Miss);
}

#[test]
fn an_outer_entry_is_not_renewed_over_an_inner_one_that_varies() {
    let (_cluster, mut db) = start_preloaded();
    let outer = Call::new("outer", &format!("SELECT {} AS inner_rows", unique().expression()));
    let old = db.fill(&outer);
    assert_ne!(db.expect(&overdue(&outer), Status::Miss), old);
}

#[test]
fn a_renewed_entry_starts_a_new_life_and_says_so() {
    let (_cluster, mut db) = start_preloaded();
    db.fill(&sum());
    let before = db.value("SELECT clock_timestamp()");
    let_age(0.05);
    let answer = db.call(&overdue(&sum()));
    assert!(answer.status == Status::Hit && answer.reason.contains("renewed"), "{answer:?}");
    assert!(db.holds(&format!("SELECT computed_at > '{before}' FROM cache_entries")));
    assert_eq!(db.call(&sum()).reason, "");
    assert_eq!(counts(&mut db), "1|1");
}

#[test]
fn it_takes_the_place_of_early_and_background_refreshes() {
    let (_cluster, mut db) = start_preloaded();
    let eager = sum().ttl("0.2").with("beta => 1000000");
    db.fill(&eager);
    wait_until("the entry has been renewed twice", || {
        db.expect(&eager, Status::Hit);
        db.holds("SELECT revalidations >= 2 FROM cache_stats")
    });
    db.expect_correct(&overdue(&sum()).with("stale_while_revalidate => '1 hour'"), Status::Hit);
    assert_eq!(db.value("SELECT computations, early_refreshes FROM cache_stats"), "1|0");
}

#[test]
fn a_write_that_was_open_during_a_renewal_ends_the_renewals() {
    let (cluster, mut db) = start_preloaded();
    let mut writer = connect_after(&cluster, SUPERUSER, &format!("BEGIN; {CHANGE_T}"));
    let old = db.fill(&sum());
    db.expect_correct(&overdue(&sum()), Status::Hit);
    writer.run("COMMIT");
    assert_eq!(db.expect(&sum(), Status::Hit), old);
    db.expect_correct(&overdue(&sum()), Status::Miss);

    writer.run("BEGIN; DELETE FROM t; ROLLBACK; CREATE TABLE other AS TABLE t");
    db.expect_correct(&overdue(&sum()), Status::Hit);
}

#[test]
fn an_invalidated_entry_is_computed_again_though_nothing_changed() {
    let (_cluster, mut db) = start_preloaded();
    db.fill(&sum());
    for selector in ["'sum'", "'sum', soft => true", "relation => 't', soft => true"] {
        db.expect(&overdue(&sum()), Status::Hit);
        db.invalidate(selector);
        db.expect(&sum(), Status::Miss);
    }

    db.run("SELECT cache_invalidate('sum', soft => true), cache_stats_reset()");
    db.expect(&sum().with("stale_while_revalidate => '1 hour'"), Status::Stale);
    wait_until("the refresh has run", || counts(&mut db) == "1|0");
}

#[test]
fn cache_refresh_computes_though_nothing_changed() {
    let (_cluster, mut db) = start_preloaded();
    db.fill(&sum());
    db.run(&sum().refresh_statement());
    assert_eq!(counts(&mut db), "2|0");
}

#[test]
fn nothing_is_renewed_without_preloading() {
    let (_cluster, mut db) = start_with(Cluster::builder().setting("session_preload_libraries", "pg_stampede"));
    db.fill(&sum());
    db.expect(&overdue(&sum()), Status::Miss);
    assert_eq!(counts(&mut db), "2|0");
}
