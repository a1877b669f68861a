//! Seeing what the cache does. The install script names these columns, in this order.

use crate::engine::{self, Session};
use crate::pg::datum::Value;
use crate::pg::fmgr::{Arguments, export};
use crate::pg::{Oid, catalog, clock, process, sys, xact};
use crate::store::{Cache, Counter, Label, Labels};

export!(cache_last_call, cache_list_entries, cache_list_activity, cache_read_stats);

fn text(text: impl AsRef<[u8]>) -> Value {
    Value::bytes(text.as_ref())
}

fn timestamps(cache: Cache) -> impl Fn(i64) -> Value {
    let offset_us = cache.store.timestamp_offset_us();
    move |at_us| (at_us + offset_us).into()
}

fn count(count: impl TryInto<i64>) -> Value {
    count.try_into().unwrap_or(i64::MAX).into()
}

/// A role sees its own rows, and `pg_monitor` sees all.
fn visibility() -> impl Fn(Oid) -> bool {
    let (own, sees_all) = (xact::user().0, catalog::has_privileges_of(sys::ROLE_PG_MONITOR.into()));
    move |role| sees_all || role == own
}

fn cache_last_call(arguments: Arguments) -> Value {
    arguments.record(&engine::last_call().map_or([Value::NULL; 3], |call| {
        [
            text(call.status.name()),
            call.reason.map(|reason| text(reason.describe())).into(),
            Value::interval(call.age_us),
        ]
    }))
}

fn cache_list_entries(arguments: Arguments) -> Value {
    let mut result = arguments.result_set(&[]);
    let Some(cache) = Session::current().cache() else { return Value::NULL };
    let (now, moment) = (clock::now_us(), timestamps(cache));
    for entry in engine::entries(cache, visibility()) {
        let (summary, labels) = (&entry.summary, Labels::new(&entry.summary.labels));
        let (facts, timing) = (summary.facts, summary.facts.timing);
        let mut tags: Vec<&[u8]> =
            labels.iter().filter_map(|label| if let Label::Tag(tag) = label { Some(tag) } else { None }).collect();
        tags.sort_unstable();
        tags.dedup();
        let relations =
            labels.iter().filter_map(|label| if let Label::Relation(id) = label { Some(id.into()) } else { None });
        let reads_per_us = summary.hits as f64 / (now - summary.first_stored_at).max(1_000_000) as f64;
        result.push_with(|| {
            vec![
                text(labels.key()),
                facts.role.into(),
                text(&summary.query),
                count(facts.rows),
                count(summary.bytes),
                count(summary.hits),
                Value::interval(timing.delta_us),
                moment(timing.as_of),
                moment(if timing.expired_at == 0 { facts.expires_at } else { facts.expires_at.min(timing.expired_at) }),
                Value::array(sys::TEXTOID, tags.into_iter().map(text)),
                Value::array(sys::REGCLASSOID, relations),
                Value::array(sys::TEXTOID, entry.varies_on.iter().map(text)),
                entry.last_error.as_ref().map(text).into(),
                (reads_per_us * timing.delta_us as f64).into(),
            ]
        });
    }
    Value::NULL
}

fn cache_list_activity(arguments: Arguments) -> Value {
    let (mut result, is_visible) = (arguments.result_set(&[]), visibility());
    let Some(cache) = Session::current().cache() else { return Value::NULL };
    let moment = timestamps(cache);
    for flight in cache.store.activity(process::database()).into_iter().filter(|flight| is_visible(flight.role)) {
        result.push_with(|| {
            vec![
                text(flight.key),
                flight.role.into(),
                text(flight.query),
                flight.pid.into(),
                text(if flight.is_running { "computing" } else { "queued" }),
                flight.is_background.into(),
                moment(flight.claimed_at),
                (flight.waiters as i32).into(),
            ]
        });
    }
    Value::NULL
}

fn cache_read_stats(arguments: Arguments) -> Value {
    let cache = Session::current().cache();
    let (counters, stats_reset) = cache.map(|cache| cache.database.counters()).unzip();
    let counters = counters.unwrap_or_default();
    let (entries, bytes) = cache.map(|cache| cache.store.totals(process::database())).unwrap_or_default();
    let (counts, time_saved) = counters.split_at(Counter::TimeSavedUs as usize);
    let rest = [count(entries), count(bytes), Value::interval(time_saved[0] as i64), stats_reset.into()];
    arguments.record(&counts.iter().copied().map(count).chain(rest).collect::<Vec<_>>())
}
