//! What `cache_invalidate` reaches, and what it leaves.

use stampede_tests::{Call, Session, Status, wait_for};

use crate::fixtures::*;

const INVALID_PARAMETER_VALUE: &str = "22023";

/// One for each kind of selector, all of which reach [`tagged_sum`].
pub const SELECTORS: [&str; 4] = ["key => 'sum'", "prefix => 'su'", "tag => 'totals'", "relation => 't'"];

pub fn tagged_sum() -> Call {
    sum().with("tags => '{totals}'")
}

pub const CHANGE_T: &str = "UPDATE t SET v = v + 1";

fn keyed(key: &str) -> Call {
    Call::new(key, "SELECT gen_random_uuid() AS run")
}

/// Of entries that were all hits, exactly those with the keys in `reached` must be computed again.
#[track_caller]
fn assert_reaches(db: &mut Session, calls: &[Call], selector: &str, reached: &[&str]) {
    for call in calls {
        db.call(call);
        db.expect(call, Status::Hit);
    }
    db.invalidate(selector);
    let computed = calls.iter().filter(|call| db.call(call).status != Status::Hit);
    assert_eq!(computed.map(|call| call.key.as_str()).collect::<Vec<_>>(), reached, "{selector}");
}

#[test]
fn a_key_or_a_prefix_is_matched_byte_for_byte() {
    let (_cluster, mut db) = start();
    let keys = ["user", "user:1", "user:10", "User:1", "a user:1", "us%", "us_r", "usé", ""];
    let calls = keys.map(keyed);
    assert_reaches(&mut db, &calls, "'user:1'", &["user:1"]);
    assert_reaches(&mut db, &calls, "key => ''", &[""]);
    assert_reaches(&mut db, &calls, "key => 'absent'", &[]);
    assert_reaches(&mut db, &calls, "prefix => 'user:1'", &["user:1", "user:10"]);
    assert_reaches(&mut db, &calls, "prefix => 'us%'", &["us%"]);
    assert_reaches(&mut db, &calls, "prefix => 'us_'", &["us_r"]);
    assert_reaches(&mut db, &calls, "prefix => 'usé'", &["usé"]);
    assert_reaches(&mut db, &calls, "prefix => ''", &keys);
}

#[test]
fn a_tag_reaches_the_entries_that_carry_it() {
    let (_cluster, mut db) = start();
    let tagged = |key, tags| keyed(key).with(&format!("tags => '{tags}'"));
    let calls = [tagged("x", "{a}"), tagged("y", "{a,b,a}"), tagged("z", "{ab}"), tagged("none", "{}"), keyed("a")];
    assert_reaches(&mut db, &calls, "tag => 'a'", &["x", "y"]);
    assert_reaches(&mut db, &calls, "tag => 'b'", &["y"]);
    assert_reaches(&mut db, &calls, "tag => 'x'", &[]);
    assert_reaches(&mut db, &calls, "key => 'a'", &["a"]);
}

#[test]
fn an_entry_that_lacks_a_callers_tag_is_computed_again_and_then_carries_both() {
    let (_cluster, mut db) = start();
    let [first, second] = ["first", "second"].map(|tag| unique().with(&format!("tags => '{{{tag}}}'")));
    for tag in ["first", "second"] {
        let old = db.fill(&first);
        let shared = db.fill(&second);
        assert_ne!(shared, old);
        assert_eq!(db.expect(&first, Status::Hit), shared);
        assert_eq!(db.expect(&unique(), Status::Hit), shared);
        assert_eq!(db.value("SELECT unnest(tags) FROM cache_entries ORDER BY 1"), "first\nsecond");
        db.invalidate(&format!("tag => '{tag}'"));
        assert_eq!(db.peek(&unique()), None);
        db.run("SELECT cache_clear()");
    }
}

#[test]
fn a_relation_reaches_whatever_read_it() {
    let (_cluster, mut db) = start();
    db.run(
        "CREATE TABLE other (v int);
         CREATE VIEW over_t AS TABLE t;
         CREATE FUNCTION dynamic_sum() RETURNS bigint LANGUAGE plpgsql
             AS $$ DECLARE total bigint; BEGIN EXECUTE 'SELECT sum(v) FROM ' || 't' INTO total; RETURN total; END $$",
    );
    let calls = [
        Call::new("direct", "TABLE t"),
        Call::new("view", "TABLE over_t"),
        Call::new("subquery", "SELECT EXISTS (SELECT FROM other), (SELECT max(v) FROM t)"),
        Call::new("function", "SELECT dynamic_sum()"),
        Call::new("other", "TABLE other"),
        keyed("t"),
    ];
    assert_reaches(&mut db, &calls, "relation => 't'", &["direct", "view", "subquery", "function"]);
    assert_reaches(&mut db, &calls, "relation => 'other'", &["subquery", "other"]);
    db.fails("SELECT cache_invalidate(relation => 0)", "42P01");
    assert_reaches(&mut db, &calls, "relation => 'over_t'", &["view"]);
}

