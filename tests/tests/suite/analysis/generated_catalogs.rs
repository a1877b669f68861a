//! Seeded histories of DDL on functions, operators, casts, types, text search, views, policies, schemas
//! and roles, in which every cached call must give the direct query's value or SQLSTATE.
//!
//! The generator knows SQL and the manual, and nothing of how the cache analyses a query. One thread
//! drives all the connections, so a seed replays. `STAMPEDE_SEED` picks another seed, and
//! `STAMPEDE_STEPS` another length.

mod caller;
mod catalog;
mod grammar;
mod history;
mod objects;

use stampede_tests::Cluster;

use crate::fixtures::*;
use history::History;

const STEPS: u64 = 1200;

#[derive(Clone, Copy, PartialEq)]
enum Server {
    Preloaded,
    NotPreloaded,
}

fn number_from_environment(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |text| text.parse().expect("a number"))
}

/// Returns the number of renewals.
fn assert_history_agrees(server: Server) -> u64 {
    let seed = number_from_environment("STAMPEDE_SEED", 0);
    let steps = number_from_environment("STAMPEDE_STEPS", STEPS);
    let builder = if server == Server::Preloaded { Cluster::builder().preload() } else { Cluster::builder() };
    let (cluster, mut db) = start_with(builder.setting("default_text_search_config", "fixed.prose"));
    let tally = History::begin(&cluster, server, seed).run(steps);

    let [hits, renewals] = ["hits", "revalidations"].map(|name| db.parsed(&format!("SELECT {name} FROM cache_stats")));
    let summary = format!("seed {seed}, {steps} steps: {tally:?}, {hits} hits, {renewals} of them renewals");
    println!("{summary}");
    assert!(tally.values > tally.calls * 2 / 3, "too many calls failed; {summary}");
    assert!(hits > tally.calls / 4, "the cache was hardly used; {summary}");
    assert!(tally.steps_with_effect > steps / 6, "too few steps changed an answer; {summary}");
    assert!(tally.excused < tally.calls / 50, "too many differences were excused; {summary}");
    assert_store_is_sound(&mut db);
    renewals
}

#[test]
fn exact_calls_equal_direct_queries_under_random_ddl_and_writes() {
    assert!(assert_history_agrees(Server::Preloaded) > 0, "no entry was renewed");
}

#[test]
fn calls_without_preloading_equal_direct_queries_under_random_ddl_and_membership_changes() {
    assert_history_agrees(Server::NotPreloaded);
}
