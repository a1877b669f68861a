//! The connections that read. The server checks each answer, so that a call costs no round trip.

use postgres::types::Type;
use rand::Rng;
use rand::rngs::StdRng;

use super::connection::Connection;
use super::{Run, VETERANS, count};
use crate::wait_for;

const ROLES: usize = 3;
const TENANTS: i32 = 4;
const MOST_CALLS_PER_STATEMENT: i32 = 100;

pub fn read(run: &Run, number: usize, random: &mut StdRng) {
    let is_veteran = number < VETERANS;
    let name = if is_veteran { "veteran" } else { "reader" };
    let mut connection = Connection::new(run, &format!("reader_{}", number % ROLES), name);
    for (half, end) in [0.5, 1.0].into_iter().enumerate() {
        while run.goes_on() && run.progress() < end {
            read_a_batch(run, &mut connection, random);
        }
        if is_veteran {
            let size_kb: i64 = wait_for("a backend tells its size", || {
                connection.attempt(|client| Ok(client.query_one("SELECT private_memory_kb()", &[])?.get(0)))
            });
            run.record(|report| report.private_memory_kb[half] += size_kb / VETERANS as i64);
        }
    }
}

fn read_a_batch(run: &Run, connection: &mut Connection, random: &mut StdRng) {
    let calls = random.random_range(1..=MOST_CALLS_PER_STATEMENT);
    let (tenant, seed) = (random.random_range(0..TENANTS), random.random::<f64>());
    let rows = connection.attempt(|client| {
        client.query_typed(
            "SELECT read_and_check($1, $2, $3, $4)",
            &[(&calls, Type::INT4), (&tenant, Type::INT4), (&seed, Type::FLOAT8), (&run.soak.is_preloaded, Type::BOOL)],
        )
    });
    for row in rows.unwrap_or_default() {
        let statuses: Vec<&str> = row.get(0);
        run.record(|report| statuses.iter().for_each(|status| count(&mut report.calls, status)));
    }
}
