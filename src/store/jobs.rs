//! Handing a job to a background worker, and keeping to `max_workers`.

use super::Store;
use super::blob::{self, Blob};
use crate::config::{self, WORKER_LIMIT};
use crate::pg::{clock, process};

/// A worker that has not taken its job by now was never started.
const START_TIMEOUT_US: i64 = 10_000_000;

#[derive(Clone, Copy, Default)]
#[repr(C)]
struct Slot {
    /// Zero while the slot is free.
    ticket: u64,
    /// What the job is about, so that it is not posted twice.
    subject: u64,
    posted_at: i64,
    /// Zero until the worker has taken the job.
    pid: i32,
    job: Blob,
}

#[repr(C)]
pub(super) struct JobTable {
    last_ticket: u64,
    /// Until then, a supervisor is running or starting.
    supervised_until: i64,
    slots: [Slot; WORKER_LIMIT],
}

#[derive(Clone, Copy)]
pub struct Jobs(pub(super) &'static Store);

impl Jobs {
    /// Starts a supervisor unless one is running. `start` says whether the server had a slot for it.
    pub fn ensure_supervisor(&self, start: impl FnOnce() -> bool) {
        let now = clock::now_us();
        let is_needed =
            std::mem::replace(&mut self.0.shared.jobs.exclusive().supervised_until, now + START_TIMEOUT_US) < now;
        if is_needed && !start() {
            self.resign_supervision();
        }
    }

    /// For the supervisor: the workers to watch, or `None` once it may end.
    pub fn supervise(&self) -> Option<Vec<i32>> {
        let (mut jobs, now) = (self.0.shared.jobs.exclusive(), clock::now_us());
        let pids: Vec<i32> = jobs.slots.iter().filter(|slot| slot.pid != 0).map(|slot| slot.pid).collect();
        if !pids.is_empty() {
            jobs.supervised_until = now + START_TIMEOUT_US;
        }
        (jobs.supervised_until >= now).then_some(pids)
    }

    pub fn resign_supervision(&self) {
        self.0.shared.jobs.exclusive().supervised_until = 0;
    }

    /// Makes sure that a worker is on its way for `subject`. `start` gets a ticket for
    /// [`Self::take`] and says whether it started a worker. False if none can be had.
    pub fn post(&self, subject: u64, job: &[u8], start: impl FnOnce(u64) -> bool) -> bool {
        self.release_unstarted_jobs();
        let Some(mut space) = self.0.reserve(&blob::piece_sizes(job.len()).collect::<Vec<_>>(), f64::INFINITY) else {
            return false;
        };
        let job = Blob::write(self.0, &mut space, job);
        let ticket = {
            let jobs = &mut *self.0.shared.jobs.exclusive();
            let busy = || jobs.slots.iter().filter(|slot| slot.ticket != 0);
            if busy().any(|slot| slot.subject == subject && slot.pid == 0) {
                return true;
            }
            let has_room = busy().count() < config::max_workers();
            let Some(slot) = jobs.slots.iter_mut().find(|slot| has_room && slot.ticket == 0) else { return false };
            jobs.last_ticket += 1;
            *slot = Slot { ticket: jobs.last_ticket, subject, posted_at: clock::now_us(), pid: 0, job };
            slot.ticket
        };
        space.keep();
        let started = start(ticket);
        if !started {
            self.release_jobs(|slot| slot.ticket == ticket);
        }
        started
    }

    pub fn busy_workers(&self) -> usize {
        self.release_unstarted_jobs();
        self.0.shared.jobs.shared().slots.iter().filter(|slot| slot.ticket != 0).count()
    }

    fn release_unstarted_jobs(&self) {
        let now = clock::now_us();
        self.release_jobs(|slot| slot.pid == 0 && now - slot.posted_at > START_TIMEOUT_US);
    }

    /// The slot stays taken until this process ends.
    pub fn take(&self, ticket: u64) -> Option<Vec<u8>> {
        let job = {
            let mut jobs = self.0.shared.jobs.exclusive();
            let slot = jobs.slots.iter_mut().find(|slot| slot.ticket == ticket)?;
            slot.pid = process::pid();
            slot.job
        };
        // SAFETY: only this process releases a slot that has its pid.
        Some(unsafe { job.to_vec(self.0) })
    }

    pub(super) fn release_own(&self) {
        self.release_jobs(|slot| slot.pid == process::pid());
    }

    fn release_jobs(&self, is_over: impl Fn(&Slot) -> bool) {
        let mut jobs = self.0.shared.jobs.exclusive();
        let over = jobs.slots.iter_mut().filter(|slot| slot.ticket != 0 && is_over(slot));
        let released: Vec<Blob> = over.map(|slot| std::mem::take(slot).job).collect();
        drop(jobs);
        // SAFETY: no slot holds them any more.
        released.into_iter().for_each(|job| unsafe { job.free(self.0) });
    }

    #[cfg(any(test, feature = "test_hooks"))]
    pub(super) fn bytes(&self) -> usize {
        self.0.shared.jobs.shared().slots.iter().map(|slot| slot.job.footprint()).sum()
    }
}
