//! Running out of memory or stack is an error for that statement, never the end of a connection or a restart.

use std::fs;

use stampede_tests::{Call, Cluster, Pending, Session, Shape, Status};

use crate::fixtures::*;
use crate::preloaded::*;
use crate::warm::upkeep::keep_warm;

const OUT_OF_MEMORY: &str = "53200";
const STACK_TOO_DEEP: &str = "54001";
const RAISE_EXCEPTION: &str = "P0001";

/// The size of each large thing. Caps are this far apart, so each copy of it is the one that fails under some cap.
const LARGE_BYTES: usize = 8 << 20;
/// Too little even to send the widest row of `many`.
const LEAST_ROOM_BYTES: usize = 512 << 10;
/// Recording a hit's messages may fail unseen, so a right answer does not show that a cap was high enough.
const FEWEST_CAPS: usize = 6;
const MOST_CAPS: usize = 40;

const HUGE_VALUE: &str = "SELECT v FROM huge";
const MANY_ROWS: &str = "SELECT v FROM many";

/// A value or an SQLSTATE.
type Outcome = Result<String, String>;

/// Sets a soft limit. The server's own account may do that without any privilege.
fn limit(db: &mut Session, pid: i32, resource: &str, value: &str) {
    db.run(&format!("COPY (SELECT WHERE false) TO PROGRAM 'prlimit --pid {pid} --{resource}={value}:'"));
}

fn address_space_bytes(pid: i32) -> usize {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).expect("read the backend's status");
    let (_, rest) = status.split_once("VmSize:").expect("a VmSize line");
    let kilobytes: Option<usize> = rest.split_whitespace().next().and_then(|n| n.parse().ok());
    kilobytes.expect("a size in kB") * 1024
}

/// Short enough to print.
fn abridged(outcome: &Outcome) -> Outcome {
    outcome.as_ref().map(|value| format!("{value:.60} ({} bytes)", value.len())).map_err(String::clone)
}

/// A statement whose memory grows with the data.
#[derive(Default)]
struct Case<'a> {
    /// Run by the connection before it is capped.
    setup: &'a str,
    /// Run by another connection, which is not capped.
    fill: &'a str,
    statement: &'a str,
    /// How often the statement is sent under each cap.
    runs: usize,
}

struct Server {
    db: Session,
    cluster: Cluster,
}

impl Server {
    fn start() -> Self {
        let builder = Cluster::builder()
            .preload()
            .setting("pg_stampede.max_memory", "256MB")
            .setting("log_min_error_statement", "panic")
            // Otherwise glibc keeps large blocks that were freed, and serves later ones from them despite the cap.
            .environment("MALLOC_MMAP_THRESHOLD_", "131072");
        let (cluster, mut db) = start_with(builder);
        db.run(&format!(
            "CREATE TABLE huge (v text);
             CREATE TABLE many (v text);
             ALTER TABLE huge ALTER v SET STORAGE EXTERNAL;
             ALTER TABLE many ALTER v SET STORAGE EXTERNAL;
             INSERT INTO huge VALUES (repeat('x', {LARGE_BYTES}));
             INSERT INTO many SELECT repeat(md5(n::text), 32) FROM generate_series(1, {LARGE_BYTES} * 7 / 8 / 1024) n;
             INSERT INTO many VALUES (repeat('x', {LARGE_BYTES} / 8));
             CREATE FUNCTION opaque() RETURNS int LANGUAGE plpgsql AS 'BEGIN RETURN 1; END'"
        ));
        Self { db, cluster }
    }

    /// A connection that has used the cache. Its stack has grown already, since under a cap that could be a segfault.
    fn connect(&self, setup: &str) -> Session {
        let mut session = self.cluster.connect();
        session.fails("SELECT repeat('[', 100000)::json", STACK_TOO_DEEP);
        session.call_correct(&sum());
        session.run(setup);
        session
    }

