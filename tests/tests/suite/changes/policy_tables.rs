//! A write to a table that a row-security policy reads invalidates the entries behind it, unasked.

use stampede_tests::{Call, Cluster, Probe, SUPERUSER, Session, Status, quote};

use crate::changes::invalidation::CHANGE_T;
use crate::fixtures::*;
use crate::preloaded::*;

const MEMBERS: &str = "
    CREATE TABLE members (name text, id int);
    INSERT INTO members VALUES ('alice', 1), ('alice', 2), ('bob', 2);
    CREATE TABLE other (n int);
    ALTER TABLE t ENABLE ROW LEVEL SECURITY";

const DIRECT_POLICY: &str = "CREATE POLICY mine ON t USING (id IN (SELECT id FROM members WHERE name = current_user))";
const EXPEL_ALICE: &str = "DELETE FROM members WHERE name = 'alice' AND id = 1";

fn through_definer_function(body: &str) -> String {
    format!(
        "REVOKE SELECT ON members FROM PUBLIC;
         CREATE FUNCTION ids_of(who text) RETURNS SETOF int STABLE SECURITY DEFINER SET search_path FROM CURRENT {body};
         CREATE POLICY mine ON t USING (id IN (SELECT ids_of(current_user)))"
    )
}

#[test]
fn a_member_who_is_removed_loses_the_rows_at_once() {
    assert_removal_is_seen(true);
}

#[test]
fn a_member_who_is_removed_loses_the_rows_at_once_without_preloading() {
    assert_removal_is_seen(false);
}

fn assert_removal_is_seen(is_preloaded: bool) {
    let policies = [
        DIRECT_POLICY.to_owned(),
        "CREATE VIEW my_ids AS SELECT id FROM members WHERE name = current_user;
         CREATE POLICY everyone ON t USING (true);
         CREATE POLICY mine ON t AS RESTRICTIVE USING (id IN (TABLE my_ids))"
            .to_owned(),
        // Here the policy's table has a policy of its own, which reads the members.
        "CREATE TABLE teams AS SELECT id FROM t;
         ALTER TABLE teams ENABLE ROW LEVEL SECURITY;
         CREATE POLICY mine ON teams USING (id IN (SELECT id FROM members WHERE name = current_user));
         CREATE POLICY mine ON t USING (id IN (TABLE teams))"
            .to_owned(),
        through_definer_function("LANGUAGE sql AS 'SELECT id FROM members WHERE name = who'"),
        through_definer_function("BEGIN ATOMIC SELECT id FROM members WHERE name = who; END"),
        through_definer_function(
            "LANGUAGE plpgsql AS 'BEGIN RETURN QUERY SELECT id FROM members WHERE name = who; END'",
        ),
        through_definer_function(
            "LANGUAGE plpgsql AS $$
             BEGIN RETURN QUERY EXECUTE 'SELECT id FROM members WHERE name = $1' USING who; END $$",
        ),
    ];
    let readers = "
        CREATE VIEW invoked WITH (security_invoker) AS TABLE t;
        CREATE FUNCTION total() RETURNS bigint LANGUAGE plpgsql AS 'BEGIN RETURN (SELECT sum(v) FROM t); END'";
    let nested = format!("SELECT {} AS inner_rows", sum().expression());
    let (cluster, mut db) = if is_preloaded { start_preloaded() } else { start() };
    let mut alice = cluster.connect_as("alice");
    for (number, policy) in policies.iter().enumerate() {
        alice.run(&enter_new_schema(&mut db, number, &format!("{MEMBERS}; {readers}; {policy}")));
        let calls = [PLAIN_SUM, "SELECT sum(v) FROM invoked", "SELECT total()", &nested]
            .map(|query| Call::new(policy, query).with("stale_while_revalidate => '1 hour'"));
        let before = calls.each_ref().map(|call| alice.fill_correct(call));
        if is_preloaded {
            alice.fill_plain(&hinted(PLAIN_SUM));
        }

        db.run(&format!("BEGIN; {EXPEL_ALICE}; ROLLBACK; INSERT INTO other VALUES (1)"));
        for call in &calls {
            alice.expect(call, Status::Hit);
        }
        db.run(EXPEL_ALICE);
        for (call, old) in calls.iter().zip(before) {
            assert_ne!(alice.fill_correct(call), old, "{call:?}");
        }
        if is_preloaded {
            assert_eq!(alice.fill_plain(&hinted(PLAIN_SUM)), "20", "{policy}");
        }
    }
}

