//! Where a plain statement is cached, and that everywhere else it runs as it always did.

use std::io::Read;

use postgres::fallible_iterator::FallibleIterator;
use stampede_tests::{Cluster, SUPERUSER, Session, Status};

use crate::changes::invalidation::CHANGE_T;
use crate::fixtures::*;
use crate::preloaded::*;

const HINTED_SUM: &str = "SELECT sum(v) FROM t /* cache: ttl=1h */";

/// The entry for [`HINTED_SUM`] says 30 and the table says 32, so a value tells where it came from.
fn start_with_outdated_entry() -> (Cluster, Session) {
    let (cluster, mut db) = start_preloaded();
    db.fill_plain(HINTED_SUM);
    db.run(CHANGE_T);
    assert_eq!(db.expect_plain(HINTED_SUM, Status::Hit), "30");
    (cluster, db)
}

#[test]
fn only_transactions_that_take_a_snapshot_for_each_statement_get_an_outdated_entry() {
    let (_cluster, mut db) = start_with_outdated_entry();
    db.run(&format!("PREPARE total AS {HINTED_SUM}"));
    for (mode, status, value) in [
        ("ISOLATION LEVEL READ COMMITTED", Status::Hit, "30"),
        ("ISOLATION LEVEL READ UNCOMMITTED", Status::Hit, "30"),
        ("ISOLATION LEVEL SERIALIZABLE", Status::Bypass, "32"),
        ("READ ONLY", Status::Hit, "30"),
    ] {
        db.run(&format!("BEGIN {mode}"));
        for statement in [HINTED_SUM, "EXECUTE total"] {
            assert_eq!(db.expect_plain(statement, status), value, "{mode}");
        }
        db.run("COMMIT");
    }
    db.run("BEGIN ISOLATION LEVEL REPEATABLE READ");
    assert_eq!(db.fill_plain(HINTED_SUM), "32");
    assert_eq!(db.expect_plain("EXECUTE total", Status::Hit), "32");
}

#[test]
fn repeatable_read_keeps_its_snapshot_and_stores_nothing() {
    let (cluster, mut db) = start_preloaded();
    let mut reader = connect_after(&cluster, SUPERUSER, "BEGIN ISOLATION LEVEL REPEATABLE READ; TABLE t");
    db.run(CHANGE_T);
    assert_eq!(reader.expect_uncached(HINTED_SUM), ["30"; 3]);
    assert_eq!(db.fill_plain(HINTED_SUM), "32");
    assert_eq!(reader.value(HINTED_SUM), "30");
}

#[test]
fn reading_assigns_no_transaction_id_and_works_on_a_standby() {
    let (primary, mut db) = start_preloaded();
    db.run("BEGIN READ ONLY");
    db.fill_plain(HINTED_SUM);
    assert!(db.holds("SELECT pg_current_xact_id_if_assigned() IS NULL"));
    db.run("COMMIT");

    let standby = primary.start_standby();
    standby.wait_for_replay_of(&primary);
    let mut reader = connect_after(&standby, "alice", CACHE_EVERYTHING);
    reader.fill_plain(HINTED_SUM);
    reader.fill_unasked("SELECT max(v) FROM t");
    db.run(CHANGE_T);
    standby.wait_for_replay_of(&primary);
    assert_eq!(reader.expect_plain(HINTED_SUM, Status::Hit), "30");
    assert_eq!(reader.fill_plain("SELECT max(v) FROM t"), "21");
    db.invalidate("'auto'");
    standby.wait_for_replay_of(&primary);
    assert_eq!(reader.fill_plain(HINTED_SUM), "32");
}

#[test]
fn row_locks_are_taken_each_time() {
    let (cluster, mut db) = start_preloaded();
    db.run("CREATE VIEW locking AS TABLE t FOR UPDATE");
    for query in ["TABLE t FOR UPDATE", "TABLE t FOR SHARE", "SELECT * FROM (TABLE t FOR UPDATE) s", "TABLE locking"] {
        db.expect_uncached(&hinted(query));
        db.run(&format!("BEGIN; {}", hinted(query)));
        cluster.connect().fails("TABLE t FOR UPDATE NOWAIT", LOCK_NOT_AVAILABLE);
        db.run("COMMIT");
    }
    assert!(db.take_notices().is_empty());
}

