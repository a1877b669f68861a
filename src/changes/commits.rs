//! Following every commit, which only a preloaded library can.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicI64};

use super::clocks::{Clocks, Subject};
use super::prepared::{self, Prepared};
use super::replay::Replay;
use super::tracking;
use super::written::{Note, WrittenRows, WrittenTable};
use crate::pg::commit::{self, Handlers, WrittenTables};
use crate::pg::snapshot::{self, Snapshot};
use crate::pg::{Local, Oid, catalog, preload, process, server_state, sys, wal, xact};
use crate::validity::{Position, Read, Reason, Rows};

/// Stands for the file of `cache_warm_list`, which only its own database knows.
const WARM_LIST: u32 = 1;
/// A standby's positions are places in the log. A primary's count ended transactions, and come after all of those.
const PRIMARY_POSITIONS: u64 = 1 << 63;
/// For all the tables of one transaction together.
const SUBJECT_LIMIT: usize = 8192;

/// In fixed shared memory. It starts as zeros.
#[repr(C)]
pub struct Commits {
    clocks: Clocks,
    prepared: Prepared,
    /// Recovery has ended, and the prepared transactions that it left are listed.
    is_on_primary: AtomicBool,
    replay: Replay,
    /// From the worker that has just visited a database to the launcher that waits for it.
    pub next_visit_at: AtomicI64,
}

/// Set again when the postmaster makes shared memory anew after a crash.
static COMMITS: Local<Option<&'static Commits>> = Local::new(None);
/// What this transaction has begun to commit.
static UNDER_WAY: Local<Vec<Subject>> = Local::new(Vec::new());
static WROTE_WARM_LIST: Local<bool> = Local::new(false);

#[inline]
fn primary_position() -> Position {
    Position(PRIMARY_POSITIONS | server_state::ended_transactions())
}

/// Lists what this transaction has written, with keys as far as `limit` allows, and tells standbys the keys.
fn announce(tables: WrittenTables, subjects: &mut Vec<Subject>, limit: usize) {
    let (database, mut note) = (process::database(), Note::new());
    subjects.extend(tables.is_none().then_some(Subject::EVERYTHING));
    subjects.extend(WROTE_WARM_LIST.get().then(|| Subject::table(database, WARM_LIST)));
    // An entry that reads a catalog, or a table that has been dropped, is checked against the catalog's rows.
    for written in tables.into_iter().flatten().filter(|written| !catalog::is_built_in(written.table)) {
        let Some(relation) = catalog::relation(written.table) else { continue };
        let Some(storage) = catalog::storage(&relation) else { continue };
        let keys = || {
            tracking::keys_of(written.table, written.row_count)
                .filter(|keys| subjects.len() + keys.len() < limit * 3 / 4)
        };
        let rows = if relation.relhastriggers {
            keys().map_or(WrittenRows::Unknown, WrittenRows::WithKeys)
        } else {
            WrittenRows::Untracked
        };
        let table = WrittenTable { database, storage, rows };
        subjects.extend(table.subjects());
        // A commit that has written only unlogged tables must not have to flush the log.
        if relation.relpersistence as u8 == sys::RELPERSISTENCE_PERMANENT {
            table.append_to(&mut note);
        }
    }
    if !note.is_empty() && wal::serves_standbys() {
        wal::write_note(&note);
    }
}

impl Commits {
    /// Call it while the library is being preloaded.
    pub fn install() {
        let size = || size_of::<Self>() + prepared::capacity() * size_of::<prepared::Transaction>();
        preload::reserve_shared_memory(c"pg_stampede commits", size, |memory| {
            let this = memory.cast::<Self>();
            // SAFETY: zeroed memory of the size asked for, which no backend uses yet and which lasts as
            // long as they do. Zeros are valid for all but the list and the lock.
            unsafe {
                let room = std::slice::from_raw_parts_mut(this.add(1).cast(), prepared::capacity());
                (&raw mut (*this).prepared).write(Prepared::new(room));
                (*this).replay.state.initialize(preload::new_tranche(c"pg_stampede replay"));
                COMMITS.set(Some(&*this));
            }
        });
        commit::subscribe(Handlers {
            before_commit: |tables| _ = Self::get().map(|this| this.begin_commit(tables)),
            before_prepare: |tables| _ = Self::get().map(|this| this.prepare(tables)),
            after_end: |has_committed| _ = Self::get().map(|this| this.end_commit(has_committed)),
        });
    }

