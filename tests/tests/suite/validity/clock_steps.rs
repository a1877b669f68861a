//! Setting the server's wall clock changes no lifetime, wait or invalidation.

use std::fs;

use stampede_tests::{Cluster, ClusterBuilder, Installation, Session, Status, wait_until};
use tempfile::TempDir;

use crate::fixtures::*;

/// Debian's `libfaketime`. The dynamic linker expands `$LIB`.
const FAKETIME: &str = "/usr/$LIB/faketime/libfaketime.so.1";
const DAY_SECONDS: i64 = 86_400;

struct WallClock {
    directory: TempDir,
    days_ahead: i64,
}

impl WallClock {
    /// Also gives a builder for a server that reads this clock.
    fn new() -> (Self, ClusterBuilder) {
        let clock = Self { directory: Installation::get().private_directory(), days_ahead: 0 };
        clock.write_offset();
        let builder = Cluster::builder()
            .environment("LD_PRELOAD", FAKETIME)
            .environment("FAKETIME_TIMESTAMP_FILE", &clock.directory.path().join("offset").to_string_lossy())
            .environment("FAKETIME_NO_CACHE", "1")
            .environment("FAKETIME_DONT_FAKE_MONOTONIC", "1")
            .environment("NO_FAKE_STAT", "1");
        (clock, builder)
    }

    fn write_offset(&self) {
        // Renamed into place, since the server reads it at any moment.
        let draft = self.directory.path().join("draft");
        fs::write(&draft, format!("{:+}d\n", self.days_ahead)).expect("write the offset");
        Installation::get().give_to_server(&draft);
        fs::rename(draft, self.directory.path().join("offset")).expect("publish the offset");
    }

    fn step(&mut self, db: &mut Session, days: i64) {
        let mut now = || db.integer("SELECT extract(epoch FROM clock_timestamp())::bigint");
        let before = now();
        self.days_ahead += days;
        self.write_offset();
        let moved = now() - before;
        assert!((moved - days * DAY_SECONDS).abs() < 3600, "the clock moved by {moved} s; is libfaketime installed?");
    }
}

#[test]
fn an_entry_lives_for_its_ttl_whichever_way_the_clock_steps() {
    let (mut clock, builder) = WallClock::new();
    let (cluster, mut db) = start_with(builder);
    for days in [-1, 2] {
        db.run("SELECT cache_clear()");
        let old = db.fill(&unique());
        clock.step(&mut db, days);
        let_age(0.3);
        let answer = cluster.connect().call(&unique());
        assert_eq!((answer.status, &answer.value), (Status::Hit, &old));
        assert!(answer.age.as_secs_f64() >= 0.3);
        assert!(db.holds("SELECT clock_timestamp() BETWEEN computed_at AND expires_at FROM cache_entries"));
        assert_ne!(db.expect(&unique().ttl("0.2"), Status::Miss), old);
    }
}

#[test]
fn invalidations_apply_on_either_side_of_a_step_back() {
    let (mut clock, builder) = WallClock::new();
    let (_cluster, mut db) = start_with(builder);
    for arguments in ["'unique'", "'unique', soft => true"] {
        db.run("SELECT cache_clear()");
        db.fill(&unique());
        db.invalidate(arguments);
        clock.step(&mut db, -1);
        db.fill(&unique());

        clock.step(&mut db, -1);
        db.invalidate(arguments);
        db.fill(&unique());
    }
}

#[test]
fn a_tracked_write_is_seen_after_a_step_back() {
    let (mut clock, builder) = WallClock::new();
    let (_cluster, mut db) = start_with(builder.preload());
    let call = sum().with("invalidate_on_write => true");
    db.fill_correct(&call);
    clock.step(&mut db, -1);
    db.run("UPDATE t SET v = v + 1");
    db.fill_correct(&call);
}

#[test]
fn a_step_back_during_a_computation_neither_prolongs_a_wait_nor_spoils_the_result() {
    let (mut clock, builder) = WallClock::new();
    let (cluster, mut db, probe) = start_probed_with(builder);
    let (gate, leader) = hold_computation(&cluster, &probe, cluster.connect(), &probed());
    let waiter = cluster.connect().start_call(&probed().with("wait_timeout => 2"));
    wait_until("a call waits", || waiter.is_finished() || db.holds("SELECT waiters = 1 FROM cache_activity"));
    clock.step(&mut db, -1);
    waiter.fails(LOCK_NOT_AVAILABLE);

    gate.open();
    let value = leader.finish().value;
    assert_eq!(db.expect(&probed(), Status::Hit), value);
    assert!(db.holds("SELECT delta BETWEEN '1 s' AND '1 hour' FROM cache_entries"));
}

#[test]
fn max_memory_follows_a_reload_after_a_step_back() {
    let (mut clock, builder) = WallClock::new();
    let (cluster, mut db) = start_with(builder.setting("pg_stampede.max_memory", "1MB"));
    db.fill(&sum());
    clock.step(&mut db, -1);
    cluster.write_setting("pg_stampede.max_memory", "32MB");
    cluster.reload();
    db.fill_correct(&blob("large", 2000));
}
