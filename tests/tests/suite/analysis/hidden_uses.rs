//! What a query uses without showing it in its own tree.

use stampede_tests::{Call, Status};

use crate::fixtures::*;

#[test]
fn a_default_argument_is_part_of_the_query() {
    let (_cluster, mut db) = start();
    db.run(
        "CREATE FUNCTION mine(tenant int DEFAULT current_setting('app.tenant')::int) RETURNS SETOF t
             STABLE LANGUAGE sql AS $$ SELECT * FROM t WHERE id = tenant $$;
         CREATE FUNCTION locking(got boolean DEFAULT pg_try_advisory_lock(7)) RETURNS boolean RETURN got",
    );
    let call = Call::new("mine", "SELECT * FROM mine()");
    assert_entry_per_setup(&mut db, &call, &["SET app.tenant = 1", "SET app.tenant = 2"]);
    db.call_fails(&Call::new("locking", "SELECT locking()"), READ_ONLY_TRANSACTION);
    assert_eq!(db.integer("SELECT count(*) FROM pg_locks WHERE locktype = 'advisory'"), 0);
}

#[test]
fn current_schema_follows_the_path_as_written() {
    let (_cluster, mut db) = start();
    for query in ["SELECT current_schema", "SELECT current_schema()"] {
        let paths = ["SET search_path = public", "SET search_path = pg_catalog, public"];
        assert_entry_per_setup(&mut db, &Call::new("schema", query), &paths);
    }
}

#[test]
fn a_show_that_a_function_has_run_before_is_seen() {
    let (_cluster, mut db) = start();
    db.run(
        "CREATE FUNCTION shown() RETURNS text LANGUAGE plpgsql
             AS $$ DECLARE name text; BEGIN SHOW application_name INTO name; RETURN name; END $$;
         SELECT shown()",
    );
    let names = ["SET application_name = one", "SET application_name = two"];
    assert_entry_per_setup(&mut db, &Call::new("shown", "SELECT shown()"), &names);
}

