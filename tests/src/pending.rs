//! A statement in progress on another thread.

use std::fmt::Debug;
use std::panic::resume_unwind;
use std::thread::{self, JoinHandle};

use crate::{Failure, Session, wait_until};

/// Work that has a connection to itself until it ends.
#[must_use]
pub struct Pending<T> {
    pid: i32,
    thread: JoinHandle<(Session, Result<T, Failure>)>,
}

impl<T: Debug + Send + 'static> Pending<T> {
    pub fn spawn(mut session: Session, work: impl FnOnce(&mut Session) -> Result<T, Failure> + Send + 'static) -> Self {
        Self {
            pid: session.pid(),
            thread: thread::spawn(move || {
                let result = work(&mut session);
                (session, result)
            }),
        }
    }

    pub fn pid(&self) -> i32 {
        self.pid
    }

    pub fn is_finished(&self) -> bool {
        self.thread.is_finished()
    }

    /// Waits until the backend sleeps on a lock or on another's computation.
    #[track_caller]
    pub fn wait_until_blocked(self, observer: &mut Session) -> Self {
        let is_blocked =
            format!("SELECT wait_event_type IN ('Lock', 'Extension') FROM pg_stat_activity WHERE pid = {}", self.pid);
        wait_until("a statement blocks", || self.is_finished() || observer.holds(&is_blocked));
        if self.is_finished() {
            panic!("a statement that should block gave {:?}", self.join().1);
        }
        self
    }

    /// Waits for the end, and hands the connection back.
    #[track_caller]
    pub fn join(self) -> (Session, Result<T, Failure>) {
        wait_until("a statement ends", || self.is_finished());
        self.thread.join().unwrap_or_else(|panic| resume_unwind(panic))
    }

    #[track_caller]
    pub fn finish(self) -> T {
        self.finish_and_reuse().1
    }

    #[track_caller]
    pub fn finish_and_reuse(self) -> (Session, T) {
        let (session, result) = self.join();
        (session, Failure::unwrap(result, "a concurrent statement"))
    }

    /// Waits for a failure with this SQLSTATE, or with one in this class.
    #[track_caller]
    pub fn fails(self, sqlstate: &str) -> Failure {
        Failure::expect(self.join().1, sqlstate, "a concurrent statement")
    }
}
