//! Access that is withdrawn is withdrawn from the cache at once.

use stampede_tests::{Call, Status};

use crate::fixtures::*;

const SUM: &str = "SELECT sum(v) FROM t";

#[test]
fn a_revoked_privilege_denies_the_next_call() {
    assert_changes_are_seen(&[
        Change { setup: "", query: SUM, change: "REVOKE SELECT ON t FROM alice" },
        Change {
            setup: "REVOKE SELECT ON t FROM alice; GRANT SELECT (id, v) ON t TO alice",
            query: SUM,
            change: "REVOKE SELECT (v) ON t FROM alice",
        },
        Change { setup: "", query: SUM, change: "REVOKE USAGE ON SCHEMA this_schema FROM alice" },
        Change {
            setup: "CREATE SCHEMA far CREATE TABLE u (v int);
                    GRANT USAGE ON SCHEMA far TO alice;
                    GRANT SELECT ON far.u TO alice",
            query: "SELECT count(*) FROM far.u",
            change: "REVOKE USAGE ON SCHEMA far FROM alice",
        },
        Change {
            setup: "CREATE FUNCTION one() RETURNS int IMMUTABLE RETURN 1",
            query: "SELECT one()",
            change: "REVOKE EXECUTE ON FUNCTION one FROM PUBLIC",
        },
        Change {
            setup: "",
            query: "SELECT reverse(v::text) FROM t",
            change: "REVOKE EXECUTE ON FUNCTION reverse(text) FROM PUBLIC",
        },
        Change {
            setup: "CREATE VIEW w AS TABLE t; GRANT SELECT ON w TO alice",
            query: "TABLE w",
            change: "REVOKE SELECT ON w FROM alice",
        },
        Change {
            setup: "CREATE VIEW w AS TABLE t; ALTER VIEW w OWNER TO bob;
                    GRANT SELECT ON t TO bob; GRANT SELECT ON w TO alice",
            query: "TABLE w",
            change: "REVOKE SELECT ON t FROM bob",
        },
        Change {
            setup: "CREATE FUNCTION total() RETURNS bigint LANGUAGE plpgsql
                    AS $$ DECLARE n bigint; BEGIN EXECUTE 'SELECT sum(v) FROM t' INTO n; RETURN n; END $$",
            query: "SELECT total()",
            change: "REVOKE ALL ON t FROM alice",
        },
        Change {
            setup: "CREATE FUNCTION inner_one() RETURNS int RETURN 1;
                    CREATE FUNCTION outer_one() RETURNS int LANGUAGE plpgsql
                    AS $$ BEGIN RETURN inner_one(); END $$",
            query: "SELECT outer_one()",
            change: "REVOKE EXECUTE ON FUNCTION inner_one FROM PUBLIC",
        },
    ]);
}

#[test]
fn a_change_of_roles_or_owners_applies_to_the_next_call() {
    assert_changes_are_seen(&[
        Change {
            setup: "REVOKE SELECT ON t FROM alice;
                    CREATE ROLE staff ROLE alice;
                    GRANT SELECT ON t TO staff",
            query: SUM,
            change: "REVOKE staff FROM alice",
        },
        Change {
            setup: "REVOKE SELECT ON t FROM alice;
                    CREATE ROLE team ROLE alice;
                    CREATE ROLE company ROLE team;
                    GRANT SELECT ON t TO company",
            query: SUM,
            change: "REVOKE company FROM team",
        },
        Change { setup: "ALTER TABLE t OWNER TO alice", query: SUM, change: "ALTER TABLE t OWNER TO bob" },
        Change {
            setup: "REVOKE SELECT ON t FROM alice; ALTER ROLE alice SUPERUSER",
            query: SUM,
            change: "ALTER ROLE alice NOSUPERUSER",
        },
        Change {
            setup: "ALTER TABLE t ENABLE ROW LEVEL SECURITY; ALTER ROLE alice BYPASSRLS",
            query: SUM,
            change: "ALTER ROLE alice NOBYPASSRLS",
        },
        Change {
            setup: "CREATE ROLE viewer BYPASSRLS;
                    ALTER TABLE t ENABLE ROW LEVEL SECURITY;
                    CREATE VIEW w AS TABLE t; ALTER VIEW w OWNER TO viewer;
                    GRANT SELECT ON t TO viewer; GRANT SELECT ON w TO alice",
            query: "TABLE w",
            change: "ALTER ROLE viewer NOBYPASSRLS",
        },
        Change {
            setup: "REVOKE SELECT ON t FROM alice;
                    CREATE FUNCTION total() RETURNS bigint SECURITY DEFINER
                    RETURN (SELECT sum(v) FROM t)",
            query: "SELECT total()",
            change: "ALTER FUNCTION total SECURITY INVOKER",
        },
        Change {
            setup: "CREATE VIEW w AS TABLE t;
                    REVOKE SELECT ON t FROM alice; GRANT SELECT ON w TO alice",
            query: "TABLE w",
            change: "ALTER VIEW w SET (security_invoker)",
        },
    ]);
}

