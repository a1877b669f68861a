//! A plain statement that leaves the cache late still behaves as it would have without it.

use stampede_tests::{Cluster, Session, Status};

use crate::fixtures::*;

fn start_preloaded() -> (Cluster, Session) {
    start_with(Cluster::builder().preload().setting("pg_stampede.max_entry_size", "64kB"))
}

#[test]
fn it_takes_its_snapshot_after_waiting_for_a_partition() {
    let (cluster, mut db) = start_preloaded();
    db.run("CREATE TABLE whole (v int) PARTITION BY LIST (v); CREATE TABLE part PARTITION OF whole DEFAULT");
    let reader = connect_after(&cluster, "postgres", "SET pg_stampede.enabled = off");
    db.run("BEGIN; TRUNCATE part; INSERT INTO part VALUES (1), (2), (3)");
    let count = reader.start("SELECT count(*) FROM whole /* cache: ttl=1h */");
    db.wait_until("SELECT EXISTS (SELECT FROM pg_locks WHERE NOT granted)");
    db.run("COMMIT");
    assert_eq!(count.finish(), "3");
}

#[test]
fn a_large_result_is_streamed_and_never_spooled() {
    let (_cluster, mut db) = start_preloaded();
    db.run("CREATE TABLE big AS SELECT repeat('x', 100) FROM generate_series(1, 5000)");
    db.run("SET work_mem = '64kB'; SET temp_file_limit = 0");
    db.run("SET pg_stampede.auto_ttl = '1h'; SET pg_stampede.auto_min_duration = 0");
    for _ in 0..4 {
        assert_eq!(db.rows("TABLE big").len(), 5000);
    }
    assert_eq!(db.integer("SELECT computations FROM cache_stats"), 1);
}

#[test]
fn a_cursor_that_a_function_opens_can_be_fetched() {
    let (_cluster, mut db) = start_preloaded();
    db.run(
        "CREATE FUNCTION opened(OUT name refcursor) LANGUAGE plpgsql
             AS $$ BEGIN name := 'c'; OPEN name FOR SELECT 7; END $$;
         CREATE FUNCTION wrapped() RETURNS text LANGUAGE plpgsql AS $$ BEGIN RETURN opened(); END $$",
    );
    for function in ["opened()", "wrapped()", "wrapped()"] {
        db.run(&format!("BEGIN; SELECT {function} /* cache: ttl=1h */"));
        assert_eq!(db.value("FETCH c; COMMIT"), "7", "{function}");
    }
}

#[test]
fn a_stale_window_does_not_swallow_a_write() {
    let (_cluster, mut db) = start_preloaded();
    db.run(
        "CREATE TABLE wanted (); CREATE FUNCTION maybe_write() RETURNS int LANGUAGE plpgsql AS $$
         BEGIN IF EXISTS (TABLE wanted) THEN DELETE FROM t; RETURN 2; END IF; RETURN 1; END $$",
    );
    let statement = "SELECT maybe_write() /* cache: ttl=1ms stale_if_error=1h */";
    assert_eq!(db.answer(statement).status, Status::Miss);
    db.run("INSERT INTO wanted DEFAULT VALUES");
    let_age(0.01);
    assert_eq!((db.value(statement), db.integer("SELECT count(*) FROM t")), ("2".into(), 0));
}

#[test]
fn the_sandbox_does_not_show() {
    let (_cluster, mut db) = start_preloaded();
    db.run("CREATE FUNCTION as_alice() RETURNS name LANGUAGE plpgsql SET role = alice AS $$ BEGIN RETURN user; END $$");
    assert_eq!(db.value("SELECT as_alice() /* cache: ttl=1h */"), "alice");
    assert_eq!(db.value("SELECT current_setting('transaction_read_only') /* cache: ttl=1h */"), "off");
}

#[test]
fn a_waiter_that_has_set_no_timeout_runs_by_itself_in_the_end() {
    let (cluster, mut db, probe) =
        start_probed_with(Cluster::builder().preload().setting("pg_stampede.refresh_timeout", "50ms"));
    let (statement, mut gate) = ("SELECT probe() /* cache: ttl=1h */", probe.close_gate(&cluster));
    let leader = cluster.connect().start(statement);
    gate.wait_for_arrivals(1);
    let waiter = cluster.connect().start(statement);
    gate.wait_for_arrivals(2);
    gate.open();
    assert_eq!(waiter.finish(), leader.finish());
    assert_eq!(db.integer("SELECT computations FROM cache_stats"), 1);
}
