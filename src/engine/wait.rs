//! Waiting for other computations without ever closing a deadlock.

use crate::config;
use crate::pg::memory::Scratch;
use crate::pg::{clock, lock, process};
use crate::store::{Ending, Flight, Seat, Store};

const FIRST_LOOK_US: i64 = 25_000;
const LONGEST_LOOK_US: i64 = 400_000;

pub enum Waited<T> {
    Done(T),
    /// What it waits for is, directly or through others, waiting for this backend.
    InTheWay,
    TimedOut,
}

pub fn for_flight(store: &Store, seat: &Seat, deadline: i64) -> Waited<Ending> {
    in_slices(store, deadline, |until| seat.await_ending(c"StampedeComputation", until))
}

/// Starts `flight` once fewer than `max_computations` others run. False if the deadline comes first.
pub fn for_turn(store: &'static Store, flight: &Flight, deadline: i64) -> bool {
    if flight.try_start(config::max_computations()) {
        return true;
    }
    let seat = store.queue();
    match in_slices(store, deadline, |until| {
        seat.await_start(c"StampedeTurn", until, flight, config::max_computations())
    }) {
        Waited::Done(()) => true,
        Waited::InTheWay => flight.try_start(None),
        Waited::TimedOut => false,
    }
}

fn in_slices<T>(store: &Store, deadline: i64, mut sleep_until: impl FnMut(i64) -> Option<T>) -> Waited<T> {
    let (mut slice_us, mut scratch) = (FIRST_LOOK_US, Scratch::new());
    loop {
        if let Some(done) = sleep_until(deadline.min(clock::now_us() + slice_us)) {
            return Waited::Done(done);
        }
        if scratch.run(|| waits_for_itself(store)) {
            return Waited::InTheWay;
        }
        if clock::now_us() >= deadline {
            return Waited::TimedOut;
        }
        slice_us = (2 * slice_us).min(LONGEST_LOOK_US);
    }
}

/// Follows both kinds of wait: for PostgreSQL's locks, and for computations.
fn waits_for_itself(store: &Store) -> bool {
    let mut reached = store.awaited_by(process::pid());
    let mut done = 0;
    while let Some(&pid) = reached.get(done) {
        if pid == process::pid() {
            return true;
        }
        for next in lock::blockers_of(pid).into_iter().chain(store.awaited_by(pid)) {
            if !reached.contains(&next) {
                reached.push(next);
            }
        }
        done += 1;
    }
    false
}
