//! One role, many tenants: custom settings under row security, and `scope`.

use stampede_tests::{Call, Cluster, Session, Status};

use crate::fixtures::*;

const TENANTS: [&str; 2] = ["SET app.tenant = 1", "SET app.tenant = 2"];

/// Ways for a policy to learn the tenant that the cache can see through.
const TRANSPARENT: [&str; 6] = [
    "current_setting('app.tenant')::int",
    "current_setting('APP.Tenant', true)::int",
    "(SELECT tenant FROM tenant_view)",
    "sql_tenant()",
    "atomic_tenant()",
    "immutable_tenant()",
];

const OPAQUE: [&str; 4] = [
    "plpgsql_tenant()",
    "dynamic_tenant()",
    "setting_named('app.tenant')",
    "current_setting((SELECT name FROM setting_name))::int",
];

/// Row security on `t`, whose `id` is the tenant. Also gives a connection as `alice`.
fn start_with_tenants() -> (Cluster, Session, Session) {
    let (cluster, mut db) = start();
    db.run(
        "CREATE VIEW tenant_view AS SELECT current_setting('app.tenant')::int AS tenant;
         CREATE TABLE setting_name AS SELECT 'app.tenant' AS name;
         GRANT SELECT ON tenant_view, setting_name TO alice;
         CREATE FUNCTION sql_tenant() RETURNS int STABLE LANGUAGE sql
             AS $$ SELECT current_setting('app.tenant')::int $$;
         CREATE FUNCTION atomic_tenant() RETURNS int STABLE RETURN sql_tenant();
         CREATE FUNCTION immutable_tenant() RETURNS int IMMUTABLE LANGUAGE sql
             AS $$ SELECT current_setting('app.tenant')::int $$;
         CREATE FUNCTION setting_named(name text) RETURNS int STABLE LANGUAGE sql
             AS $$ SELECT current_setting(name)::int $$;
         CREATE FUNCTION plpgsql_tenant() RETURNS int STABLE LANGUAGE plpgsql
             AS $$ BEGIN RETURN current_setting('app.tenant'); END $$;
         CREATE FUNCTION dynamic_tenant() RETURNS int LANGUAGE plpgsql
             AS $$ DECLARE id int; BEGIN EXECUTE 'SHOW app.tenant' INTO id; RETURN id; END $$;
         ALTER TABLE t ENABLE ROW LEVEL SECURITY;
         CREATE POLICY tenancy ON t USING (id = current_setting('app.tenant')::int)",
    );
    let alice = cluster.connect_as("alice");
    (cluster, db, alice)
}

/// Makes the policy use this expression, and gives a call with a key of its own.
fn sum_behind(db: &mut Session, tenant: &str) -> Call {
    db.run(&format!("ALTER POLICY tenancy ON t USING (id = {tenant})"));
    Call::new(tenant, &sum().query)
}

#[test]
fn each_tenant_gets_its_own_rows_however_the_policy_finds_it() {
    let (_cluster, mut db, mut alice) = start_with_tenants();
    for tenant in TRANSPARENT.iter().chain(&OPAQUE) {
        assert_entry_per_setup(&mut alice, &sum_behind(&mut db, tenant), &TENANTS);
    }
}

#[test]
fn a_custom_setting_that_is_provably_unread_does_not_split_entries() {
    let (_cluster, mut db, mut alice) = start_with_tenants();
    for tenant in TRANSPARENT {
        let call = sum_behind(&mut db, tenant);
        alice.run("SET app.tenant = 1; SET app.request_id = 1");
        alice.fill_correct(&call);
        alice.run("SET app.request_id = 2");
        alice.expect_correct(&call, Status::Hit);
    }
}

