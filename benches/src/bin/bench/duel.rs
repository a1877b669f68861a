//! Two connections take turns of about a millisecond, which resolves differences far below the noise between seconds.

use std::time::Instant;

use stampede_tests::Session;

use crate::figures::{Row, Unit, median};
use crate::rounds::Turn;
use crate::server::cpu_seconds_of;

/// The length of a turn, for statements about as quick as a lookup by primary key.
pub const QUICK_STATEMENTS: u64 = 20;

/// Sends one statement, and is told how many came before it.
pub type Step = Box<dyn FnMut(&mut Session, u64)>;

/// What one statement cost, in seconds.
#[derive(Clone, Copy)]
pub struct Cost {
    round_trip: f64,
    backend_cpu: f64,
}

pub struct Side {
    session: Session,
    step: Step,
    turn_statements: u64,
    done: u64,
}

impl Side {
    pub fn new(session: Session, turn_statements: u64, step: Step) -> Self {
        Self { session, step, turn_statements, done: 0 }
    }

    fn take_turn(&mut self) -> f64 {
        let numbers = self.done..self.done + self.turn_statements;
        self.done = numbers.end;
        let work = || numbers.for_each(|number| (self.step)(&mut self.session, number));
        Turn::time(self.turn_statements, work).seconds_each()
    }

    fn cpu_seconds(&self) -> f64 {
        cpu_seconds_of(&self.session.pid().to_string())
    }
}

pub fn duel(mut sides: [Side; 2], seconds: f64) -> [Cost; 2] {
    sides.iter_mut().for_each(|side| _ = side.take_turn());
    let (before, start) = (sides.each_ref().map(Side::cpu_seconds), Instant::now());
    let mut turns = [Vec::new(), Vec::new()];
    while start.elapsed().as_secs_f64() < seconds {
        sides.iter_mut().zip(&mut turns).for_each(|(side, turns)| turns.push(side.take_turn()));
    }
    [0, 1].map(|index| {
        let statements = turns[index].len() as u64 * sides[index].turn_statements;
        let backend_cpu = (sides[index].cpu_seconds() - before[index]) / statements as f64;
        Cost { round_trip: median(&turns[index]), backend_cpu }
    })
}

/// Compares the first side of each round with the second, by round trip and by processor time.
pub fn rows(rounds: &[[Cost; 2]], baseline: &str, goal: f64) -> Vec<Row> {
    let row = |what, measure: fn(Cost) -> f64| {
        let [ours, theirs] = [0, 1].map(|side| rounds.iter().map(|round| measure(round[side])).collect::<Vec<_>>());
        Row::new(what, Unit::Seconds, &ours).against(baseline, &theirs).at_least(goal)
    };
    vec![row("a round trip", |cost| cost.round_trip), row("server CPU for each", |cost| cost.backend_cpu)]
}
