//! A compiled function that may use its connection runs uncached, and never in a worker.

use stampede_tests::{Call, Cluster, SUPERUSER, Session, Status};

use crate::fixtures::*;
use crate::preloaded::*;

/// Each way in which a query can come to call `dblink_get_connections()`.
const OBJECTS: &str = "
    CREATE EXTENSION dblink;
    CREATE FUNCTION in_sql() RETURNS text LANGUAGE sql AS 'SELECT dblink_get_connections()::text';
    CREATE FUNCTION in_plpgsql() RETURNS text LANGUAGE plpgsql AS 'BEGIN RETURN dblink_get_connections(); END';
    CREATE FUNCTION as_default(names text[] DEFAULT dblink_get_connections()) RETURNS text[] RETURN names;
    CREATE FUNCTION step(text, int) RETURNS text RETURN in_sql();
    CREATE AGGREGATE aggregated(int) (SFUNC = step, STYPE = text);
    CREATE TYPE label AS ENUM ('{a}', '{b}');
    CREATE FUNCTION to_label(int) RETURNS label RETURN in_sql()::label;
    CREATE CAST (int AS label) WITH FUNCTION to_label AS ASSIGNMENT;
    CREATE FUNCTION by_assignment() RETURNS label LANGUAGE plpgsql AS 'BEGIN RETURN 1; END';
    CREATE VIEW viewed AS SELECT dblink_get_connections()";

fn connect_linked(cluster: &Cluster, name: &str) -> Session {
    let host = cluster.directory().display();
    connect_after(cluster, SUPERUSER, &format!("SELECT dblink_connect('{name}', 'host={host} user={SUPERUSER}')"))
}

#[test]
fn each_connection_gets_its_own_answer_and_the_reason_names_the_function() {
    let (cluster, mut db) = start_preloaded();
    db.run(OBJECTS);
    let mut sessions = ["a", "b"].map(|name| connect_linked(&cluster, name));
    for source in [
        "dblink_get_connections()",
        "in_sql()",
        "in_plpgsql()",
        "as_default()",
        "aggregated(1)",
        "by_assignment()",
        "(TABLE viewed)",
    ] {
        let query = format!("SELECT {source}");
        for (session, expected) in sessions.iter_mut().zip(["{a}", "{b}"]) {
            let answer = session.call_correct(&Call::new("state", &query));
            assert!(
                answer.status == Status::Bypass && answer.reason.ends_with("dblink_get_connections()"),
                "{answer:?}"
            );
            assert_eq!(session.expect_uncached(&hinted(&query)), [expected; 3]);
        }
    }
    db.fails("SELECT cache_keep_warm('state', 'SELECT in_plpgsql()', '1 hour')", "0A000");
}

#[test]
fn another_name_for_a_built_in_function_is_that_function() {
    let (cluster, mut db) = start();
    db.run("CREATE FUNCTION pid() RETURNS int LANGUAGE internal IMMUTABLE AS 'pg_backend_pid'");
    for mut session in [db, cluster.connect()] {
        session.expect_correct(&Call::new("pid", "SELECT pid()"), Status::Bypass);
    }
}

#[test]
fn a_worker_that_comes_upon_one_does_not_call_it() {
    let (cluster, mut db) = start();
    db.run(
        "CREATE EXTENSION dblink;
         CREATE FUNCTION sometimes() RETURNS int LANGUAGE plpgsql AS $$
         BEGIN
             IF NOT EXISTS (TABLE t) THEN
                 PERFORM dblink_get_connections();
                 RAISE LOG 'was %', 'called';
             END IF;
             RETURN 1;
         EXCEPTION WHEN OTHERS THEN RETURN 2;
         END $$",
    );
    let call = Call::new("sometimes", "SELECT sometimes()");
    db.fill_correct(&call);
    db.run("DELETE FROM t");
    db.run(&format!("SELECT cache_refresh({}, background => true)", call.arguments()));
    db.wait_until("SELECT computations = 2 AND NOT EXISTS (TABLE cache_activity) FROM cache_stats");
    assert_eq!(cluster.count_in_log("was called"), 0);
    db.expect_correct(&call, Status::Hit);
    db.expect_correct(&overdue(&call), Status::Bypass);
}