#[test]
fn a_relation_reaches_its_partitions_and_a_partition_the_readers_of_its_parent() {
    let (_cluster, mut db) = start();
    db.run(
        "CREATE TABLE whole (id int) PARTITION BY RANGE (id);
         CREATE TABLE low PARTITION OF whole FOR VALUES FROM (0) TO (10) PARTITION BY RANGE (id);
         CREATE TABLE lowest PARTITION OF low FOR VALUES FROM (0) TO (5);
         CREATE TABLE high (id int)",
    );
    let calls = ["whole", "low", "lowest", "high"].map(|table| Call::new(table, &format!("TABLE {table}")));
    assert_reaches(&mut db, &calls, "relation => 'whole'", &["whole", "low", "lowest"]);
    assert_reaches(&mut db, &calls, "relation => 'lowest'", &["whole", "low", "lowest"]);
    db.run("ALTER TABLE whole ATTACH PARTITION high FOR VALUES FROM (10) TO (20)");
    assert_reaches(&mut db, &calls, "relation => 'high'", &["whole", "high"]);
    assert_reaches(&mut db, &calls, "relation => 'whole'", &["whole", "low", "lowest", "high"]);
}

#[test]
fn every_role_and_parameter_is_reached_and_no_other_database() {
    let (cluster, mut db) = start();
    db.run("CREATE ROLE manager LOGIN; SELECT cache_grant('manager', 'manage')");
    let mut elsewhere = cluster.create_database("elsewhere", "");
    elsewhere.run(CREATE_T);
    elsewhere.fill(&tagged_sum());
    let mut readers = ["alice", "bob"].map(|role| cluster.connect_as(role));
    let by_id = Call::new("sum", "SELECT v FROM t WHERE id = $1").with("tags => '{totals}'");
    let calls = [tagged_sum(), by_id.with("params => 1"), by_id.with("params => 2")];
    for selector in SELECTORS {
        for reader in &mut readers {
            calls.iter().for_each(|call| _ = reader.fill(call));
        }
        cluster.connect_as("manager").invalidate(selector);
        assert_eq!(db.integer("SELECT count(*) FROM cache_entries"), 0, "{selector}");
        elsewhere.expect(&tagged_sum(), Status::Hit);
    }
}

#[test]
fn a_hard_invalidation_closes_the_stale_windows_too() {
    let (_cluster, mut db) = start();
    let call = Call::new("ratio", "SELECT 100 / min(v) AS ratio FROM t")
        .with("stale_while_revalidate => '1 hour', stale_if_error => '1 hour'");
    db.fill(&call);
    db.run("UPDATE t SET v = 0");
    db.invalidate("'ratio'");
    assert_eq!(db.peek(&call), None);
    db.call_fails(&call, DIVISION_BY_ZERO);
}

#[test]
fn a_soft_invalidation_expires_an_entry_into_its_stale_window() {
    let (_cluster, mut db) = start();
    let tolerant = tagged_sum().with("stale_while_revalidate => '1 hour'");
    db.fill(&tolerant);
    for selector in SELECTORS {
        let old = db.expect_correct(&tolerant, Status::Hit);
        db.run(CHANGE_T);
        db.invalidate(&format!("{selector}, soft => true"));
        assert_eq!(db.peek(&tagged_sum()), None, "{selector}");
        assert_eq!(db.expect(&tolerant, Status::Stale), old);
        let refreshed = wait_for("the refresh is published", || db.peek(&tagged_sum()));
        assert_eq!(refreshed, db.direct(&sum()));
    }
}

#[test]
fn after_a_soft_invalidation_the_old_value_covers_only_for_those_who_allow_it() {
    let (_cluster, mut db) = start();
    let strict = Call::new("ratio", "SELECT 100 / min(v) AS ratio FROM t");
    let old = db.fill(&strict);
    db.run("UPDATE t SET v = 0");
    db.invalidate("'ratio', soft => true");
    assert_eq!(db.expect(&strict.with("stale_if_error => '1 hour'"), Status::StaleIfError), old);
    db.call_fails(&strict, DIVISION_BY_ZERO);
}

