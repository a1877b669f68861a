//! A hit would skip a side effect, so a query may have none.

use std::time::Duration;

use postgres::fallible_iterator::FallibleIterator;
use stampede_tests::{Call, Cluster, Session, Status};

use crate::fixtures::*;

const FEATURE_NOT_SUPPORTED: &str = "0A000";

/// A connection in which to attempt side effects, and what it takes to notice one.
struct Witness {
    db: Session,
    listener: Session,
    untouched: String,
}

impl Witness {
    const STATE: &str = "
        SELECT (SELECT jsonb_agg(t ORDER BY id) FROM t),
               (SELECT count(*) FROM scratch),
               (SELECT is_called FROM numbers),
               (SELECT count(*) FROM pg_class),
               (SELECT count(*) FROM pg_largeobject_metadata),
               (SELECT count(*) FROM pg_locks WHERE locktype = 'advisory'),
               current_setting('app.mood'),
               current_setting('work_mem'),
               current_setting('transaction_read_only'),
               current_user";

    fn start() -> (Cluster, Self) {
        let (cluster, mut db) = start();
        db.run(
            "CREATE SEQUENCE numbers;
             CREATE TEMP TABLE scratch (v int);
             SET app.mood = 'calm'",
        );
        let witness =
            Self { untouched: db.value(Self::STATE), listener: connect_after(&cluster, "postgres", "LISTEN news"), db };
        (cluster, witness)
    }

    #[track_caller]
    fn assert_refused(&mut self, query: &str, sqlstate: &str) {
        let call = Call::new("refused", query);
        for call in [&call, &call.ttl("0")] {
            self.db.call_fails(call, sqlstate);
            self.assert_untouched(query);
        }
    }

    #[track_caller]
    fn assert_untouched(&mut self, cause: &str) {
        assert_eq!(self.db.value(Self::STATE), self.untouched, "{cause}");
    }

    /// Notifications arrive in commit order, so any that escaped would come before this one.
    fn assert_nobody_was_notified(&mut self) {
        self.db.run("NOTIFY news, 'first'");
        let mut notifications = self.listener.client.notifications();
        let first = notifications.timeout_iter(Duration::from_secs(60)).next();
        let first = first.expect("listen").expect("a notification");
        assert_eq!(first.payload(), "first");
    }

    /// A query that runs `statement` in a PL/pgSQL function.
    fn query_running(&mut self, statement: &str) -> &'static str {
        self.db.run(&format!(
            "CREATE OR REPLACE FUNCTION effect() RETURNS int LANGUAGE plpgsql
             AS $$ BEGIN {statement}; RETURN 1; END $$"
        ));
        "SELECT effect()"
    }
}

#[test]
fn text_that_is_not_exactly_one_query_is_refused() {
    let (_cluster, mut witness) = Witness::start();
    for text in [
        "",
        "-- nothing",
        ";",
        "SELECT 1; SELECT 2",
        "SHOW work_mem",
        "EXPLAIN ANALYZE DELETE FROM t",
        "SET app.mood = 'wild'",
        "CREATE TABLE u ()",
        "TRUNCATE t",
        "COMMIT",
        "NOTIFY news",
        "DO $$ BEGIN DELETE FROM t; END $$",
        "DECLARE c CURSOR FOR SELECT 1",
    ] {
        witness.assert_refused(text, FEATURE_NOT_SUPPORTED);
    }
    witness.assert_nobody_was_notified();
}

