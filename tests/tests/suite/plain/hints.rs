//! The `cache:` comment: where it may stand, what it may say, and that it leads to the same engine.

use stampede_tests::{Call, Cluster, Pending, Status, wait_until};

use crate::changes::invalidation::CHANGE_T;
use crate::fixtures::*;
use crate::preloaded::*;

const UNIQUE: &str = "SELECT gen_random_uuid()";
const PROBED: &str = "SELECT probe(), gen_random_uuid()";
const EXPIRED: &str = "ttl=0.000001";

fn with_hint(query: &str, settings: &str) -> String {
    format!("{query} /* cache: {settings} */")
}

#[test]
fn a_hint_may_stand_anywhere_and_comments_are_no_part_of_identity() {
    let (_cluster, mut db) = start_preloaded();
    let old = db.fill_plain(&hinted("SELECT sum(v) FROM t LIMIT 1"));
    db.run(CHANGE_T);
    for (request, statement) in [
        "/* cache: ttl=1h */ SELECT sum(v) FROM t LIMIT 1",
        "/*cache:ttl=1h*/SELECT sum(v) FROM t LIMIT 1",
        "-- cache: ttl=1h\nSELECT sum(v) FROM t LIMIT 1",
        "-- Metabase:: userID: 1 queryType: native\n--cache: ttl=1h\r\nSELECT sum(v) FROM t LIMIT 1",
        "SELECT /* cache: ttl=1h */ sum(v) FROM t LIMIT 1",
        "SELECT/* cache: ttl=1h */sum(v) FROM t LIMIT 1",
        "SELECT sum(v) FROM t /* cache: ttl=1h */ LIMIT 1",
        "SELECT sum(v) -- cache: ttl=1h\n\tFROM t\nLIMIT 1",
        "SELECT sum(v) FROM t LIMIT 1 -- cache: ttl=1h",
        "SELECT sum(v) FROM t LIMIT 1 /* cache: ttl=1h */;",
        "SELECT sum(v) FROM t LIMIT 1; /* cache: ttl=1h */",
        "SELECT sum(v) FROM t LIMIT 1;\n-- cache: ttl=1h\n",
        "/* it's /* nested; */ \"here */ SELECT sum(v) FROM t LIMIT 1 /*\n  cache:\n  ttl=1h\n*/",
    ]
    .into_iter()
    .enumerate()
    {
        let trace = format!("/*controller='sales',traceparent='00-{request:032x}-01'*/");
        for traced in [statement.to_owned(), format!("{trace} {statement}"), format!("{statement}\n{trace}")] {
            assert_eq!(db.expect_plain(&traced, Status::Hit), old);
        }
    }
    assert_eq!(db.integer("SELECT count(*) FROM cache_entries"), 1);
}

