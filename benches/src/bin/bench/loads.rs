//! Load from single connections.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

use stampede_tests::Session;

use crate::rounds::{Contender, Pace, Turn};

/// An operation is one call of `step`, which is told how many came before it.
pub fn steps<'a>(mut step: impl FnMut(u64) + 'a) -> Contender<'a> {
    let mut done = 0;
    Box::new(move |count| {
        let turn = Turn::time(count, || (done..done + count).for_each(&mut step));
        done += count;
        turn
    })
}

pub fn repeated(mut session: Session, sql: String) -> Contender<'static> {
    steps(move |_| session.run(&sql))
}

/// A step that [`beside`] repeats on a fixed schedule. A late step is followed by the next at once.
pub struct Chore<'a> {
    interval: Duration,
    step: Box<dyn FnMut() + Send + 'a>,
}

impl<'a> Chore<'a> {
    pub fn every(interval: Duration, step: impl FnMut() + Send + 'a) -> Self {
        Self { interval, step: Box::new(step) }
    }

    fn run_until_disconnected(mut self, receiver: mpsc::Receiver<()>) {
        let start = Instant::now();
        for done in 1.. {
            (self.step)();
            let pause = (self.interval * done).saturating_sub(start.elapsed());
            if receiver.recv_timeout(pause) != Err(RecvTimeoutError::Timeout) {
                return;
            }
        }
    }
}

/// Runs each chore on a thread of its own for as long as `work` takes.
pub fn beside<'a, T>(chores: impl IntoIterator<Item = Chore<'a>>, work: impl FnOnce() -> T) -> T {
    thread::scope(|scope| {
        let start = |chore: Chore<'a>| {
            let (sender, receiver) = mpsc::channel();
            scope.spawn(|| chore.run_until_disconnected(receiver));
            sender
        };
        // Dropping the senders ends the chores, after a panic too.
        let _senders: Vec<_> = chores.into_iter().map(start).collect();
        work()
    })
}

/// A connection that runs one statement over and over while another is measured.
pub struct Neighbour {
    session: Session,
    sql: String,
    interval: Duration,
    turns: Vec<Turn>,
}

impl Neighbour {
    pub fn new(session: Session, sql: &str, interval: Duration) -> Self {
        Self { session, sql: sql.into(), interval, turns: Vec::new() }
    }

    pub fn beside<'a>(&'a mut self, mut contender: Contender<'a>) -> Contender<'a> {
        Box::new(move |count| {
            let (start, mut operations) = (Instant::now(), 0);
            let chore = Chore::every(self.interval, || {
                self.session.run(&self.sql);
                operations += 1;
            });
            let turn = beside([chore], || contender(count));
            self.turns.push(Turn { operations, seconds: start.elapsed().as_secs_f64() });
            turn
        })
    }

    /// The pace that it kept in each round, after the turns that warmed up.
    pub fn seconds_each(&self, pace: Pace) -> Vec<f64> {
        self.turns[self.turns.len() - pace.rounds..].iter().map(|turn| turn.seconds_each()).collect()
    }
}
