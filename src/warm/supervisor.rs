//! Ending the workers that stand in a client's way. One supervisor runs while there are jobs.

use std::collections::HashMap;

use crate::pg::process::{self, export_worker};
use crate::pg::{clock, guc, latch, lock};
use crate::store::Store;

const LOOK_EVERY_MS: i64 = 50;
/// A worker that is about to finish may keep a client waiting for this long.
const GRACE_US: i64 = 500_000;

export_worker!(pg_stampede_supervisor_main);

fn pg_stampede_supervisor_main(_: u64) {
    let jobs = Store::get_or_raise().jobs();
    process::on_exit(|| Store::get_or_raise().jobs().resign_supervision());
    let mut blocking_since: HashMap<i32, i64> = HashMap::new();
    while let Some(pids) = jobs.supervise() {
        let (now, earlier) = (clock::now_us(), std::mem::take(&mut blocking_since));
        let obstructions = if pids.is_empty() { Vec::new() } else { lock::obstructions(&pids) };
        for (pid, obstruction) in pids.into_iter().zip(obstructions).filter(|(_, found)| found.blocks_another) {
            let since = *blocking_since.entry(pid).or_insert(earlier.get(&pid).copied().unwrap_or(now));
            // One that waits itself may be in a deadlock, which the client would lose.
            if obstruction.blocks_database || obstruction.is_waiting || now - since >= GRACE_US {
                process::terminate(pid);
            }
        }
        latch::nap(c"StampedeSupervisor", LOOK_EVERY_MS);
        guc::reload_if_pending();
    }
}