    /// `None` unless the library was preloaded.
    #[inline]
    pub fn get() -> Option<&'static Self> {
        COMMITS.get()
    }

    /// Makes this transaction's commit count as a change to its database's warm list.
    pub fn note_warm_list_change() {
        WROTE_WARM_LIST.set(true);
    }

    /// A standby does not know the list's file, so there any replay counts.
    pub fn has_warm_list_changed(&self, database: Oid, since: Position) -> bool {
        self.has_table_changed(database, WARM_LIST, since) || (!self.is_on_primary() && self.position() != since)
    }

    pub(super) fn has_table_changed(&self, database: Oid, storage: u32, since: Position) -> bool {
        self.catch_up();
        [Subject::EVERYTHING, Subject::table(database, storage)]
            .into_iter()
            .any(|subject| self.clocks.has_changed(subject, since))
    }

    /// As of the last [`Self::catch_up`].
    #[inline]
    pub fn is_on_primary(&self) -> bool {
        self.is_on_primary.load(SeqCst)
    }

    fn begin_commit(&self, tables: WrittenTables) {
        // If this fails, nothing has begun.
        let mut subjects = std::mem::take(&mut *UNDER_WAY.borrow());
        announce(tables, &mut subjects, SUBJECT_LIMIT);
        subjects.iter().for_each(|subject| self.clocks.begin_commit(*subject));
        *UNDER_WAY.borrow() = subjects;
    }

    fn end_commit(&self, has_committed: bool) {
        WROTE_WARM_LIST.set(false);
        tracking::end_transaction();
        let (position, writer) = (primary_position(), xact::id());
        for subject in UNDER_WAY.borrow().drain(..) {
            if has_committed {
                self.clocks.advance(subject, position, writer);
            }
            self.clocks.end_commit(subject);
        }
    }

    fn prepare(&self, tables: WrittenTables) {
        let mut subjects = Vec::new();
        announce(tables, &mut subjects, prepared::SUBJECT_LIMIT);
        self.catch_up();
        self.prepared.add(xact::id(), &subjects);
    }

    /// Earlier commits are accounted for first, so that they are not held against a result that has them.
    #[inline]
    pub(crate) fn position(&self) -> Position {
        self.catch_up();
        if self.is_on_primary() { primary_position() } else { Position(wal::replayed()) }
    }

    /// Takes account of the commits that no callback reports.
    #[inline]
    pub fn catch_up(&self) {
        if !self.is_on_primary() {
            self.follow_recovery();
        }
        if !self.prepared.is_empty() {
            self.prepared
                .collect(|writer, subjects| subjects.iter().for_each(|subject| self.advance(*subject, writer)));
        }
    }

    fn advance(&self, subject: Subject, writer: u64) {
        self.clocks.advance(subject, primary_position(), writer);
    }

    fn follow_recovery(&self) {
        if xact::in_recovery() {
            return self.replay.catch_up(&self.clocks);
        }
        commit::prepared_transactions().into_iter().for_each(|xid| self.prepared.add(xid, &[Subject::EVERYTHING]));
        // Results from before a promotion have positions of the other kind.
        self.clocks.advance(Subject::EVERYTHING, Position(PRIMARY_POSITIONS), Snapshot::next_id() - 1);
        self.is_on_primary.store(true, SeqCst);
    }

    /// The first of `reads` for one of whose subjects `is_changed` holds, and whether that was by a known write.
    #[inline]
    fn find(
        &self,
        mut reads: impl Iterator<Item = Read>,
        is_changed: impl Fn(Subject) -> bool,
    ) -> Option<(Read, bool)> {
        self.catch_up();
        if is_changed(Subject::EVERYTHING) {
            return reads.next().map(|read| (read, false));
        }
        let database = process::database();
        let is_written = |&Read { storage, rows, .. }: &Read| {
            is_changed(Subject::table(database, storage))
                && match rows {
                    Rows::All => true,
                    Rows::WithKey(key) => {
                        is_changed(Subject::key(database, storage, key))
                            || is_changed(Subject::unknown_rows(database, storage))
                    }
                }
        };
        reads.find(is_written).map(|read| (read, true))
    }

    #[inline]
    pub(super) fn first_written(&self, reads: impl Iterator<Item = Read>, since: Position) -> Option<Reason> {
        let (read, is_known) = self.find(reads, |subject| self.clocks.has_changed(subject, since))?;
        Some(if !is_known && xact::in_recovery() { Reason::Replayed } else { Reason::Written(read.table) })
    }

    pub(super) fn is_snapshot_behind(&self, reads: impl Iterator<Item = Read>) -> bool {
        let first_missed = snapshot::first_missed_commit();
        self.find(reads, |subject| self.clocks.has_writer_from(subject, first_missed)).is_some()
    }
}
