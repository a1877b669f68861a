//! A computation that began before an invalidation committed is never served to a call that began after.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use stampede_tests::{Call, Pending, Shape, Status};

use crate::changes::invalidation::{CHANGE_T, SELECTORS, tagged_sum};
use crate::fixtures::*;

/// Like [`tagged_sum`], and passes `probe()` once it has read `t`.
pub fn gated_sum() -> Call {
    Call::new("sum", "SELECT sum(v), probe() FROM t").with("tags => '{totals}'")
}

fn change_and_invalidate(selector: &str) -> String {
    format!("{CHANGE_T}; SELECT cache_invalidate({selector})")
}

#[test]
fn a_computation_that_outlives_an_invalidation_is_not_kept() {
    let (cluster, mut db, probe) = start_probed();
    let changes = SELECTORS.into_iter().chain(["'sum', soft => true"]).map(change_and_invalidate);
    for change in changes.chain([format!("{CHANGE_T}; COMMIT; SELECT cache_clear()")]) {
        db.run("SELECT cache_clear()");
        let old = db.direct(&gated_sum());
        let (gate, leader) = hold_computation(&cluster, &probe, cluster.connect(), &gated_sum());
        db.run(&change);
        gate.open();
        assert_eq!(leader.finish().value, old, "{change}");
        assert_ne!(db.fill_correct(&gated_sum()), old, "{change}");
    }
}

#[test]
fn a_computation_is_kept_when_the_invalidations_during_it_are_for_others() {
    let (cluster, mut db, probe) = start_probed();
    db.run("CREATE TABLE other ()");
    let (gate, leader) = hold_computation(&cluster, &probe, cluster.connect(), &gated_sum());
    for selector in ["'other'", "prefix => 'other'", "tag => 'other'", "relation => 'other'"] {
        db.invalidate(selector);
    }
    db.run("BEGIN; SELECT cache_invalidate('sum'); ROLLBACK");
    gate.open();
    leader.finish();
    db.expect_correct(&gated_sum(), Status::Hit);
}

#[test]
fn calls_that_begin_after_an_invalidation_share_the_next_computation() {
    let (cluster, mut db, probe) = start_probed();
    for selector in SELECTORS {
        db.run("SELECT cache_clear()");
        let before = probe.executions(&cluster);
        let (gate, leader) = hold_computation(&cluster, &probe, cluster.connect(), &gated_sum());
        db.run(&change_and_invalidate(selector));
        let latecomers = start_blocked(&cluster, &gated_sum(), 4);
        gate.open();
        leader.finish();
        let answers = finish_all(latecomers);
        assert_eq!(probe.executions(&cluster), before + 2, "{selector}");
        let new = db.expect_correct(&gated_sum(), Status::Hit);
        assert!(answers.iter().all(|answer| answer.value == new), "{selector}: {answers:?}");
    }
}

#[test]
fn a_waiters_own_tag_is_honoured_though_the_leader_gave_none() {
    let (cluster, mut db, probe) = start_probed();
    let untagged = Call::new("sum", &gated_sum().query);
    let (gate, leader) = hold_computation(&cluster, &probe, cluster.connect(), &untagged);
    db.run(&change_and_invalidate("tag => 'totals'"));
    let waiter = cluster.connect().start_call(&gated_sum()).wait_until_blocked(&mut db);
    gate.open();
    assert_ne!(leader.finish().value, waiter.finish().value);
    db.expect_correct(&gated_sum(), Status::Hit);
}

#[test]
fn a_background_computation_that_outlives_an_invalidation_is_not_served() {
    let (cluster, mut db, probe) = start_probed();
    let tolerant = gated_sum().with("stale_while_revalidate => '1 hour'");
    db.fill(&tolerant);
    for selector in SELECTORS {
        db.invalidate("'sum', soft => true");
        let mut gate = probe.close_gate(&cluster);
        let old = db.expect(&tolerant, Status::Stale);
        let worker = gate.wait_for_arrivals(1)[0];
        assert_eq!(db.value(&format!("SELECT pid FROM {REFRESH_WORKERS} AND pid = {worker}")), worker.to_string());
        db.run(&change_and_invalidate(selector));
        gate.open();
        db.wait_until("SELECT count(*) = 0 FROM cache_activity");
        assert_ne!(db.call_correct(&tolerant).value, old, "{selector}");
    }
}

#[test]
fn an_outer_computation_is_not_kept_when_an_inner_value_in_it_is_invalidated() {
    let (cluster, mut db, probe) = start_probed();
    let outer = Call::new("outer", &format!("SELECT {} AS inner_rows, probe()", tagged_sum().expression()));
    for selector in SELECTORS {
        db.run("SELECT cache_clear()");
        db.fill(&tagged_sum());
        let (gate, leader) = hold_computation(&cluster, &probe, cluster.connect(), &outer);
        db.run(&change_and_invalidate(selector));
        gate.open();
        let old = leader.finish().value;
        assert_ne!(db.fill_correct(&outer), old, "{selector}");
    }
}

#[test]
fn a_flood_of_other_invalidations_does_not_hide_one_from_a_computation() {
    let (cluster, mut db, probe) = start_probed();
    let (gate, leader) = hold_computation(&cluster, &probe, cluster.connect(), &gated_sum());
    db.run(&change_and_invalidate("relation => 't'"));
    db.run("SELECT count(cache_invalidate(tag => n::text)) FROM generate_series(1, 5000) n");
    db.fill(&unique());
    gate.open();
    leader.finish();
    db.expect_correct(&gated_sum(), Status::Miss);
}

#[test]
fn beside_a_counting_writer_the_cache_is_never_behind_the_direct_read() {
    const WRITES: usize = 400;
    let (cluster, mut db) = start();
    let cached_sum = Shape::RowsAs("bigint").statement(&tagged_sum());
    let is_writing = Arc::new(AtomicBool::new(true));
    let readers = [(); 3].map(|()| {
        let (cached_sum, is_writing) = (cached_sum.clone(), is_writing.clone());
        Pending::spawn(cluster.connect(), move |reader| {
            while is_writing.load(SeqCst) {
                let (direct, cached) = (reader.integer(&sum().query), reader.integer(&cached_sum));
                assert!(cached >= direct, "read {cached} from the cache after {direct} from the table");
            }
            Ok(())
        })
    });
    for selector in SELECTORS.iter().cycle().take(WRITES) {
        db.run(&change_and_invalidate(selector));
        assert_eq!(db.integer(&cached_sum), db.integer(&sum().query));
    }
    is_writing.store(false, SeqCst);
    readers.into_iter().for_each(Pending::finish);
    assert!(db.holds("SELECT hits + coalesced > 0 FROM cache_stats"));
}

#[test]
fn whoever_has_seen_a_write_has_seen_its_invalidation() {
    let (cluster, mut db) = start();
    db.fill(&sum());
    let writer = cluster.connect().start(
        "DO $$ BEGIN FOR n IN 1..3000 LOOP
             UPDATE t SET v = v + 1 WHERE id = 1; PERFORM cache_invalidate('sum'); COMMIT;
         END LOOP; END $$",
    );
    db.run(&format!(
        "DO $$ DECLARE direct bigint := 0; cached bigint; BEGIN WHILE direct < 3030 LOOP
             direct := (SELECT sum(v) FROM t);
             cached := (SELECT * FROM cache_rows_as(NULL::bigint, {}));
             ASSERT cached >= direct, format('cached %s after direct %s', cached, direct);
         END LOOP; END $$",
        sum().arguments()
    ));
    writer.finish();
}