fn start_with_direct_policy() -> Cluster {
    let (cluster, mut db) = start_preloaded();
    db.run(&format!("{MEMBERS}; GRANT SELECT ON members TO PUBLIC; {DIRECT_POLICY}"));
    cluster
}

#[test]
fn other_writes_and_roles_that_the_policy_does_not_bind_keep_their_entries() {
    let cluster = start_with_direct_policy();
    let [mut db, mut alice] = [SUPERUSER, "alice"].map(|role| cluster.connect_as(role));
    let old = alice.fill(&sum());
    db.fill(&sum());
    db.run(CHANGE_T);
    assert_eq!(alice.expect(&sum(), Status::Hit), old);
    db.run(EXPEL_ALICE);
    assert_eq!(db.expect(&sum(), Status::Hit), old);
    assert_eq!(alice.peek(&sum()), None);
}

#[test]
fn a_computation_that_began_before_the_removal_is_not_served_after_it() {
    let cluster = start_with_direct_policy();
    let probe = Probe::install(&cluster, "probe");
    let call = Call::new("sum", "SELECT sum(v), probe() FROM t");
    let (gate, leader) = hold_computation(&cluster, &probe, cluster.connect_as("alice"), &call);
    let mut db = connect_after(&cluster, SUPERUSER, EXPEL_ALICE);
    let latecomer = cluster.connect_as("alice").start_call(&call).wait_until_blocked(&mut db);
    gate.open();
    let (mut alice, answer) = latecomer.finish_and_reuse();
    assert_ne!(answer.value, leader.finish().value);
    assert_eq!(answer.value, alice.expect_correct(&call, Status::Hit));
}

#[test]
fn a_standby_replays_the_removal() {
    let primary = start_with_direct_policy();
    let standby = primary.start_standby();
    standby.wait_for_replay_of(&primary);
    let mut alice = standby.connect_as("alice");
    let old = alice.fill_correct(&sum());
    primary.connect().run(EXPEL_ALICE);
    standby.wait_for_replay_of(&primary);
    assert_ne!(alice.fill_correct(&sum()), old);
}

fn start_not_preloaded() -> (Cluster, Session) {
    let (cluster, mut db) = start();
    db.run(&format!("{MEMBERS}; GRANT SELECT ON members TO PUBLIC; {DIRECT_POLICY}"));
    (cluster, db)
}

#[test]
fn without_preloading_maintenance_keeps_entries_and_every_sort_of_write_ends_them() {
    let (primary, mut db) = start_not_preloaded();
    let standby = primary.start_standby();
    let mut readers = [&primary, &standby].map(|server| server.connect_as("alice"));
    for write in [
        EXPEL_ALICE,
        "INSERT INTO members VALUES ('alice', 1)",
        "UPDATE members SET name = 'bob' WHERE id = 2",
        "TRUNCATE members",
    ] {
        readers.iter_mut().for_each(|alice| _ = alice.call_correct(&sum()));
        for harmless in
            ["VACUUM (FREEZE, ANALYZE) members", "SELECT FROM members FOR SHARE", "INSERT INTO other VALUES (1)"]
        {
            db.run(harmless);
        }
        standby.wait_for_replay_of(&primary);
        readers.iter_mut().for_each(|alice| _ = alice.expect_correct(&sum(), Status::Hit));
        db.run(write);
        standby.wait_for_replay_of(&primary);
        readers.iter_mut().for_each(|alice| _ = alice.fill_correct(&sum()));
    }
}

