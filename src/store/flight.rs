//! Computations in progress. Whoever gets a name's advisory lock leads its flight.

use std::cell::Cell;
use std::slice;

use super::entry::{Metadata, Name};
use super::label::Labels;
use super::marks::Marks;
use super::{CONDITION_VARIABLES, Invalidation, Store};
use crate::pg::dsa::Pointer;
use crate::pg::latch::ConditionVariable;
use crate::pg::lock::Advisory;
use crate::pg::{Oid, clock, process};
use crate::stepping::step;

/// How a flight ended, as its waiters learn.
#[derive(Clone, Copy, PartialEq)]
#[repr(u8)]
pub enum FlightEnd {
    /// It ran to its end. Its result or its error is in the store, unless that has been overtaken.
    Finished = 1,
    /// It was cancelled, or found that it was not needed: a waiter takes over.
    Abandoned,
    /// Its result could not be kept: every waiter runs the query.
    Unkept,
    /// Its result depended on the leader's own writes or temporary tables, as a waiter's might.
    Personal,
}

/// What a flight is about to compute.
pub struct NewFlight<'a> {
    pub name: &'a Name,
    pub role: Oid,
    pub labels: &'a Labels,
    pub query: &'a [u8],
    pub is_background: bool,
    /// Part of another computation, which already counts against `max_computations`.
    pub is_nested: bool,
}

/// Followed by the name, the labels and the query. Cells are under the flights' exclusive lock.
#[repr(C)]
pub(super) struct Record {
    next: Cell<Pointer>,
    hash: u64,
    pub pid: i32,
    database: Oid,
    role: Oid,
    claimed_at: i64,
    is_running: Cell<bool>,
    /// Holds the advisory lock, so others wait for it.
    is_leading: bool,
    is_background: bool,
    is_nested: bool,
    pub waiters: Cell<u32>,
    marks: Cell<Marks>,
    part_lens: [usize; 3],
}

impl Record {
    fn size_with(part_lens: [usize; 3]) -> usize {
        size_of::<Self>() + part_lens.iter().sum::<usize>()
    }

    fn part(&self, index: usize) -> &[u8] {
        let offset: usize = self.part_lens[..index].iter().sum();
        // SAFETY: the layout that `register` made.
        unsafe {
            slice::from_raw_parts(std::ptr::from_ref(self).add(1).cast::<u8>().add(offset), self.part_lens[index])
        }
    }

    fn labels(&self) -> &Labels {
        Labels::new(self.part(1))
    }

    pub fn leads(&self, name: &Name) -> bool {
        self.is_leading && self.hash == name.hash && self.part(0) == &name.bytes[..]
    }

    pub fn counts_as_computation(&self) -> bool {
        self.is_running.get() && !self.is_nested
    }
}

/// A row of `cache_activity`.
pub struct Activity {
    pub pid: i32,
    pub role: Oid,
    pub key: Vec<u8>,
    pub query: Vec<u8>,
    pub claimed_at: i64,
    pub is_running: bool,
    pub is_background: bool,
    pub waiters: u32,
}

pub enum Claim {
    Won(Flight),
    /// The advisory lock was not to be had.
    Taken,
    NoRoom,
}

/// A flight of this backend's. Dropping it ends it.
pub struct Flight {
    flights: Flights,
    pointer: Pointer,
    lock: Option<Advisory>,
    pub hash: u64,
    pub ending: FlightEnd,
}

/// The first flight's record.
#[repr(C)]
pub(super) struct FlightList(Pointer);

impl FlightList {
    pub fn iter<'a>(&'a self, store: &'a Store) -> impl Iterator<Item = (Pointer, &'a Record)> {
        let mut next = self.0;
        std::iter::from_fn(move || {
            let pointer = (next != 0).then_some(next)?;
            // SAFETY: a record is freed only after it has left the list, under the lock.
            let record: &Record = unsafe { &*store.area.address(pointer) };
            next = record.next.get();
            Some((pointer, record))
        })
    }
}

