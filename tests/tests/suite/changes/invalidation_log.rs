//! The table of invalidations stays small, and its writers never wait for each other.

use stampede_tests::{Call, Pending, Session, Status, wait_until};

use crate::changes::invalidation::SELECTORS;
use crate::changes::invalidation_commits::start_with_two_phase_commit;
use crate::fixtures::*;

/// The log prunes itself to about 2,000 rows.
const PRUNED_ROWS: i64 = 2200;

/// Pruning is drawn at random, once in 500 invalidations, so this many all but surely draw it.
const ENOUGH_TO_PRUNE: usize = 6000;

fn invalidate_other_keys(count: usize) -> String {
    format!("SELECT count(cache_invalidate('other ' || n)) FROM generate_series(1, {count}) n")
}

/// Invalidates other keys until the log has dropped every row that it has now.
pub fn outlast_the_log(db: &mut Session) {
    let newest = db.value("SELECT coalesce(max(xid), 0) FROM cache_log");
    wait_until("the log is pruned", || {
        db.run(&invalidate_other_keys(100));
        db.holds(&format!("SELECT min(xid) > {newest} AND count(*) < {PRUNED_ROWS} FROM cache_log"))
    });
}

#[test]
fn the_log_prunes_itself_and_costs_no_entry() {
    let (cluster, mut db) = start();
    db.fill(&unique());
    db.fill(&sum());
    let mut writer = cluster.connect();
    writer.invalidate("'sum'");
    for _ in 0..3 {
        outlast_the_log(&mut writer);
    }
    db.expect(&unique(), Status::Hit);
    db.expect(&sum(), Status::Miss);
}

#[test]
fn the_log_shrinks_again_after_one_large_transaction() {
    let (_cluster, mut db) = start();
    db.fill(&unique());
    db.run(&invalidate_other_keys(10_000));
    outlast_the_log(&mut db);
    db.expect(&unique(), Status::Hit);
}

#[test]
fn an_invalidation_that_commits_long_after_it_was_made_still_counts() {
    let (cluster, mut db) = start();
    db.fill(&sum());
    db.fill(&unique());
    db.run(&invalidate_other_keys(3000));
    let mut slow = connect_after(&cluster, "postgres", "BEGIN; SELECT cache_invalidate('sum')");
    db.run(&invalidate_other_keys(3000));
    db.run(&invalidate_other_keys(ENOUGH_TO_PRUNE));
    db.expect(&sum(), Status::Hit);
    slow.run("COMMIT");
    db.expect(&sum(), Status::Miss);
    db.expect(&unique(), Status::Hit);
}

#[test]
fn open_transactions_invalidate_the_same_things_in_opposite_orders_without_waiting() {
    let (cluster, mut db) = start_with_two_phase_commit();
    db.run(&invalidate_other_keys(3000));
    for isolation in ["READ COMMITTED", "REPEATABLE READ", "SERIALIZABLE"] {
        db.fill(&sum());
        // One thread drives both, so any wait would end in this timeout.
        let begin = format!("SET lock_timeout = '1 s'; BEGIN ISOLATION LEVEL {isolation}");
        let [mut first, mut second] = [(); 2].map(|()| connect_after(&cluster, "postgres", &begin));
        for (forward, backward) in SELECTORS.iter().zip(SELECTORS.iter().rev()) {
            first.invalidate(forward);
            second.invalidate(backward);
        }
        first.run(&invalidate_other_keys(ENOUGH_TO_PRUNE / 2));
        first.run("PREPARE TRANSACTION 'first'");
        second.run(&invalidate_other_keys(ENOUGH_TO_PRUNE / 2));
        db.expect(&sum(), Status::Hit);
        db.run("COMMIT PREPARED 'first'");
        // This prunes with a snapshot from before the other's pruning committed.
        second.run(&invalidate_other_keys(ENOUGH_TO_PRUNE / 2));
        second.run("COMMIT");
    }
    db.expect(&sum(), Status::Miss);
}

#[test]
fn concurrent_writers_lose_no_invalidation() {
    let (cluster, _db) = start();
    let writers = ["a", "b", "c", "d"].map(|key| {
        Pending::spawn(cluster.connect(), move |writer| {
            let call = Call::new(key, &unique().query);
            for _ in 0..100 {
                writer.fill(&call);
                writer.try_rows(&format!("SELECT cache_invalidate('{key}'); {}", invalidate_other_keys(15)))?;
            }
            Ok(())
        })
    });
    writers.into_iter().for_each(Pending::finish);
}
