//! A cache that is full, small or out of memory is never worse than no cache.

use std::fs::{Permissions, set_permissions};
use std::io::Read;
use std::os::unix::fs::PermissionsExt;

use stampede_tests::{Call, Cluster, Session, Status};

use crate::fixtures::*;

const MEGABYTE: i64 = 1 << 20;

fn start_with_memory(max_memory: &str) -> (Cluster, Session) {
    start_with(Cluster::builder().setting("pg_stampede.max_memory", max_memory))
}

fn bytes_in_use(db: &mut Session) -> i64 {
    db.integer("SELECT bytes FROM cache_stats")
}

/// Computes `count` different entries of about `bytes` each, and checks every answer.
fn churn(db: &mut Session, count: usize, bytes: usize) {
    let all_correct = format!(
        "SELECT bool_and(
             cache_get_or_compute(
                 'churn', format('SELECT repeat(md5(%L), {repeats}) AS v', n), '1 hour'
             ) -> 0 ->> 'v' = repeat(md5(n::text), {repeats}))
         FROM generate_series(1, {count}) n",
        repeats = bytes / 32
    );
    assert!(db.holds(&all_correct));
}

#[test]
fn values_of_any_size_up_to_the_limit_are_kept() {
    let (cluster, mut db) = start();
    let mut other = cluster.connect();
    for kilobytes in [1, 8, 9, 64, 1024, 3000] {
        let call = blob("sized", kilobytes);
        let value = db.expect(&call, Status::Miss);
        assert!(value.len() > kilobytes * 1024);
        assert!(other.expect_correct(&call, Status::Hit) == value);
    }
}

#[test]
fn a_result_past_the_limit_is_returned_and_displaces_nothing() {
    let (_cluster, mut db) = start_with_memory("1MB");
    db.fill(&sum());
    for kilobytes in [300, 3000] {
        db.expect_correct(&blob("large", kilobytes), Status::Bypass);
        let again = db.call_correct(&blob("large", kilobytes));
        assert_eq!(again.status, Status::Bypass);
        assert!(again.reason.contains("large") || again.reason.contains("size"));
    }
    db.expect(&sum(), Status::Hit);
}

#[test]
fn a_result_that_has_become_small_enough_is_cached_again() {
    let (_cluster, mut db) = start_with_memory("1MB");
    let query = "SELECT md5(n::text) FROM generate_series(1, (SELECT max(v) FROM t)) n";
    let call = Call::new("shrinking", query);
    db.run("UPDATE t SET v = 20000");
    db.expect_correct(&call, Status::Bypass);
    db.run("UPDATE t SET v = 1");
    db.call_correct(&call);
    db.call_correct(&call);
    db.expect_correct(&call, Status::Hit);
}

#[test]
fn a_full_cache_evicts_and_stays_within_its_bound() {
    let (cluster, mut db) = start_with_memory("1MB");
    let mut elsewhere = cluster.create_database("elsewhere", "");
    for (count, bytes) in [(3000, 32), (30, 100_000), (300, 5000)] {
        churn(&mut db, count, bytes);
        churn(&mut elsewhere, 10, bytes);
        let in_use = bytes_in_use(&mut db) + bytes_in_use(&mut elsewhere);
        assert!((1..=MEGABYTE).contains(&in_use), "{in_use} bytes");
    }
    assert!(db.holds("SELECT evictions > 0 FROM cache_stats"));
    assert_store_is_sound(&mut db);
}

#[test]
fn all_space_comes_back_after_fragmentation() {
    let (_cluster, mut db) = start_with_memory("2MB");
    let large_entries_that_fit = |db: &mut Session| {
        db.run("SELECT cache_clear()");
        assert_eq!(db.value("SELECT entries, bytes FROM cache_stats"), "0|0");
        churn(db, 40, 100_000);
        db.integer("SELECT count(*) FROM cache_entries")
    };
    let when_new = large_entries_that_fit(&mut db);
    assert!(when_new >= 4, "{when_new} entries");
    for (count, bytes) in [(3000, 64), (500, 3000), (20, 150_000), (1000, 700)] {
        churn(&mut db, count, bytes);
    }
    assert!(large_entries_that_fit(&mut db) >= when_new - 1);
}

#[test]
fn eviction_keeps_what_saves_the_most_time_per_byte() {
    let (cluster, mut db) = start_with_memory("1MB");
    let costly = Call::new("costly", "SELECT gen_random_uuid() FROM pg_sleep(0.5)");
    let value = db.fill(&costly);
    churn(&mut db, 200, 20_000);
    assert!(db.holds("SELECT evictions > 100 FROM cache_stats"));
    assert_eq!(cluster.connect().expect(&costly, Status::Hit), value);
}

