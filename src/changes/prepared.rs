//! Prepared transactions. `COMMIT PREPARED` tells extensions nothing, so readers ask what has become of them.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

use super::clocks::Subject;
use crate::pg::commit::{self, Fate};
use crate::pg::lwlock::LwLock;
use crate::pg::{preload, process};

/// A transaction with more subjects than this counts as writing to everything.
pub const SUBJECT_LIMIT: usize = 62;

#[derive(Clone, Copy)]
#[repr(C)]
pub struct Transaction {
    xid: u64,
    subject_count: usize,
    subjects: [Subject; SUBJECT_LIMIT],
}

/// Starts as zeros.
#[repr(C)]
pub struct Prepared {
    /// How many places of the list are in use. It is written under the list's lock, which is taken alone.
    count: AtomicUsize,
    list: LwLock<&'static mut [Transaction]>,
}

/// A transaction is listed from just before it is prepared until it has ended.
pub fn capacity() -> usize {
    commit::prepared_limit() + process::backend_limit()
}

impl Prepared {
    pub fn new(room: &'static mut [Transaction]) -> Self {
        Self { count: AtomicUsize::new(0), list: LwLock::new(preload::new_tranche(c"pg_stampede prepared"), room) }
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.count.load(SeqCst) == 0
    }

    pub fn add(&self, xid: u64, subjects: &[Subject]) {
        let subjects = if subjects.len() > SUBJECT_LIMIT { &[Subject::EVERYTHING] } else { subjects };
        let mut added = Transaction { xid, subject_count: subjects.len(), subjects: [Subject::EVERYTHING; _] };
        added.subjects[..subjects.len()].copy_from_slice(subjects);
        let mut list = self.list.exclusive();
        let count = self.count.load(SeqCst);
        if list[..count].iter().all(|listed| listed.xid != xid) {
            *list.get_mut(count).expect("too many prepared transactions to track") = added;
            self.count.store(count + 1, SeqCst);
        }
    }

    /// Takes those that have ended off the list, after showing `on_commit` the subjects of each that committed.
    #[cold]
    pub fn collect(&self, on_commit: impl Fn(u64, &[Subject])) {
        let xids: Vec<u64> = self.list.shared()[..self.count.load(SeqCst)].iter().map(|listed| listed.xid).collect();
        for (xid, fate) in
            xids.into_iter().map(|xid| (xid, commit::fate(xid))).filter(|(_, fate)| *fate != Fate::Running)
        {
            let mut list = self.list.exclusive();
            let count = self.count.load(SeqCst);
            let Some(place) = list[..count].iter().position(|listed| listed.xid == xid) else { continue };
            if fate == Fate::Committed {
                on_commit(xid, &list[place].subjects[..list[place].subject_count]);
            }
            list[place] = list[count - 1];
            self.count.store(count - 1, SeqCst);
        }
    }
}
