//! `pg_stampede.auto_ttl` caches slow, deterministic statements that ask for nothing.

use stampede_tests::{Cluster, SUPERUSER, Session, Status};

use crate::changes::invalidation::CHANGE_T;
use crate::fixtures::*;
use crate::preloaded::*;

fn start_caching_everything() -> (Cluster, Session) {
    let (cluster, mut db) = start_preloaded();
    db.run(CACHE_EVERYTHING);
    (cluster, db)
}

#[test]
fn a_statement_is_noted_then_computed_then_served_whoever_sends_it() {
    let (cluster, mut db) = start_caching_everything();
    for (request, status) in [Status::Bypass, Status::Miss, Status::Hit].into_iter().enumerate() {
        let mut client = connect_after(&cluster, "alice", CACHE_EVERYTHING);
        assert_eq!(client.expect_plain(&format!("{PLAIN_SUM} /* request {request} */"), status), "30");
    }
    assert_eq!(db.value("SELECT key, role, expires_at - computed_at FROM cache_entries"), "auto|alice|01:00:00");
    cluster.connect_as("alice").expect_uncached(PLAIN_SUM);
}

#[test]
fn it_can_be_set_for_a_role_a_database_or_a_transaction() {
    let (cluster, mut db) = start_with(Cluster::builder().preload().setting("pg_stampede.auto_min_duration", "0"));
    cluster.create_database("reports", "").run(CREATE_T);
    db.run(
        "ALTER ROLE alice SET pg_stampede.auto_ttl = '30min';
         ALTER ROLE alice SET pg_stampede.auto_key = 'dashboards';
         ALTER DATABASE reports SET pg_stampede.auto_ttl = '20min';
         ALTER DATABASE reports SET pg_stampede.auto_key = 'reports'",
    );
    let entries = "SELECT key, expires_at - computed_at FROM cache_entries ORDER BY key";

    cluster.connect_as("alice").fill_unasked(PLAIN_SUM);
    cluster.connect_as("bob").expect_uncached(PLAIN_SUM);

    let mut reporter = cluster.connect_to("reports", SUPERUSER);
    reporter.fill_unasked("SELECT max(v) FROM t");
    assert_eq!(reporter.value(entries), "reports|00:20:00");

    db.run("BEGIN; SET LOCAL pg_stampede.auto_ttl = 600; SET LOCAL pg_stampede.auto_key = 'once'");
    db.fill_unasked("SELECT min(v) FROM t");
    db.run("COMMIT");
    db.expect_uncached("SELECT min(v) FROM t");
    assert_eq!(db.value(entries), "dashboards|00:30:00\nonce|00:10:00");
}

#[test]
fn only_a_statement_that_took_long_enough_is_cached() {
    let (cluster, mut db) = start_caching_everything();
    db.run("SET pg_stampede.auto_min_duration = '1h'");
    db.expect_uncached(PLAIN_SUM);

    // The planner opens the index, and has to wait for it.
    db.run("CREATE INDEX slow ON t (id); SET pg_stampede.auto_min_duration = '50ms'");
    let mut holder = connect_after(&cluster, SUPERUSER, "BEGIN; REINDEX INDEX slow");
    let slow_run = db.start(PLAIN_SUM).wait_until_blocked(&mut cluster.connect());
    let_age(0.06);
    holder.run("ROLLBACK");
    assert_eq!(slow_run.finish_and_reuse().0.fill_plain(PLAIN_SUM), "30");
}

#[test]
fn a_client_that_pauses_between_fetches_does_not_make_a_statement_slow() {
    let (_cluster, mut db) = start_caching_everything();
    db.run("SET pg_stampede.auto_min_duration = '2s'");
    let mut transaction = db.client.transaction().unwrap();
    let portal = transaction.bind("TABLE t", &[]).unwrap();
    transaction.query_portal(&portal, 1).unwrap();
    let_age(2.1);
    transaction.query_portal(&portal, 0).unwrap();
    drop(portal);
    transaction.commit().unwrap();
    db.expect_uncached("TABLE t");
}

#[test]
fn what_is_not_deterministic_or_not_on_user_tables_is_left_alone() {
    let (_cluster, mut db) = start_caching_everything();
    db.run(
        "CREATE FUNCTION opaque() RETURNS int LANGUAGE plpgsql STABLE AS 'BEGIN RETURN 1; END';
         CREATE SEQUENCE counter;
         CREATE TEMP TABLE scratch AS TABLE t",
    );
    db.fill_unasked(PLAIN_SUM);
    for query in [
        "SELECT 1",
        "SELECT count(*) FROM generate_series(1, 10)",
        "SELECT now(), v FROM t",
        "SELECT v FROM t ORDER BY random()",
        "SELECT v FROM t WHERE 'today' > date '2025-01-01'",
        "SELECT v FROM t TABLESAMPLE BERNOULLI (50)",
        "SELECT opaque() FROM t",
        "SELECT pg_backend_pid() FROM t",
        "SELECT nextval('counter') FROM t",
        "SELECT last_value FROM counter",
        "SELECT count(*) FROM pg_class",
        "SELECT count(*) FROM information_schema.tables",
        "SELECT count(*) FROM pg_stat_activity, t",
        "SELECT hits FROM cache_stats",
        "TABLE scratch",
        "TABLE t FOR UPDATE",
        "SELECT sum(v) FROM t /* cache: off */",
    ] {
        db.expect_plain(PLAIN_SUM, Status::Hit);
        db.run("SELECT cache_stats_reset()");
        for _ in 0..3 {
            assert_eq!(db.answer(query).status, Status::Hit, "{query} changed cache_last_call()");
        }
        assert_eq!(db.integer("SELECT hits + misses + bypasses FROM cache_stats"), 0, "{query}");
    }
    assert!(db.take_notices().is_empty());
}

