//! A server that has run out of shared memory, locks or worker slots still gives right answers.

use stampede_tests::{Call, Cluster, Installation, Session, Status, wait_for, wait_until};

use crate::fixtures::*;

const OUT_OF_MEMORY: &str = "53200";

/// A segment is a file in `/dev/shm`, and this limit fails the same system call that a full one does.
/// Unlike a small mount it needs no privilege, since the server's own account sets it.
fn limit_file_size(db: &mut Session, pid: i32, bytes: &str) {
    db.run(&format!("COPY (SELECT WHERE false) TO PROGRAM 'prlimit --pid {pid} --fsize={bytes}:'"));
}

#[track_caller]
fn assert_runs_uncached(session: &mut Session, call: &Call, cause: &str) {
    let answer = session.call_correct(call);
    assert!(answer.status == Status::Bypass && answer.reason.contains(cause), "{:?}", (answer.status, answer.reason));
}

#[track_caller]
fn wait_until_hit(session: &mut Session, call: &Call) {
    wait_until("the cache is used", || session.call_correct(call).status == Status::Hit);
}

#[test]
fn with_dev_shm_full_from_the_start_calls_run_uncached_until_there_is_room() {
    let (cluster, mut db) = start();
    let mut reader = cluster.connect();
    limit_file_size(&mut db, reader.pid(), "200000");
    reader.run("BEGIN");
    for _ in 0..3 {
        assert_runs_uncached(&mut reader, &sum(), "no room");
    }
    reader.run("COMMIT");

    limit_file_size(&mut db, reader.pid(), "unlimited");
    wait_until_hit(&mut reader, &sum());
    assert_store_is_sound(&mut db);
}

#[test]
fn with_dev_shm_filling_up_the_cache_lives_within_what_it_has() {
    let (cluster, mut db) = start();
    db.fill(&sum());
    let readers: Vec<_> = (0..4)
        .map(|_| {
            let reader = cluster.connect();
            limit_file_size(&mut db, reader.pid(), "1048576");
            reader.start(
                "SELECT bool_and(cache_json('filler', 'SELECT repeat(md5($1), 3000) AS v', 3600, n::text) -> 0 ->> 'v'
                                 = repeat(md5(n::text), 3000))
                 FROM generate_series(1, 60) n",
            )
        })
        .collect();
    let mut finished: Vec<_> = readers.into_iter().map(|reader| reader.finish_and_reuse()).collect();
    assert!(finished.iter().all(|(_, all_correct)| all_correct == "t"));
    assert!(db.holds("SELECT evictions > 0 AND bytes < 8e6 FROM cache_stats"), "the limit had no effect");

    let (reader, large) = (&mut finished[0].0, blob("large", 3000));
    // The limit applies to temporary files too.
    reader.run("SET work_mem = 65536");
    assert_runs_uncached(reader, &large, "no room");
    reader.fill(&unique());
    limit_file_size(&mut db, reader.pid(), "unlimited");
    reader.call(&large);
    reader.expect_correct(&large, Status::Hit);
    assert_store_is_sound(&mut db);
}

/// The locks last until the session releases them.
fn fill_lock_table(hog: &mut Session) {
    hog.fails("SELECT count(pg_advisory_lock(n)) FROM generate_series(1, 10000000) n", OUT_OF_MEMORY);
}

#[test]
fn with_the_lock_table_full_hits_are_served_and_misses_run_uncached() {
    let (cluster, mut db) = start();
    let (mut hog, cold) = (cluster.connect(), Call::new("cold", &sum().query));
    db.fill_correct(&sum());
    hog.run("SELECT pg_advisory_unlock_all()");

    fill_lock_table(&mut hog);
    db.expect_correct(&sum(), Status::Hit);
    assert_runs_uncached(&mut db, &cold, "lock table");

    hog.run("SELECT pg_advisory_unlock_all()");
    db.fill_correct(&cold);
    assert_eq!(db.value("TABLE cache_activity"), "");
    assert_store_is_sound(&mut db);
}

/// A connection's first call may need a lock that has no fast path, as opening a connection does.
#[test]
fn with_the_lock_table_full_a_first_call_gives_the_value_or_the_servers_error_and_recovers() {
    let (mut cluster, _) = start();
    cluster.restart();
    let [mut db, mut hog] = [(); 2].map(|()| cluster.connect());
    let expected = db.direct(&sum());
    hog.run("SELECT pg_advisory_unlock_all()");

    fill_lock_table(&mut hog);
    let first = outcome(&mut db, &sum().statement());
    assert!([Ok(expected), Err(OUT_OF_MEMORY.into())].contains(&first), "{first:?}");

    hog.run("SELECT pg_advisory_unlock_all()");
    wait_until_hit(&mut db, &sum());
}

#[test]
fn with_every_worker_slot_taken_the_reader_refreshes_until_one_is_free() {
    let one_slot = Cluster::builder().setting("max_worker_processes", "1");
    let (cluster, mut db) = start_with(one_slot.setting("max_logical_replication_workers", "0"));
    let force = if Installation::get().major_version() < 16 { "force_parallel_mode" } else { "debug_parallel_query" };
    let hog = connect_after(&cluster, "postgres", &format!("SET {force} = on")).start("SELECT pg_sleep(3600)");
    let parallel_workers = "pg_stat_activity WHERE backend_type = 'parallel worker'";
    db.wait_until(&format!("SELECT count(*) = 1 FROM {parallel_workers}"));

    let call = unique().with("stale_while_revalidate => 3600");
    let old = db.fill(&call);
    db.invalidate("'unique', soft => true");
    let new = db.expect(&call, Status::Miss);
    assert_ne!(new, old);
    assert_eq!(db.expect(&call, Status::Hit), new);

    db.cancel_backend(hog.pid());
    hog.fails(QUERY_CANCELED);
    let stale = wait_for("a worker takes the refresh", || {
        db.invalidate("'unique', soft => true");
        Some(db.call(&call)).filter(|answer| answer.status == Status::Stale)
    });
    wait_for("it publishes", || db.peek(&unique()).filter(|value| *value != stale.value));
}