/// The computations in progress, and those who wait for them.
#[derive(Clone, Copy)]
pub struct Flights(pub(super) &'static Store);

impl std::ops::Deref for Flights {
    type Target = Store;

    fn deref(&self) -> &Store {
        self.0
    }
}

impl Flights {
    pub(super) fn flight_ended(&self, hash: u64) -> &ConditionVariable {
        &self.shared.flight_ended[hash as usize % CONDITION_VARIABLES]
    }

    pub fn claim(&self, new: &NewFlight) -> Claim {
        let Some(lock) = Advisory::try_take(new.name.hash) else { return Claim::Taken };
        step(c"locked");
        self.register(new, Some(lock)).map_or(Claim::NoRoom, Claim::Won)
    }

    /// A flight that nobody waits for, beside any others of its name.
    pub fn fly_alone(&self, new: &NewFlight) -> Option<Flight> {
        self.register(new, None)
    }

    fn register(&self, new: &NewFlight, lock: Option<Advisory>) -> Option<Flight> {
        let parts = [&new.name.bytes, new.labels.as_bytes(), new.query];
        let part_lens = parts.map(<[u8]>::len);
        let mut space = self.reserve(&[Record::size_with(part_lens)], f64::INFINITY)?;
        let pointer = space.next_piece();
        // SAFETY: the allocation is ours alone, and has room for all that is written here.
        let record = unsafe {
            let start = self.area.address::<Record>(pointer);
            start.write(Record {
                next: Cell::new(0),
                hash: new.name.hash,
                pid: process::pid(),
                database: process::database(),
                role: new.role,
                claimed_at: clock::now_us(),
                is_running: Cell::new(false),
                is_leading: lock.is_some(),
                is_background: new.is_background,
                is_nested: new.is_nested,
                waiters: Cell::new(0),
                marks: Cell::new(Marks::NONE),
                part_lens,
            });
            parts.iter().fold(start.add(1).cast::<u8>(), |place, part| {
                place.copy_from_nonoverlapping(part.as_ptr(), part.len());
                place.add(part.len())
            });
            &*start
        };
        space.keep();
        record.next.set(std::mem::replace(&mut self.shared.flights.0.exclusive().0, pointer));
        Some(Flight { flights: *self, pointer, lock, hash: new.name.hash, ending: FlightEnd::Abandoned })
    }

    /// Whether somebody is computing `name`, undisturbed by invalidations.
    pub fn is_in_flight(&self, name: &Name) -> bool {
        self.shared.flights.0.shared().iter(self).any(|(_, record)| record.leads(name) && record.marks.get().is_clean())
    }

    pub(super) fn mark(&self, database: Option<Oid>, invalidations: &[Invalidation]) {
        let list = self.shared.flights.0.exclusive();
        for (_, record) in list.iter(self).filter(|(_, record)| database.is_none_or(|id| id == record.database)) {
            let mut marks = record.marks.get();
            invalidations
                .iter()
                .for_each(|invalidation| marks.note(self, record.database, record.labels(), invalidation));
            record.marks.set(marks);
        }
    }

    pub fn activity(&self, database: Oid) -> Vec<Activity> {
        let describe = |(_, record): (Pointer, &Record)| Activity {
            pid: record.pid,
            role: record.role,
            key: record.labels().key().to_vec(),
            query: record.part(2).to_vec(),
            claimed_at: record.claimed_at,
            is_running: record.is_running.get(),
            is_background: record.is_background,
            waiters: record.waiters.get(),
        };
        self.shared
            .flights
            .0
            .shared()
            .iter(self)
            .filter(|(_, record)| record.database == database)
            .map(describe)
            .collect()
    }

    pub(super) fn abandon_own(&self) {
        self.stop_waiting();
        let is_own = |(_, record): &(Pointer, &Record)| record.pid == process::pid();
        let own: Vec<_> =
            self.shared.flights.0.shared().iter(self).filter(is_own).map(|(pointer, _)| pointer).collect();
        own.into_iter().for_each(|pointer| self.end_flight(pointer, FlightEnd::Abandoned));
    }

    fn end_flight(&self, pointer: Pointer, ending: FlightEnd) {
        let mut list = self.shared.flights.0.exclusive();
        let Some((_, record)) = list.iter(self).find(|(place, _)| *place == pointer) else { return };
        let (next, hash, waiters) = (record.next.get(), record.hash, record.waiters.get());
        let size = Record::size_with(record.part_lens);
        let previous =
            list.iter(self).find(|(_, other)| other.next.get() == pointer).map(|(_, other)| other.next.set(next));
        if previous.is_none() {
            list.0 = next;
        }
        if waiters > 0 {
            self.dismiss_waiters(pointer, ending);
        }
        drop(list);
        // SAFETY: it has left the list, and no place refers to it.
        unsafe { self.free(pointer, size) };
        self.flight_ended(hash).broadcast();
        self.shared.vacancy.wake_one();
    }

    #[cfg(any(test, feature = "test_hooks"))]
    pub(super) fn bytes(&self) -> usize {
        let size = |(_, record): (Pointer, &Record)| Record::size_with(record.part_lens);
        self.shared.flights.0.shared().iter(self).map(size).sum()
    }
}

impl Flight {
    fn record<'a>(&self, _list: &'a FlightList) -> &'a Record {
        // SAFETY: only this flight's end frees the record.
        unsafe { &*self.flights.area.address(self.pointer) }
    }

    /// Begins to compute, unless `limit` others are running. Invalidations count from here on, so
    /// the snapshot must be taken afterwards.
    pub fn try_start(&self, limit: Option<usize>) -> bool {
        let list = self.flights.shared.flights.0.exclusive();
        let record = self.record(&list);
        let running = || list.iter(&self.flights).filter(|(_, other)| other.counts_as_computation()).count();
        let may_start = record.is_nested || limit.is_none_or(|limit| running() < limit);
        if may_start {
            record.is_running.set(true);
            record.marks.set(Marks::NONE);
        }
        may_start
    }

    /// `labels` begin with those of the new.
    pub(super) fn apply_marks(&self, list: &FlightList, labels: &Labels, metadata: &mut Metadata) {
        let record = self.record(list);
        let gained = labels.as_bytes().strip_prefix(record.labels().as_bytes()).map_or(labels, Labels::new);
        record.marks.get().apply(&self.flights, gained, metadata);
    }
}

impl Drop for Flight {
    fn drop(&mut self) {
        // The lock goes first, so that a waiter can take it as soon as it wakes.
        self.lock = None;
        self.flights.end_flight(self.pointer, self.ending);
    }
}
