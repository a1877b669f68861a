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
            thread::scope(|scope| {
                // Dropping the sender ends the neighbour's loop, after a panic too.
                let (_sender, receiver) = mpsc::channel();
                scope.spawn(|| self.run_until_disconnected(receiver));
                contender(count)
            })
        })
    }

    /// The pace that it kept in each round, after the turns that warmed up.
    pub fn seconds_each(&self, pace: Pace) -> Vec<f64> {
        self.turns[self.turns.len() - pace.rounds..].iter().map(|turn| turn.seconds_each()).collect()
    }

    fn run_until_disconnected(&mut self, receiver: mpsc::Receiver<()>) {
        let start = Instant::now();
        for done in 1.. {
            self.session.run(&self.sql);
            let pause = (self.interval * done).saturating_sub(start.elapsed());
            if receiver.recv_timeout(pause) != Err(RecvTimeoutError::Timeout) {
                return self.turns.push(Turn { operations: done.into(), seconds: start.elapsed().as_secs_f64() });
            }
        }
    }
}
