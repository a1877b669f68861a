//! Contenders take turns, so that a change in the machine's speed reaches them all alike.

use std::time::Instant;

/// What a contender did in one turn.
#[derive(Clone, Copy)]
pub struct Turn {
    pub operations: u64,
    pub seconds: f64,
}

impl Turn {
    pub fn time(operations: u64, work: impl FnOnce()) -> Self {
        let start = Instant::now();
        work();
        Self { operations, seconds: start.elapsed().as_secs_f64() }
    }

    pub fn seconds_each(self) -> f64 {
        self.seconds / self.operations as f64
    }
}

/// Does at least the given number of operations.
pub type Contender<'a> = Box<dyn FnMut(u64) -> Turn + 'a>;

#[derive(Clone, Copy)]
pub struct Pace {
    pub rounds: usize,
    /// The length of a turn.
    pub seconds: f64,
}

impl Pace {
    pub const FULL: Self = Self { rounds: 5, seconds: 1.0 };
    pub const QUICK: Self = Self { rounds: 3, seconds: 0.2 };

    /// For differences about as small as the noise.
    pub fn with_more_rounds(self) -> Self {
        Self { rounds: 3 * self.rounds, ..self }
    }

    /// For work that starts no program and opens no connection, and so settles at once.
    pub fn with_short_turns(self) -> Self {
        Self { seconds: self.seconds / 2.0, ..self }
    }

    /// Each contender's seconds per operation, round by round.
    pub fn race<const N: usize>(self, mut contenders: [Contender; N]) -> [Vec<f64>; N] {
        let counts = contenders.each_mut().map(|contender| (self.seconds / self.warm_up(contender)).ceil() as u64);
        let mut samples = [const { Vec::new() }; N];
        for round in 0..self.rounds {
            for index in (0..N).map(|place| (round + place) % N) {
                samples[index].push(contenders[index](counts[index]).seconds_each());
            }
            show_progress();
        }
        samples
    }

    /// Runs ever longer turns, and estimates the seconds per operation from the last.
    pub fn warm_up(self, contender: &mut Contender) -> f64 {
        const LARGEST_STEP: f64 = 50.0;
        let enough = self.seconds / 4.0;
        // The first turn pays for cold caches, and says nothing of the later ones.
        let mut count = contender(1).operations;
        loop {
            let turn = contender(count);
            if turn.seconds >= enough {
                return turn.seconds_each();
            }
            count = (turn.operations as f64 * (1.5 * enough / turn.seconds).min(LARGEST_STEP)).ceil() as u64;
        }
    }

    /// For measurements that set their own length.
    pub fn repeat<T>(self, mut measure: impl FnMut() -> T) -> Vec<T> {
        (0..self.rounds).map(|_| measure()).inspect(|_| show_progress()).collect()
    }
}

pub fn show_progress() {
    eprint!(".");
}
