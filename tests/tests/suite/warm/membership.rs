//! Who and what gets on the warm list and off it, and how it travels with a dump.

use stampede_tests::{Call, Cluster, Session, Status, stdout_of};

use crate::fixtures::*;
use crate::warm::upkeep::{assert_warmed_correctly, keep_warm, peek, start_warming, wait_until_warm};

const FEATURE_NOT_SUPPORTED: &str = "0A000";
const NOT_IN_PREREQUISITE_STATE: &str = "55000";

fn listed(db: &mut Session) -> Vec<String> {
    db.rows("SELECT key || ' ' || role FROM cache_warm_list ORDER BY 1").concat()
}

/// Empties the cache, and returns once the whole list has had its chance to be warmed again.
fn clear_and_let_warm(db: &mut Session) {
    let sentinel = Call::new("sentinel", "SELECT 1");
    db.run(&keep_warm(&sentinel));
    for clear in ["SELECT cache_clear()", "SELECT cache_invalidate('sentinel')"] {
        db.run(clear);
        wait_until_warm(db, &sentinel);
    }
}

#[test]
fn without_preloading_the_error_names_the_setting() {
    let (_cluster, mut db) = start();
    let refusal = db.fails(&keep_warm(&sum()), NOT_IN_PREREQUISITE_STATE);
    assert!(refusal.report().message().contains("shared_preload_libraries"));
    assert_eq!(db.integer("SELECT cache_stop_warming('sum')"), 0);
}

#[test]
fn listing_computes_unless_the_entry_is_fresh_and_replaces_its_own_row() {
    let (cluster, mut db, probe) = start_warming();
    db.run(&keep_warm(&probed()));
    let value = db.expect(&probed(), Status::Hit);
    db.run(&keep_warm(&probed().ttl("2 hours")));
    assert_eq!(db.expect(&probed(), Status::Hit), value);
    assert_eq!(probe.executions(&cluster), 1);
    assert_eq!(db.value("SELECT key, ttl::interval FROM cache_warm_list"), "probed|02:00:00");

    db.run(&format!("BEGIN; {}; SELECT cache_stop_warming('probed'); ROLLBACK", keep_warm(&sum())));
    assert_eq!(listed(&mut db), ["probed postgres"]);
}

#[test]
fn what_fails_or_is_never_cached_is_not_listed() {
    let (_cluster, mut db, _probe) = start_warming();
    db.run("CREATE TEMPORARY TABLE scratch (v int)");
    for (call, sqlstate) in [
        (sum().ttl("0"), FEATURE_NOT_SUPPORTED),
        (Call::new("temporary", "TABLE scratch"), FEATURE_NOT_SUPPORTED),
        (Call::new("connection", "SELECT pg_backend_pid()"), FEATURE_NOT_SUPPORTED),
        (Call::new("locking", "SELECT * FROM t FOR UPDATE"), READ_ONLY_TRANSACTION),
        (Call::new("failing", "SELECT 1 / (v - v) FROM t"), DIVISION_BY_ZERO),
    ] {
        db.fails(&keep_warm(&call), sqlstate);
    }
    assert_eq!(db.value("TABLE cache_warm_list"), "");
}

#[test]
fn a_function_that_turns_out_to_be_tied_to_its_connection_is_not_listed() {
    let (_cluster, mut db, _probe) = start_warming();
    db.run(
        "CREATE TEMPORARY TABLE scratch (v int);
         CREATE FUNCTION scratch_size() RETURNS bigint LANGUAGE plpgsql AS
             'BEGIN RETURN (SELECT count(*) FROM scratch); END'",
    );
    let call = Call::new("hidden", "SELECT scratch_size()");
    db.expect(&call, Status::Bypass);
    db.fails(&keep_warm(&call), FEATURE_NOT_SUPPORTED);
}

#[test]
fn roles_add_and_remove_their_own_rows_and_the_owner_removes_anyones() {
    let (cluster, mut db, _probe) = start_warming();
    db.run(
        "CREATE ROLE keeper LOGIN; ALTER DATABASE postgres OWNER TO keeper;
         CREATE ROLE reader LOGIN; SELECT cache_grant('reader')",
    );
    let [mut alice, mut bob, mut keeper, mut reader] =
        ["alice", "bob", "keeper", "reader"].map(|role| cluster.connect_as(role));
    let stop = "SELECT cache_stop_warming('unique')";
    for session in [&mut alice, &mut bob, &mut db] {
        session.run(&keep_warm(&unique()));
    }
    reader.fails(&keep_warm(&unique()), INSUFFICIENT_PRIVILEGE);
    reader.fails(stop, INSUFFICIENT_PRIVILEGE);
    alice.fails("TABLE cache_warm_list", INSUFFICIENT_PRIVILEGE);
    // A row names the role that its query runs as.
    for write in [
        "INSERT INTO cache_warm_list (key, role) VALUES ('mine', 'postgres')",
        "UPDATE cache_warm_list SET role = 'postgres'",
        "DELETE FROM cache_warm_list",
        "TRUNCATE cache_warm_list",
    ] {
        alice.fails(write, INSUFFICIENT_PRIVILEGE);
        keeper.fails(write, INSUFFICIENT_PRIVILEGE);
    }

    assert_eq!([alice.integer(stop), alice.integer(stop)], [1, 0]);
    assert_eq!(listed(&mut keeper), ["unique bob", "unique postgres"]);
    assert_eq!(keeper.integer(stop), 2);
}