#[test]
fn side_effects_happen_once_each_time() {
    let (_cluster, mut db) = start_preloaded();
    db.run(
        "CREATE TABLE log (n serial);
         CREATE SEQUENCE counter;
         CREATE FUNCTION inlined() RETURNS int LANGUAGE sql AS 'INSERT INTO log DEFAULT VALUES RETURNING n';
         CREATE FUNCTION opaque() RETURNS int LANGUAGE plpgsql AS 'BEGIN RETURN inlined(); END';
         CREATE FUNCTION counted() RETURNS int LANGUAGE plpgsql AS $$ BEGIN RETURN nextval('counter'); END $$;
         CREATE FUNCTION guarded() RETURNS int LANGUAGE plpgsql
             AS 'BEGIN RETURN inlined(); EXCEPTION WHEN OTHERS THEN RETURN 0; END';
         CREATE FUNCTION configured() RETURNS text LANGUAGE plpgsql
             AS $$ BEGIN RETURN set_config('app.n', (current_setting('app.n')::int + 1)::text, false); END $$",
    );
    let (logged, drawn, set) = ("SELECT count(*) FROM log", "SELECT last_value FROM counter", "SHOW app.n");
    for (statement, effect) in [
        ("WITH added AS (INSERT INTO log DEFAULT VALUES RETURNING n) TABLE added", logged),
        ("INSERT INTO log DEFAULT VALUES RETURNING n", logged),
        ("SELECT inlined()", logged),
        ("SELECT opaque()", logged),
        ("SELECT nextval('counter')", drawn),
        ("SELECT counted()", drawn),
        ("SELECT set_config('app.n', (current_setting('app.n')::int + 1)::text, false)", set),
        ("SELECT guarded()", logged),
        ("SELECT configured()", set),
    ] {
        db.run("TRUNCATE log RESTART IDENTITY; ALTER SEQUENCE counter RESTART; SET app.n = 0");
        assert_eq!(db.expect_uncached(&hinted(statement)), ["1", "2", "3"], "{statement}");
        assert_eq!(db.value(effect), "3", "{statement}");
    }
    db.fails(&format!("BEGIN READ ONLY; {}", hinted("SELECT opaque()")), READ_ONLY_TRANSACTION);
}

#[test]
fn advisory_locks_and_notifications_take_effect() {
    let (_cluster, mut db) = start_preloaded();
    db.run(
        "CREATE FUNCTION announce() RETURNS void LANGUAGE plpgsql AS 'BEGIN NOTIFY news; END';
         CREATE FUNCTION hold() RETURNS void LANGUAGE plpgsql AS 'BEGIN PERFORM pg_advisory_xact_lock(7); END';
         LISTEN news",
    );
    for query in ["SELECT pg_notify('news', '')", "SELECT announce()"] {
        db.expect_uncached(&hinted(query));
        assert_eq!(db.client.notifications().iter().count().unwrap(), 3, "{query}");
    }
    for query in ["SELECT pg_advisory_xact_lock(7)", "SELECT hold()"] {
        for _ in 0..2 {
            db.run(&format!("BEGIN; {}", hinted(query)));
            assert_eq!(db.value("SELECT objid FROM pg_locks WHERE locktype = 'advisory'"), "7", "{query}");
            db.run("COMMIT");
        }
    }
}

#[test]
fn what_belongs_to_a_connection_is_not_shared() {
    let (cluster, _db) = start_with_outdated_entry();
    for number in ["1", "2"] {
        let mut own = connect_after(&cluster, SUPERUSER, &format!("CREATE TEMP TABLE t AS SELECT {number} AS v"));
        assert_eq!(own.expect_uncached(HINTED_SUM), [number; 3]);
        assert_eq!(own.expect_plain(&hinted("SELECT pg_backend_pid()"), Status::Bypass), own.pid().to_string());
    }
}

#[test]
fn a_select_inside_another_command_reads_the_table() {
    let (_cluster, mut db) = start_with_outdated_entry();
    db.run(&format!("{CACHE_EVERYTHING}; PREPARE total AS {HINTED_SUM}"));
    assert_eq!(db.expect_plain("EXECUTE total", Status::Hit), "30");
    for script in [
        format!("CREATE TABLE copied AS {HINTED_SUM}; TABLE copied"),
        format!("SELECT sum(v) INTO copied FROM t {HINT}; TABLE copied"),
        "CREATE TABLE copied AS EXECUTE total; TABLE copied".to_owned(),
        format!("CREATE TABLE copied (n int); INSERT INTO copied {HINTED_SUM}; TABLE copied"),
        format!("CREATE MATERIALIZED VIEW copied AS {HINTED_SUM}; REFRESH MATERIALIZED VIEW copied; TABLE copied"),
        format!("CREATE VIEW copied AS {HINTED_SUM}; TABLE copied"),
        format!("DECLARE c NO SCROLL CURSOR FOR {HINTED_SUM}; FETCH c"),
        format!("DECLARE c SCROLL CURSOR WITH HOLD FOR {HINTED_SUM}; MOVE ALL c; FETCH BACKWARD c"),
    ] {
        for _ in 0..3 {
            assert_eq!(db.value(&format!("BEGIN; {script}; ROLLBACK")), "32", "{script}");
        }
    }

    let mut copied = String::new();
    db.client.copy_out(&format!("COPY ({HINTED_SUM}) TO STDOUT")).unwrap().read_to_string(&mut copied).unwrap();
    assert_eq!(copied, "32\n");
}

