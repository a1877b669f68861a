//! An entry is served only to calls that would compute the same thing.

use stampede_tests::{Call, Cluster, Status};

use crate::fixtures::*;

#[test]
fn keys_and_queries_are_told_apart_byte_for_byte() {
    let (_cluster, mut db) = start();
    let run = "SELECT gen_random_uuid() AS run";
    let calls = [
        Call::new("a", run),
        Call::new("A", run),
        Call::new("a ", run),
        Call::new("", run),
        Call::new("a", &format!(" {run}")),
        Call::new("a", &format!("{run}, 'a' AS letter")),
        Call::new("a", &format!("{run}, 'A' AS letter")),
        Call::new("a", &format!("{run}, 'NULL' AS letter")),
        Call::new("a", &format!("{run}, NULL AS letter")),
    ];
    let values: Vec<_> = calls.iter().map(|call| db.fill(call)).collect();
    for (call, value) in calls.iter().zip(values) {
        assert_eq!(db.expect(call, Status::Hit), value);
    }
}

#[test]
fn each_search_path_gets_its_own_table() {
    let (_cluster, mut db) = start();
    db.run("CREATE SCHEMA other CREATE TABLE t (v int); INSERT INTO other.t VALUES (7)");
    let paths = ["SET search_path = public", "SET search_path = other, public"];
    assert_entry_per_setup(&mut db, &sum(), &paths);
}

#[test]
fn a_cloned_database_gets_its_own_entries() {
    let (cluster, mut db) = start();
    cluster.create_database("original", "").run(CREATE_T);
    // A clone has the same object ids, so only the database tells the two apart.
    db.run("CREATE DATABASE clone TEMPLATE original");
    let mut sessions = ["original", "clone"].map(|name| cluster.connect_to(name, "postgres"));
    sessions[1].run("UPDATE t SET v = 1");
    let values = sessions.each_mut().map(|one| one.fill_correct(&sum()));
    assert_ne!(values[0], values[1]);
    sessions[0].expect_correct(&sum(), Status::Hit);
}

#[test]
fn a_temporary_table_shadows_the_cached_one_and_is_read_each_time() {
    let (cluster, mut db) = start();
    let shared = db.fill_correct(&sum());
    db.run("CREATE TEMP TABLE t AS SELECT 1 AS v");
    db.expect_correct(&sum(), Status::Bypass);
    db.run("UPDATE t SET v = 2");
    db.expect_correct(&sum(), Status::Bypass);
    assert_eq!(cluster.connect().expect(&sum(), Status::Hit), shared);
    db.run("DROP TABLE pg_temp.t");
    assert_eq!(db.call_correct(&sum()).value, shared);
}

#[test]
fn a_temporary_table_read_inside_a_function_stays_private() {
    let (cluster, mut db) = start();
    db.run(
        "CREATE FUNCTION total() RETURNS bigint LANGUAGE plpgsql
         AS $$ BEGIN RETURN (SELECT sum(v) FROM t); END $$",
    );
    let call = Call::new("total", "SELECT total()");
    let shadowing = || connect_after(&cluster, "postgres", "CREATE TEMP TABLE t AS SELECT 1 AS v");
    shadowing().expect_correct(&call, Status::Bypass);
    db.call_correct(&call);
    db.expect_correct(&call, Status::Hit);
    shadowing().call_correct(&call);
}

#[test]
fn a_query_tied_to_its_connection_runs_each_time() {
    let (cluster, mut db) = start();
    db.run(
        "CREATE SEQUENCE numbers;
         CREATE VIEW me AS SELECT pg_backend_pid();
         CREATE FUNCTION my_pid() RETURNS int LANGUAGE sql AS 'SELECT pg_backend_pid()';
         CREATE FUNCTION my_opaque_pid() RETURNS int LANGUAGE plpgsql
         AS $$ BEGIN RETURN pg_backend_pid(); END $$",
    );
    let mut sessions = [db, cluster.connect()];
    for query in [
        "SELECT pg_backend_pid()",
        "TABLE me",
        "SELECT my_pid()",
        "SELECT my_opaque_pid()",
        "SELECT currval('numbers')",
        "SELECT lastval()",
    ] {
        for session in &mut sessions {
            session.run("SELECT nextval('numbers')");
            session.expect_correct(&Call::new("mine", query), Status::Bypass);
        }
    }
}

#[test]
fn formatting_and_parsing_settings_split_entries() {
    let (_cluster, mut db) = start();
    db.run("CREATE TABLE moments AS SELECT timestamptz '2024-03-01 20:00Z' AS at");
    for (expression, setting, values) in [
        ("at::date", "timezone", ["UTC", "Asia/Tokyo"]),
        ("at", "timezone", ["UTC", "Asia/Tokyo"]),
        ("at::text", "datestyle", ["ISO, DMY", "German, DMY"]),
        ("date '01/02/2024'", "datestyle", ["ISO, MDY", "ISO, DMY"]),
        ("interval '1 day'", "intervalstyle", ["postgres", "iso_8601"]),
        ("pi()", "extra_float_digits", ["1", "-5"]),
        ("'a'::bytea", "bytea_output", ["hex", "escape"]),
        ("xmlelement(name x, 'a'::bytea)", "xmlbinary", ["base64", "hex"]),
        ("at = NULL", "transform_null_equals", ["off", "on"]),
        ("'{NULL}'::text[]", "array_nulls", ["on", "off"]),
        ("quote_ident('a')", "quote_all_identifiers", ["off", "on"]),
        ("to_tsvector('cats')", "default_text_search_config", ["simple", "english"]),
    ] {
        let call = Call::new(setting, &format!("SELECT {expression} AS v FROM moments"));
        let setups = values.map(|value| format!("SET {setting} = '{value}'"));
        assert_entry_per_setup(&mut db, &call, &[&setups[0], &setups[1]]);
        db.run("RESET ALL");
    }
}