#[test]
fn a_function_that_copes_with_a_missing_table_runs_each_time() {
    let (_cluster, mut db) = start();
    db.run(
        "CREATE FUNCTION maybe() RETURNS int LANGUAGE plpgsql
             AS $$ BEGIN RETURN (SELECT n FROM later); EXCEPTION WHEN undefined_table THEN RETURN 0; END $$",
    );
    let call = Call::new("maybe", "SELECT maybe()");
    db.expect_correct(&call, Status::Bypass);
    db.run("CREATE TABLE later AS SELECT 5 AS n");
    assert_eq!(db.call_correct(&call).value, r#"[{"maybe": 5}]"#);

    db.run(
        "CREATE FUNCTION typed() RETURNS int LANGUAGE plpgsql AS $$
         BEGIN EXECUTE 'SELECT NULL::no_type'; RETURN 1; EXCEPTION WHEN undefined_object THEN RETURN 0; END $$",
    );
    db.expect_correct(&Call::new("typed", "SELECT typed()"), Status::Bypass);
}

#[test]
fn a_function_that_fetches_from_the_callers_cursor_runs_each_time() {
    let (_cluster, mut db) = start();
    db.run(
        "CREATE FUNCTION fetched() RETURNS int LANGUAGE plpgsql
             AS $$ DECLARE c refcursor := 'c'; n int; BEGIN FETCH c INTO n; RETURN n; END $$",
    );
    db.run("BEGIN; DECLARE c CURSOR FOR SELECT generate_series(1, 2)");
    let call = Call::new("fetched", "SELECT fetched() AS n");
    assert_eq!([(); 2].map(|()| db.expect(&call, Status::Bypass)), [r#"[{"n": 1}]"#, r#"[{"n": 2}]"#]);
}

#[test]
fn a_cast_to_json_never_publishes_uncommitted_data() {
    let (_cluster, mut db) = start();
    db.run(
        "CREATE TYPE mood AS ENUM ('calm');
         CREATE FUNCTION mood_json(mood) RETURNS json LANGUAGE plpgsql
             AS $$ BEGIN RETURN (SELECT to_json(sum(v)) FROM t); END $$;
         CREATE CAST (mood AS json) WITH FUNCTION mood_json",
    );
    let call = Call::new("mood", "SELECT 'calm'::mood");
    db.run("BEGIN; UPDATE t SET v = 0");
    db.expect_correct(&call, Status::Miss);
    db.run("ROLLBACK");
    db.expect_correct(&call, Status::Hit);
}

#[test]
fn object_names_in_a_result_are_the_present_ones() {
    let (_cluster, mut db) = start();
    db.run("CREATE TABLE named (); CREATE TABLE names AS SELECT ARRAY['named'::regclass] AS list");
    let call = Call::new("names", "TABLE names");
    db.fill_correct(&call);
    db.run("ALTER TABLE named RENAME TO renamed");
    assert_eq!(db.expect(&call, Status::Hit), r#"[{"list": ["renamed"]}]"#);
}

#[test]
fn the_time_of_an_old_transaction_is_not_passed_off_as_new() {
    let (cluster, mut db) = start();
    let call = Call::new("now", "SELECT now()").with("beta => 0");
    db.run("BEGIN; SELECT pg_sleep(1.1)");
    db.fill(&call);
    cluster.connect().expect(&call.ttl("1 s"), Status::Miss);
}

#[test]
fn a_type_modifier_that_planning_narrows_is_no_obstacle() {
    let (_cluster, mut db) = start();
    db.run("CREATE TABLE prices AS SELECT 1.5::numeric(10, 2) AS price");
    db.fill_correct(&Call::new("prices", "SELECT CASE WHEN true THEN price ELSE 0 END FROM prices"));
}

#[test]
fn backends_agree_after_an_inheritance_child_is_dropped() {
    let (cluster, mut db) = start();
    db.run("CREATE TABLE first () INHERITS (t); CREATE TABLE second () INHERITS (t)");
    db.fill_correct(&sum());
    db.run("DROP TABLE second");
    db.fill_correct(&sum());
    cluster.connect().expect_correct(&sum(), Status::Hit);
}

#[test]
fn a_repeatable_read_keeps_its_table_locks() {
    let (cluster, mut db) = start();
    db.run("BEGIN ISOLATION LEVEL REPEATABLE READ");
    db.expect(&sum(), Status::Bypass);
    cluster.connect().fails("SET lock_timeout = '50ms'; TRUNCATE t", LOCK_NOT_AVAILABLE);
}

#[test]
fn parameters_mean_what_they_would_in_a_prepared_statement() {
    let (_cluster, mut db) = start();
    db.run("CREATE DOMAIN required AS int NOT NULL");
    db.call_fails(&Call::new("null", "SELECT $1::required").with("params => ROW(NULL::text)"), "23502");
    let twice = Call::new("twice", "SELECT 1.0 * $1 AS product, $1 / 2 AS half").with("params => 5");
    assert_eq!(db.fill(&twice), r#"[{"half": 2, "product": 5.0}]"#);
    let undecided = Call::new("format", "SELECT format('%s', $1) FROM t WHERE v > $2").with("params => ROW('x', '10')");
    assert_eq!(db.fill(&undecided), r#"[{"format": "x"}]"#);
}

/// A connection may take the analysis of one text for that of another which differs only in literals.
#[test]
fn texts_with_one_outline_keep_their_own_tables() {
    let (cluster, mut db) = start();
    db.run(
        "CREATE SCHEMA earlier; CREATE TABLE t1 AS SELECT 1 AS v; CREATE TABLE t2 AS SELECT 'two' AS v;
         ALTER ROLE postgres SET search_path = earlier, public",
    );
    let call = |table: &str, n: i32| Call::new("outline", &format!("SELECT v, {n} AS n FROM {table}"));
    let calls = [call("t1", 1), call("t1", 2), call("t2", 1), call("t2", 2)];
    let mut filler = cluster.connect();
    calls.iter().for_each(|call| _ = filler.fill_correct(call));
    let mut reader = cluster.connect();
    calls.iter().for_each(|call| _ = reader.expect_correct(call, Status::Hit));

    db.run("CREATE TABLE earlier.t1 AS SELECT 100 AS v");
    let mut later = cluster.connect();
    calls.iter().for_each(|call| _ = later.call_correct(call));
}

#[test]
fn a_hit_on_a_text_like_one_seen_before_takes_no_table_lock() {
    let (cluster, mut db) = start();
    let calls = [1, 2].map(|id| Call::new("row", &format!("SELECT v FROM t WHERE id = {id}")));
    calls.iter().for_each(|call| _ = db.fill_correct(call));
    let mut reader = connect_after(&cluster, "postgres", "SET lock_timeout = '1s'");
    reader.expect(&calls[0], Status::Hit);
    db.run("BEGIN; LOCK t");
    assert_eq!(reader.expect(&calls[1], Status::Hit), r#"[{"v": 20}]"#);
}