#[test]
fn a_scan_of_many_times_the_cache_leaves_the_hot_entries() {
    let (_cluster, mut db) = start_with_memory("2MB");
    // Costs come from the clock, so the queries sleep for long enough to even out the noise.
    let read = |key: &str, count: usize, laps: usize| {
        let query = "SELECT $1::int, repeat(''x'', 30000) FROM pg_sleep(0.003)";
        format!(
            "SELECT count(cache_json('{key}', '{query}', '1 hour', n % {count})) FROM generate_series(1, {count} * {laps}) n"
        )
    };
    db.run(&read("hot", 5, 10));
    db.run(&read("cold", 600, 1));
    assert!(db.holds("SELECT evictions > 500 FROM cache_stats"));
    assert_eq!(db.integer("SELECT count(*) FROM cache_entries WHERE key = 'hot'"), 5);
}

#[test]
fn max_memory_changes_on_reload() {
    let (cluster, mut db) = start_with_memory("1MB");
    let resize = |size: &str| {
        let mut admin = connect_after(&cluster, "postgres", "LOAD 'pg_stampede'");
        admin.run(&format!("ALTER SYSTEM SET pg_stampede.max_memory = '{size}'"));
        cluster.reload();
    };
    db.fill(&sum());

    resize("16MB");
    db.expect(&sum(), Status::Hit);
    db.fill_correct(&blob("large", 1000));
    churn(&mut db, 40, 100_000);
    assert!(bytes_in_use(&mut db) > 4 * MEGABYTE);

    resize("1MB");
    db.expect_correct(&blob("large", 1000), Status::Bypass);
    churn(&mut db, 40, 100_000);
    assert!(bytes_in_use(&mut db) <= MEGABYTE);
    db.fill(&unique());
    assert_store_is_sound(&mut db);

    db.fails("ALTER SYSTEM SET pg_stampede.max_memory = '512kB'", "22023");
    db.fails("SET pg_stampede.max_memory = '2MB'", "55P02");
}

#[test]
fn with_no_room_for_shared_memory_calls_run_uncached() {
    // These segments are files, so an unwritable directory stands in for a full /dev/shm.
    let in_files = Cluster::builder().setting("dynamic_shared_memory_type", "mmap");
    let (cluster, mut db) = start_with(in_files);
    let allow_new_segments = |allowed| {
        let mode = Permissions::from_mode(if allowed { 0o700 } else { 0o500 });
        set_permissions(cluster.data_directory().join("pg_dynshmem"), mode).expect("chmod");
    };

    allow_new_segments(false);
    let while_empty = db.try_answer(&blob("first", 2000).statement());
    allow_new_segments(true);
    assert!(while_empty.expect("an answer").value == db.direct(&blob("", 2000)));

    db.fill_correct(&sum());
    allow_new_segments(false);
    let while_in_use = db.try_answer(&blob("second", 3000).statement());
    let earlier_entry = cluster.connect().try_answer(&sum().statement());
    allow_new_segments(true);
    assert!(while_in_use.expect("an answer").value == db.direct(&blob("", 3000)));
    assert_eq!(earlier_entry.expect("an answer").value, db.direct(&sum()));

    db.call(&blob("third", 3000));
    db.expect(&blob("third", 3000), Status::Hit);
    assert_store_is_sound(&mut db);
}

#[test]
fn a_client_that_stops_reading_a_large_hit_delays_nobody() {
    let (cluster, mut db) = start();
    db.run(&format!("CREATE TABLE pages AS {}", blob("", 3000).query));
    let call = Call::new("pages", "TABLE pages");
    let old = db.fill(&call);
    let mut slow = cluster.connect();
    let is_stalled = format!("SELECT wait_event = 'ClientWrite' FROM pg_stat_activity WHERE pid = {}", slow.pid());
    let copy = format!("COPY ({}) TO STDOUT", call.statement());
    let mut stream = slow.client.copy_out(&copy).expect("begin to read");
    db.wait_until(&is_stalled);

    db.run("UPDATE pages SET blob = reverse(blob)");
    db.run("SELECT cache_clear()");
    assert!(db.fill_correct(&call) != old);
    assert!(db.holds(&is_stalled));

    let mut received = String::new();
    stream.read_to_string(&mut received).expect("read the rest");
    assert!(received.trim_end() == old);
}

#[test]
fn readers_ended_in_the_middle_of_a_read_leave_no_space_behind() {
    let (cluster, mut db) = start_with_memory("4MB");
    for round in 0..12 {
        let call = blob(&format!("round {round}"), 400);
        db.fill(&call);
        let reader =
            cluster.connect().start(&format!("DO $do$ BEGIN LOOP PERFORM {}; END LOOP; END $do$", call.expression()));
        let hits = db.integer("SELECT hits FROM cache_stats");
        db.wait_until(&format!("SELECT hits > {hits} FROM cache_stats"));
        db.terminate_backend(reader.pid());
        assert!(reader.join().1.is_err());
        db.run("SELECT cache_clear()");
    }
    assert_eq!(bytes_in_use(&mut db), 0);
    assert_store_is_sound(&mut db);
    db.fill(&blob("afterwards", 400));
}
