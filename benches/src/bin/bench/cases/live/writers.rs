//! What writers pay for a tracked column, and for the library where no column is tracked.

use std::io::Write as _;

use crate::cases::bystanders::with_and_without_library;
use crate::cases::overhead::BASELINE;
use crate::duel::{self, QUICK_STATEMENTS, Side, Step, duel};
use crate::figures::Row;
use crate::rounds::Pace;
use crate::server::Server;

const TENANTS: u64 = 200;
const INITIAL_ROWS: u64 = 20_000;
const ROWS_PER_COPY: u64 = 1_000;

#[derive(Clone, Copy)]
pub enum Write {
    Update,
    Insert,
    Copy,
}

/// Two like tables in one server are made anew for each round, and take turns at being tracked.
pub fn tracked(pace: Pace, write: Write) -> Vec<Row> {
    let (server, pace) = (Server::start(), pace.with_short_turns());
    let mut tables = ["orders_a", "orders_b"];
    let rounds = pace.with_more_rounds().repeat(|| {
        tables.iter().for_each(|table| create_table(&server, table));
        tables.reverse();
        server.connect().run(&format!("SELECT cache_track('{}', 'tenant_id')", tables[0]));
        tables.iter().for_each(|table| store_entry(&server, table));
        duel(tables.map(|table| writer(&server, table, write)), pace.seconds)
    });
    duel::rows(&rounds, "not tracked", 1.0 / 1.1)
}

pub fn untracked(pace: Pace, write: Write) -> Vec<Row> {
    let servers = [(); 2].map(|()| Server::start());
    let rounds = with_and_without_library(pace.with_short_turns(), servers, |server, has_library| {
        create_table(server, "orders");
        if has_library {
            store_entry(server, "orders");
        }
        writer(server, "orders", write)
    });
    duel::rows(&rounds, BASELINE, 1.0 / 1.02)
}

fn create_table(server: &Server, table: &str) {
    let mut session = server.connect();
    session.run(&format!(
        "SET client_min_messages = warning;
         DROP TABLE IF EXISTS {table};
         CREATE TABLE {table} (id bigserial PRIMARY KEY, tenant_id int, quantity int);
         INSERT INTO {table} (tenant_id, quantity) SELECT n % {TENANTS}, 1 FROM generate_series(1, {INITIAL_ROWS}) AS n;
         CREATE INDEX ON {table} (tenant_id)"
    ));
    session.run(&format!("VACUUM ANALYZE {table}"));
}

/// Gives the writes a result to invalidate.
fn store_entry(server: &Server, table: &str) {
    let query = format!("SELECT sum(quantity) FROM {table} WHERE tenant_id = 1");
    server.connect().run(&format!("SELECT cache_json('total', '{query}', '1 hour', invalidate_on_write => true)"));
}

fn writer(server: &Server, table: &str, write: Write) -> Side {
    let mut session = server.connect();
    let mut prepare = |sql: String| session.client.prepare(&sql).expect("prepare");
    let (turn_statements, step): (u64, Step) = match write {
        Write::Update => {
            let update = prepare(format!("UPDATE {table} SET quantity = quantity + 1 WHERE id = $1"));
            let step: Step = Box::new(move |session, number| {
                let id = (1 + number * 7919 % INITIAL_ROWS) as i64;
                assert_eq!(session.client.execute(&update, &[&id]).expect("update"), 1);
            });
            (QUICK_STATEMENTS, step)
        }
        Write::Insert => {
            let insert = prepare(format!("INSERT INTO {table} (tenant_id, quantity) VALUES ($1, 1)"));
            let step: Step = Box::new(move |session, number| {
                session.client.execute(&insert, &[&((number % TENANTS) as i32)]).expect("insert");
            });
            (QUICK_STATEMENTS, step)
        }
        Write::Copy => {
            let copy = prepare(format!("COPY {table} (tenant_id, quantity) FROM STDIN"));
            let lines: String = (0..ROWS_PER_COPY).map(|row| format!("{}\t1\n", row % TENANTS)).collect();
            let step: Step = Box::new(move |session, _| {
                let mut sink = session.client.copy_in(&copy).expect("begin to copy");
                sink.write_all(lines.as_bytes()).expect("send the rows");
                assert_eq!(sink.finish().expect("copy"), ROWS_PER_COPY);
            });
            (1, step)
        }
    };
    Side::new(session, turn_statements, step)
}
