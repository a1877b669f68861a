//! Cancelling, terminating and killing the processes of the soak's own cluster.

use std::sync::atomic::Ordering::SeqCst;
use std::thread::sleep;
use std::time::Duration;

use rand::Rng;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;

use super::connection::{CANCELLED, TERMINATED};
use super::{Run, count};
use crate::{Cluster, Session, wait_for};

const FAULT_INTERVAL: Duration = Duration::from_millis(160);
const SECONDS_PER_KILL: u64 = 200;
/// A kill restarts the server and so hides any leak: all come within this share of the run.
const KILLING_SHARE: f64 = 0.3;

const FEWEST_ROUNDS: u32 = 30;

const READERS: (&str, &str) = ("reader", "application_name IN ('reader', 'veteran')");
const VICTIMS: &[(&str, &str)] = &[
    READERS,
    ("worker", "backend_type = 'pg_stampede refresh'"),
    ("leader", "application_name IN ('reader', 'veteran') AND pid IN (SELECT pid FROM cache_activity)"),
    ("waiter", "application_name IN ('reader', 'veteran') AND wait_event_type = 'Extension'"),
    ("writer", "application_name = 'writer' AND state = 'active'"),
];

pub fn inject(run: &Run, cluster: &mut Cluster, random: &mut StdRng) {
    let planned_kills = run.soak.duration.as_secs().div_ceil(SECONDS_PER_KILL);
    let (mut db, mut kills) = (cluster.connect(), 0);
    for round in (1..).take_while(|_| run.goes_on()) {
        if kills < planned_kills && run.progress() > KILLING_SHARE * (kills + 1) as f64 / planned_kills as f64 {
            kill(run, cluster, &mut db, random);
            (db, kills) = (cluster.connect(), kills + 1);
        }
        run.is_behind.store(kills < planned_kills || round < FEWEST_ROUNDS, SeqCst);
        let preferred = *VICTIMS.choose(random).expect("a kind of victim");
        if !signal(run, &mut db, preferred, random) {
            signal(run, &mut db, READERS, random);
        }
        sleep((FAULT_INTERVAL * round).saturating_sub(run.began_at.elapsed()));
    }
}

fn choose_process(db: &mut Session, condition: &str, random: &mut StdRng) -> Option<i32> {
    let processes = db.rows(&format!("SELECT pid FROM pg_stat_activity WHERE {condition}"));
    processes.choose(random).map(|row| row[0].parse().expect("a process id"))
}

/// False if there was no such victim.
fn signal(run: &Run, db: &mut Session, (kind, condition): (&str, &str), random: &mut StdRng) -> bool {
    let (verb, sqlstate, eligible) = match random.random() {
        true => ("cancel", CANCELLED, "true"),
        false => ("terminate", TERMINATED, "application_name <> 'veteran'"),
    };
    let Some(pid) = choose_process(db, &format!("{condition} AND {eligible}"), random) else { return false };
    run.excuse(pid, sqlstate);
    let is_delivered = db.holds(&format!("SELECT pg_{verb}_backend({pid})"));
    if is_delivered {
        run.record(|report| count(&mut report.faults, &format!("{verb} a {kind}")));
    }
    is_delivered
}

fn kill(run: &Run, cluster: &mut Cluster, db: &mut Session, random: &mut StdRng) {
    // An ordinary refresh could end, and its id be reused, before the signal is sent.
    let endless_refresh = "SELECT cache_refresh('endless', 'SELECT pg_sleep(100)::text', 1, background => true)";
    let refresher = random.random::<bool>().then(|| cluster.connect().start(endless_refresh));
    let (name, condition) = match refresher {
        Some(_) => ("kill a refresh", "pid IN (SELECT pid FROM cache_activity WHERE key = 'endless')"),
        None => ("kill a reader", "application_name = 'veteran'"),
    };
    let pid = wait_for("there is a process to kill", || choose_process(db, condition, random));
    run.crash_phase.fetch_add(1, SeqCst);
    cluster.crash(pid);
    run.crash_phase.fetch_add(1, SeqCst);
    run.record(|report| count(&mut report.faults, name));
}
