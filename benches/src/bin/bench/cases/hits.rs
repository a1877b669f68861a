//! What a hit costs inside the server. Every figure includes the loop that makes the calls.

use std::thread;
use std::time::Duration;

use crate::figures::{Row, Unit};
use crate::keys::{FEW, Keys, MANY, PLAIN_CALL, SMALL_QUERY};
use crate::loads::Neighbour;
use crate::peers::plpgsql;
use crate::rounds::{Pace, Turn};
use crate::server::Server;

/// The plain call with one more argument.
fn with(argument: &str) -> String {
    PLAIN_CALL.replace(')', &format!(", {argument})"))
}

pub fn small(pace: Pace) -> Vec<Row> {
    let server = Server::start().with_items(FEW);
    let keys = Keys::create(&server, "small", FEW, &[SMALL_QUERY]);
    let mut session = server.connect();
    plpgsql::install(&mut session);
    let peer_keys = keys.calling("plpgsql_cache(key, query, '1 hour')").filled(&mut session);
    session.run("VACUUM ANALYZE plpgsql_entries");

    let [ours, theirs, bare_loop] = pace.with_short_turns().race([
        keys.hits(&server, server.connect()),
        peer_keys.laps(server.connect()),
        keys.calling("query").laps(server.connect()),
    ]);
    vec![
        Row::new("a hit", Unit::Seconds, &ours).against(plpgsql::NAME, &theirs).at_least(8.0),
        Row::new("the loop alone, part of both", Unit::Seconds, &bare_loop),
    ]
}

pub fn with_features(pace: Pace) -> Vec<Row> {
    let server = Server::start().with_items(FEW);
    server.connect().run(
        "CREATE ROLE tenant;
         SELECT cache_grant('tenant');
         CREATE TABLE tenant_items AS SELECT *, 'acme' AS tenant FROM items;
         ALTER TABLE tenant_items ADD PRIMARY KEY (id), ENABLE ROW LEVEL SECURITY;
         CREATE POLICY own_rows ON tenant_items USING (tenant = current_setting('app.tenant'));
         GRANT SELECT ON tenant_items TO tenant;
         INSERT INTO cache_rules (key_prefix, ttl) VALUES ('ruled:', '1 hour');
         CREATE FUNCTION name_of(int) RETURNS text LANGUAGE plpgsql STABLE
             AS 'BEGIN RETURN (SELECT name FROM items WHERE id = $1); END'",
    );
    let hits = |name, query, call: &str, prelude| {
        let mut session = server.connect();
        session.run(prelude);
        Keys::create(&server, name, FEW, &[query]).calling(call).hits(&server, session)
    };
    let as_tenant = "SET ROLE tenant; SET app.tenant = 'acme'";

    let [plain, parameters, row_security, tags, rule, on_write, opaque] = pace.with_short_turns().race([
        hits("plain", SMALL_QUERY, PLAIN_CALL, ""),
        hits("bound", &SMALL_QUERY.replace('#', "$1"), &with("params => number"), ""),
        hits("secured", &SMALL_QUERY.replace("items", "tenant_items"), PLAIN_CALL, as_tenant),
        hits("tagged", SMALL_QUERY, &with("tags => '{items,catalog}'"), ""),
        hits("ruled", SMALL_QUERY, "cache_get_or_compute(key, query)", ""),
        hits("tracked", SMALL_QUERY, &with("invalidate_on_write => true"), ""),
        hits("opaque", "SELECT # AS id, name_of(#) AS name", PLAIN_CALL, "SET app.tenant = 'acme'"),
    ]);
    let row = |what, samples: &[f64]| Row::new(what, Unit::Seconds, samples).against("a plain hit", &plain);
    vec![
        row("with a parameter", &parameters).at_least(0.5),
        row("with row security", &row_security).at_least(0.5),
        row("with two tags", &tags).at_least(0.5),
        row("with a rule", &rule).at_least(0.5),
        row("with `invalidate_on_write`", &on_write).at_least(0.5),
        row("behind an opaque function", &opaque),
    ]
}

pub fn on_two_backends(pace: Pace) -> Vec<Row> {
    let server = Server::start().with_items(FEW);
    let keys = Keys::hot(&server);
    let [mut first, mut second] = [server.connect(), server.connect()];
    let together = |calls: u64| {
        let calls_each = calls.div_ceil(2).next_multiple_of(FEW);
        Turn::time(2 * calls_each, || {
            thread::scope(|scope| {
                scope.spawn(|| keys.run_laps(&mut first, calls_each));
                keys.run_laps(&mut second, calls_each);
            });
        })
    };
    let [two, one] =
        pace.with_short_turns().race([server.all_hits(Box::new(together)), keys.hits(&server, server.connect())]);
    vec![Row::new("two backends", Unit::Throughput, &two).against("one backend", &one).at_least(1.8)]
}

pub fn among_many(pace: Pace) -> Vec<Row> {
    let (bound_query, bound_call) = (SMALL_QUERY.replace('#', "$1"), with("params => number"));
    let ways = [("one query", &bound_query[..], &bound_call[..]), ("as many queries", SMALL_QUERY, PLAIN_CALL)];
    let compare = |(what, query, call)| {
        let servers = [MANY, FEW].map(|count| (Server::start().with_items(count), count));
        let [many, few] = pace.with_short_turns().race(servers.each_ref().map(|(server, count)| {
            Keys::create(server, "small", *count, &[query]).calling(call).hits(server, server.connect())
        }));
        Row::new(&format!("100,000 keys, {what}"), Unit::Seconds, &many).against("1,000 keys", &few).at_least(0.5)
    };
    ways.map(compare).into()
}

pub fn beside_temporary_tables(pace: Pace) -> Vec<Row> {
    let server = Server::start().with_items(FEW);
    let keys = Keys::create(&server, "small", FEW, &[SMALL_QUERY]);
    // The baseline's neighbour is as busy, so the difference is not a share of the processor.
    let mut neighbours = ["CREATE TEMPORARY TABLE scratch (id int) ON COMMIT DROP", "SELECT sum(price) FROM items"]
        .map(|sql| Neighbour::new(server.connect(), sql, Duration::ZERO));
    let contenders = neighbours.each_mut().map(|neighbour| neighbour.beside(keys.hits(&server, server.connect())));
    let [disturbed, calm] = pace.with_short_turns().race(contenders);
    vec![
        Row::new("a hit", Unit::Seconds, &disturbed).against("beside a busy reader", &calm),
        Row::new("temporary tables created", Unit::Throughput, &neighbours[0].seconds_each(pace)),
    ]
}