    /// Raises the cap until the case has had enough room twice in a row. Under each cap every run must give
    /// `expected` or run out of memory, and without the cap the same connection must then get `expected`.
    #[track_caller]
    fn sweep(&mut self, case: &Case, expected: &Outcome) {
        let name = format!("{:.150}", case.statement);
        let (mut has_run_out, mut successes_in_a_row) = (false, 0);
        for copies in 0..MOST_CAPS {
            let room = LEAST_ROOM_BYTES + copies * LARGE_BYTES;
            println!("{name}, with room for {} kB", room / 1024);
            self.db.run("SELECT cache_stop_warming('large'), cache_clear()");
            let session = self.connect(case.setup);
            if !case.fill.is_empty() {
                let mut filler = self.cluster.connect();
                assert_eq!(filler.answer(case.fill).status, Status::Miss, "{name}");
            }

            let pid = session.pid();
            limit(&mut self.db, pid, "as", &(address_space_bytes(pid) + room).to_string());
            // On another thread, since no timeout ends a backend that waits for an LWLock of its own.
            let (statement, runs) = (case.statement.to_owned(), case.runs);
            let run_all = move |session: &mut Session| Ok((0..runs).map(|_| outcome(session, &statement)).collect());
            let (mut session, outcomes): (_, Vec<_>) = Pending::spawn(session, run_all).finish_and_reuse();
            limit(&mut self.db, pid, "as", "unlimited");

            let ran_out = Err(OUT_OF_MEMORY.into());
            for got in &outcomes {
                assert!(got == expected || *got == ran_out, "{name} gave {:?}", abridged(got));
            }
            // A call that did without the cache has not reached the allocations that a higher cap lets it try.
            let was_bypassed = expected.is_ok() && session.holds("SELECT status = 'bypass' FROM cache_last_call()");
            let got = outcome(&mut session, case.statement);
            assert!(got == *expected, "without the cap, {name} gave {:?}", abridged(&got));
            let is_cached = expected.is_ok() && session.holds("SELECT status <> 'bypass' FROM cache_last_call()");
            self.db.call_correct(&sum());

            has_run_out |= outcomes.contains(&ran_out);
            let had_enough = !(outcomes.contains(&ran_out) || was_bypassed && is_cached);
            successes_in_a_row = if had_enough { successes_in_a_row + 1 } else { 0 };
            if successes_in_a_row >= 2 && (case.runs < 3 || copies + 1 >= FEWEST_CAPS) {
                assert!(has_run_out, "no cap was too low for {name}");
                return assert_store_is_sound(&mut self.db);
            }
        }
        panic!("no cap was high enough for {name}");
    }

    /// Sweeps a call of a small result, which must be `direct`'s. The second run may be a hit.
    #[track_caller]
    fn sweep_call(&mut self, setup: &str, arguments: &str, direct: &str) {
        let expected = self.connect(setup).direct(&Call::new("", direct));
        let statement = &format!("SELECT cache_get_or_compute('large', {arguments})");
        self.sweep(&Case { setup, statement, runs: 2, ..Case::default() }, &Ok(expected));
    }

    /// Each function's statement for a query, and its right answer.
    fn reads_of(&mut self, query: &str) -> [(String, Outcome); 3] {
        let call = Call::new("large", query);
        let json = |call: &Call| format!("SELECT cache_json({})", call.arguments());
        // Only the cache's own json has the same white space.
        [
            (json(&call), json(&call.ttl("0"))),
            (call.statement(), call.direct_statement()),
            (Shape::Rows("v text").statement(&call), query.into()),
        ]
        .map(|(statement, direct)| (statement, Ok(self.db.value(&direct))))
    }
}

fn sweep_misses(query: &str) {
    let mut server = Server::start();
    for (statement, expected) in &server.reads_of(query) {
        server.sweep(&Case { statement, runs: 1, ..Case::default() }, expected);
    }
}

/// The second hit records the client's messages, and the third replays them.
fn sweep_hits(query: &str) {
    let mut server = Server::start();
    let fill = &Call::new("large", query).refresh_statement();
    for (statement, expected) in &server.reads_of(query) {
        server.sweep(&Case { fill, statement, runs: 3, ..Case::default() }, expected);
    }
}

#[test]
fn a_miss_of_many_rows() {
    sweep_misses(MANY_ROWS);
}

#[test]
fn a_miss_of_one_huge_value() {
    sweep_misses(HUGE_VALUE);
}

#[test]
fn hits_of_many_rows() {
    sweep_hits(MANY_ROWS);
}

#[test]
fn hits_of_one_huge_value() {
    sweep_hits(HUGE_VALUE);
}

#[test]
fn a_large_hinted_result() {
    let mut server = Server::start();
    for query in [MANY_ROWS, HUGE_VALUE] {
        let expected = Ok(server.db.value(query));
        server.sweep(&Case { statement: &hinted(query), runs: 4, ..Case::default() }, &expected);
    }
}

#[test]
fn a_large_result_under_auto_ttl() {
    let mut server = Server::start();
    for statement in [MANY_ROWS, HUGE_VALUE] {
        let expected = Ok(server.db.value(statement));
        server.sweep(&Case { setup: CACHE_EVERYTHING, statement, runs: 5, ..Case::default() }, &expected);
    }
}

#[test]
fn a_huge_parameter() {
    let arguments = "'SELECT length($1::text)', 3600, params => (TABLE huge)";
    Server::start().sweep_call("", arguments, "SELECT length(v) FROM huge");
}

#[test]
fn a_huge_scope() {
    let arguments = "'SELECT opaque()', 3600, scope => (TABLE huge)";
    Server::start().sweep_call("", arguments, "SELECT opaque()");
}