#[test]
fn text_in_a_literal_or_a_name_is_never_a_hint() {
    let (_cluster, mut db) = start_preloaded();
    db.run("SET escape_string_warning = off");
    for (conforming, query) in [
        ("on", "SELECT '/* cache: ttl=1h */'"),
        ("on", "SELECT 'it''s\n-- cache: ttl=1h\n'"),
        ("on", r"SELECT E'\' /* cache: ttl=1h */ '"),
        ("off", r"SELECT '\' /* cache: ttl=1h */ '"),
        ("on", r"SELECT '\', '/* cache: ttl=1h */'"),
        ("on", "SELECT U&'/* cache: ttl=1h */'"),
        ("on", "SELECT $$/* cache: off */$$"),
        ("on", "SELECT $a$ $$ /* cache: ttl=1h */ $a$"),
        ("on", r#"SELECT 1 AS "/* cache: ttl=1h */""#),
        ("on", r#"SELECT 2 AS "a""-- cache: nonsense""#),
        ("on", "SELECT 3 /* no cache: ttl=1h */"),
        ("on", "SELECT 4 /* /* cache: ttl=1h */ */"),
    ] {
        db.run(&format!("SET standard_conforming_strings = {conforming}"));
        let [direct, ..] = db.expect_uncached(query);
        assert_eq!(db.fill_plain(&hinted(query)), direct);
    }
    assert!(db.take_notices().is_empty());
}

#[test]
fn what_differs_outside_comments_is_another_entry() {
    let (_cluster, mut db) = start_preloaded();
    for query in [
        "SELECT 'a b'",
        "SELECT 'a  b'",
        "SELECT 'A b'",
        "SELECT 'a /* x */ b'",
        "SELECT 'a /* y */ b'",
        "SELECT 'a'\n'b'",
        "SELECT 'a' -- between\n'c'",
        "SELECT 1 - -1",
        "SELECT 3 -/**/-1",
        "SELECT 1 --1\n",
    ] {
        assert_eq!(db.fill_plain(&hinted(query)), db.value(query), "{query}");
    }
}

#[test]
fn a_duration_may_be_written_in_many_ways() {
    let (_cluster, mut db) = start_preloaded();
    for setting in
        ["ttl=5min", "ttl='5 min'", "TTL = 5 min", "ttl=\"5 minutes\"", "ttl=300", "ttl=300s", "ttl=00:05:00"]
    {
        db.run("SELECT cache_clear()");
        db.fill_plain(&with_hint(PLAIN_SUM, &format!("{setting} key=sum")));
        assert_eq!(db.value("SELECT key, expires_at - computed_at FROM cache_entries"), "sum|00:05:00", "{setting}");
    }
    db.expect_uncached(&with_hint(PLAIN_SUM, "ttl=0 key=sum"));
}

#[test]
fn keys_and_tags_let_invalidation_reach_the_entry() {
    let (_cluster, mut db) = start_preloaded();
    let statement = with_hint(PLAIN_SUM, "ttl=1h key=sales:EU tags=a,b");
    db.fill_plain(&statement);
    assert_eq!(db.value("SELECT key, tags, relations FROM cache_entries"), "sales:EU|{a,b}|{t}");
    db.invalidate("'auto'");
    db.expect_plain(&statement, Status::Hit);
    for selector in ["'sales:EU'", "prefix => 'sales:'", "tag => 'a'", "tag => 'b'", "relation => 't'"] {
        db.run(CHANGE_T);
        db.invalidate(selector);
        assert_eq!(db.fill_plain(&statement), db.value(PLAIN_SUM), "{selector}");
    }

    db.fill_plain(&hinted(PLAIN_SUM));
    db.invalidate("'auto'");
    db.expect_plain(&hinted(PLAIN_SUM), Status::Miss);
}

#[test]
fn a_hint_is_not_served_a_functions_entry_for_which_an_effect_was_undone() {
    let (_cluster, mut db) = start_preloaded();
    db.run(
        "CREATE FUNCTION mark() RETURNS text LANGUAGE plpgsql
             AS $$ BEGIN RETURN set_config('app.mark', 'set', false); END $$;
         SET app.mark = 'unset'",
    );
    db.fill(&Call::new("mark", "SELECT mark()"));
    db.expect_plain(&with_hint("SELECT mark()", "ttl=1h key=mark"), Status::Bypass);
    assert_eq!(db.value("SHOW app.mark"), "set");
}

#[test]
fn a_rule_gives_what_the_hint_leaves_out() {
    let (_cluster, mut db) = start_preloaded();
    db.run("INSERT INTO cache_rules (key_prefix, ttl, invalidate_on_write) VALUES ('sales', '1 hour', true)");
    let statement = with_hint(PLAIN_SUM, "key=sales");
    let old = db.fill_plain(&statement);
    db.run(CHANGE_T);
    assert_eq!(db.expect_plain(&with_hint(PLAIN_SUM, "key=sales invalidate_on_write=off"), Status::Hit), old);
    assert_eq!(db.fill_plain(&statement), "32");
    db.run("UPDATE cache_rules SET enabled = false");
    db.expect_uncached(&statement);
}

#[test]
fn the_lifetime_options_apply() {
    let (_cluster, mut db) = start_preloaded();
    let old = db.fill_plain(&hinted(UNIQUE));
    let new = db.expect_plain(&with_hint(UNIQUE, EXPIRED), Status::Miss);
    assert_ne!(new, old);
    assert_eq!(
        db.expect_plain(&with_hint(UNIQUE, &format!("{EXPIRED} stale_while_revalidate=1h")), Status::Stale),
        new
    );
    wait_until("a worker has refreshed it", || db.expect_plain(&hinted(UNIQUE), Status::Hit) != new);

    let share = "SELECT sum(100 / v) FROM t";
    let old = db.fill_plain(&hinted(share));
    db.run("UPDATE t SET v = 0");
    assert_eq!(db.expect_plain(&with_hint(share, &format!("{EXPIRED} stale_if_error=1h")), Status::StaleIfError), old);
    db.fails(&with_hint(share, EXPIRED), DIVISION_BY_ZERO);

    db.fill_plain(&with_hint("SELECT WHERE false", "ttl=1h empty_ttl=10min key=empty"));
    db.fill_plain(&with_hint(PLAIN_SUM, "ttl=1h jitter=0.5 key=jittered"));
    let lifetime = |key| format!("(SELECT expires_at - computed_at FROM cache_entries WHERE key = '{key}')");
    assert!(db.holds(&format!("SELECT {} = '10 min'", lifetime("empty"))));
    assert!(db.holds(&format!("SELECT {} BETWEEN '30 min' AND '00:59:59.99999'", lifetime("jittered"))));
}

#[test]
fn beta_and_scope_apply() {
    let (_cluster, mut db, _probe) = start_probed_with(Cluster::builder().preload());
    let patient = hinted(UNIQUE);
    let old = db.fill_plain(&patient);
    wait_until("the entry has lived half its life", || db.serve(&patient).age.as_secs_f64() > 2.05);
    assert_eq!(db.expect_plain(&with_hint(UNIQUE, "ttl=4 beta=0"), Status::Hit), old);
    db.serve(&with_hint(UNIQUE, "ttl=4 beta=1e12"));
    db.wait_until("SELECT early_refreshes = 1 FROM cache_stats");
    assert_ne!(db.expect_plain(&patient, Status::Hit), old);

    db.run("SET app.request = 1");
    db.fill_plain(&with_hint(PROBED, "ttl=1h scope=tenant-1"));
    db.run("SET app.request = 2");
    db.expect_plain(&with_hint(PROBED, "ttl=1h scope=tenant-1"), Status::Hit);
    db.expect_plain(&with_hint(PROBED, "ttl=1h scope=tenant-2"), Status::Miss);
}

#[test]
fn concurrent_statements_share_a_computation_and_may_limit_their_wait() {
    let (cluster, mut db, probe) = start_probed_with(Cluster::builder().preload());
    let mut gate = probe.close_gate(&cluster);
    let leader = cluster.connect().start(&hinted(PROBED));
    gate.wait_for_arrivals(1);
    let waiters = [(); 3].map(|()| {
        Pending::spawn(cluster.connect(), |waiter| waiter.try_answer(&hinted(PROBED))).wait_until_blocked(&mut db)
    });
    for limit in ["wait_timeout=10ms", "max_waiters=3"] {
        db.fails(&with_hint(PROBED, &format!("ttl=1h {limit}")), LOCK_NOT_AVAILABLE);
    }
    gate.open();
    let value = leader.finish();
    for answer in waiters.map(Pending::finish) {
        assert_eq!((answer.status, &answer.value), (Status::Coalesced, &value));
    }
    assert_eq!(probe.executions(&cluster), 1);
}

#[test]
fn a_malformed_hint_warns_once_and_the_statement_runs_uncached() {
    let (_cluster, mut db) = start_preloaded();
    db.run(CACHE_EVERYTHING);
    for mistake in [
        "tll=5min",
        "ttl=soon",
        "ttl=-1",
        "ttl=",
        "jitter=2",
        "beta=NaN",
        "key='open",
        "please",
        "ttl=1,5h",
        "tags=a, off",
    ] {
        assert_eq!(db.expect_uncached(&with_hint(PLAIN_SUM, mistake)), ["30"; 3]);
        let warnings = db.take_notices();
        assert_eq!(warnings.len(), 3, "{mistake}: {warnings:?}");
        assert!(warnings[0].severity() == "WARNING" && warnings[0].message().contains(mistake), "{warnings:?}");
    }

    db.run("RESET pg_stampede.auto_ttl; BEGIN");
    for (incomplete, complaint) in [("key=sum".to_owned(), "ttl"), (format!("ttl=1h key={}", "k".repeat(5000)), "key")]
    {
        assert_eq!(db.expect_plain(&with_hint(PLAIN_SUM, &incomplete), Status::Bypass), "30");
        let warnings = db.take_notices();
        assert!(matches!(&warnings[..], [only] if only.message().contains(complaint)), "{warnings:?}");
    }
}

#[test]
fn off_wins_over_another_hint() {
    let (_cluster, mut db) = start_preloaded();
    db.fill_plain(&hinted(PLAIN_SUM));
    db.run(CHANGE_T);
    for statement in [hinted(&with_hint(PLAIN_SUM, "off")), format!("{}\n-- CACHE: OFF", hinted(PLAIN_SUM))] {
        assert_eq!(db.expect_plain(&statement, Status::Bypass), "32");
    }
    assert!(db.take_notices().is_empty());
}

#[test]
fn in_a_string_of_several_statements_each_has_its_own_hint() {
    let (_cluster, mut db) = start_preloaded();
    let script = format!(
        "{UNIQUE}, 1 {HINT}; {UNIQUE}, 2; {HINT} {UNIQUE}, 3;; {UNIQUE}, ';' /* ; */; {UNIQUE}, 5; -- cache: ttl=1h"
    );
    let (first, second) = (db.rows(&script), db.rows(&script));
    let repeats: Vec<bool> = first.iter().zip(&second).map(|(first, second)| first == second).collect();
    assert_eq!(repeats, [true, false, true, false, true]);

    let statement = hinted(PLAIN_SUM);
    db.fill_plain(&statement);
    assert_eq!(db.value(&format!("{statement}; {CHANGE_T}; {statement}")), "30\n32");
}

#[test]
fn each_role_tenant_and_time_zone_gets_its_own_rows() {
    let (cluster, mut db) = start_preloaded();
    db.run(
        "ALTER TABLE t ENABLE ROW LEVEL SECURITY;
         CREATE POLICY tenant ON t USING (id = current_setting('app.tenant')::int);
         CREATE SCHEMA other;
         CREATE TABLE other.t AS SELECT 7 AS v",
    );
    let query = "SELECT sum(v), timestamptz '2025-01-01 20:00+00'::date FROM t";
    let setups = [
        "",
        "SET timezone = 'Asia/Tokyo'",
        "SET search_path = other",
        "SET ROLE alice; SET app.tenant = 1",
        "SET ROLE alice; SET app.tenant = 2",
    ];
    let mut reader = cluster.connect();
    for status in [Status::Miss, Status::Hit] {
        for setup in setups {
            reader.run(&format!("RESET ROLE; RESET ALL; {setup}"));
            assert_eq!(reader.expect_plain(&hinted(query), status), reader.value(query), "{setup}");
        }
    }
    db.run("REVOKE SELECT ON t FROM alice");
    reader.fails(&hinted(query), INSUFFICIENT_PRIVILEGE);
}
