//! Keeping warm lists warm. The launcher has no database, so it blocks no `DROP DATABASE`; it sends
//! a short-lived worker to each database whose list needs looking at.

use std::collections::HashMap;
use std::sync::atomic::Ordering::SeqCst;

use super::worker;
use crate::changes::{Commits, Server};
use crate::pg::process::{self, WorkerKind, export_worker};
use crate::pg::{Oid, catalog, clock, guc, latch, xact};
use crate::validity::{Changes, Position};

const LAUNCHER: WorkerKind = WorkerKind { name: c"pg_stampede launcher", main: c"pg_stampede_launcher_main" };
const VISITOR: WorkerKind = WorkerKind { name: c"pg_stampede warm list", main: c"pg_stampede_visitor_main" };

const LONGEST_NAP_MS: i64 = 500;
const STANDBY_NAP_MS: i64 = 100;
const SHORTEST_NAP_MS: i64 = 20;
const VISIT_TIMEOUT_MS: i32 = 10_000;
const RETRY_AFTER_US: i64 = 2_000_000;
/// Any replayed commit counts as a change to every list, so a standby looks less often.
const STANDBY_PAUSE_PER_DATABASE_US: i64 = 1_000_000;

export_worker!(pg_stampede_launcher_main);
export_worker!(pg_stampede_visitor_main);

pub fn register() {
    LAUNCHER.register();
}

#[derive(Default)]
struct Visits {
    last_at: i64,
    /// The last visit saw every commit up to here.
    position: Position,
    next_at: i64,
}

fn pg_stampede_launcher_main(_: u64) {
    let commits = Commits::get().expect("the launcher runs only when preloaded");
    process::connect(Oid::INVALID, Oid::INVALID);
    let mut schedule: HashMap<Oid, Visits> = HashMap::new();
    loop {
        guc::reload_if_pending();
        let position = xact::committed(|| {
            let position = Server::get().position();
            let databases = catalog::open_databases();
            let pause_us = if xact::in_recovery() { databases.len() as i64 * STANDBY_PAUSE_PER_DATABASE_US } else { 0 };
            schedule.retain(|database, _| databases.contains(database));
            for database in databases {
                let visits = schedule.entry(database).or_default();
                if commits.has_warm_list_changed(database, visits.position) {
                    visits.next_at = visits.next_at.min(visits.last_at + pause_us);
                }
            }
            position
        });
        for (database, visits) in schedule.iter_mut().filter(|(_, visits)| visits.next_at <= clock::now_us()) {
            (visits.last_at, visits.position) = (clock::now_us(), position);
            commits.next_visit_at.store(visits.last_at + RETRY_AFTER_US, SeqCst);
            VISITOR.run(database.to_u32().into());
            visits.next_at = commits.next_visit_at.load(SeqCst);
        }
        let next_at = schedule.values().map(|visits| visits.next_at).min().unwrap_or(i64::MAX);
        // On a standby, each round also leaves callers less of the log to read.
        let longest_ms = if commits.is_on_primary() { LONGEST_NAP_MS } else { STANDBY_NAP_MS };
        latch::nap(c"StampedeLauncher", ((next_at - clock::now_us()) / 1000 + 1).clamp(SHORTEST_NAP_MS, longest_ms));
    }
}

fn pg_stampede_visitor_main(database: u64) {
    let commits = Commits::get().expect("the launcher runs only when preloaded");
    process::connect(Oid::from(database as u32), Oid::INVALID);
    process::cancel_after(VISIT_TIMEOUT_MS);
    xact::committed(|| {
        if worker::give_way_to_clients() {
            // No supervisor watches this worker, so it waits for no lock while it holds others.
            guc::set_local(c"lock_timeout", c"200ms");
            commits.next_visit_at.store(super::tend_warm_list().unwrap_or(i64::MAX), SeqCst);
        }
    });
}
