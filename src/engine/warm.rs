//! The warm list: calls whose results are kept fresh though nobody reads them.

mod list;
mod reminder;

use list::Item;
use reminder::Reminder;

use super::call::Call;
use super::job::{self, Errand};
use super::lookup::locate;
use super::report::{Reason, fail};
use super::request::Request;
use super::session::Session;
use super::{refresh, renewal};
use crate::config;
use crate::fault::{Fault, Text};
use crate::pg::table::Table;
use crate::pg::{catalog, clock, compat, latch, sys, xact};
use crate::policy::freshness::{Freshness, Timing};
use crate::policy::refresh::warming_lead_us;
use crate::store::{Form, Writes};

/// How soon DDL, an invalidation or an eviction is noticed.
const LOOK_EVERY_US: i64 = 1_000_000;
/// A visit ends after this, so that other databases get their turn.
const VISIT_US: i64 = 1_000_000;
const NAP_MS: i64 = 10;

/// Adds the call to the list, and computes its result unless that is fresh.
pub fn keep_warm(request: &Request) {
    if Writes::get().is_none() {
        Fault::NotPreloaded("cache_keep_warm").raise();
    }
    xact::require_writable(c"cache_keep_warm()");
    request.check();
    let call = Call::new(request, clock::now_us(), true).unwrap_or_else(|error| fail(error));
    let outcome = locate(&call, Form::Rows).and_then(|(_, found)| {
        if found.is_some_and(|found| found.freshness(&call) == Freshness::Fresh) {
            Ok(false)
        } else {
            refresh::refresh(request)
        }
    });
    if let Err(
        reason @ (Reason::ZeroTtl | Reason::Temporary | Reason::Connection | Reason::Lookup | Reason::Stateful(_)),
    ) = outcome
    {
        Fault::NotWarmable(request.key.into(), Text(reason.describe())).raise();
    }
    list::add(&Table::write_alone(Session::current().warm_list), &call);
    Writes::note_warm_list_change();
}

/// Removes a key's rows, as far as they are the caller's to remove. Returns how many.
pub fn stop_warming(key: &[u8]) -> i64 {
    xact::require_writable(c"cache_stop_warming()");
    let is_owner = catalog::has_privileges_of(sys::ROLE_PG_DATABASE_OWNER.into());
    list::remove(Session::current().warm_list, |item| {
        item.key == key && (is_owner || catalog::has_privileges_of(item.role))
    })
}

/// Sends workers after the rows that need one, a few at a time.
/// Returns when to come back, or `None` if this database has nothing to keep warm.
pub fn tend_warm_list() -> Option<i64> {
    let session = Session::if_installed()?;
    let is_orphan = |item: &Item| [item.role, item.login].into_iter().any(|role| catalog::role(role).is_none());
    let (orphans, items): (Vec<Item>, Vec<Item>) = list::load(session.warm_list).into_iter().partition(is_orphan);
    if !orphans.is_empty() && !xact::in_recovery() {
        list::remove(session.warm_list, is_orphan);
    }
    let began_at = clock::now_us();
    let mut next_visit_at = (!items.is_empty()).then_some(began_at + LOOK_EVERY_US)?;
    let Some(cache) = session.cache() else { return Some(next_visit_at) };
    let is_allowed = |item: &&Item| compat::may_execute(item.role, session.warming_function);
    let mut reminders: Vec<_> =
        items.iter().filter(is_allowed).map(|item| (Reminder::find(cache.store, &item.id), item)).collect();
    reminders.sort_by_key(|(reminder, _)| reminder.due_at);
    for (reminder, item) in reminders {
        if reminder.due_at > began_at {
            return Some(next_visit_at.min(reminder.due_at));
        }
        // Readers' refreshes get the other half of the workers.
        while cache.store.busy_workers() >= config::max_workers().div_ceil(2).max(1) {
            if clock::now_us() > began_at + VISIT_US {
                return Some(began_at);
            }
            latch::nap(c"StampedeWarming", NAP_MS);
        }
        next_visit_at = next_visit_at.min(reminder.postpone(cache.store, item));
        let errand = Errand::Warm { id: item.id.clone(), params: item.params.clone() };
        job::post(cache.store, reminder.name.hash, item.caller(), &item.request(), errand);
    }
    Some(next_visit_at)
}

/// In a worker, as the row's role: refreshes the result if it is due, and notes when it next will be.
pub fn warm(request: &Request, id: &[u8]) {
    for may_compute in [true, false] {
        let call = Call::new(request, clock::now_us(), true).unwrap_or_else(|error| fail(error));
        let Ok((target, mut found)) = locate(&call, Form::Rows) else { return };
        if let Some(found) = found.as_mut().filter(|found| found.freshness(&call) != Freshness::Void) {
            let due_at = |timing: Timing| {
                timing.expires_at(&call.options) - warming_lead_us(timing.lifetime_us(&call.options), timing.delta_us)
            };
            if !may_compute
                || due_at(found.entry.facts().timing) > call.began_at
                || renewal::renew(&call, &target, found)
            {
                return reminder::set(&call, &target, found, id, due_at(found.entry.facts().timing));
            }
        }
        if !may_compute || target.cache.store.is_in_flight(&target.name) {
            return;
        }
        _ = refresh::refresh(request);
    }
}
