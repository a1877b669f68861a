//! Set-up for the subjects that need the library preloaded.

use stampede_tests::{Answer, Call, Cluster, Session, Status};

use crate::fixtures::*;

pub const HINT: &str = "/* cache: ttl=1h */";
pub const PLAIN_SUM: &str = "SELECT sum(v) FROM t";

/// With these, how long a statement takes plays no part.
pub const CACHE_EVERYTHING: &str = "SET pg_stampede.auto_ttl = '1h'; SET pg_stampede.auto_min_duration = 0";

pub fn start_preloaded() -> (Cluster, Session) {
    start_with(Cluster::builder().preload())
}

pub fn exact(call: &Call) -> Call {
    call.with("invalidate_on_write => true")
}

/// The same call, for which any entry has already expired.
pub fn overdue(call: &Call) -> Call {
    call.ttl("0.000001")
}

/// Makes a new schema with a table `t` the session's only one, and runs `setup` in it.
/// Returns the statement by which other connections enter it.
pub fn enter_new_schema(db: &mut Session, number: usize, setup: &str) -> String {
    let enter = format!("SET search_path = case_{number}");
    db.run(&format!(
        "CREATE SCHEMA case_{number};
         GRANT USAGE ON SCHEMA case_{number} TO PUBLIC;
         ALTER DEFAULT PRIVILEGES IN SCHEMA case_{number} GRANT SELECT ON TABLES TO PUBLIC;
         {enter}; {CREATE_T}; {setup}"
    ));
    enter
}

pub fn hinted(query: &str) -> String {
    format!("{query} {HINT}")
}

/// Statements that may go through the cache without calling it.
pub trait Plain {
    /// The status is `Bypass` for a statement that ran by itself, whether or not it said so.
    fn serve(&mut self, statement: &str) -> Answer;

    #[track_caller]
    fn expect_plain(&mut self, statement: &str, status: Status) -> String {
        let answer = self.serve(statement);
        assert_eq!(answer.status, status, "{statement}\ngave {answer:?}");
        answer.value
    }

    #[track_caller]
    fn fill_plain(&mut self, statement: &str) -> String {
        let value = self.expect_plain(statement, Status::Miss);
        assert_eq!(self.expect_plain(statement, Status::Hit), value, "{statement}");
        value
    }

    /// Under `auto_ttl`, a statement's first run is only noted.
    #[track_caller]
    fn fill_unasked(&mut self, statement: &str) -> String {
        let value = self.expect_plain(statement, Status::Bypass);
        assert_eq!(self.fill_plain(statement), value, "{statement}");
        value
    }

    /// Runs it often enough for a hit, were it cached, and returns each run's value.
    #[track_caller]
    fn expect_uncached(&mut self, statement: &str) -> [String; 3] {
        [(); 3].map(|()| self.expect_plain(statement, Status::Bypass))
    }
}

impl Plain for Session {
    #[track_caller]
    fn serve(&mut self, statement: &str) -> Answer {
        // Otherwise the status might be an earlier statement's.
        self.run(&Call::new("reset", "SELECT 1").ttl("0").statement());
        self.answer(statement)
    }
}
