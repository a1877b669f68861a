//! How well the cache uses its memory, and what it keeps when that runs out.

use stampede_tests::Session;

use crate::figures::{Row, Unit};
use crate::keys::{FEW, Keys, MANY, PLAIN_CALL, SMALL_QUERY};
use crate::rounds::Pace;
use crate::server::Server;

const DEFAULT_MEMORY_MB: u32 = 32;
const TIGHT_MEMORY_MB: u32 = 4;
const MEGABYTE: f64 = (1 << 20) as f64;

const PADDED_QUERY: &str = "SELECT # AS id, repeat('x', 2000) AS padding";
const PADDING_BYTES: f64 = 2000.0;

pub fn overhead_of_an_entry(_: Pace) -> Vec<Row> {
    const STEP: u64 = 250;
    // More than could fit, even with no overhead beyond 100 bytes.
    const ENOUGH: u64 = 2 * MANY;
    let server = Server::with_memory(DEFAULT_MEMORY_MB).with_items(ENOUGH);
    let keys = Keys::create(&server, "small", ENOUGH, &[SMALL_QUERY]);
    let mut session = server.connect();
    let (mut read, mut fitted) = (0, 0);
    while session.holds("SELECT evictions = 0 FROM cache_stats") {
        assert!(read < ENOUGH, "the cache never filled");
        keys.fill(&mut session, read + 1..=read + STEP);
        read += STEP;
        fitted = fitted.max(session.integer("SELECT entries FROM cache_stats"));
    }
    let payload: f64 = session.parsed(&format!(
        "SELECT avg(octet_length(key) + octet_length(query) + pg_column_size({PLAIN_CALL}))
         FROM small WHERE number <= {fitted} AND number % 100 = 0"
    ));
    let each = f64::from(DEFAULT_MEMORY_MB) * MEGABYTE / fitted as f64;
    vec![
        Row::new("overhead of an entry", Unit::Bytes, &[each - payload]).at_most(400.0),
        Row::new("its key, query and value", Unit::Bytes, &[payload]),
        Row::new("entries in 32MB", Unit::Count, &[fitted as f64]),
    ]
}

pub fn after_churn(pace: Pace) -> Vec<Row> {
    // Sizes are uniform in their logarithm, with a mean of 26 kB.
    const QUERY: &str = "SELECT repeat('x', (100 * 2000 ^ ((hashint4(#) & 1023) / 1023.0::float8))::int) AS padding";
    const BEFORE_SAMPLING: u64 = 12 * FEW;
    const BETWEEN_SAMPLES: u64 = 2 * FEW;
    let server = Server::with_memory(DEFAULT_MEMORY_MB);
    let keys = Keys::create(&server, "mixed", BEFORE_SAMPLING + pace.rounds as u64 * BETWEEN_SAMPLES, &[QUERY]);
    let mut session = server.connect();
    let mut read = BEFORE_SAMPLING;
    keys.fill(&mut session, 1..=read);
    let shares = pace.repeat(|| {
        keys.fill(&mut session, read + 1..=read + BETWEEN_SAMPLES);
        read += BETWEEN_SAMPLES;
        session.parsed::<f64>("SELECT sum(bytes) FROM cache_entries") / (f64::from(DEFAULT_MEMORY_MB) * MEGABYTE)
    });
    vec![Row::new("`max_memory` in live entries", Unit::Share, &shares).at_least(0.75)]
}

pub fn of_a_backend(_: Pace) -> Vec<Row> {
    let server = Server::with_memory(DEFAULT_MEMORY_MB).with_items(MANY);
    let keys = Keys::create(&server, "small", MANY, &[SMALL_QUERY]);
    let mut session = server.connect();
    let [first, half, whole] = [1..=1, 2..=MANY / 2, MANY / 2 + 1..=MANY].map(|numbers| {
        // Each is read twice, since a backend may remember more about a hit than about a miss.
        keys.calling(&format!("{PLAIN_CALL} = {PLAIN_CALL}")).fill(&mut session, numbers);
        session.private_memory_kb() as f64 * 1024.0
    });
    vec![
        Row::new("after one query", Unit::Bytes, &[first]),
        Row::new("after 100,000", Unit::Bytes, &[whole]),
        Row::new("growth over the last 50,000", Unit::Bytes, &[whole - half]).at_most(1e6),
    ]
}

pub fn flood(_: Pace) -> Vec<Row> {
    let server = Server::with_memory(TIGHT_MEMORY_MB);
    let mut session = server.connect();
    let slow_query = format!("{PADDED_QUERY}, count(*) FROM generate_series(1, 100000)");
    Keys::create(&server, "valued", 100, &[&slow_query]).filled(&mut session);
    vec![survivors("expensive entries kept", &server, &mut session, 10.0)]
}

pub fn scan(_: Pace) -> Vec<Row> {
    const HOT_KEYS: u64 = 200;
    let server = Server::with_memory(TIGHT_MEMORY_MB);
    let mut session = server.connect();
    Keys::create(&server, "valued", HOT_KEYS, &[PADDED_QUERY]).run_laps(&mut session, 10 * HOT_KEYS);
    vec![survivors("hot keys kept", &server, &mut session, 10.0)]
}

/// The share of the present entries that outlasts cheap ones, read once each, of this many times `max_memory`.
fn survivors(what: &str, server: &Server, session: &mut Session, times_memory: f64) -> Row {
    const COUNT_VALUED: &str = "SELECT count(*) FROM cache_entries WHERE key LIKE 'valued:%'";
    let before: f64 = session.parsed(COUNT_VALUED);
    let count = times_memory * f64::from(TIGHT_MEMORY_MB) * MEGABYTE / PADDING_BYTES;
    Keys::create(server, "cold", count as u64, &[PADDED_QUERY]).filled(session);
    assert!(session.holds("SELECT evictions > 0 FROM cache_stats"), "nothing was evicted");
    Row::new(what, Unit::Share, &[session.parsed::<f64>(COUNT_VALUED) / before]).at_least(0.95)
}
