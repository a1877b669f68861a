//! An invalidation is a write: its author sees it at once, others at commit, and nobody after a rollback.

use stampede_tests::{Call, Cluster, Session, Status};

use crate::changes::invalidation::{CHANGE_T, SELECTORS, tagged_sum};
use crate::fixtures::*;

pub fn start_with_two_phase_commit() -> (Cluster, Session) {
    start_with(Cluster::builder().setting("max_prepared_transactions", "4"))
}

/// Changes `t` and invalidates [`sum`] in a transaction that is left prepared as `change`.
pub fn prepare_change(session: &mut Session) {
    session.run(&format!("BEGIN; {CHANGE_T}; SELECT cache_invalidate('sum'); PREPARE TRANSACTION 'change'"));
}

/// Leaves an entry that the direct query no longer agrees with, and returns its value.
fn fill_and_outdate(db: &mut Session) -> String {
    db.run("SELECT cache_clear()");
    let old = db.fill(&tagged_sum());
    db.run(CHANGE_T);
    old
}

#[test]
fn its_author_sees_it_at_once_and_others_at_commit() {
    let (cluster, mut db) = start();
    let mut author = cluster.connect();
    for selector in SELECTORS.into_iter().chain(["'sum', soft => true"]) {
        let old = fill_and_outdate(&mut db);
        db.call(&unique());
        author.run("BEGIN");
        author.invalidate(selector);
        assert_eq!(author.peek(&tagged_sum()), None, "{selector}");
        author.call_correct(&tagged_sum());
        author.expect(&unique(), Status::Hit);
        assert_eq!(db.expect(&tagged_sum(), Status::Hit), old);
        author.run("COMMIT");
        db.expect_correct(&tagged_sum(), Status::Miss);
        author.expect_correct(&tagged_sum(), Status::Hit);
    }
}

#[test]
fn its_author_sees_it_through_an_outer_entry() {
    let (_cluster, mut db) = start();
    let outer = Call::new("outer", &format!("SELECT {} AS inner_rows", unique().expression()));
    let old = db.fill(&outer);
    db.run("BEGIN; SELECT cache_invalidate('unique')");
    assert_ne!(db.call(&outer).value, old);
}

#[test]
fn what_was_computed_while_it_was_uncommitted_goes_too() {
    let (cluster, mut db) = start();
    let mut author = cluster.connect();
    for selector in SELECTORS {
        db.run("SELECT cache_clear()");
        author.run(&format!("BEGIN; {CHANGE_T}; SELECT cache_invalidate({selector})"));
        db.fill_correct(&tagged_sum());
        author.run("COMMIT");
        db.expect_correct(&tagged_sum(), Status::Miss);
    }
}

#[test]
fn transactions_may_commit_in_any_order() {
    let (cluster, mut db) = start();
    db.fill(&sum());
    db.fill(&unique());
    let mut earlier = connect_after(&cluster, "postgres", "BEGIN; SELECT cache_invalidate('sum')");
    cluster.connect().invalidate("'unique'");
    db.fill(&unique());
    db.expect(&sum(), Status::Hit);
    earlier.run("COMMIT");
    db.expect(&sum(), Status::Miss);
    db.expect(&unique(), Status::Hit);
}

#[test]
fn a_reader_inside_a_transaction_sees_it_at_its_next_call() {
    let (cluster, mut db) = start();
    let mut reader = connect_after(&cluster, "alice", "BEGIN");
    reader.fill(&sum());
    db.run(&format!("{CHANGE_T}; SELECT cache_invalidate('sum')"));
    reader.expect_correct(&sum(), Status::Miss);
}

#[test]
fn a_call_late_in_a_statement_that_began_before_it_stores_nothing_old() {
    let (cluster, mut db, probe) = start_probed();
    db.fill(&sum());
    let mut gate = probe.close_gate(&cluster);
    let late = cluster.connect().start(&format!("{} FROM probe()", sum().statement()));
    gate.wait_for_arrivals(1);
    db.run(&format!("{CHANGE_T}; SELECT cache_invalidate('sum')"));
    gate.open();
    late.finish();
    db.call_correct(&sum());
}

