//! What the preloaded library costs statements that do not read through it.
//!
//! The cost is far below the noise between seconds, and below the difference between two servers. So
//! turns last a millisecond, and the servers are restarted for each round with their parts exchanged.

use std::time::Instant;

use postgres::Statement;
use stampede_tests::Session;

use super::overhead::BASELINE;
use crate::figures::{Row, Unit, median};
use crate::keys::MANY;
use crate::pgbench::Protocol;
use crate::rounds::{Pace, Turn};
use crate::server::{Server, cpu_seconds_of};

const LOOKUP: &str = "SELECT name FROM items WHERE id = $1";
const TURN_STATEMENTS: u64 = 20;

struct Reader {
    session: Session,
    prepared: Option<Statement>,
    done: u64,
}

impl Reader {
    fn new(server: &mut Server, libraries: &str, protocol: Protocol) -> Self {
        server.cluster.write_setting("shared_preload_libraries", libraries);
        server.cluster.restart();
        let mut session = server.connect();
        session.run("SELECT count(name) FROM items");
        let prepared = matches!(protocol, Protocol::Prepared).then(|| session.client.prepare(LOOKUP).expect("prepare"));
        Self { session, prepared, done: 0 }
    }

    fn look_up(&mut self) {
        self.done += 1;
        let id = (1 + self.done * 7919 % MANY) as i32;
        match &self.prepared {
            Some(statement) => _ = self.session.client.query_one(statement, &[&id]).expect("a row"),
            None => self.session.run(&LOOKUP.replace("$1", &id.to_string())),
        }
    }

    fn take_turn(&mut self) -> f64 {
        Turn::time(TURN_STATEMENTS, || (0..TURN_STATEMENTS).for_each(|_| self.look_up())).seconds_each()
    }

    fn cpu_seconds(&self) -> f64 {
        cpu_seconds_of(&self.session.pid().to_string())
    }
}

/// For each reader, a statement's round trip and its processor time in the server.
fn duel(mut readers: [Reader; 2], seconds: f64) -> [[f64; 2]; 2] {
    readers.iter_mut().for_each(|reader| _ = reader.take_turn());
    let (before, start) = (readers.each_ref().map(Reader::cpu_seconds), Instant::now());
    let mut turns = [Vec::new(), Vec::new()];
    while start.elapsed().as_secs_f64() < seconds {
        readers.iter_mut().zip(&mut turns).for_each(|(reader, turns)| turns.push(reader.take_turn()));
    }
    let statements = (turns[0].len() as u64 * TURN_STATEMENTS) as f64;
    [0, 1].map(|side| [median(&turns[side]), (readers[side].cpu_seconds() - before[side]) / statements])
}

pub fn readers(pace: Pace, protocol: Protocol) -> Vec<Row> {
    let mut servers = [(); 2].map(|()| Server::start().with_items(MANY));
    let mut libraries = ["pg_stampede", ""];
    let rounds = pace.with_more_rounds().repeat(|| {
        libraries.reverse();
        let mut sides =
            duel([0, 1].map(|side| Reader::new(&mut servers[side], libraries[side], protocol)), pace.seconds);
        if libraries[0].is_empty() {
            sides.reverse();
        }
        sides
    });
    let row = |what, measure: usize| {
        let [ours, bare] = [0, 1].map(|side| rounds.iter().map(|round| round[side][measure]).collect::<Vec<_>>());
        Row::new(what, Unit::Seconds, &ours).against(BASELINE, &bare).at_least(0.99)
    };
    vec![row("a round trip", 0), row("server CPU for each", 1)]
}
