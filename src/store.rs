//! Shared memory: [`Entries`], computations in progress ([`Flights`]), [`Jobs`] and the [`Schedule`] for
//! workers, and each database's statistics.
//!
//! # Locking rules
//!
//! 1. Locks are taken in this order: a database's log cursor, the flights, one shard.
//!    The locks of the jobs, the schedule and the database list are taken alone.
//! 2. Under a lock there is no SQL, no waiting and no allocation of shared memory. Allocate first,
//!    lock afterwards, and free after unlocking.
//! 3. Following a pointer may map a segment, which can raise. A change therefore looks up every
//!    address that it needs before its first write.
//! 4. Readers copy what they need and keep no pointer, so nothing is pinned or counted.
//! 5. Whatever replaces, changes or removes an entry advances its stripe, under the shard's lock.
//!    A backend's private copy of an entry is good while the stripe stands still.

mod blob;
mod chains;
mod database;
mod entry;
mod flight;
mod idleness;
mod invalidate;
mod jobs;
mod label;
mod marks;
mod memo;
mod node;
mod publish;
mod read;
mod schedule;
mod shard;
mod sightings;
mod space;
mod statistics;
#[cfg(any(test, feature = "test_hooks"))]
mod validate;
mod waiting;

use std::ffi::CStr;
use std::hash::{BuildHasher, Hasher};
use std::sync::atomic::{AtomicI64, AtomicU32, AtomicU64, Ordering};

use once_cell::sync::OnceCell;

pub use database::Cache;
pub use entry::{Entry, Form, Header, Kind, Layout, Metadata, Name, NewEntry};
pub use flight::{Claim, Flight, FlightEnd, Flights, NewFlight};
pub use invalidate::Invalidation;
pub use jobs::Jobs;
pub use label::{Label, Labels};
pub use schedule::Schedule;
pub use statistics::Counter;
pub use waiting::Waited;

use crate::pg::dsa::{Area, LARGEST_CLASS_BYTES, Pointer};
use crate::pg::latch::ConditionVariable;
use crate::pg::lwlock::LwLock;
use crate::pg::{clock, process, random, subxact};

const NAME: &CStr = c"pg_stampede";
const SHARDS: usize = 16;
const STRIPES: usize = 1024;
const CONDITION_VARIABLES: usize = 32;

/// Keeps what one process writes off the cache lines that others read.
#[repr(C, align(128))]
struct Padded<T>(T);

/// The root of the area. It starts as zeros, and a waiter slot for each backend follows it.
#[repr(C)]
struct Shared {
    /// Never changes. Callers choose keys, so they must not know how those hash.
    seed: u64,
    timestamp_offset_us: AtomicI64,
    stripes: Padded<[AtomicU32; STRIPES]>,
    shards: [Padded<LwLock<shard::Shard>>; SHARDS],
    space: space::Space,
    /// See `sightings`.
    slow_statements: [AtomicU64; sightings::CAPACITY],
    /// The lock also covers the waiters' slots.
    flights: Padded<LwLock<flight::FlightList>>,
    /// Each is broadcast when a flight ends whose hash selects it.
    flight_ended: [ConditionVariable; CONDITION_VARIABLES],
    /// Wakes, when any flight ends, one of those that wait under `max_computations`.
    vacancy: ConditionVariable,
    jobs: LwLock<jobs::JobTable>,
    schedule: LwLock<schedule::ScheduleTable>,
    databases: LwLock<database::DatabaseList>,
}

pub struct Store {
    area: Area,
    shared: &'static Shared,
    waiter_slots: &'static [waiting::WaiterSlot],
    hasher: foldhash::quality::FixedState,
}

// SAFETY: a backend has one thread.
unsafe impl Sync for Store {}
// SAFETY: as above.
unsafe impl Send for Store {}

