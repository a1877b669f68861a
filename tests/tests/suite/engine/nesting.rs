//! Cached calls inside cached queries.

use stampede_tests::{Call, Status};

use crate::fixtures::*;

fn around(inner: &Call) -> Call {
    Call::new("outer", &format!("SELECT {} AS inner", inner.expression()))
}

#[test]
fn an_inner_call_is_cached_in_its_own_right() {
    let (_cluster, mut db) = start();
    let outer = db.fill(&around(&unique()));
    let inner = db.expect(&unique(), Status::Hit);
    assert_eq!(outer, format!(r#"[{{"inner": {inner}}}]"#));
}

#[test]
fn an_outer_entry_is_as_old_as_the_inner_value_in_it() {
    let (_cluster, mut db) = start();
    db.fill(&unique());
    let_age(0.5);
    let outer = around(&unique());
    db.expect(&outer, Status::Miss);
    let hit = db.call(&outer);
    assert_eq!(hit.status, Status::Hit);
    assert!(hit.age.as_secs_f64() >= 0.5, "{hit:?}");
}

#[test]
fn an_outer_entry_depends_on_what_an_inner_hit_had_read() {
    let (cluster, mut db) = start();
    let mut alice = cluster.connect_as("alice");
    alice.fill(&sum());
    let outer = around(&sum());
    let committed = alice.fill_correct(&outer);

    db.run("GRANT DELETE ON t TO alice");
    alice.call(&sum());
    alice.call(&outer);
    alice.run("BEGIN; DELETE FROM t");
    assert_ne!(alice.call_correct(&outer).value, committed);
    alice.run("ROLLBACK");

    alice.expect(&outer, Status::Hit);
    db.run("REVOKE SELECT ON t FROM alice");
    alice.call_fails(&outer, INSUFFICIENT_PRIVILEGE);
}

#[test]
fn an_outer_entry_varies_on_the_settings_that_an_inner_call_reads() {
    let (_cluster, mut db) = start();
    for (name, read_directly_first) in [("application_name", true), ("app.tenant", false)] {
        let inner = Call::new("inner", &format!("SELECT current_setting('{name}')"));
        let setups = ["one", "two"].map(|value| format!("SET {name} = {value}"));
        let setups = setups.each_ref().map(String::as_str);
        if read_directly_first {
            assert_entry_per_setup(&mut db, &inner, &setups);
        }
        assert_entry_per_setup(&mut db, &around(&inner), &setups);
    }
}

#[test]
fn an_inner_call_tied_to_its_connection_ties_the_outer_one() {
    let (cluster, db) = start();
    let outer = around(&Call::new("inner", "SELECT pg_backend_pid()"));
    for mut session in [db, cluster.connect()] {
        session.expect_correct(&outer, Status::Bypass);
    }
}

#[test]
fn a_key_that_needs_itself_is_an_error() {
    let (_cluster, mut db) = start();
    let call = Call::new("ouroboros", "SELECT tail()");
    db.run(&format!(
        "CREATE FUNCTION tail() RETURNS jsonb LANGUAGE plpgsql AS $$ BEGIN RETURN {}; END $$",
        call.expression()
    ));
    db.call_fails(&call, INVALID_RECURSION);
    db.fill_correct(&sum());
}

#[test]
fn calls_nest_sixteen_deep_and_no_deeper() {
    let (_cluster, mut db) = start();
    db.run(
        "CREATE FUNCTION nest(key text, depth int) RETURNS int LANGUAGE plpgsql AS $$
         BEGIN
             IF depth = 0 THEN RETURN 0; END IF;
             RETURN 1 + (cache_get_or_compute(
                 key, format('SELECT nest(%L, %s)', key, depth - 1), '1 hour') -> 0 -> 'nest')::int;
         END $$",
    );
    db.fails("SELECT nest('too deep', 17)", PROGRAM_LIMIT_EXCEEDED);
    assert_eq!(db.integer("SELECT nest('deepest', 16)"), 16);
}
