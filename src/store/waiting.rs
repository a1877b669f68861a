//! Who waits for whom. Waiters stay out of PostgreSQL's lock queue, so its deadlock detector
//! cannot see them and they look for cycles themselves.

use std::ffi::CStr;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicI32, AtomicU8, AtomicU64};

use super::Store;
use super::entry::Name;
use super::flight::{Ending, Flight};
use crate::pg::dsa::Pointer;
use crate::pg::process;

/// In a place: the backend waits for any computation to end.
const ANY_FLIGHT: Pointer = Pointer::MAX;

/// One for each backend. Written under the flights' exclusive lock.
#[repr(C)]
pub(super) struct Place {
    /// The flight that the backend waits for, or zero.
    awaited: AtomicU64,
    pid: AtomicI32,
    /// Zero until that flight ends.
    ending: AtomicU8,
}

/// This backend's wait. Dropping it ends the wait.
pub struct Seat {
    store: &'static Store,
    hash: u64,
    /// How many were waiting already.
    pub ahead: u32,
}

impl Store {
    fn own_place(&self) -> &Place {
        &self.places[process::number()]
    }

    fn sit(&'static self, awaited: Pointer, hash: u64, ahead: u32) -> Seat {
        let place = self.own_place();
        place.pid.store(process::pid(), SeqCst);
        place.ending.store(0, SeqCst);
        place.awaited.store(awaited, SeqCst);
        Seat { store: self, hash, ahead }
    }

    /// Waits for the flight that computes `name`, if there is one.
    pub fn join(&'static self, name: &Name) -> Option<Seat> {
        let first = self.shared.flights.0.exclusive();
        let (pointer, record) = self.flights(&first).find(|(_, record)| record.leads(name))?;
        Some(self.sit(pointer, name.hash, record.waiters.replace(record.waiters.get() + 1)))
    }

    /// Waits for a turn under `max_computations`.
    pub fn queue(&'static self) -> Seat {
        let _flights = self.shared.flights.0.exclusive();
        self.sit(ANY_FLIGHT, 0, 0)
    }

    pub(super) fn leave_seat(&self) {
        // Only this backend seats itself, so a place that is clear stays clear.
        if self.places.get(process::number()).is_none_or(|place| place.awaited.load(SeqCst) == 0) {
            return;
        }
        let first = self.shared.flights.0.exclusive();
        let awaited = self.own_place().awaited.swap(0, SeqCst);
        if let Some((_, record)) = self.flights(&first).find(|(pointer, _)| *pointer == awaited) {
            record.waiters.set(record.waiters.get() - 1);
        }
    }

    pub(super) fn dismiss_waiters(&self, flight: Pointer, ending: Ending) {
        for place in self.places.iter().filter(|place| place.awaited.load(SeqCst) == flight) {
            place.ending.store(ending as u8, SeqCst);
            place.awaited.store(0, SeqCst);
        }
    }

    /// The backends whose computations `pid` waits for.
    pub fn awaited_by(&self, pid: i32) -> Vec<i32> {
        let first = self.shared.flights.0.shared();
        let places = self.places.iter().filter(|place| place.pid.load(SeqCst) == pid);
        let Some(awaited) = places.map(|place| place.awaited.load(SeqCst)).find(|awaited| *awaited != 0) else {
            return Vec::new();
        };
        self.flights(&first)
            .filter(|(pointer, record)| {
                *pointer == awaited || (awaited == ANY_FLIGHT && record.counts_as_computation())
            })
            .map(|(_, record)| record.pid)
            .collect()
    }
}

impl Seat {
    /// Sleeps until the joined flight ends or the clock reaches `until_us`.
    pub fn await_ending(&self, event: &CStr, until_us: i64) -> Option<Ending> {
        let endings = [Ending::Landed, Ending::Abandoned, Ending::Unkept, Ending::Personal];
        let ending = &self.store.own_place().ending;
        self.store.landing(self.hash).wait_for(event, until_us, || {
            let code = ending.load(SeqCst);
            endings.into_iter().find(|ending| *ending as u8 == code)
        })
    }

    /// Sleeps until `flight` has started or the clock reaches `until_us`.
    pub fn await_start(&self, event: &CStr, until_us: i64, flight: &Flight, limit: Option<usize>) -> Option<()> {
        self.store.shared.vacancy.wait_for(event, until_us, || flight.try_start(limit).then_some(()))
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        self.store.leave_seat();
    }
}
