//! Changing what is cached.

use super::arguments::{SHARED_COUNT, request, required};
use crate::engine::{self, Session};
use crate::fault::Fault;
use crate::pg::datum::Value;
use crate::pg::fmgr::{Arguments, export};
use crate::pg::{Datum, Oid, watch};
use crate::store::{Label, Store, Writes};

export!(
    cache_invalidate,
    cache_refresh,
    cache_keep_warm,
    cache_stop_warming,
    cache_clear,
    cache_stats_reset,
    cache_announce_rules,
    cache_announce_warm_list,
    cache_validate
);

/// What a `void` function or a trigger returns.
const NOTHING: Value = Value(Some(Datum::null()));

fn cache_invalidate(arguments: Arguments) -> Value {
    let handle = |index, what| {
        arguments.text(index).inspect(|handle| _ = engine::objection_to_handle(what, handle).map(Fault::raise))
    };
    let selectors = [
        handle(0, "key").map(Label::Key),
        handle(1, "prefix").map(Label::Prefix),
        handle(2, "tag").map(Label::Tag),
        arguments.datum(3).map(|id| Label::Relation(Oid::from(id.value() as u32))),
    ];
    let [selector] = selectors.into_iter().flatten().collect::<Vec<_>>()[..] else { Fault::NotOneSelector.raise() };
    engine::invalidate(selector, arguments.flag(4));
    NOTHING
}

fn cache_refresh(arguments: Arguments) -> Value {
    let refresh = if arguments.flag(SHARED_COUNT) { engine::refresh_in_background } else { engine::refresh };
    refresh(&request(arguments)).is_ok().into()
}

fn cache_keep_warm(arguments: Arguments) -> Value {
    engine::keep_warm(&request(arguments));
    NOTHING
}

fn cache_stop_warming(arguments: Arguments) -> Value {
    engine::stop_warming(required("key", arguments.text(0))).into()
}

fn cache_clear(_: Arguments) -> Value {
    engine::clear();
    NOTHING
}

fn cache_stats_reset(_: Arguments) -> Value {
    if let Some(cache) = Session::current().cache() {
        cache.database.reset_counters();
    }
    NOTHING
}

/// The trigger that makes every backend read `cache_rules` again.
fn cache_announce_rules(arguments: Arguments) -> Value {
    watch::announce(arguments.triggering_relation());
    NOTHING
}

/// The trigger that has the warm list read again after a restore.
fn cache_announce_warm_list(_: Arguments) -> Value {
    Writes::note_warm_list_change();
    NOTHING
}

/// Not installed: tests declare it. See [`Store::validate`].
fn cache_validate(_: Arguments) -> Value {
    Store::get().map(Store::validate).into()
}
