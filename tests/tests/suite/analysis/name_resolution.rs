//! Names inside a function mean what the function's role and path make of them, not the caller's.

use stampede_tests::{Call, Status};

use crate::fixtures::*;
use crate::preloaded::*;

/// The same function in each way that it can be written. `{}` is its clauses.
const BODIES: [&str; 3] = [
    "LANGUAGE sql {} AS 'SELECT item FROM orders'",
    "LANGUAGE plpgsql {} AS 'BEGIN RETURN (SELECT item FROM orders); END'",
    "LANGUAGE plpgsql {} AS $$ DECLARE found text; BEGIN EXECUTE 'TABLE orders' INTO found; RETURN found; END $$",
];

fn define(body: &str, clauses: &str) -> String {
    format!("CREATE OR REPLACE FUNCTION public.item() RETURNS text STABLE {}", body.replace("{}", clauses))
}

#[test]
fn tenants_whose_schemas_only_the_definer_may_use_get_their_own_rows() {
    let (cluster, mut db) = start_preloaded();
    db.run(
        "CREATE SCHEMA a; CREATE TABLE a.orders AS SELECT 'of a' AS item;
         CREATE SCHEMA b; CREATE TABLE b.orders AS SELECT 'of b' AS item;
         SET check_function_bodies = off",
    );
    let paths = ["SET search_path = a, public", "SET search_path = b, public"];
    let mut alice = cluster.connect_as("alice");
    let inner = Call::new("inner", "TABLE orders").expression();
    let nesting = format!("LANGUAGE plpgsql {{}} AS $$ BEGIN RETURN {inner} #>> '{{0,item}}'; END $$");
    for body in BODIES.into_iter().chain([&*nesting]) {
        db.run(&define(body, "SECURITY DEFINER"));
        assert_entry_per_setup(&mut alice, &Call::new(body, "SELECT item()"), &paths);
        let values = paths.map(|path| {
            alice.run(path);
            alice.fill_plain(&hinted("SELECT item()"))
        });
        assert_eq!(values, ["of a", "of b"], "{body}");
    }
}