#[test]
fn a_query_that_writes_or_locks_rows_is_refused() {
    let (_cluster, mut witness) = Witness::start();
    for query in [
        "INSERT INTO t VALUES (3, 30) RETURNING v",
        "UPDATE t SET v = 0 RETURNING v",
        "DELETE FROM t",
        "INSERT INTO scratch VALUES (1) RETURNING v",
        "MERGE INTO t USING (SELECT 1 AS id) s ON s.id = t.id WHEN MATCHED THEN DELETE",
        "SELECT 1 AS v INTO u",
        "WITH gone AS (DELETE FROM t RETURNING v) SELECT sum(v) FROM gone",
        "WITH unread AS (INSERT INTO scratch VALUES (1)) SELECT 1",
        "SELECT v FROM t FOR UPDATE",
        "SELECT count(*) FROM (SELECT v FROM t FOR KEY SHARE) locked",
    ] {
        witness.assert_refused(query, READ_ONLY_TRANSACTION);
    }
}

#[test]
fn a_side_effect_is_refused_in_the_query_its_views_and_its_sql_functions() {
    let (_cluster, mut witness) = Witness::start();
    witness.db.run("CREATE VIEW effect_view AS SELECT '' AS v");
    witness.untouched = witness.db.value(Witness::STATE);
    for effect in [
        "nextval('numbers')",
        "setval('numbers', 5)",
        "pg_advisory_lock(1)",
        "pg_try_advisory_lock_shared(1, 2)",
        "pg_advisory_xact_lock(1)",
        "pg_notify('news', 'escaped')",
        "set_config('app.mood', 'wild', false)",
        "set_config('role', 'alice', true)",
        "lo_create(0)",
        "(SELECT v FROM t LIMIT 1 FOR UPDATE)",
    ] {
        let query = format!("SELECT {effect}::text AS v");
        witness.db.run(&format!(
            "CREATE OR REPLACE VIEW effect_view AS {query};
             CREATE OR REPLACE FUNCTION effect() RETURNS text LANGUAGE sql AS $$ {query} $$"
        ));
        for query in [&query, "TABLE effect_view", "SELECT effect()"] {
            witness.assert_refused(query, READ_ONLY_TRANSACTION);
        }
    }
    witness.assert_nobody_was_notified();
}

#[test]
fn what_cannot_be_undone_is_refused_inside_a_procedural_function() {
    let (_cluster, mut witness) = Witness::start();
    for statement in [
        "DELETE FROM t",
        "EXECUTE 'UPDATE t SET v = 0'",
        "INSERT INTO scratch VALUES (1)",
        "CREATE TABLE u ()",
        "PERFORM FROM t FOR UPDATE",
        "PERFORM nextval('numbers')",
        "PERFORM pg_advisory_lock(1)",
        "EXECUTE 'SELECT pg_try_advisory_lock(1)'",
    ] {
        let query = witness.query_running(statement);
        witness.assert_refused(query, READ_ONLY_TRANSACTION);
    }
}

#[test]
fn a_function_that_ran_before_cannot_take_a_session_lock_through_its_saved_plan() {
    let (_cluster, mut witness) = Witness::start();
    let query = witness.query_running("IF pg_try_advisory_lock(1) THEN END IF");
    witness.db.run(&format!("{query}, pg_advisory_unlock(1)"));
    witness.assert_refused(query, READ_ONLY_TRANSACTION);
}

#[test]
fn what_a_procedural_function_did_inside_the_transaction_is_undone() {
    let (_cluster, mut witness) = Witness::start();
    for statement in [
        "SET app.mood = 'wild'",
        "PERFORM set_config('work_mem', '9MB', true)",
        "PERFORM pg_advisory_xact_lock(1)",
        "PERFORM pg_notify('news', 'escaped')",
        "NOTIFY news, 'escaped'",
    ] {
        let call = Call::new(statement, witness.query_running(statement));
        witness.db.run("BEGIN");
        witness.db.expect(&call, Status::Miss);
        witness.assert_untouched(statement);
        witness.db.run("COMMIT");
        witness.assert_untouched(statement);
    }
    witness.assert_nobody_was_notified();
}

#[test]
fn a_function_cannot_make_the_transaction_writable() {
    let (_cluster, mut witness) = Witness::start();
    let query = witness.query_running("SET transaction_read_only = off; DELETE FROM t");
    witness.assert_refused(query, "25");
}
