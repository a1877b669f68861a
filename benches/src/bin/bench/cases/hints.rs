//! Plain `SELECT` statements that a comment sends through the cache.

use stampede_tests::Session;

use super::clients::{HINTED_QUERY, QUERY, hits};
use crate::figures::{Row, Unit};
use crate::keys::FEW;
use crate::loads::repeated;
use crate::peers::pgpool::Pgpool;
use crate::pgbench::Protocol;
use crate::rounds::Pace;
use crate::server::Server;

/// Above the 5 ms that the case promises, since the machine may be slow while the query is chosen.
const SLOW_PLAN_MS: f64 = 8.0;

pub fn prepared(pace: Pace, rows: u64) -> Vec<Row> {
    let server = Server::start().with_items(rows);
    let pgpool = Pgpool::start(&server);
    let (pgpool_name, pgpool_hits) = pgpool.at_its_best(pace, &[("rows", QUERY)]);
    let [ours, theirs] = pace.race([hits(&server, Protocol::Prepared, HINTED_QUERY), pgpool_hits]);
    vec![Row::new("a hinted `SELECT`", Unit::Throughput, &ours).against(&pgpool_name, &theirs).at_least(2.0)]
}

pub fn slow_to_plan(pace: Pace) -> Vec<Row> {
    let server = Server::start().with_items(FEW);
    let mut session = server.connect();
    let query = (2..50).map(star_join).find(|query| planning_ms(&mut session, query) >= SLOW_PLAN_MS);
    let query = query.expect("a join that is slow to plan");
    let hinted = format!("{query} /* cache: ttl=1h */");
    session.run(&hinted);

    let [hit, planning] = pace
        .with_short_turns()
        .race([server.all_hits(repeated(session, hinted)), repeated(server.connect(), format!("EXPLAIN {query}"))]);
    // A hit that planned the query could not be faster than planning alone.
    vec![Row::new("a hit", Unit::Seconds, &hit).against("`EXPLAIN` of the query", &planning).at_least(2.0)]
}

fn star_join(points: usize) -> String {
    let tables: String = (1..=points).map(|point| format!(", items AS p{point}")).collect();
    let conditions: String = (1..=points).map(|point| format!(" AND p{point}.id = hub.id + {point}")).collect();
    format!("SELECT hub.name FROM items AS hub{tables} WHERE hub.id = 1{conditions}")
}

fn planning_ms(session: &mut Session, query: &str) -> f64 {
    let once = |_| {
        let plan = session.value(&format!("EXPLAIN (SUMMARY) {query}"));
        let time = plan.lines().find_map(|line| line.strip_prefix("Planning Time: ")?.strip_suffix(" ms"));
        time.and_then(|number| number.parse().ok()).expect("a planning time")
    };
    (0..5).map(once).fold(f64::INFINITY, f64::min)
}