#[test]
fn a_change_to_what_a_functions_own_path_means_is_seen() {
    let (cluster, mut db) = start();
    db.run("CREATE TABLE orders AS SELECT 'public' AS item; GRANT SELECT ON orders TO PUBLIC");
    let create = "CREATE TABLE custom.orders AS SELECT 'custom' AS item; GRANT SELECT ON custom.orders TO PUBLIC";
    let grant = "GRANT USAGE ON SCHEMA custom TO PUBLIC";
    let cases = [
        (String::new(), format!("CREATE SCHEMA custom; {create}; {grant}")),
        (format!("CREATE SCHEMA custom; {create}"), grant.to_owned()),
        (format!("CREATE SCHEMA custom; {grant}"), create.to_owned()),
        (
            format!("CREATE SCHEMA custom; {create}; {grant}; ALTER SCHEMA custom RENAME TO spare"),
            "ALTER SCHEMA spare RENAME TO custom".to_owned(),
        ),
    ];
    for body in BODIES {
        for (setup, change) in &cases {
            db.run(&format!("{setup}; {}", define(body, "SET search_path = custom, public")));
            let call = Call::new(change, "SELECT item()");
            // This caller's own path is the function's, and the other's is not.
            connect_after(&cluster, "alice", "SET search_path = custom, public").fill_correct(&call);
            cluster.connect_as("alice").call_correct(&call);
            db.run(change);
            assert_eq!(cluster.connect_as("alice").call_correct(&call).value, r#"[{"item": "custom"}]"#, "{body}");
            db.run("DROP SCHEMA custom CASCADE");
        }
    }
}

#[test]
fn an_overload_that_moves_onto_the_path_is_seen() {
    assert_changes_are_seen(&[Change {
        setup: "CREATE FUNCTION f(numeric) RETURNS text RETURN 'numeric';
                CREATE SCHEMA aside; CREATE FUNCTION aside.f(int) RETURNS text RETURN 'int';
                CREATE FUNCTION g() RETURNS text LANGUAGE plpgsql AS $$
                DECLARE found text; BEGIN EXECUTE 'SELECT f(1)' INTO found; RETURN found; END $$",
        query: "SELECT g()",
        change: "ALTER FUNCTION aside.f SET SCHEMA this_schema",
    }]);
}

#[test]
fn a_temporary_table_hides_a_type() {
    let (_cluster, mut db) = start();
    db.run("CREATE TYPE pair AS (a int, b int); CREATE TEMP TABLE first ()");
    let call = Call::new("pair", "SELECT '(1,2)'::pair");
    db.fill_correct(&call);
    db.run("CREATE TEMP TABLE pair (x int, y int)");
    db.expect_correct(&call, Status::Bypass);
}

#[test]
fn a_function_may_take_another_role_as_it_would_without_the_cache() {
    let (cluster, mut db) = start();
    db.run("CREATE ROLE limited; CREATE ROLE shared; GRANT limited TO alice; GRANT shared TO alice, bob");
    db.run("SELECT cache_grant('shared')");
    for body in ["sql AS 'SELECT current_user'", "plpgsql AS 'BEGIN RETURN current_user; END'"] {
        db.run(&format!(
            "GRANT limited TO alice; CREATE OR REPLACE FUNCTION who() RETURNS name SET role = limited LANGUAGE {body}"
        ));
        let call = Call::new(body, "SELECT who()");
        let [mut alice, mut bob] = ["alice", "bob"].map(|login| connect_after(&cluster, login, "SET ROLE shared"));
        assert_eq!(alice.fill_correct(&call), r#"[{"who": "limited"}]"#);
        assert_eq!(alice.value("SELECT current_user"), "shared");
        bob.call_fails(&call, INSUFFICIENT_PRIVILEGE);
        db.run("REVOKE limited FROM alice");
        alice.call_fails(&call, INSUFFICIENT_PRIVILEGE);
    }
}

#[test]
fn a_function_on_the_warm_list_cannot_go_back_to_the_login_role() {
    let (_cluster, mut db) = start_preloaded();
    let define =
        |body: &str| format!("CREATE OR REPLACE FUNCTION who() RETURNS name LANGUAGE plpgsql AS 'BEGIN {body} END'");
    db.run(&format!("{}; SELECT cache_grant('alice', 'manage')", define("RETURN user;")));
    db.run("SET ROLE alice; SELECT cache_keep_warm('who', 'SELECT who()', '1 hour'); RESET ROLE");
    db.run(&define("RESET ROLE; RETURN user;"));
    db.wait_until("SELECT bool_or(last_error LIKE '42501%') FROM cache_entries");
}

#[test]
fn a_default_and_an_aggregate_are_followed_under_each_path_that_uses_them() {
    let (_cluster, mut db) = start_preloaded();
    db.run(
        "CREATE SCHEMA app;
         CREATE FUNCTION public.tenant() RETURNS text STABLE RETURN 'none';
         CREATE FUNCTION app.tenant() RETURNS text STABLE RETURN current_setting('app.tenant');
         CREATE FUNCTION who() RETURNS text STABLE LANGUAGE sql AS 'SELECT tenant()';
         CREATE FUNCTION label(name text DEFAULT who()) RETURNS text STABLE LANGUAGE sql AS 'SELECT name';
         CREATE FUNCTION step(text, int) RETURNS text STABLE LANGUAGE sql AS 'SELECT tenant()';
         CREATE AGGREGATE folded(int) (sfunc = step, stype = text)",
    );
    for used in ["label()", "folded(1)"] {
        db.run(&format!(
            "CREATE OR REPLACE FUNCTION in_app() RETURNS text STABLE SET search_path = app, public
                 LANGUAGE sql AS 'SELECT {used}'"
        ));
        for query in [format!("SELECT in_app(), {used}"), format!("SELECT {used}, in_app()")] {
            assert_entry_per_setup(&mut db, &Call::new("both", &query), &["SET app.tenant = a", "SET app.tenant = b"]);
        }
    }
}

#[test]
fn a_plan_that_a_sql_function_has_kept_does_not_reach_other_connections() {
    let (cluster, mut db) = start();
    db.run(
        "CREATE TYPE first AS ENUM ('one'); CREATE TYPE second AS ENUM ('two');
         CREATE FUNCTION label() RETURNS text STABLE LANGUAGE sql AS 'SELECT; SELECT enum_first(NULL::first)::text'",
    );
    let call = Call::new("label", "SELECT label()");
    let old = db.fill_correct(&call);
    cluster.connect().run("ALTER TYPE first RENAME TO former; ALTER TYPE second RENAME TO first");
    db.call(&call);
    assert_ne!(cluster.connect().expect_correct(&call, Status::Hit), old);
}
