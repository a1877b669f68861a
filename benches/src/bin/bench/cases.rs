//! Every case. Each starts servers of its own, so none depends on another.

mod bystanders;
mod clients;
mod hints;
mod hits;
mod invalidation;
mod live;
mod memory;
mod misses;
mod overhead;

use live::Reads;
use live::writers::Write;

use crate::figures::Row;
use crate::keys::MANY;
use crate::pgbench::Protocol;
use crate::rounds::Pace;

pub struct Case {
    pub name: &'static str,
    pub summary: &'static str,
    pub run: fn(Pace) -> Vec<Row>,
}

const fn case(name: &'static str, run: fn(Pace) -> Vec<Row>, summary: &'static str) -> Case {
    Case { name, summary, run }
}

#[rustfmt::skip]
pub const CASES: &[Case] = &[
    case("small-hit", hits::small, "Small hits inside the server, 1,000 keys in turn."),
    case("hit-features", hits::with_features, "The same with each feature that adds work to a hit."),
    case("hot-key", hits::on_two_backends, "Hits on one key inside the server, by two backends at once."),
    case("many-entries", hits::among_many,
        "Hits inside the server on 100,000 keys in turn, with one query and a parameter, and with a text for each."),
    case("temp-tables", hits::beside_temporary_tables,
        "Hits inside the server while another connection creates and drops temporary tables."),
    case("new-connection", clients::first_hit, "The first statement of a connection, without the time to connect."),
    case("one-row", clients::one_row, "One row to clients, prepared."),
    case("simple-protocol", clients::simple_protocol, "One row to clients, with the simple protocol on both sides."),
    case("json-12kb", |pace| clients::json(pace, 100, Some(2.0), Some(2.3)), "100 rows to clients as JSON, prepared."),
    case("json-360kb", |pace| clients::json(pace, 3_000, Some(1.0), None), "The same with 3,000 rows."),
    case("json-1mb", |pace| clients::json(pace, 8_400, None, None), "The same with 8,400 rows."),
    case("json-8mb", |pace| clients::json(pace, 66_000, None, None), "The same with 66,000 rows."),
    case("rows-100", |pace| clients::typed_rows(pace, 100), "100 typed rows to clients, prepared."),
    case("rows-3000", |pace| clients::typed_rows(pace, 3_000), "The same with 3,000 rows."),
    case("hint-1-row", |pace| hints::prepared(pace, 1), "A prepared `SELECT` of one row with a `cache:` comment."),
    case("hint-100-rows", |pace| hints::prepared(pace, 100), "The same with 100 rows."),
    case("hint-slow-plan", hints::slow_to_plan,
        "A hinted join that takes at least 5 ms to plan, sent as text each time."),
    case("miss", misses::on_a_10_ms_query, "A query of about 10 ms under a new key each time."),
    case("waiters", misses::waiters, "100 connections wait for one computation, which is then let go."),
    case("renewal", misses::renewal, "A report read without pause, with a `ttl` of 50 ms and a write every 3 s."),
    case("invalidate-one", invalidation::one_key,
        "One connection invalidates a key, then another reads and computes it."),
    case("invalidate-others", invalidation::beside_a_hot_key,
        "Hits on one key inside the server, beside 1,000 writes a second that invalidate other keys."),
    case("tpcb-few", |pace| overhead::writers(pace, 10),
        "pgbench's TPC-B, prepared, with 10 `invalidate_on_write` entries on its tables."),
    case("tpcb-many", |pace| overhead::writers(pace, MANY), "The same with 100,000 entries."),
    case("uncached-prepared", |pace| bystanders::readers(pace, Protocol::Prepared),
        "A lookup by primary key, which does not use the cache."),
    case("uncached-simple", |pace| bystanders::readers(pace, Protocol::Simple), "The same with the simple protocol."),
    case("memory-entry", memory::overhead_of_an_entry,
        "`max_memory` over the small entries that fit in it, less their key, query and `jsonb` value."),
    case("memory-churn", memory::after_churn,
        "Results of 100 B to 200 kB pass through the cache, many times its size."),
    case("memory-private", memory::of_a_backend, "One backend's `RssAnon` while it reads 100,000 distinct queries."),
    case("eviction-flood", memory::flood,
        "Entries that took about 10 ms, then cheap values of ten times `max_memory`."),
    case("eviction-scan", memory::scan,
        "Keys read ten times each, then cold values of the same cost and ten times `max_memory`."),
    case("live-200-tenants", |pace| live::tenants::unwritten(pace, 200),
        "Exact reports on a tracked table of 200 tenants, beside 500 writes a second."),
    case("live-20k-tenants", |pace| live::tenants::unwritten(pace, 20_000), "The same with 20,000 tenants."),
    case("live-shop", |pace| live::shop::throughput(pace, Reads::OnPrimary),
        "Exact reports of about 5 ms for 200 tenants, with one write in 50 statements."),
    case("live-shop-standby", |pace| live::shop::throughput(pace, Reads::OnStandby),
        "The same with the reads on a standby."),
    case("live-tracked-update", |pace| live::writers::tracked(pace, Write::Update),
        "A prepared `UPDATE` of one row of a tracked table."),
    case("live-tracked-insert", |pace| live::writers::tracked(pace, Write::Insert), "The same with an `INSERT`."),
    case("live-tracked-copy", |pace| live::writers::tracked(pace, Write::Copy), "The same with a `COPY` of 1,000 rows."),
    case("live-untracked-update", |pace| live::writers::untracked(pace, Write::Update),
        "A prepared `UPDATE` of one row of a table that is not tracked, with the library preloaded."),
    case("live-untracked-insert", |pace| live::writers::untracked(pace, Write::Insert), "The same with an `INSERT`."),
    case("live-untracked-copy", |pace| live::writers::untracked(pace, Write::Copy),
        "The same with a `COPY` of 1,000 rows."),
    case("live-replay", live::replay::hits, "An exact hit on a standby that replays 5,000 transactions a second."),
];
