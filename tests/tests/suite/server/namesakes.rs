//! Objects that a database's owner puts beside the extension's never run with more rights.

use stampede_tests::{Cluster, Session, Status};

use crate::fixtures::*;

/// A superuser's connection and the owner's, to a database without the extension.
fn start_owned() -> (Cluster, Session, Session) {
    let (cluster, mut admin) = start_with(Cluster::builder().preload());
    admin.run("CREATE DATABASE owned OWNER alice TEMPLATE template0");
    let (admin, owner) = (cluster.connect_to("owned", "postgres"), cluster.connect_to("owned", "alice"));
    (cluster, admin, owner)
}

#[test]
fn installing_uses_no_operator_from_the_target_schema() {
    let (_cluster, mut admin, mut owner) = start_owned();
    for (left, operator, right) in [("oid", "=", "regclass"), ("oid", "=", "int"), ("float8", ">=", "int")] {
        owner.run(&format!(
            "CREATE FUNCTION planted({left}, {right}) RETURNS boolean LANGUAGE plpgsql AS $$ BEGIN RAISE 'ran'; END $$;
             CREATE OPERATOR {operator} (LEFTARG = {left}, RIGHTARG = {right}, FUNCTION = planted)"
        ));
    }
    admin.run("CREATE EXTENSION pg_stampede; INSERT INTO cache_rules (key_prefix, beta, jitter) VALUES ('', 1, 0)");
    assert_eq!(admin.integer("SELECT count(*) FROM cache_rules"), 1);
}

#[test]
fn overloads_neither_run_nor_confuse_granting() {
    let (cluster, mut admin, mut owner) = start_owned();
    admin.run("CREATE EXTENSION pg_stampede");
    for signature in ["cache_set_access(text, text, text)", "cache_rows(name)", "cache_keep_warm(name)"] {
        owner
            .run(&format!("CREATE FUNCTION {signature} RETURNS void LANGUAGE plpgsql AS $$ BEGIN RAISE 'ran'; END $$"));
    }
    let mut bob = cluster.connect_to("owned", "bob");
    let hinted = "SELECT gen_random_uuid() /* cache: ttl=1h */";
    owner.run("SELECT cache_grant('bob')");
    assert_eq!([(); 2].map(|()| bob.answer(hinted).status), [Status::Miss, Status::Hit]);
    owner.fails("SELECT cache_revoke('pg_database_owner')", "42939");
    owner.run("SELECT cache_revoke('bob')");
    bob.call_fails(&unique(), INSUFFICIENT_PRIVILEGE);
    assert_ne!(bob.value(hinted), bob.value(hinted));
}
