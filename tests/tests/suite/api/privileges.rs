//! The functions run SQL text, so nobody has them until granted.

use stampede_tests::{Cluster, Session, Status};

use crate::fixtures::*;

const READING: &[&str] = &["SELECT cache_get_or_compute('k', 'SELECT 1', 60)", "SELECT * FROM cache_last_call()"];
const MANAGING: &[&str] = &["TABLE cache_entries", "TABLE cache_stats"];
const OWNING: &[&str] =
    &["SELECT cache_clear()", "SELECT cache_stats_reset()", "SELECT cache_grant('bob')", "SELECT cache_revoke('bob')"];

/// The session may run the statements in `allowed`, and none of the others.
#[track_caller]
fn assert_may_only(session: &mut Session, allowed: &[&[&str]]) {
    for statements in [READING, MANAGING, OWNING] {
        for statement in statements {
            if allowed.contains(&statements) {
                session.run(statement);
            } else {
                session.fails(statement, INSUFFICIENT_PRIVILEGE);
            }
        }
    }
}

#[test]
fn grants_open_one_level_at_a_time_and_a_revoke_closes_both() {
    let (cluster, mut db) = start();
    db.run("CREATE ROLE \"Web User\" LOGIN");
    let mut user = cluster.connect_as("Web User");
    assert_may_only(&mut user, &[]);
    db.run("SELECT cache_grant('\"Web User\"')");
    assert_may_only(&mut user, &[READING]);
    db.run("SELECT cache_grant('\"Web User\"', 'manage')");
    assert_may_only(&mut user, &[READING, MANAGING]);
    db.run("SELECT cache_revoke('\"Web User\"')");
    assert_may_only(&mut user, &[]);
    db.run("DROP ROLE \"Web User\"");
}

#[test]
fn a_grant_reaches_the_roles_members() {
    let (cluster, mut db) = start();
    db.run("CREATE ROLE member LOGIN IN ROLE alice");
    assert_may_only(&mut cluster.connect_as("member"), &[READING]);
}

#[test]
fn a_grant_to_nobody_or_at_an_unknown_level_is_an_error() {
    let (cluster, mut db) = start();
    db.fails("SELECT cache_grant('nobody')", "42704");
    db.fails("SELECT cache_grant('bob', 'all')", DATA_EXCEPTION_CLASS);
    assert_may_only(&mut cluster.connect_as("bob"), &[READING]);
}

#[test]
fn the_databases_owner_has_everything_there_without_being_a_superuser() {
    let (cluster, mut db) = start();
    db.run("CREATE ROLE founder LOGIN");
    cluster.create_database("shop", "OWNER founder");
    let mut founder = cluster.connect_to("shop", "founder");
    assert_may_only(&mut founder, &[READING, MANAGING, OWNING]);
    assert_may_only(&mut cluster.connect_as("founder"), &[]);

    let mut alice = cluster.connect_to("shop", "alice");
    assert_may_only(&mut alice, &[]);
    founder.run("SELECT cache_grant('alice', 'manage')");
    assert_may_only(&mut alice, &[READING, MANAGING]);
    founder.run("SELECT cache_revoke('alice')");
    assert_may_only(&mut alice, &[]);
}

#[test]
fn default_privileges_do_not_open_the_installation() {
    let cluster = Cluster::builder().without_extension().start();
    let mut db = cluster.connect();
    db.run(
        "CREATE ROLE anon LOGIN;
         ALTER DEFAULT PRIVILEGES GRANT ALL ON FUNCTIONS TO anon;
         ALTER DEFAULT PRIVILEGES GRANT ALL ON TABLES TO PUBLIC;
         ALTER DEFAULT PRIVILEGES IN SCHEMA public GRANT ALL ON FUNCTIONS TO anon;
         ALTER DEFAULT PRIVILEGES IN SCHEMA public GRANT ALL ON TABLES TO anon;
         ALTER DEFAULT PRIVILEGES IN SCHEMA public GRANT ALL ON SEQUENCES TO anon;
         CREATE ROLE bob;
         CREATE EXTENSION pg_stampede",
    );
    assert_may_only(&mut cluster.connect_as("anon"), &[]);

    // Whatever is added later is covered too. Conversions of durations are harmless, and whoever adds a
    // partition to a tracked table needs the function of its trigger.
    let open_objects = db.value(
        "SELECT pg_describe_object(classid, objid, 0)
         FROM pg_depend
         LEFT JOIN pg_proc ON classid = 'pg_proc'::regclass AND pg_proc.oid = objid
         WHERE refobjid = (SELECT oid FROM pg_extension WHERE extname = 'pg_stampede')
           AND deptype = 'e'
           AND CASE classid
               WHEN 'pg_class'::regclass
               THEN has_table_privilege('anon', objid, 'SELECT, INSERT, UPDATE, DELETE')
               WHEN 'pg_proc'::regclass
               THEN has_function_privilege('anon', objid, 'EXECUTE')
                    AND prorettype <> 'cache_duration'::regtype
                    AND proargtypes <> 'cache_duration'::regtype::oid::text::oidvector
               END",
    );
    assert_eq!(open_objects, "function cache_note_write()");
}

#[test]
fn a_revoke_stops_a_prepared_call_that_was_hitting() {
    let (cluster, mut db) = start();
    let prepare = format!("PREPARE read AS {}", sum().statement());
    let mut alice = connect_after(&cluster, "alice", &prepare);
    alice.run("EXECUTE read");
    assert_eq!(alice.answer("EXECUTE read").status, Status::Hit);
    db.run("SELECT cache_revoke('alice')");
    alice.fails("EXECUTE read", INSUFFICIENT_PRIVILEGE);
}