#[test]
fn a_huge_query_text() {
    let arguments = "(SELECT 'SELECT length(''' || v || ''')' FROM huge), 3600";
    Server::start().sweep_call("", arguments, "SELECT length(v) FROM huge");
}

#[test]
fn a_huge_setting() {
    let mut server = Server::start();
    let setup = "SELECT FROM huge, set_config('app.token', v, false)";
    server.db.run(
        "CREATE FUNCTION token_length() RETURNS int LANGUAGE plpgsql AS
             $$ BEGIN RETURN length(current_setting('app.token')); END $$",
    );
    for query in ["SELECT length(current_setting('app.token'))", "SELECT token_length()"] {
        server.sweep_call(setup, &format!("$${query}$$, 3600"), query);
    }
}

#[test]
fn a_huge_array_of_tags() {
    let mut server = Server::start();
    // Each of the short tags takes eight bytes.
    for tags in ["ARRAY(TABLE huge)".into(), format!("array_fill('tag'::text, ARRAY[{LARGE_BYTES} / 8])")] {
        let statement = &sum().with(&format!("tags => {tags}")).statement();
        server.sweep(&Case { statement, runs: 1, ..Case::default() }, &Err(PROGRAM_LIMIT_EXCEEDED.into()));
    }
}

#[test]
fn a_huge_error_message() {
    let mut server = Server::start();
    server.db.run("CREATE FUNCTION fail() RETURNS int LANGUAGE plpgsql AS $$ BEGIN RAISE '%', (TABLE huge); END $$");
    let call = Call::new("large", "SELECT fail()");
    for statement in &[call.statement(), hinted(&call.query)] {
        // This keeps the message out of the server's log.
        let case = Case { setup: "SET log_min_messages = log", statement, runs: 1, ..Case::default() };
        server.sweep(&case, &Err(RAISE_EXCEPTION.into()));
    }
}

fn call_with_huge_parameter() -> Call {
    Call::new("large", "SELECT length($1::text)").with("params => (TABLE huge)")
}

/// Whatever was handed to the workers must be the whole parameter.
fn assert_parameter_arrived(server: &mut Server) {
    let answer = server.db.call(&call_with_huge_parameter());
    assert_eq!(answer.value, format!(r#"[{{"length": {LARGE_BYTES}}}]"#));
}

#[test]
fn a_background_refresh_with_a_huge_parameter() {
    let mut server = Server::start();
    let statement = &call_with_huge_parameter().with("background => true").refresh_statement();
    server.sweep(&Case { statement, runs: 1, ..Case::default() }, &Ok("t".into()));
    assert_parameter_arrived(&mut server);
}

#[test]
fn keeping_warm_with_a_huge_parameter() {
    let mut server = Server::start();
    let statement = &keep_warm(&call_with_huge_parameter());
    server.sweep(&Case { statement, runs: 1, ..Case::default() }, &Ok(String::new()));
    assert_parameter_arrived(&mut server);
}

#[test]
fn a_huge_hinted_statement() {
    let statement = &hinted(&format!("SELECT length('{}')", "x".repeat(LARGE_BYTES)));
    Server::start().sweep(&Case { statement, runs: 2, ..Case::default() }, &Ok(LARGE_BYTES.to_string()));
}

#[test]
fn inheritance_too_deep_for_recursion_gives_the_direct_answer_or_the_servers_error() {
    // At this depth, 64 bytes for each level fill the stack.
    const STACK_BYTES: usize = 256 << 10;
    const DEPTH: usize = STACK_BYTES / 64;

    let (cluster, mut db) = start_with(Cluster::builder().preload().setting("max_locks_per_transaction", "256"));
    db.run(&format!(
        "CREATE TABLE level_0 (v int);
         DO $$ BEGIN
             FOR n IN 1..{DEPTH} LOOP EXECUTE format('CREATE TABLE level_%s () INHERITS (level_%s)', n, n - 1); END LOOP;
         END $$"
    ));
    let mut reader = connect_after(&cluster, "postgres", "SET max_stack_depth = '100kB'");
    limit(&mut db, reader.pid(), "stack", &STACK_BYTES.to_string());
    reader.fill_correct(&exact(&sum()));

    for table in ["level_0".into(), format!("level_{DEPTH}")] {
        let call = exact(&Call::new("deep", &format!("SELECT sum(v) FROM {table}")));
        let hinted = format!("{} /* cache: ttl=1h invalidate_on_write */", call.query);
        for (cached, direct) in [(call.statement(), call.direct_statement()), (hinted, call.query)] {
            reader.run(&format!("INSERT INTO level_{DEPTH} VALUES (1)"));
            let allowed = [Ok(reader.value(&direct)), Err(STACK_TOO_DEEP.into())];
            for _ in 0..2 {
                let got = outcome(&mut reader, &cached);
                assert!(allowed.contains(&got), "{cached} gave {got:?}");
            }
        }
    }
    db.call_correct(&sum());
}