#[test]
fn a_worker_loads_the_libraries_of_its_caller() {
    let settings = [("auto_explain.log_min_duration", "0"), ("auto_explain.log_nested_statements", "on")];
    let builder =
        settings.iter().fold(Cluster::builder().preload(), |builder, (name, value)| builder.setting(name, value));
    let (cluster, mut db) = start_with(builder);
    let logged = |db: &mut Session, count: usize| {
        stampede_tests::wait_until("a worker's plan is logged", || {
            cluster.count_in_log("refresh LOG:  duration") == count
        });
        db.wait_until("SELECT NOT EXISTS (TABLE cache_activity)");
    };
    let mut loader = connect_after(&cluster, SUPERUSER, "LOAD 'auto_explain'");
    loader.run(&format!("SELECT cache_refresh({}, background => true)", sum().arguments()));
    logged(&mut db, 1);

    db.run("ALTER ROLE postgres SET session_preload_libraries = auto_explain");
    cluster.connect().run(&format!("SELECT cache_keep_warm({})", sum().arguments()));
    db.run("SELECT cache_clear()");
    logged(&mut db, 2);
}

#[test]
fn the_order_in_which_hooks_were_installed_does_not_split_entries() {
    let (cluster, mut db) = start();
    db.fill(&sum());
    connect_after(&cluster, SUPERUSER, "LOAD 'auto_explain'").expect(&sum(), Status::Hit);
    let builder = Cluster::builder().setting("shared_preload_libraries", "pg_stat_statements");
    let (other, mut first) = start_with(builder);
    first.fill(&Call::new("opaque", "SELECT query_to_xml('SELECT 1', true, true, '')"));
    first.fill(&sum());
    other.connect().expect(&sum(), Status::Hit);
}

#[test]
fn immutable_functions_and_extension_types_are_ordinary() {
    let (_cluster, mut db) = start_preloaded();
    db.run(
        "CREATE EXTENSION citext; CREATE EXTENSION hstore; CREATE EXTENSION pg_trgm;
         CREATE TABLE people AS SELECT 'Ann'::citext AS name, 'a=>1'::hstore AS tags FROM generate_series(1, 2)",
    );
    db.run(CACHE_EVERYTHING);
    let query = "SELECT name, tags, count(*), similarity(name, 'an') FROM people WHERE name = 'ANN' GROUP BY 1, 2";
    db.fill_unasked(query);
    let call = Call::new("people", query);
    db.fill_correct(&call);
    db.run("SET app.request_id = 7");
    db.expect_plain(query, Status::Hit);
    assert!(db.call_correct(&overdue(&call)).reason.contains("renewed"));
    db.run("SET pg_trgm.similarity_threshold = 0.9");
    db.fill_correct(&call);
}

#[test]
fn crosstab_is_known_to_be_harmless() {
    let (_cluster, mut db) = start_preloaded();
    db.run("CREATE EXTENSION tablefunc");
    let call = exact(&Call::new("pivot", "SELECT * FROM crosstab('SELECT id, 1, v FROM t') AS (id int, v int)"));
    let old = db.fill_correct(&call);
    db.run("UPDATE t SET v = 0");
    assert_ne!(db.fill_correct(&call), old);
}

#[test]
fn a_transaction_sees_its_own_nextval() {
    let (_cluster, mut db) = start();
    db.run("CREATE SEQUENCE numbers; SELECT nextval('numbers')");
    let call = Call::new("last", "SELECT last_value FROM numbers");
    db.fill_correct(&call);
    db.run("BEGIN; SELECT nextval('numbers')");
    db.expect_correct(&call, Status::Bypass);
}