#[test]
fn it_counts_only_if_its_transaction_and_savepoints_do() {
    const INVALIDATE: &str = "SELECT cache_invalidate('sum')";
    let caught = "DO $$ BEGIN PERFORM cache_invalidate('sum'); RAISE 'undo'; EXCEPTION WHEN OTHERS THEN NULL; END $$";
    let histories = [
        (format!("SAVEPOINT a; {INVALIDATE}; ROLLBACK TO a"), false),
        (format!("SAVEPOINT a; SAVEPOINT b; {INVALIDATE}; RELEASE b; ROLLBACK TO a"), false),
        (format!("SELECT cache_invalidate('other'); SAVEPOINT a; {INVALIDATE}; ROLLBACK TO a"), false),
        (caught.to_owned(), false),
        (format!("SAVEPOINT a; {INVALIDATE}; RELEASE a"), true),
        (format!("{INVALIDATE}; SAVEPOINT a; {INVALIDATE}; ROLLBACK TO a"), true),
        (format!("SAVEPOINT a; {INVALIDATE}; ROLLBACK TO a; {INVALIDATE}"), true),
        (format!("{caught}; {INVALIDATE}"), true),
        // More subtransactions than a snapshot has room for.
        (format!("{} {INVALIDATE}", "SAVEPOINT a; SELECT cache_invalidate('other');".repeat(100)), true),
    ];
    let (cluster, mut db) = start();
    let mut author = cluster.connect();
    for (history, stands) in histories {
        for end in ["ROLLBACK", "COMMIT"] {
            let old = fill_and_outdate(&mut db);
            author.run(&format!("BEGIN; {history}"));
            assert_eq!(author.call(&sum()).value != old, stands, "{history}");
            assert_eq!(db.expect(&sum(), Status::Hit), old, "{history}");
            author.run(end);
            // Another commit makes everyone read the log, and so anything wrongly left in it.
            db.invalidate("'other'");
            for session in [&mut db, &mut author] {
                assert_eq!(session.call(&sum()).value != old, stands && end == "COMMIT", "{history}; {end}");
            }
        }
    }
}

#[test]
fn a_trigger_can_invalidate_even_during_the_commit() {
    let (cluster, mut db) = start();
    db.run(
        "CREATE FUNCTION invalidate_readers() RETURNS trigger LANGUAGE plpgsql
             AS $$ BEGIN PERFORM cache_invalidate(relation => TG_RELID); RETURN NULL; END $$;
         CREATE CONSTRAINT TRIGGER invalidate_readers AFTER UPDATE ON t INITIALLY DEFERRED
             FOR EACH ROW EXECUTE FUNCTION invalidate_readers()",
    );
    db.fill(&sum());
    cluster.connect().run(CHANGE_T);
    db.expect_correct(&sum(), Status::Miss);
}

#[test]
fn a_read_only_transaction_cannot_invalidate() {
    let (cluster, mut db) = start();
    db.fill(&sum());
    cluster.connect().fails("BEGIN READ ONLY; SELECT cache_invalidate('sum')", READ_ONLY_TRANSACTION);
    db.expect(&sum(), Status::Hit);
}

#[test]
fn a_prepared_invalidation_waits_for_its_outcome() {
    let (cluster, mut db) = start_with_two_phase_commit();
    let mut author = cluster.connect();
    db.fill(&sum());
    for (outcome, status) in [("ROLLBACK", Status::Hit), ("COMMIT", Status::Miss)] {
        prepare_change(&mut author);
        db.invalidate("'other'");
        author.expect_correct(&sum(), Status::Hit);
        db.expect_correct(&sum(), Status::Hit);
        cluster.connect().run(&format!("{outcome} PREPARED 'change'"));
        db.expect_correct(&sum(), status);
    }
}

#[test]
fn a_prepared_invalidation_survives_a_restart_and_a_crash() {
    let (mut cluster, _) = start_with_two_phase_commit();
    let crash = |cluster: &mut Cluster| {
        let victim = cluster.connect();
        cluster.crash(victim.pid());
    };
    for interrupt in [Cluster::restart, crash] {
        prepare_change(&mut cluster.connect());
        interrupt(&mut cluster);
        let mut reader = cluster.connect();
        let old = reader.fill_correct(&sum());
        cluster.connect().run("COMMIT PREPARED 'change'");
        assert_ne!(reader.expect_correct(&sum(), Status::Miss), old);
    }
}
