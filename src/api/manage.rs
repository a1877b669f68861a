//! Changing what is cached.

use super::arguments::{request, required};
use crate::changes::{self, Commits};
use crate::engine::{self, Session};
use crate::fault::Fault;
use crate::pg::fmgr::{Arguments, Returned, export};
use crate::pg::watch;
use crate::request::{ARGUMENT_COUNT, validate_handle};
use crate::store::{Invalidation, Label};
use crate::warm;

export!(
    cache_invalidate,
    cache_refresh,
    cache_keep_warm,
    cache_stop_warming,
    cache_clear,
    cache_stats_reset,
    cache_note_write,
    cache_require_preloading,
    cache_announce_rules,
    cache_announce_warm_list
);

fn cache_invalidate(arguments: Arguments) -> Returned {
    let handle = |index, what| {
        arguments.text(index).inspect(|handle| validate_handle(what, handle).unwrap_or_else(|fault| fault.raise()))
    };
    let selectors = [
        handle(0, "key").map(Label::Key),
        handle(1, "prefix").map(Label::Prefix),
        handle(2, "tag").map(Label::Tag),
        arguments.word(3).map(|id| Label::Relation(id.oid())),
    ];
    let [selector] = selectors.into_iter().flatten().collect::<Vec<_>>()[..] else { Fault::NotOneSelector.raise() };
    Session::current().invalidate(selector, arguments.flag(4));
    Returned::NOTHING
}

fn cache_refresh(arguments: Arguments) -> Returned {
    let refresh = if arguments.flag(ARGUMENT_COUNT) { engine::refresh_in_background } else { engine::refresh };
    refresh(&request(arguments)).is_ok().into()
}

fn cache_keep_warm(arguments: Arguments) -> Returned {
    warm::keep_warm(&request(arguments));
    Returned::NOTHING
}

fn cache_stop_warming(arguments: Arguments) -> Returned {
    warm::stop_warming(required("key", arguments.text(0))).into()
}

fn cache_clear(_: Arguments) -> Returned {
    Session::current().invalidate_here(&[Invalidation::EVERYTHING]);
    Returned::NOTHING
}

fn cache_stats_reset(_: Arguments) -> Returned {
    if let Some(cache) = Session::current().cache() {
        cache.database.statistics.reset();
    }
    Returned::NOTHING
}

/// The trigger of a tracked column.
fn cache_note_write(arguments: Arguments) -> Returned {
    let firing =
        arguments.firing().filter(|firing| firing.is_after_row()).unwrap_or_else(|| Fault::NotRowTrigger.raise());
    if Commits::get().is_some() {
        changes::note_write(firing);
    }
    Returned::NOTHING
}

fn cache_require_preloading(_: Arguments) -> Returned {
    Commits::get().map_or_else(|| Fault::NotPreloaded("cache_track").raise(), |_| Returned::NOTHING)
}

/// The trigger that makes every backend read `cache_rules` again.
fn cache_announce_rules(arguments: Arguments) -> Returned {
    watch::announce(arguments.firing().unwrap_or_else(|| Fault::NotRowTrigger.raise()).relation().id());
    Returned::NOTHING
}

/// The trigger that has the warm list read again after a restore.
fn cache_announce_warm_list(_: Arguments) -> Returned {
    Commits::note_warm_list_change();
    Returned::NOTHING
}

#[cfg(feature = "test_hooks")]
export!(cache_validate);

/// Not installed: tests declare it.
#[cfg(feature = "test_hooks")]
fn cache_validate(_: Arguments) -> Returned {
    crate::store::Store::get().map(crate::store::Store::validate).into()
}
