//! A backend's own memory levels off, however much it uses the cache.

use stampede_tests::{Cluster, Session};

use crate::fixtures::*;

/// Less than 30 bytes for each of the steps that follow the warm-up.
const TOLERATED_GROWTH_KB: i64 = 2048;

/// Runs `step` for each `n` up to `steps`, in one transaction. Only the first quarter may add memory.
fn assert_levels_off(db: &mut Session, steps: usize, step: &str) {
    let run = |db: &mut Session, first: usize, last: usize| {
        // The reading comes from inside the statement, whose end would free what each call had leaked.
        db.run(&format!(
            "DO $do$ BEGIN
                 FOR n IN {first}..{last} LOOP {step}; END LOOP;
                 RAISE NOTICE '%', substring(pg_read_file('/proc/self/status') FROM 'RssAnon:\\s*(\\d+)');
             END $do$"
        ));
        let reading = db.take_notices().pop().expect("a reading");
        reading.message().parse::<i64>().expect("a size in kB")
    };
    db.run("SET statement_timeout = 0; BEGIN");
    let warm_kb = run(db, 1, steps / 4);
    let final_kb = run(db, steps / 4 + 1, steps);
    assert!(final_kb - warm_kb < TOLERATED_GROWTH_KB, "grew from {warm_kb} kB to {final_kb} kB");
}

#[test]
fn under_a_million_hits() {
    let (_cluster, mut db) = start();
    db.fill(&sum());
    let hit = format!("IF {} IS NULL THEN RAISE 'no value'; END IF", sum().expression());
    assert_levels_off(&mut db, 1_000_000, &hit);
    assert_eq!(db.integer("SELECT hits FROM cache_stats"), 1_000_001);
}

#[test]
fn under_100_000_distinct_queries_which_leave_no_lock_behind() {
    let (_cluster, mut db) = start_with(Cluster::builder().setting("pg_stampede.max_memory", "4MB"));
    let miss = "PERFORM cache_get_or_compute('key ' || n, 'SELECT ' || n, '1 hour')";
    assert_levels_off(&mut db, 100_000, miss);
    assert!(db.holds("SELECT count(*) = 0 FROM pg_locks WHERE locktype = 'advisory'"));
    assert!(db.holds("SELECT misses > 99000 AND evictions > 0 FROM cache_stats"));
}

#[test]
fn under_100_000_caught_errors() {
    let (_cluster, mut db) = start();
    let caught = "BEGIN
                      PERFORM cache_get_or_compute('failing', 'SELECT 1 / 0', '1 hour');
                      RAISE 'no error';
                  EXCEPTION WHEN division_by_zero THEN NULL;
                  END";
    assert_levels_off(&mut db, 100_000, caught);
}