#[test]
fn a_statement_stops_being_cached_when_it_stops_being_deterministic() {
    let (_cluster, mut db) = start_caching_everything();
    let define = |column| format!("CREATE OR REPLACE VIEW numbers AS SELECT {column} AS n FROM t");
    db.run(&define("v::float8"));
    db.fill_unasked("TABLE numbers");
    db.run(&define("random()"));
    let [first, second, _] = db.expect_uncached("TABLE numbers");
    assert_ne!(first, second);
    db.run(&define("-v::float8"));
    assert_eq!(db.fill_plain("TABLE numbers"), "-10\n-20");
}

#[test]
fn it_never_gives_old_data_unless_a_rule_allows_that() {
    let (cluster, mut db) = start_caching_everything();
    db.fill_unasked(PLAIN_SUM);
    cluster.connect().run(CHANGE_T);
    assert_eq!(db.fill_plain(PLAIN_SUM), "32");
    db.run(&format!("BEGIN; {CHANGE_T}"));
    assert_eq!(db.expect_plain(PLAIN_SUM, Status::Bypass), "34");
    db.run("ROLLBACK");
    assert_eq!(db.expect_plain(PLAIN_SUM, Status::Hit), "32");

    db.run(&format!("INSERT INTO cache_rules (key_prefix, invalidate_on_write) VALUES ('auto', false); {CHANGE_T}"));
    assert_eq!(db.expect_plain(PLAIN_SUM, Status::Hit), "32");
}

#[test]
fn rules_and_invalidation_reach_entries_through_auto_key() {
    let (_cluster, mut db) = start_caching_everything();
    db.fill_unasked(PLAIN_SUM);
    db.run("SET pg_stampede.auto_key = 'reports:daily'");
    db.fill_plain(PLAIN_SUM);
    db.invalidate("'auto'");
    db.expect_plain(PLAIN_SUM, Status::Hit);
    for selector in ["'reports:daily'", "prefix => 'reports:'", "relation => 't'"] {
        db.invalidate(selector);
        db.fill_plain(PLAIN_SUM);
    }

    db.run("INSERT INTO cache_rules (key_prefix, enabled) VALUES ('reports:', false)");
    db.expect_uncached(PLAIN_SUM);
    db.run("RESET pg_stampede.auto_key");
    db.fill_plain(PLAIN_SUM);
}

#[test]
fn a_hint_is_not_bound_by_the_conditions_of_auto_ttl_and_may_take_its_ttl() {
    let (_cluster, mut db) = start_caching_everything();
    db.run("SET pg_stampede.auto_min_duration = '1h'");
    let statement = "SELECT sum(v), random() FROM t /* cache: key=sum */";
    let old = db.fill_plain(statement);
    db.run(CHANGE_T);
    assert_eq!(db.expect_plain(statement, Status::Hit), old);
}

#[test]
fn a_prepared_statement_follows_the_setting_as_it_changes() {
    let (_cluster, mut db) = start_preloaded();
    db.run("SET plan_cache_mode = force_generic_plan; PREPARE above (int) AS SELECT sum(v) FROM t WHERE v > $1");
    db.expect_uncached("EXECUTE above(0)");
    db.run(CACHE_EVERYTHING);
    assert_eq!(db.fill_unasked("EXECUTE above(0)"), "30");
    assert_eq!(db.fill_plain("EXECUTE above(10)"), "20");
    db.run("RESET pg_stampede.auto_ttl");
    assert_eq!(db.expect_uncached("EXECUTE above(10)"), ["20"; 3]);
}

#[test]
fn a_bound_value_that_names_a_moment_is_read_anew_each_time() {
    let (_cluster, mut db) = start_caching_everything();
    db.run("PREPARE typed (timestamptz) AS SELECT $1 FROM t; PREPARE untyped (text) AS SELECT $1::timestamptz FROM t");
    for statement in ["EXECUTE typed('now')", "EXECUTE untyped('now')"] {
        let moments = [(); 4].map(|()| db.value(statement));
        assert!(moments.is_sorted_by(|earlier, later| earlier != later), "{moments:?}");
    }
}