#[test]
fn a_stale_window_runs_from_the_first_soft_invalidation() {
    let (_cluster, mut db) = start();
    let call = unique().with("stale_while_revalidate => 0.2");
    let old = db.fill(&call);
    db.invalidate("'unique', soft => true");
    let_age(0.25);
    db.invalidate("'unique', soft => true");
    assert_ne!(db.expect(&call, Status::Miss), old);
}

#[test]
fn whatever_reaches_an_inner_call_reaches_the_entry_around_it() {
    let (_cluster, mut db) = start();
    let outer = Call::new("outer", &format!("SELECT {} AS inner_rows", tagged_sum().expression()));
    for inner_is_cached in [false, true] {
        for selector in SELECTORS {
            db.run("SELECT cache_clear()");
            if inner_is_cached {
                db.fill(&tagged_sum());
            }
            db.fill(&outer);
            db.run(CHANGE_T);
            db.invalidate(selector);
            assert_eq!(db.expect(&outer, Status::Miss), format!("[{{\"inner_rows\": {}}}]", db.direct(&sum())));
        }
    }
    db.invalidate("'outer'");
    db.expect(&tagged_sum(), Status::Hit);
}

#[test]
fn an_outer_entry_made_of_a_stale_inner_value_is_not_fresh() {
    let (cluster, mut db, probe) = start_probed();
    let inner = probed().with("stale_while_revalidate => '1 hour'");
    let outer = Call::new("outer", &format!("SELECT {} AS inner_rows", inner.expression()));
    let old = db.fill(&outer);
    let gate = probe.close_gate(&cluster);
    db.invalidate("'probed', soft => true");
    let during_the_refresh = cluster.connect().start_call(&outer);
    db.wait_until("SELECT count(*) > 0 FROM cache_activity WHERE key = 'probed'");
    gate.open();
    during_the_refresh.finish();
    wait_for("the inner entry is refreshed", || db.peek(&probed()));
    assert_ne!(db.call(&outer).value, old);
}

#[test]
fn it_takes_exactly_one_selector() {
    let (_cluster, mut db) = start();
    db.fill(&tagged_sum());
    for arguments in ["", "NULL", "soft => true", "'sum', prefix => 's'", "tag => 'totals', relation => 't'"] {
        db.fails(&format!("SELECT cache_invalidate({arguments})"), INVALID_PARAMETER_VALUE);
    }
    db.expect(&tagged_sum(), Status::Hit);
}

#[test]
fn tags_past_the_limits_are_an_error() {
    let (_cluster, mut db) = start();
    let too_many = "ARRAY(SELECT generate_series(1, 100000)::text)";
    for tags in [too_many, "ARRAY[repeat('x', 100000)]"] {
        db.call_fails(&sum().with(&format!("tags => {tags}")), PROGRAM_LIMIT_EXCEEDED);
    }
    db.fails("SELECT cache_invalidate(tag => repeat('x', 100000))", PROGRAM_LIMIT_EXCEEDED);
}

#[test]
fn a_cached_query_may_not_invalidate() {
    let (_cluster, mut db) = start();
    db.fill(&sum());
    for function in ["cache_invalidate('sum')", "cache_clear()"] {
        db.call_fails(&Call::new("writer", &format!("SELECT {function}::text")), READ_ONLY_TRANSACTION);
    }
    db.expect(&sum(), Status::Hit);
}

#[test]
fn it_applies_while_the_cache_is_switched_off() {
    let (cluster, mut db) = start();
    db.fill(&sum());
    connect_after(&cluster, "postgres", "SET pg_stampede.enabled = off").invalidate("'sum'");
    db.expect(&sum(), Status::Miss);
}

#[test]
fn clearing_is_immediate_and_stays_in_its_database() {
    let (cluster, mut db) = start();
    let (mut alice, mut elsewhere) = (cluster.connect_as("alice"), cluster.create_database("elsewhere", ""));
    alice.fill(&unique());
    elsewhere.fill(&unique());
    db.run("BEGIN; SELECT cache_clear()");
    assert_eq!(alice.peek(&unique()), None);
    db.run("ROLLBACK");
    alice.expect(&unique(), Status::Miss);
    elsewhere.expect(&unique(), Status::Hit);
}
