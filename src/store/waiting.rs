//! Who waits for whom. Waiters stay out of PostgreSQL's lock queue, so its deadlock detector
//! cannot see them and they look for cycles themselves.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicI32, AtomicU8, AtomicU64};

use super::entry::Name;
use super::flight::{Flight, FlightEnd, Flights};
use crate::config;
use crate::pg::dsa::Pointer;
use crate::pg::memory::Scratch;
use crate::pg::{clock, lock, process};

const FIRST_LOOK_US: i64 = 25_000;
const LONGEST_LOOK_US: i64 = 400_000;

pub enum Waited<T> {
    Done(T),
    /// What it waits for is, directly or through others, waiting for this backend.
    InTheWay,
    TimedOut,
}

/// In a slot: the backend waits for any computation to end.
const ANY_FLIGHT: Pointer = Pointer::MAX;

/// One for each backend. Written under the flights' exclusive lock.
#[repr(C)]
pub(super) struct WaiterSlot {
    /// The flight that the backend waits for, or zero.
    awaited: AtomicU64,
    pid: AtomicI32,
    /// Zero until that flight ends.
    ending: AtomicU8,
}

/// This backend's wait. Dropping it ends the wait.
pub struct Waiter {
    flights: Flights,
    hash: u64,
    /// How many were waiting already.
    pub ahead: u32,
}

impl Flights {
    fn own_slot(&self) -> &WaiterSlot {
        &self.waiter_slots[process::number()]
    }

    fn begin_waiting(&self, awaited: Pointer, hash: u64, ahead: u32) -> Waiter {
        let slot = self.own_slot();
        slot.pid.store(process::pid(), SeqCst);
        slot.ending.store(0, SeqCst);
        slot.awaited.store(awaited, SeqCst);
        Waiter { flights: *self, hash, ahead }
    }

    /// Waits for the flight that computes `name`, if there is one.
    pub fn join(&self, name: &Name) -> Option<Waiter> {
        let list = self.shared.flights.0.exclusive();
        let (pointer, record) = list.iter(self).find(|(_, record)| record.leads(name))?;
        Some(self.begin_waiting(pointer, name.hash, record.waiters.replace(record.waiters.get() + 1)))
    }

    /// Starts `flight` once fewer than `max_computations` others run. False if the deadline comes first.
    pub fn start_in_turn(&self, flight: &Flight, deadline: i64) -> bool {
        let try_start = || flight.try_start(config::max_computations()).then_some(());
        if try_start().is_some() {
            return true;
        }
        let _waiter = {
            let _list = self.shared.flights.0.exclusive();
            self.begin_waiting(ANY_FLIGHT, 0, 0)
        };
        match self.in_slices(deadline, |until| self.shared.vacancy.wait_for(c"StampedeTurn", until, try_start)) {
            Waited::Done(()) => true,
            Waited::InTheWay => flight.try_start(None),
            Waited::TimedOut => false,
        }
    }

    fn in_slices<T>(&self, deadline: i64, mut sleep_until: impl FnMut(i64) -> Option<T>) -> Waited<T> {
        let (mut slice_us, mut scratch) = (FIRST_LOOK_US, Scratch::new());
        loop {
            if let Some(done) = sleep_until(deadline.min(clock::now_us() + slice_us)) {
                return Waited::Done(done);
            }
            if scratch.run(|| self.waits_for_itself()) {
                return Waited::InTheWay;
            }
            if clock::now_us() >= deadline {
                return Waited::TimedOut;
            }
            slice_us = (2 * slice_us).min(LONGEST_LOOK_US);
        }
    }

    /// Follows both kinds of wait: for PostgreSQL's locks, and for computations.
    fn waits_for_itself(&self) -> bool {
        let mut reached = self.awaited_by(process::pid());
        let mut done = 0;
        while let Some(&pid) = reached.get(done) {
            if pid == process::pid() {
                return true;
            }
            for next in lock::blockers_of(pid).into_iter().chain(self.awaited_by(pid)) {
                if !reached.contains(&next) {
                    reached.push(next);
                }
            }
            done += 1;
        }
        false
    }

    pub(super) fn stop_waiting(&self) {
        // Only this backend fills its slot, so a slot that is clear stays clear.
        if self.waiter_slots.get(process::number()).is_none_or(|slot| slot.awaited.load(SeqCst) == 0) {
            return;
        }
        let list = self.shared.flights.0.exclusive();
        let awaited = self.own_slot().awaited.swap(0, SeqCst);
        if let Some((_, record)) = list.iter(self).find(|(pointer, _)| *pointer == awaited) {
            record.waiters.set(record.waiters.get() - 1);
        }
    }

    pub(super) fn dismiss_waiters(&self, flight: Pointer, ending: FlightEnd) {
        for slot in self.waiter_slots.iter().filter(|slot| slot.awaited.load(SeqCst) == flight) {
            slot.ending.store(ending as u8, SeqCst);
            slot.awaited.store(0, SeqCst);
        }
    }

    /// The backends whose computations `pid` waits for.
    fn awaited_by(&self, pid: i32) -> Vec<i32> {
        let list = self.shared.flights.0.shared();
        let waiter_slots = self.waiter_slots.iter().filter(|slot| slot.pid.load(SeqCst) == pid);
        let Some(awaited) = waiter_slots.map(|slot| slot.awaited.load(SeqCst)).find(|awaited| *awaited != 0) else {
            return Vec::new();
        };
        list.iter(self)
            .filter(|(pointer, record)| {
                *pointer == awaited || (awaited == ANY_FLIGHT && record.counts_as_computation())
            })
            .map(|(_, record)| record.pid)
            .collect()
    }
}

impl Waiter {
    /// Sleeps until the joined flight ends.
    pub fn wait(&self, deadline: i64) -> Waited<FlightEnd> {
        let (flights, endings) =
            (self.flights, [FlightEnd::Finished, FlightEnd::Abandoned, FlightEnd::Unkept, FlightEnd::Personal]);
        let poll = || endings.into_iter().find(|ending| *ending as u8 == flights.own_slot().ending.load(SeqCst));
        flights
            .in_slices(deadline, |until| flights.flight_ended(self.hash).wait_for(c"StampedeComputation", until, poll))
    }
}

impl Drop for Waiter {
    fn drop(&mut self) {
        self.flights.stop_waiting();
    }
}