#[test]
fn behind_an_opaque_function_every_custom_setting_counts_unless_a_scope_is_given() {
    let (_cluster, mut db, mut alice) = start_with_tenants();
    let call = sum_behind(&mut db, "plpgsql_tenant()");
    let scoped = call.with("scope => current_setting('app.tenant')");
    alice.run("SET app.request_id = 1");
    assert_entry_per_setup(&mut alice, &call, &TENANTS);
    assert_entry_per_setup(&mut alice, &scoped, &TENANTS);

    alice.run("SET app.request_id = 2");
    alice.expect_correct(&scoped, Status::Hit);
    alice.expect_correct(&call, Status::Miss);
    alice.expect_correct(&call.with("scope => NULL"), Status::Hit);
}

#[test]
fn a_scope_does_not_override_the_role_or_the_time_zone() {
    let (_cluster, mut db) = start();
    let query = "SELECT current_user, timestamptz '2024-03-01 20:00Z'";
    let call = Call::new("scoped", query).with("scope => 'same'");
    let setups = [
        "SET ROLE alice; SET timezone = 'UTC'",
        "SET ROLE bob; SET timezone = 'UTC'",
        "SET ROLE bob; SET timezone = 'Asia/Tokyo'",
    ];
    assert_entry_per_setup(&mut db, &call, &setups);
}

#[test]
fn a_pooled_connection_changes_tenant_with_each_transaction() {
    let (_cluster, mut db, mut alice) = start_with_tenants();
    let transactions =
        ["COMMIT; BEGIN; SET LOCAL app.tenant = 1", "COMMIT; BEGIN; SELECT set_config('app.tenant', '2', true)"];
    for tenant in ["sql_tenant()", "plpgsql_tenant()"] {
        let call = sum_behind(&mut db, tenant);
        assert_entry_per_setup(&mut alice, &call, &transactions);
        alice.run("COMMIT");
        // The setting is now an empty string, which is no tenant.
        alice.call_fails(&call, "22P02");
    }
}

#[test]
fn the_tenant_may_change_within_one_statement() {
    let (_cluster, _db, mut alice) = start_with_tenants();
    let sums = alice.value(&format!(
        "SELECT set_config('app.tenant', id, true), {} -> 0 -> 'sum'
         FROM unnest('{{1, 2, 1, 2}}'::text[]) id",
        sum().expression()
    ));
    assert_eq!(sums, "1|10\n2|20\n1|10\n2|20");
}

#[test]
fn an_unset_setting_differs_from_an_empty_one() {
    let (cluster, mut db) = start();
    db.run(
        "CREATE FUNCTION flag() RETURNS text LANGUAGE plpgsql
         AS $$ BEGIN RETURN current_setting('app.flag', true); END $$",
    );
    let mut emptied = connect_after(&cluster, "postgres", "SET app.flag = ''");
    for query in ["SELECT current_setting('app.flag', true)", "SELECT flag()"] {
        let call = Call::new("flag", query);
        assert_ne!(db.fill_correct(&call), emptied.fill_correct(&call));
    }
}

#[test]
fn turning_row_security_off_is_an_error_and_not_a_hit() {
    let (_cluster, _db, mut alice) = start_with_tenants();
    alice.run(TENANTS[0]);
    alice.fill_correct(&sum());
    alice.run("SET row_security = off");
    alice.call_fails(&sum(), INSUFFICIENT_PRIVILEGE);
}

#[test]
fn a_background_refresh_sees_only_its_tenants_rows() {
    let (cluster, mut db, _alice) = start_with_tenants();
    for (tenant, scope) in [
        ("sql_tenant()", "scope => NULL"),
        ("plpgsql_tenant()", "scope => NULL"),
        ("dynamic_tenant()", "scope => current_setting('app.tenant')"),
    ] {
        let query = sum_behind(&mut db, tenant).query;
        let entry = Refreshable::new(tenant, &format!("({query})")).with(scope);
        entry.assert_refreshed_as_direct(&mut TENANTS.map(|tenant| connect_after(&cluster, "alice", tenant)));
    }
}
