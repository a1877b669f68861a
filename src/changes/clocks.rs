//! When each table, and each key of a tracked column, last changed.
//!
//! The clocks are a fixed array, so a writer's cost does not depend on what is cached. Each subject
//! hashes to two of them, and has changed only if both have. A collision can cost a hit, and never hide a write.

use std::hash::{BuildHasher, Hash};
use std::ops::Range;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicU32, AtomicU64};

use foldhash::quality::FixedState;

use crate::pg::Oid;
use crate::validity::Position;

const TABLE_CLOCKS: u32 = 1 << 15;
/// Apart, so that many keys cause no collisions between tables.
const KEY_CLOCKS: u32 = 1 << 17;

#[repr(C)]
struct Clock {
    /// At or after the last commit.
    changed_at: AtomicU64,
    newest_writer: AtomicU64,
    /// PostgreSQL makes a commit visible before it tells extensions, so a writer counts itself here first.
    commits_under_way: AtomicU32,
}

/// Starts as zeros.
#[repr(C)]
pub struct Clocks([Clock; (TABLE_CLOCKS + KEY_CLOCKS) as usize]);

/// What a write can be to, as the places of its clocks.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
#[repr(C)]
pub struct Subject([u32; 2]);

impl Subject {
    /// For a write whose tables are not known.
    pub const EVERYTHING: Self = Self([0, 0]);

    /// Any row of the table with this file.
    #[inline]
    pub fn table(database: Oid, storage: u32) -> Self {
        Self::among(1..TABLE_CLOCKS, (database, storage))
    }

    /// Rows of a tracked table whose keys are not known.
    #[inline]
    pub fn unknown_rows(database: Oid, storage: u32) -> Self {
        Self::among(1..TABLE_CLOCKS, (database, storage, true))
    }

    #[inline]
    pub fn key(database: Oid, storage: u32, key: u32) -> Self {
        Self::among(TABLE_CLOCKS..TABLE_CLOCKS + KEY_CLOCKS, (database, storage, key))
    }

    #[inline]
    fn among(places: Range<u32>, name: impl Hash) -> Self {
        let hash = const { FixedState::with_seed(0) }.hash_one(name);
        Self([hash as u32, (hash >> 32) as u32].map(|half| places.start + half % (places.end - places.start)))
    }
}

impl Clocks {
    #[inline]
    fn of(&self, subject: Subject) -> impl Iterator<Item = &Clock> {
        subject.0.into_iter().map(|place| &self.0[place as usize])
    }

    /// Until [`Self::end_commit`], the subject counts as changed.
    #[inline]
    pub fn begin_commit(&self, subject: Subject) {
        self.of(subject).for_each(|clock| _ = clock.commits_under_way.fetch_add(1, SeqCst));
    }

    #[inline]
    pub fn end_commit(&self, subject: Subject) {
        self.of(subject).for_each(|clock| _ = clock.commits_under_way.fetch_sub(1, SeqCst));
    }

    /// Notes a commit by the transaction `writer` that is no later than `position`.
    #[inline]
    pub fn advance(&self, subject: Subject, position: Position, writer: u64) {
        for clock in self.of(subject) {
            clock.newest_writer.fetch_max(writer, SeqCst);
            clock.changed_at.fetch_max(position.0, SeqCst);
        }
    }

    #[inline]
    pub fn has_changed(&self, subject: Subject, since: Position) -> bool {
        // In this order, since a writer advances the clock before it ends its commit.
        self.of(subject)
            .all(|clock| clock.commits_under_way.load(SeqCst) > 0 || clock.changed_at.load(SeqCst) > since.0)
    }

    /// Whether a transaction with this id or a later one may have written it.
    pub fn has_writer_from(&self, subject: Subject, first: u64) -> bool {
        self.of(subject)
            .all(|clock| clock.commits_under_way.load(SeqCst) > 0 || clock.newest_writer.load(SeqCst) >= first)
    }
}
