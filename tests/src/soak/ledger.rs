//! The connections that write and read the tracked tables, on the primary and on a standby.

use std::thread::sleep;
use std::time::Duration;

use postgres::types::Type;
use rand::Rng;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;

use super::changes::apply;
use super::connection::Connection;
use super::{Run, count};
use crate::SUPERUSER;

const WRITE_PAUSE: Duration = Duration::from_millis(30);
const MOST_CALLS_PER_STATEMENT: i32 = 40;

#[derive(Clone, Copy)]
pub struct Reader {
    name: &'static str,
    is_on_standby: bool,
    is_repeatable: bool,
}

pub const READERS: [Reader; 4] = [
    Reader { name: "primary", is_on_standby: false, is_repeatable: false },
    Reader { name: "primary, repeatable", is_on_standby: false, is_repeatable: true },
    Reader { name: "standby", is_on_standby: true, is_repeatable: false },
    Reader { name: "standby, repeatable", is_on_standby: true, is_repeatable: true },
];

pub fn read(run: &Run, standby: &postgres::Config, reader: Reader, random: &mut StdRng) {
    let mut server = if reader.is_on_standby { standby.clone() } else { run.server.clone() };
    if reader.is_repeatable {
        server.options(r"-c default_transaction_isolation=repeatable\ read");
    }
    let mut connection = Connection::to(run, server, "reader_0", "reader");
    while run.goes_on() {
        let (calls, seed) = (random.random_range(1..=MOST_CALLS_PER_STATEMENT), random.random::<f64>());
        let rows = connection.attempt(|client| {
            client.query_typed("SELECT read_ledger_and_check($1, $2)", &[(&calls, Type::INT4), (&seed, Type::FLOAT8)])
        });
        for row in rows.unwrap_or_default() {
            for status in row.get::<_, Vec<&str>>(0) {
                run.record(|report| count(&mut report.exact_calls, &format!("{}: {status}", reader.name)));
            }
        }
    }
}

pub fn write(run: &Run, random: &mut StdRng) {
    let mut connection = Connection::new(run, SUPERUSER, "writer");
    while run.goes_on() {
        let (name, write) = draw_write(random);
        apply(run, &mut connection, name, &[format!("UPDATE ledger_version SET version = version + 1; {write}")]);
        sleep(WRITE_PAUSE);
    }
}

fn draw_write(random: &mut StdRng) -> (&'static str, String) {
    let table = ["ledger", "split_ledger"].choose(random).expect("a table");
    let id = random.random_range(0..200);
    let account = if random.random_bool(0.01) { "NULL".into() } else { random.random_range(0..20).to_string() };
    let at = format!("timestamptz '2025-01-01 00:00+00' + interval '{} min'", random.random_range(0..2400));
    let update = |assignment: String| format!("UPDATE {table} SET version = version + 1, {assignment} WHERE id = {id}");
    match random.random_range(0..10) {
        0..3 => ("ledger: move to an account", update(format!("account = {account}"))),
        3..6 => ("ledger: move in time", update(format!("at = {at}"))),
        6..8 => ("ledger: update in place", update("id = id".into())),
        _ => (
            "ledger: delete and insert",
            format!(
                "DELETE FROM {table} WHERE id = {id};
                 INSERT INTO {table} SELECT {id}, {account}, {at}, version FROM ledger_version"
            ),
        ),
    }
}
