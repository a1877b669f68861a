//! Calls made inside the server, over a table of keys and queries computed beforehand.

use std::ops::RangeInclusive;

use stampede_tests::{Session, quote};

use crate::rounds::{Contender, Turn, show_progress};
use crate::server::Server;

pub const FEW: u64 = 1_000;
pub const MANY: u64 = 100_000;

/// In a query, `#` stands for the number of its key.
pub const SMALL_QUERY: &str = "SELECT id, name FROM items WHERE id = #";
pub const PLAIN_CALL: &str = "cache_get_or_compute(key, query, '1 hour')";

/// A table with the columns `number`, `key` and `query`. Its keys are `name:1`, `name:2` and so on.
#[derive(Clone)]
pub struct Keys {
    name: &'static str,
    count: u64,
    call: String,
}

impl Keys {
    /// The keys take the `queries` in turn.
    pub fn create(server: &Server, name: &'static str, count: u64, queries: &[&str]) -> Self {
        let quoted: Vec<_> = queries.iter().map(|query| quote(query)).collect();
        let (list, choices) = (quoted.join(", "), queries.len());
        let mut session = server.connect();
        session.run(&format!(
            "CREATE TABLE {name} AS
             SELECT number, '{name}:' || number AS key,
                    replace((ARRAY[{list}])[1 + number % {choices}], '#', number::text) AS query
             FROM generate_series(1, {count}) AS number;
             CREATE INDEX ON {name} (number);
             GRANT SELECT ON {name} TO PUBLIC"
        ));
        session.run(&format!("VACUUM ANALYZE {name}"));
        Self { name, count, call: PLAIN_CALL.into() }
    }

    /// One key, already cached, in every row.
    pub fn hot(server: &Server) -> Self {
        let keys = Self::create(server, "hot", FEW, &[&SMALL_QUERY.replace('#', "1")]);
        let mut session = server.connect();
        session.run("UPDATE hot SET key = 'hot:1'");
        session.run("VACUUM FULL hot");
        keys.filled(&mut session)
    }

    /// The same keys with another expression over the table's columns.
    pub fn calling(&self, call: &str) -> Self {
        Self { call: call.into(), ..self.clone() }
    }

    pub fn read(&self, session: &mut Session, numbers: RangeInclusive<u64>) {
        let (Self { name, call, .. }, first, last) = (self, numbers.start(), numbers.end());
        session.run(&format!("SELECT count({call}) FROM {name} WHERE number BETWEEN {first} AND {last}"));
    }

    /// Reads these keys in transactions of a modest size.
    pub fn fill(&self, session: &mut Session, numbers: RangeInclusive<u64>) {
        for first in numbers.clone().step_by(FEW as usize) {
            let last = (first + FEW - 1).min(*numbers.end());
            self.read(session, first..=last);
            if last.is_multiple_of(20 * FEW) {
                show_progress();
            }
        }
    }

    pub fn filled(self, session: &mut Session) -> Self {
        self.fill(session, 1..=self.count);
        self
    }

    /// Reads all the keys in turn, as often as it takes to make `calls` calls, in one statement.
    pub fn run_laps(&self, session: &mut Session, calls: u64) -> Turn {
        let (Self { name, call, .. }, laps) = (self, calls.div_ceil(self.count));
        // The lateral reference keeps the planner from putting the laps inside, and so repeating each key.
        let sql = format!(
            "SELECT count({call})
             FROM generate_series(1, {laps}) AS lap, LATERAL (SELECT * FROM {name} WHERE lap > 0 OFFSET 0) AS keys"
        );
        Turn::time(laps * self.count, || session.run(&sql))
    }

    pub fn laps(&self, mut session: Session) -> Contender<'static> {
        let keys = self.clone();
        Box::new(move |calls| keys.run_laps(&mut session, calls))
    }

    /// Laps over keys that are filled first, and must be hits from then on.
    pub fn hits(&self, server: &Server, mut session: Session) -> Contender<'static> {
        self.fill(&mut session, 1..=self.count);
        server.all_hits(self.laps(session))
    }
}