/// The stored results.
#[derive(Clone, Copy)]
pub struct Entries(&'static Store);

impl std::ops::Deref for Entries {
    type Target = Store;

    #[inline]
    fn deref(&self) -> &Store {
        self.0
    }
}

static STORE: OnceCell<Store> = OnceCell::new();

impl Store {
    /// `None` if the system has no shared memory to give. Call it inside a transaction.
    #[inline]
    pub fn get() -> Option<&'static Self> {
        STORE.get_or_try_init(|| subxact::optional(Self::attach).ok_or(())).ok()
    }

    #[inline]
    pub fn entries(&'static self) -> Entries {
        Entries(self)
    }

    pub fn flights(&'static self) -> Flights {
        Flights(self)
    }

    pub fn jobs(&'static self) -> Jobs {
        Jobs(self)
    }

    pub fn schedule(&'static self) -> Schedule {
        Schedule(self)
    }

    /// Whether other backends have a store that this one has failed to attach to.
    pub fn is_out_of_reach() -> bool {
        STORE.get().is_none() && Area::exists(NAME)
    }

    /// Attaches only if another backend has made the store.
    pub fn if_created() -> Option<&'static Self> {
        Area::exists(NAME).then(Self::get)?
    }

    pub fn if_attached() -> Option<&'static Self> {
        STORE.get()
    }

    /// For a worker that has no transaction yet. Raises on failure.
    pub fn get_or_raise() -> &'static Self {
        STORE.get_or_init(Self::attach)
    }

    fn attach() -> Self {
        let (area, root) = Area::attach(NAME, Self::create_root);
        // A FATAL error runs no destructor, and others may be waiting for this process.
        process::on_exit(|| {
            if let Some(store) = STORE.get() {
                store.flights().abandon_own();
                store.jobs().release_own();
            }
        });
        // SAFETY: the root is never freed, and the area stays mapped.
        let (shared, waiter_slots) = unsafe {
            let shared = area.address::<Shared>(root);
            (&*shared, std::slice::from_raw_parts(shared.add(1).cast(), process::backend_limit()))
        };
        Self { area, shared, waiter_slots, hasher: foldhash::quality::FixedState::with_seed(shared.seed) }
    }

    fn create_root(area: &Area) -> Pointer {
        // An allocation past the size classes starts on a page, as the padding needs.
        const { assert!(size_of::<Shared>() > LARGEST_CLASS_BYTES) };
        let size = size_of::<Shared>() + process::backend_limit() * size_of::<waiting::WaiterSlot>();
        let root = area.allocate(size).expect("a new area has no size limit");
        // SAFETY: the allocation is ours alone, and zeros are valid for all but locks and condition variables.
        unsafe {
            area.address::<u8>(root).write_bytes(0, size);
            let shared = &mut *area.address::<Shared>(root);
            shared.seed = random::draw();
            shared.shards.iter().for_each(|shard| shard.0.initialize(area.tranche));
            shared.flights.0.initialize(area.tranche);
            shared.jobs.initialize(area.tranche);
            shared.schedule.initialize(area.tranche);
            shared.databases.initialize(area.tranche);
            shared.flight_ended.iter().chain([&shared.vacancy]).for_each(|signal| signal.initialize());
        }
        root
    }

    #[inline]
    pub fn hash(&self, bytes: &[u8]) -> u64 {
        let mut hasher = self.hasher.build_hasher();
        hasher.write(bytes);
        hasher.finish()
    }

    /// Follows the system's time only when that moves, so that one moment always shows the same.
    pub fn timestamp_offset_us(&self) -> i64 {
        const TOLERANCE_US: i64 = 2000;
        let (offset, measured) = (&self.shared.timestamp_offset_us, clock::timestamp_offset_us());
        if (offset.load(Ordering::Relaxed) - measured).abs() > TOLERANCE_US {
            offset.store(measured, Ordering::Relaxed);
        }
        offset.load(Ordering::Relaxed)
    }

    /// Shards and stripes take the high bits of a hash, and buckets the low ones.
    #[inline]
    fn shard(&self, hash: u64) -> &LwLock<shard::Shard> {
        &self.shared.shards[(hash >> 32) as usize % SHARDS].0
    }

    #[inline]
    fn stripe(&self, hash: u64) -> &AtomicU32 {
        &self.shared.stripes.0[(hash >> 32) as usize % STRIPES]
    }

    fn advance_stripe(&self, hash: u64) {
        self.stripe(hash).fetch_add(1, Ordering::SeqCst);
    }
}
