//! Seeing what the cache does. The install script names these columns, in this order.

use crate::engine::{self, Appendix, Session};
use crate::pg::fmgr::{Arguments, Returned, export};
use crate::pg::{Oid, Value, catalog, clock, process, sys, xact};
use crate::store::{Cache, Counter, Label, Labels};
use crate::validity::Encoded;

export!(cache_last_call, cache_list_entries, cache_list_activity, cache_read_stats);

fn text(text: impl AsRef<[u8]>) -> Value<'static> {
    Value::bytes(text.as_ref().to_vec())
}

fn timestamps(cache: Cache) -> impl Fn(i64) -> Value<'static> {
    let offset_us = cache.store.timestamp_offset_us();
    move |at_us| (at_us + offset_us).into()
}

fn count(count: impl TryInto<i64>) -> Value<'static> {
    count.try_into().unwrap_or(i64::MAX).into()
}

/// A role sees its own rows, and `pg_monitor` sees all.
fn visibility() -> impl Fn(Oid) -> bool {
    let (own, sees_all) = (xact::user().0, catalog::has_privileges_of(sys::ROLE_PG_MONITOR.into()));
    move |role| sees_all || role == own
}

fn cache_last_call(arguments: Arguments) -> Returned {
    arguments.record(engine::last_call().map_or([const { Value::Null }; 3], |call| {
        [
            text(call.status.name()),
            call.reason.map(|reason| text(engine::describe(reason))).into(),
            Value::Interval(call.age_us),
        ]
    }))
}

fn cache_list_entries(arguments: Arguments) -> Returned {
    let mut result = arguments.result_set(&[]);
    let Some(cache) = Session::current().cache() else { return Returned::NULL };
    let (now, moment) = (clock::now_us(), timestamps(cache));
    let is_visible = visibility();
    for summary in cache
        .entries()
        .summaries(process::database(), now)
        .into_iter()
        .filter(|summary| is_visible(summary.metadata.role))
    {
        let (metadata, timing, labels) =
            (summary.metadata, summary.metadata.basis.timing, Labels::new(&summary.labels));
        let varies_on = Appendix::decode(Encoded(&summary.appendix))
            .varies_on
            .split(|byte| *byte == 0)
            .filter(|name| !name.is_empty());
        let last_error = engine::last_error(cache, &summary.name)
            .map(|error| [&error.code()[..], b": ", error.message.as_deref().unwrap_or_default().to_bytes()].concat());
        let mut tags: Vec<&[u8]> =
            labels.iter().filter_map(|label| if let Label::Tag(tag) = label { Some(tag) } else { None }).collect();
        tags.sort_unstable();
        tags.dedup();
        let relations =
            labels.iter().filter_map(|label| if let Label::Relation(id) = label { Some(id.into()) } else { None });
        let reads_per_us = summary.hits as f64 / (now - summary.first_stored_at).max(1_000_000) as f64;
        result.push([
            text(labels.key()),
            metadata.role.into(),
            text(&summary.query),
            count(metadata.rows),
            count(summary.bytes),
            count(summary.hits),
            Value::Interval(timing.delta_us),
            moment(timing.as_of),
            moment(if timing.expired_at == 0 {
                metadata.expires_at
            } else {
                metadata.expires_at.min(timing.expired_at)
            }),
            Value::array(sys::TEXTOID, tags.into_iter().map(text)),
            Value::array(sys::REGCLASSOID, relations),
            Value::array(sys::TEXTOID, varies_on.map(text)),
            last_error.map(text).into(),
            (reads_per_us * timing.delta_us as f64).into(),
        ]);
    }
    Returned::NULL
}

fn cache_list_activity(arguments: Arguments) -> Returned {
    let (mut result, is_visible) = (arguments.result_set(&[]), visibility());
    let Some(cache) = Session::current().cache() else { return Returned::NULL };
    let moment = timestamps(cache);
    for flight in cache.flights().activity(process::database()).into_iter().filter(|flight| is_visible(flight.role)) {
        result.push([
            text(flight.key),
            flight.role.into(),
            text(flight.query),
            flight.pid.into(),
            text(if flight.is_running { "computing" } else { "queued" }),
            flight.is_background.into(),
            moment(flight.claimed_at),
            (flight.waiters as i32).into(),
        ]);
    }
    Returned::NULL
}

fn cache_read_stats(arguments: Arguments) -> Returned {
    let cache = Session::current().cache();
    let (counters, stats_reset) = cache.map(|cache| cache.database.statistics.totals()).unzip();
    let counters = counters.unwrap_or_default();
    let (entries, bytes) = cache.map(|cache| cache.entries().totals(process::database())).unwrap_or_default();
    let (counts, time_saved) = counters.split_at(Counter::TimeSavedUs as usize);
    let rest = [count(entries), count(bytes), Value::Interval(time_saved[0] as i64), stats_reset.into()];
    arguments.record(counts.iter().copied().map(count).chain(rest))
}
