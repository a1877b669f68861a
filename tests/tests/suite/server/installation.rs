//! Installing, removing, dumping and upgrading.

use stampede_tests::{Call, Cluster, Installation, SUPERUSER, Status, stdout_of};

use crate::fixtures::*;

#[test]
fn a_preloaded_library_leaves_a_database_without_the_extension_alone() {
    let (cluster, mut db) = start_with(Cluster::builder().preload());
    db.fill(&sum());
    db.run("CREATE DATABASE plain");
    let mut plain = cluster.connect_to("plain", SUPERUSER);
    plain.run(CREATE_T);
    plain.run("UPDATE t SET v = v + 1; ALTER TABLE t ADD w text");
    assert_eq!(plain.integer(&sum().query), 32);
    plain.call_fails(&sum(), "42883");
    db.expect_correct(&sum(), Status::Hit);
}

#[test]
fn no_entry_survives_dropping_and_creating_the_extension() {
    for builder in [Cluster::builder(), Cluster::builder().preload()] {
        let (cluster, mut db) = start_with(builder);
        let old = db.fill(&unique());
        let mut admin = cluster.connect();
        admin.run("DROP EXTENSION pg_stampede");
        assert_eq!(db.integer(&sum().query), 30);
        admin.run("CREATE EXTENSION pg_stampede");
        assert_ne!(db.fill(&unique()), old);
    }
}

#[test]
fn the_extension_works_in_a_schema_of_its_own() {
    let cluster = Cluster::builder().without_extension().start();
    cluster.connect().run(
        "CREATE SCHEMA \"My Cache\";
         CREATE EXTENSION pg_stampede SCHEMA \"My Cache\";
         CREATE ROLE alice LOGIN;
         GRANT USAGE ON SCHEMA \"My Cache\" TO alice;
         SELECT \"My Cache\".cache_grant('alice', 'manage')",
    );
    let mut alice = cluster.connect_as("alice");
    let read = format!("SELECT \"My Cache\".cache_get_or_compute({})", unique().arguments());
    assert_eq!(alice.value(&read), alice.value(&read));
    assert_eq!(alice.integer("SELECT hits FROM \"My Cache\".cache_stats"), 1);
}

/// A view over the cache, which a dump must be able to write down and read back.
fn create_cached_view(call: &Call) -> String {
    format!("CREATE VIEW report AS {}; GRANT SELECT ON report TO alice", call.statement())
}

/// The grants came along, and the cached result did not.
fn assert_carried_over(cluster: &Cluster, database: &str, old: &str) {
    let mut alice = cluster.connect_to(database, "alice");
    let answer = alice.answer("TABLE report");
    assert_eq!(answer.status, Status::Miss);
    assert_ne!(answer.value, old);
    assert_eq!(alice.expect(&unique(), Status::Hit), answer.value);
    let mut outsider = cluster.connect_to(database, "outsider");
    outsider.call_fails(&unique(), INSUFFICIENT_PRIVILEGE);
}

fn start_with_report() -> (Cluster, String) {
    let (cluster, mut db) = start();
    db.run(&create_cached_view(&unique()));
    db.run("CREATE ROLE outsider LOGIN");
    let old = cluster.connect_as("alice").fill(&unique());
    (cluster, old)
}

#[test]
fn a_dump_carries_grants_and_views_but_no_results() {
    let (cluster, old) = start_with_report();
    let dump = cluster.directory().join("dump.sql");
    stdout_of(cluster.command("pg_dump").arg("--file").arg(&dump));
    cluster.connect().run("CREATE DATABASE restored");
    stdout_of(cluster.psql().args(["restored", "--file"]).arg(&dump));
    assert_carried_over(&cluster, "restored", &old);
}

#[test]
fn pg_upgrade_carries_grants_and_views_but_no_results() {
    let (mut source, old) = start_with_report();
    let mut target = Cluster::builder().without_extension().start();
    source.stop();
    target.stop();
    let installation = Installation::get();
    let mut pg_upgrade = installation.server_command("pg_upgrade", target.directory());
    pg_upgrade
        .args(["--no-sync", "--username", SUPERUSER])
        .env("PGBINOLD", installation.bindir())
        .env("PGDATAOLD", source.data_directory())
        .env("PGDATANEW", target.data_directory());
    stdout_of(&mut pg_upgrade);
    target.start();
    assert_carried_over(&target, "postgres", &old);
}