#[test]
fn a_built_in_setting_splits_entries_only_where_it_is_read() {
    let (_cluster, mut db, _probe) = start_probed();
    db.run(
        "CREATE FUNCTION application() RETURNS text LANGUAGE plpgsql
         AS $$ BEGIN RETURN current_setting('application_name'); END $$",
    );
    let names = ["SET application_name = one", "SET application_name = two"];
    for query in [
        "SELECT current_setting('application_name')",
        "SELECT current_setting('Application_Name')",
        "SELECT application()",
    ] {
        assert_entry_per_setup(&mut db, &Call::new("name", query), &names);
    }
    for call in [unique(), probed()] {
        db.run("RESET ALL");
        let value = db.fill(&call);
        db.run("SET application_name = three; SET work_mem = '9MB'");
        assert_eq!(db.expect(&call, Status::Hit), value);
    }
}

#[test]
fn reading_settings_in_bulk_never_gives_another_sessions() {
    let (_cluster, mut db) = start();
    for query in [
        "SELECT setting FROM pg_settings WHERE name = 'application_name'",
        "SELECT current_setting('application' || name) FROM (VALUES ('_name'), ('_name')) v (name)",
        "SELECT query_to_xml('SELECT current_setting(''application_name'')', true, true, '')",
    ] {
        for name in ["one", "two", "one"] {
            db.run(&format!("SET application_name = {name}"));
            db.call_correct(&Call::new("bulk", query));
        }
    }
}

#[test]
fn the_effective_role_counts_and_not_the_login_role() {
    let (cluster, mut db) = start();
    let call = Call::new("who", "SELECT current_user");
    assert_entry_per_setup(&mut db, &call, &["SET ROLE alice", "SET ROLE bob"]);
    cluster.connect_as("bob").expect_correct(&call, Status::Hit);
}

#[test]
fn the_login_role_counts_where_it_is_read() {
    let (cluster, mut db) = start();
    db.run(
        "CREATE FUNCTION login() RETURNS name LANGUAGE plpgsql
         AS $$ BEGIN RETURN session_user; END $$",
    );
    db.run("SET ROLE alice");
    for query in ["SELECT session_user", "SELECT login()"] {
        let call = Call::new("login", query);
        db.fill_correct(&call);
        cluster.connect_as("alice").fill_correct(&call);
    }
}

#[test]
fn a_definer_function_reads_its_owners_entry_and_lends_it_to_nobody() {
    let (cluster, mut db) = start();
    let call = Call::new("secret", "TABLE secret");
    db.run(&format!(
        "CREATE TABLE secret AS SELECT 42 AS v;
         CREATE FUNCTION reveal() RETURNS jsonb SECURITY DEFINER LANGUAGE sql RETURN {}",
        call.expression()
    ));
    let value = db.fill_correct(&call);
    let mut alice = cluster.connect_as("alice");
    let revealed = alice.answer("SELECT reveal()");
    assert_eq!((revealed.status, revealed.value), (Status::Hit, value));
    alice.call_fails(&call, INSUFFICIENT_PRIVILEGE);
}

#[test]
fn a_role_dropped_and_made_again_inherits_nothing() {
    let (cluster, mut db) = start();
    cluster.connect_as("alice").fill_correct(&sum());
    db.run(
        "DROP OWNED BY alice;
         DROP ROLE alice;
         CREATE ROLE alice LOGIN;
         SELECT cache_grant('alice')",
    );
    let mut namesake = cluster.connect_as("alice");
    namesake.call_fails(&sum(), INSUFFICIENT_PRIVILEGE);
}

#[test]
fn a_second_role_does_not_join_the_first_ones_computation() {
    let (cluster, _db, probe) = start_probed();
    let call = Call::new("who", "SELECT probe(), current_user");
    let (mut gate, alice) = hold_computation(&cluster, &probe, cluster.connect_as("alice"), &call);
    let bob = cluster.connect_as("bob").start_call(&call);
    gate.wait_for_arrivals(2);
    gate.open();
    assert!(alice.finish().value.contains("alice"));
    assert!(bob.finish().value.contains("bob"));
}

#[test]
fn a_query_runs_under_the_log_level_that_was_set() {
    let (cluster, mut db) = start_with(Cluster::builder().preload().setting("log_min_messages", "error"));
    db.run(
        "SET client_min_messages = error;
         CREATE FUNCTION warn() RETURNS int LANGUAGE plpgsql AS $$ BEGIN RAISE WARNING 'unwanted'; RETURN 1; END $$",
    );
    db.fill_correct(&Call::new("level", "SELECT current_setting('log_min_messages')"));
    db.call_correct(&Call::new("warn", "SELECT warn()"));
    assert_eq!(cluster.count_in_log("WARNING:  unwanted"), 0);
}
