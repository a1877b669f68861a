//! Following the commits that a standby replays, by reading the same log.
//!
//! Heap records give a transaction's tables, and a preloaded primary adds a note with the keys of tracked
//! columns. What cannot be read counts as a write to everything.

use std::collections::HashSet;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

use foldhash::fast::RandomState;

use super::clocks::{Clocks, Subject};
use super::uncommitted::{Fact, Item, Uncommitted};
use super::written;
use crate::pg::lwlock::LwLock;
use crate::pg::snapshot::{self, Snapshot};
use crate::pg::wal::{self, Record};
use crate::validity::Position;

/// Reading more than this would keep callers waiting for too long.
const DISTANCE_LIMIT_BYTES: u64 = 256 << 20;

/// Starts as zeros, but for the lock.
#[repr(C)]
pub struct Replay {
    /// The clocks have every commit up to here. It is written under the lock, which is taken alone.
    read_up_to: AtomicU64,
    pub(super) state: LwLock<State>,
}

#[repr(C)]
pub(super) struct State {
    timeline: u32,
    /// Earlier transactions may have written what has not been read.
    first_followed: u64,
    uncommitted: Uncommitted,
}

impl Replay {
    /// Accounts for every commit that a snapshot taken now could see.
    #[inline]
    pub fn catch_up(&self, clocks: &Clocks) {
        let (end, timeline) = wal::being_replayed();
        if self.read_up_to.load(SeqCst) < end {
            self.read(clocks, end, timeline);
        }
    }

    fn read(&self, clocks: &Clocks, end: u64, timeline: u32) {
        let mut state = self.state.exclusive();
        let (start, next_id) = (self.read_up_to.load(SeqCst), Snapshot::next_id());
        if start >= end {
            return;
        }
        let is_read = state.timeline == timeline
            && end - start <= DISTANCE_LIMIT_BYTES
            && wal::read(start, end, timeline, |xid, end, record| {
                state.apply(clocks, snapshot::widen(xid, next_id), end, record, next_id)
            });
        if !is_read {
            state.timeline = timeline;
            state.start_over(next_id);
            clocks.advance(Subject::EVERYTHING, Position(end), next_id - 1);
        }
        self.read_up_to.store(end, SeqCst);
    }
}

fn subjects_of(items: &[Item]) -> impl Iterator<Item = Subject> {
    let noted: HashSet<_, RandomState> = items.iter().filter(|item| item.fact == Fact::Noted).collect();
    let subjects = move |&Item { database, storage, fact }| match fact {
        Fact::Key(key) => [Some(Subject::key(database, storage, key)), None],
        _ => {
            let is_noted = noted.contains(&Item { database, storage, fact: Fact::Noted });
            [Some(Subject::table(database, storage)), (!is_noted).then(|| Subject::unknown_rows(database, storage))]
        }
    };
    items.iter().flat_map(subjects).flatten()
}

impl State {
    fn start_over(&mut self, next_id: u64) {
        self.first_followed = next_id;
        self.uncommitted.clear();
    }

    fn apply(&mut self, clocks: &Clocks, xid: u64, end: u64, record: Record, next_id: u64) {
        let has_room = match record {
            Record::Write(database, storage) => {
                let item = Item { database, storage, fact: Fact::Written };
                self.uncommitted.contains(xid as u32, item) || self.uncommitted.add(xid as u32, item)
            }
            Record::Note(note) => written::read_note(note).all(|(database, storage, keys)| {
                let mut facts = keys.into_iter().map(Fact::Key).chain([Fact::Noted]);
                facts.all(|fact| self.uncommitted.add(xid as u32, Item { database, storage, fact }))
            }),
            Record::End { has_committed, subtransactions } => {
                let mut items = Vec::new();
                subtransactions
                    .iter()
                    .map(|id| u32::from(*id))
                    .chain([xid as u32])
                    .for_each(|id| self.uncommitted.take(id, &mut items));
                if has_committed {
                    let unread = (xid < self.first_followed).then_some(Subject::EVERYTHING);
                    subjects_of(&items).chain(unread).for_each(|subject| clocks.advance(subject, Position(end), xid));
                }
                true
            }
        };
        // This also drops the transactions that a crash of the primary has ended.
        if !has_room {
            self.start_over(next_id);
        }
    }
}