#[test]
fn a_change_of_row_security_applies_to_the_next_call() {
    const FIRST_ROW_ONLY: &str = "
        ALTER TABLE t ENABLE ROW LEVEL SECURITY;
        CREATE FUNCTION visible_id() RETURNS int STABLE RETURN 1;
        CREATE POLICY first ON t USING (id = visible_id())";
    let behind_a_policy = |change| Change { setup: FIRST_ROW_ONLY, query: SUM, change };
    assert_changes_are_seen(&[
        Change { setup: "", query: SUM, change: "ALTER TABLE t ENABLE ROW LEVEL SECURITY" },
        Change {
            setup: "ALTER TABLE t OWNER TO alice, ENABLE ROW LEVEL SECURITY",
            query: SUM,
            change: "ALTER TABLE t FORCE ROW LEVEL SECURITY",
        },
        behind_a_policy("ALTER POLICY first ON t USING (id = 2)"),
        behind_a_policy("ALTER POLICY first ON t TO bob"),
        behind_a_policy("DROP POLICY first ON t"),
        behind_a_policy("CREATE POLICY nothing ON t AS RESTRICTIVE USING (false)"),
        behind_a_policy("ALTER TABLE t DISABLE ROW LEVEL SECURITY"),
        behind_a_policy("CREATE OR REPLACE FUNCTION visible_id() RETURNS int STABLE RETURN 2"),
    ]);
}

#[test]
fn a_revoke_reaches_a_reader_in_the_middle_of_a_transaction() {
    let (cluster, mut db) = start();
    let mut alice = connect_after(&cluster, "alice", "BEGIN");
    alice.fill_correct(&sum());
    db.run("REVOKE SELECT ON t FROM alice");
    alice.call_fails(&sum(), INSUFFICIENT_PRIVILEGE);
}

#[test]
fn a_revoke_reaches_a_reader_in_the_middle_of_a_statement() {
    let (cluster, mut db) = start();
    let mut alice = cluster.connect_as("alice");
    alice.fill_correct(&sum());
    // Unlike a table lock, an advisory lock does not make the backend catch up on catalog changes.
    db.run("SELECT pg_advisory_lock(1)");
    let call = sum().expression();
    let reader = alice.start(&format!("SELECT {call}, pg_advisory_lock(1), {call}")).wait_until_blocked(&mut db);
    db.run("REVOKE SELECT ON t FROM alice");
    db.run("SELECT pg_advisory_unlock(1)");
    reader.fails(INSUFFICIENT_PRIVILEGE);
}

#[test]
fn a_computation_that_began_before_a_revoke_is_not_served_after_it() {
    let (cluster, mut db, probe) = start_probed();
    let call = Call::new("sum", "SELECT sum(v), probe() FROM t");
    let alice = || cluster.connect_as("alice");
    let (gate, leader) = hold_computation(&cluster, &probe, alice(), &call);
    db.run("REVOKE SELECT ON t FROM alice");
    let latecomer = alice().start_call(&call);
    db.wait_until(&format!("SELECT query LIKE '%probe()%' FROM pg_stat_activity WHERE pid = {}", latecomer.pid()));
    gate.open();
    leader.finish();
    latecomer.fails(INSUFFICIENT_PRIVILEGE);
    alice().call_fails(&call, INSUFFICIENT_PRIVILEGE);
}

#[test]
fn a_revoke_that_is_rolled_back_denies_nobody() {
    let (cluster, mut db) = start();
    let mut alice = cluster.connect_as("alice");
    let value = alice.fill_correct(&sum());
    db.run("BEGIN; REVOKE SELECT ON t FROM alice");
    assert_eq!(alice.expect(&sum(), Status::Hit), value);
    db.run("SET ROLE alice");
    db.call_fails(&sum(), INSUFFICIENT_PRIVILEGE);
    db.run("ROLLBACK");
    assert_eq!(alice.call(&sum()).value, value);
}

#[test]
fn questions_about_privileges_and_names_get_the_current_answer() {
    let (cluster, mut db) = start();
    let mut alice = cluster.connect_as("alice");
    for (query, change) in [
        ("SELECT has_table_privilege('t', 'INSERT')", "GRANT INSERT ON t TO alice"),
        ("SELECT pg_has_role('bob', 'MEMBER')", "GRANT bob TO alice"),
        ("SELECT to_regclass('later')", "CREATE TABLE later ()"),
    ] {
        let call = Call::new("question", query);
        let before = alice.call_correct(&call).value;
        db.run(change);
        assert_ne!(alice.call_correct(&call).value, before);
    }
}

#[test]
fn revoking_a_setting_that_a_function_sets_denies_the_next_call() {
    assert_changes_are_seen(&[Change {
        setup: "GRANT SET ON PARAMETER log_statement TO alice;
                CREATE FUNCTION quiet() RETURNS bigint STABLE SET log_statement = none
                    LANGUAGE sql AS 'SELECT sum(v) FROM t'",
        query: "SELECT quiet()",
        change: "REVOKE SET ON PARAMETER log_statement FROM alice",
    }]);
}