#[test]
fn a_custom_setting_that_the_query_does_not_read_is_not_written_down() {
    let (_cluster, mut db, _probe) = start_warming();
    db.run("SET app.tenant = 'acme'; SET app.token = 'marker'");
    db.run(&keep_warm(&Call::new("tenant", "SELECT current_setting('app.tenant')")));
    let row = db.value("TABLE cache_warm_list");
    assert!(row.contains("acme") && !row.contains("marker"), "{row}");
}

#[test]
fn a_row_is_not_warmed_once_its_role_has_lost_the_right() {
    let (cluster, mut db, _probe) = start_warming();
    db.run("CREATE ROLE reporting ROLE bob; SELECT cache_grant('reporting', 'manage')");
    for (role, setup, call) in
        [("alice", "", unique()), ("bob", "", sum()), ("bob", "SET ROLE reporting", Call::new("borrowed", "SELECT 1"))]
    {
        connect_after(&cluster, role, setup).run(&keep_warm(&call));
    }
    db.run("SELECT cache_clear()");
    db.wait_until("SELECT count(*) = 3 FROM cache_entries");

    db.run("SELECT cache_revoke('alice'); REVOKE SELECT ON t FROM bob; REVOKE reporting FROM bob");
    clear_and_let_warm(&mut db);
    assert_eq!(db.value("SELECT key FROM cache_entries"), "sentinel");
}

#[test]
fn a_rule_gives_a_row_its_ttl_and_can_switch_it_off() {
    let (_cluster, mut db, _probe) = start_warming();
    db.run("INSERT INTO cache_rules (key_prefix, ttl) VALUES ('sum', '1 hour')");
    db.run(&format!("SELECT cache_keep_warm('sum', '{}')", sum().query));
    db.run("UPDATE cache_rules SET enabled = false");
    clear_and_let_warm(&mut db);
    db.run("BEGIN; UPDATE cache_rules SET enabled = true");
    assert_eq!(peek(&mut db, &sum()), None);
    db.run("COMMIT");
    assert_warmed_correctly(&mut db, &sum());
}

#[test]
fn a_dropped_role_or_database_takes_its_rows_and_the_rest_goes_on() {
    let (cluster, mut db, _probe) = start_warming();
    cluster.connect_as("alice").run(&keep_warm(&sum()));
    let mut doomed = cluster.create_database("doomed", "");
    doomed.run(&keep_warm(&unique().ttl("0.2 s")));
    doomed.wait_until("SELECT computations > 1 FROM cache_stats");
    drop(doomed);

    db.run("DROP OWNED BY alice; DROP ROLE alice; CREATE ROLE alice; SELECT cache_grant('alice', 'manage')");
    db.run("DROP DATABASE doomed");
    db.wait_until("SELECT count(*) = 0 FROM cache_warm_list");
    let mut namesake = cluster.create_database("doomed", "");
    let errors = || cluster.count_in_log("FATAL") + cluster.count_in_log("ERROR");
    let errors_before = errors();
    clear_and_let_warm(&mut db);
    assert_eq!(db.value("SELECT key FROM cache_entries"), "sentinel");
    assert_eq!(namesake.value("TABLE cache_entries"), "");
    assert_eq!(errors(), errors_before);
}

#[test]
fn a_dump_carries_the_rules_and_the_list_to_a_server_with_other_ids() {
    let (source, mut db, _probe) = start_warming();
    db.run(
        "INSERT INTO cache_rules VALUES ('mood', true, '5 min', 2, 0.5, '1 day', 3, 4, 5, 0.25, false);
         INSERT INTO cache_rules (key_prefix, enabled) VALUES ('unique', false);
         CREATE TYPE mood AS ENUM ('calm', 'tense')",
    );
    let call = Call::new("mood", "SELECT $1 AS mood, current_setting('app.tenant') AS tenant, sum(v) FROM t");
    let call = call.with("params => 'tense'::mood, tags => '{a,b}'");
    let mut alice = connect_after(&source, "alice", "SET app.tenant = 'acme'");
    alice.run(&keep_warm(&call));
    let value = alice.expect(&call, Status::Hit);
    let dump = source.directory().join("dump");
    stdout_of(source.command("pg_dump").args(["--format=custom", "--file"]).arg(&dump));

    let target = Cluster::builder().preload().without_extension().start();
    let mut restored = target.connect();
    restored.run("CREATE ROLE bob; CREATE ROLE alice LOGIN");
    stdout_of(target.command("pg_restore").args(["--exit-on-error", "--dbname=postgres"]).arg(&dump));
    for table in ["TABLE cache_rules ORDER BY 1", "TABLE cache_warm_list"] {
        assert_eq!(restored.value(table), db.value(table));
    }
    restored.expect(&unique(), Status::Bypass);
    assert_eq!(wait_until_warm(&mut connect_after(&target, "alice", "SET app.tenant = 'acme'"), &call), value);
}
