//! Results sent to clients.

use postgres::NoTls;
use stampede_tests::Call;

use crate::figures::{Row, Unit};
use crate::peers::pgpool::Pgpool;
use crate::peers::plpgsql;
use crate::peers::redis::{self, Redis};
use crate::pgbench::{self, Protocol};
use crate::rounds::{Contender, Pace, Turn};
use crate::server::{Server, client_config};

pub const QUERY: &str = "SELECT * FROM items";
pub const HINTED_QUERY: &str = "SELECT * FROM items /* cache: ttl=1h */";

/// Pgpool-II does not cache what calls `json_agg`, so it is given the finished JSON in a table.
const PGPOOL_FORMS: [(&str, &str); 2] = [("rows", QUERY), ("JSON", "SELECT document FROM documents")];

const NO_WORK: &str = "SELECT 1";

/// Clients that run a statement whose result is cached first.
pub fn hits(server: &Server, protocol: Protocol, sql: &str) -> Contender<'static> {
    let mut contender = direct(server, protocol, sql);
    contender(1);
    server.all_hits(contender)
}

fn direct(server: &Server, protocol: Protocol, sql: &str) -> Contender<'static> {
    pgbench::statement(server.cluster.port(), protocol, sql)
}

fn select(function: &str) -> String {
    format!("SELECT {function}({})", Call::new("items", QUERY).arguments())
}

/// Hands the same JSON to the PL/pgSQL cache and to the table that Pgpool-II reads, and returns it.
fn share_json(server: &Server) -> String {
    let mut session = server.connect();
    plpgsql::install(&mut session);
    session.run(&format!("CREATE TABLE documents (document) AS {}", select("cache_json")));
    session.run(&select("plpgsql_cache"));
    session.value(&select("cache_json"))
}

pub fn one_row(pace: Pace) -> Vec<Row> {
    let server = Server::start().with_items(1);
    let (redis, pgpool) = (Redis::holding(&share_json(&server)), Pgpool::start(&server));
    let (pgpool_name, pgpool_hits) = pgpool.at_its_best(pace, &PGPOOL_FORMS);
    let [json, jsonb, no_work, pgpool_hits, redis_gets] = pace.race([
        hits(&server, Protocol::Prepared, &select("cache_json")),
        hits(&server, Protocol::Prepared, &select("cache_get_or_compute")),
        direct(&server, Protocol::Prepared, NO_WORK),
        pgpool_hits,
        redis.gets(),
    ]);
    let row = Row::new("`cache_json`", Unit::Throughput, &json);
    let no_cache = Row::new("`SELECT 1`, for scale", Unit::Throughput, &no_work);
    vec![
        row.against("`SELECT 1`", &no_work).at_least(0.9),
        row.against(&pgpool_name, &pgpool_hits).at_least(2.0),
        row.against(redis::NAME, &redis_gets).at_least(1.0),
        Row::new("`cache_get_or_compute`", Unit::Throughput, &jsonb).against("`SELECT 1`", &no_work).at_least(0.9),
        no_cache.against(&pgpool_name, &pgpool_hits),
        no_cache.against(redis::NAME, &redis_gets),
    ]
}

pub fn simple_protocol(pace: Pace) -> Vec<Row> {
    let server = Server::start().with_items(1);
    let pgpool = Pgpool::start(&server);
    let [json, hinted, no_work, pgpool_hits] = pace.race([
        hits(&server, Protocol::Simple, &select("cache_json")),
        hits(&server, Protocol::Simple, HINTED_QUERY),
        direct(&server, Protocol::Simple, NO_WORK),
        pgpool.hits(Protocol::Simple, QUERY),
    ]);
    let rows = [("`cache_json`", json), ("a hinted `SELECT`", hinted)].map(|(what, samples)| {
        let row = Row::new(what, Unit::Throughput, &samples);
        [row.against("`SELECT 1`", &no_work), row.against("Pgpool-II (simple, rows)", &pgpool_hits)]
    });
    rows.concat()
}

pub fn json(pace: Pace, rows: u64, pgpool_goal: Option<f64>, plpgsql_goal: Option<f64>) -> Vec<Row> {
    let server = Server::start().with_items(rows);
    let document = share_json(&server);
    let (redis, pgpool) = (Redis::holding(&document), Pgpool::start(&server));
    let (pgpool_name, pgpool_hits) = pgpool.at_its_best(pace, &PGPOOL_FORMS);
    let [ours, jsonb, pgpool_hits, plpgsql_hits, redis_gets] = pace.race([
        hits(&server, Protocol::Prepared, &select("cache_json")),
        hits(&server, Protocol::Prepared, &select("cache_get_or_compute")),
        pgpool_hits,
        direct(&server, Protocol::Prepared, &select("plpgsql_cache")),
        redis.gets(),
    ]);
    let what = format!("`cache_json`, {}", Unit::Bytes.format(document.len() as f64));
    let row = Row::new(&what, Unit::Throughput, &ours);
    vec![
        row.against(&pgpool_name, &pgpool_hits).at_least(pgpool_goal),
        row.against(plpgsql::NAME, &plpgsql_hits).at_least(plpgsql_goal),
        row.against(redis::NAME, &redis_gets),
        Row::new("`cache_get_or_compute`", Unit::Throughput, &jsonb).against(&pgpool_name, &pgpool_hits),
    ]
}

pub fn typed_rows(pace: Pace, rows: u64) -> Vec<Row> {
    const COLUMNS: &str = "id int, name text, price numeric(8, 2), added_on date, code text";
    let server = Server::start().with_items(rows);
    server.connect().run(&format!("CREATE MATERIALIZED VIEW stored_items AS {QUERY}"));
    server.connect().run("VACUUM ANALYZE stored_items");
    let arguments = Call::new("items", QUERY).arguments();
    let read = |source: String| hits(&server, Protocol::Prepared, &format!("SELECT * FROM {source}"));
    let [with_columns, with_type, view] = pace.race([
        read(format!("cache_rows({arguments}) AS item ({COLUMNS})")),
        read(format!("cache_rows_as(NULL::items, {arguments})")),
        direct(&server, Protocol::Prepared, "SELECT * FROM stored_items"),
    ]);
    let row = |what, samples| Row::new(what, Unit::Throughput, samples).against("materialized view", &view);
    vec![row("`cache_rows`", &with_columns).at_least(0.9), row("`cache_rows_as`", &with_type).at_least(0.9)]
}

pub fn first_hit(pace: Pace) -> Vec<Row> {
    let server = Server::start().with_items(1);
    share_json(&server);
    let config = &client_config(server.cluster.port());
    let on_new_connections = |sql: String| -> Contender {
        Box::new(move |operations| {
            let first_statement = |_| {
                let mut client = config.connect(NoTls).expect("connect");
                Turn::time(1, || client.batch_execute(&sql).expect("run the first statement")).seconds
            };
            Turn { operations, seconds: (0..operations).map(first_statement).sum() }
        })
    };
    // Connecting takes longer than what is timed.
    let [ours, plpgsql_hit, uncached] = pace.with_short_turns().with_short_turns().race([
        server.all_hits(on_new_connections(select("cache_json"))),
        on_new_connections(select("plpgsql_cache")),
        on_new_connections(QUERY.into()),
    ]);
    let row = Row::new("the first hit", Unit::Seconds, &ours);
    vec![row.against(plpgsql::NAME, &plpgsql_hit), row.against("reading a one-row table", &uncached)]
}