#[test]
fn a_statement_inside_a_function_reads_the_table() {
    let (_cluster, mut db) = start_with_outdated_entry();
    db.run(&format!("{CACHE_EVERYTHING}; PREPARE total AS {HINTED_SUM}; SELECT cache_stats_reset()"));
    for body in [
        format!("LANGUAGE sql AS $${HINTED_SUM}$$"),
        format!("LANGUAGE plpgsql AS $$ BEGIN RETURN QUERY {HINTED_SUM}; END $$"),
        format!("LANGUAGE plpgsql AS $$ BEGIN RETURN QUERY EXECUTE '{HINTED_SUM}'; END $$"),
        format!(
            "LANGUAGE plpgsql AS $$ DECLARE n bigint; BEGIN FOR n IN {HINTED_SUM} LOOP RETURN NEXT n; END LOOP; END $$"
        ),
        "LANGUAGE plpgsql STABLE AS $$ DECLARE n bigint; BEGIN SELECT sum(v) INTO n FROM t; RETURN NEXT n; END $$"
            .into(),
        "LANGUAGE plpgsql AS $$ BEGIN RETURN QUERY EXECUTE 'EXECUTE total'; END $$".into(),
    ] {
        db.run(&format!("CREATE OR REPLACE FUNCTION total() RETURNS SETOF bigint {body}"));
        assert_eq!(db.expect_uncached("SELECT total() /* cache: off */"), ["32"; 3], "{body}");
    }
    db.run(&format!("DO $$ BEGIN ASSERT ({HINTED_SUM}) = 32; END $$"));
    assert_eq!(db.integer("SELECT hits + misses FROM cache_stats"), 0);
}

#[test]
fn an_error_is_the_one_that_the_statement_would_raise() {
    let (cluster, mut db) = start_preloaded();
    db.run("CREATE TABLE secret (n int)");
    let mut alice = cluster.connect_as("alice");
    for query in
        ["SELECT 1 / (v - 20) FROM t", "SELECT /* where? */ missing FROM t", "TABLE secret", "SELECT (TABLE t)"]
    {
        let [direct, cached] = [query, &hinted(query)].map(|statement| {
            let failure = alice.fails(statement, "");
            (failure.sqlstate().to_owned(), failure.report().message().to_owned(), failure.report().position().cloned())
        });
        assert_eq!(cached, direct);
    }
}

#[test]
fn only_roles_that_may_read_through_the_cache_get_it() {
    let (cluster, mut db) = start_preloaded();
    db.run("CREATE ROLE carol LOGIN; GRANT SELECT ON t TO carol");
    let mut carol = connect_after(&cluster, "carol", &format!("{CACHE_EVERYTHING}; PREPARE total AS {HINTED_SUM}"));
    for (change, is_cached) in
        [("", false), ("SELECT cache_grant('carol')", true), ("SELECT cache_revoke('carol')", false)]
    {
        db.run(&format!("{change}; SELECT cache_stats_reset()"));
        for statement in [HINTED_SUM, "EXECUTE total", "SELECT max(v) + 10 FROM t"] {
            assert_eq!([(); 3].map(|()| carol.value(statement)), ["30"; 3]);
        }
        let served = db.integer("SELECT hits + misses FROM cache_stats");
        assert!(if is_cached { served >= 8 } else { served == 0 }, "{served} served after {change:?}");
    }
}

#[test]
fn nothing_happens_where_the_cache_is_off_absent_or_not_preloaded() {
    let (cluster, mut db) = start_with_outdated_entry();
    db.run("SET pg_stampede.enabled = off");
    assert_eq!(db.expect_uncached(HINTED_SUM), ["32"; 3]);

    db.run("CREATE DATABASE bare");
    let mut bare = cluster.connect_to("bare", SUPERUSER);
    bare.run(CREATE_T);
    let mut removed = connect_after(&cluster, SUPERUSER, &format!("PREPARE total AS {HINTED_SUM}"));
    assert_eq!(removed.expect_plain("EXECUTE total", Status::Hit), "30");
    db.run("DROP EXTENSION pg_stampede");
    assert_eq!(removed.value("EXECUTE total"), "32");
    let (_other_cluster, mut loaded_late) = start();
    loaded_late.fill(&sum());

    for mut session in [bare, removed, loaded_late] {
        session.run(CACHE_EVERYTHING);
        for _ in 0..3 {
            session.run(CHANGE_T);
            assert_eq!(session.value(HINTED_SUM), session.value(&format!("{PLAIN_SUM} /* cache: nonsense */")));
        }
        assert!(!session.value(&format!("EXPLAIN {HINTED_SUM}")).contains("pg_stampede"));
        assert!(session.take_notices().is_empty());
    }
}

#[test]
fn a_result_that_is_too_large_to_keep_is_returned_whole() {
    let (_cluster, mut db) = start_with(Cluster::builder().preload().setting("pg_stampede.max_entry_size", "64kB"));
    let query = "SELECT n, md5(n::text) FROM generate_series(1, 5000) n";
    let direct = db.value(query);
    assert!(db.expect_uncached(&hinted(query)).iter().all(|value| *value == direct));
}

#[test]
fn a_repeated_select_into_copies_the_present_rows() {
    let (_cluster, mut db) = start_preloaded();
    let copy = hinted("SELECT id, v INTO backup FROM t");
    db.fill_plain(HINTED_SUM);
    db.run(&copy);
    db.run(&format!("DROP TABLE backup; {CHANGE_T}"));
    db.run(&copy);
    assert_eq!(db.rows("TABLE backup ORDER BY id"), db.rows("TABLE t ORDER BY id"));
}