#[test]
fn without_preloading_a_membership_table_too_large_to_read_again_is_still_obeyed() {
    let (cluster, mut db) = start_not_preloaded();
    db.run(
        "INSERT INTO members SELECT repeat('x', 1500), 0 FROM generate_series(1, 20000);
         CREATE INDEX ON members (name); ANALYZE members",
    );
    let mut alice = cluster.connect_as("alice");
    let old = alice.fill_correct(&sum());
    db.run(EXPEL_ALICE);
    assert_ne!(alice.fill_correct(&sum()), old);
}

#[test]
fn without_preloading_a_membership_that_came_and_went_during_a_computation_is_not_kept() {
    let (cluster, mut db) = start_not_preloaded();
    let (before, after) = (Probe::install(&cluster, "before"), Probe::install(&cluster, "after"));
    db.run(&format!(
        "{EXPEL_ALICE};
         CREATE FUNCTION total() RETURNS bigint LANGUAGE plpgsql AS $$
         DECLARE n bigint; BEGIN PERFORM before(); SELECT sum(v) INTO n FROM t; PERFORM after(); RETURN n; END $$"
    ));
    let (call, mut second_gate) = (Call::new("total", "SELECT total()"), after.close_gate(&cluster));
    let (first_gate, leader) = hold_computation(&cluster, &before, cluster.connect_as("alice"), &call);
    db.run("INSERT INTO members VALUES ('alice', 1)");
    first_gate.open();
    second_gate.wait_for_arrivals(1);
    db.run(EXPEL_ALICE);
    second_gate.open();
    assert_eq!(leader.finish().value, r#"[{"total": 30}]"#);
    assert_eq!(cluster.connect_as("alice").fill_correct(&call), r#"[{"total": 20}]"#);
}

#[test]
fn a_policy_function_that_the_planner_folds_sees_a_removal_that_the_call_waited_for() {
    for (cluster, mut db) in [start(), start_preloaded()] {
        db.run(&format!(
            "{MEMBERS}; GRANT SELECT ON members TO PUBLIC;
             CREATE FUNCTION is_member() RETURNS boolean IMMUTABLE LANGUAGE sql
                 AS 'SELECT EXISTS (SELECT FROM members WHERE name = current_user)';
             CREATE POLICY mine ON t USING (is_member())"
        ));
        let old = cluster.connect_as("alice").fill_correct(&Call::new("earlier", PLAIN_SUM));
        db.run("BEGIN; LOCK t; DELETE FROM members");
        let waiting = cluster.connect_as("alice").start_call(&sum()).wait_until_blocked(&mut cluster.connect());
        db.run("COMMIT");
        waiting.finish();
        assert_ne!(cluster.connect_as("alice").call_correct(&sum()).value, old);
    }
}

#[test]
fn a_policy_function_that_reads_a_foreign_table_is_obeyed() {
    for (cluster, mut db) in [start(), start_preloaded()] {
        let file = quote(&cluster.directory().join("members").to_string_lossy());
        let export = format!("COPY members TO {file}");
        db.run(&format!(
            "{MEMBERS}; CREATE EXTENSION file_fdw; CREATE SERVER files FOREIGN DATA WRAPPER file_fdw;
             CREATE FOREIGN TABLE listed (name text, id int) SERVER files OPTIONS (filename {file})"
        ));
        let mut alice = cluster.connect_as("alice");
        for body in [
            "LANGUAGE sql AS 'SELECT id FROM listed WHERE name = who'",
            "LANGUAGE plpgsql AS 'BEGIN RETURN QUERY SELECT id FROM listed WHERE name = who; END'",
        ] {
            db.run(&format!("{export}; {}", through_definer_function(body)));
            // Nothing tells the cache when the file changes, so there may be no hit to show.
            let [_, old] = [(); 2].map(|()| alice.call_correct(&sum()).value);
            db.run(&format!("COPY (SELECT * FROM members WHERE id <> 1) TO {file}"));
            assert_ne!(alice.call_correct(&sum()).value, old, "{body}");
            db.run("DROP FUNCTION ids_of CASCADE");
        }
    }
}
