//! Background work: the workers that run jobs, and the warm list, whose results are kept fresh though nobody reads them.

mod launcher;
mod list;
mod schedule;
mod supervisor;
mod worker;

use std::collections::HashSet;

pub use launcher::register as register_launcher;
use list::Item;
use schedule::Slot;

use crate::changes::Commits;
use crate::config;
use crate::engine::{self, Call, Session, locate};
use crate::fault::{Fault, Text};
use crate::job::{self, JobKind};
use crate::pg::table::Table;
use crate::pg::{catalog, clock, compat, latch, process, sys, xact};
use crate::request::Request;
use crate::store::{Form, Store};
use crate::validity::Verdict;

/// How soon DDL, an invalidation or an eviction is noticed.
const LOOK_EVERY_US: i64 = 1_000_000;
/// A visit ends after this, so that other databases get their turn.
const VISIT_US: i64 = 1_000_000;
const NAP_MS: i64 = 10;

/// Adds the call to the list, and computes its result unless that is fresh.
pub fn keep_warm(request: &Request) {
    if Commits::get().is_none() {
        Fault::NotPreloaded("cache_keep_warm").raise();
    }
    xact::require_writable(c"cache_keep_warm()");
    let call = Call::new(request, clock::now_us(), true).unwrap_or_else(|error| error.raise());
    let outcome = locate(&call, Form::Rows).and_then(|(_, found)| match found.map(|found| found.verdict) {
        Some(Verdict::Serve) => Ok(false),
        _ => engine::refresh(request),
    });
    if let Some(reason) = outcome.err().filter(|reason| reason.is_lasting()) {
        Fault::NotWarmable(request.key.into(), Text(engine::describe(reason))).raise();
    }
    list::add(&Table::write_alone(Session::current().warm_list), &call);
    Commits::note_warm_list_change();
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
fn tend_warm_list() -> Option<i64> {
    let session = Session::if_installed()?;
    let is_orphan = |item: &Item| [item.role, item.login].into_iter().any(|role| catalog::role(role).is_none());
    let (orphans, items): (Vec<Item>, Vec<Item>) = list::load(session.warm_list).into_iter().partition(is_orphan);
    if !orphans.is_empty() && !xact::in_recovery() {
        list::remove(session.warm_list, is_orphan);
    }
    if let Some(store) = Store::if_created() {
        let rows: HashSet<u64> = items.iter().map(Item::row).collect();
        store.schedule().retain(|database, row| database != process::database() || rows.contains(&row));
    }
    let began_at = clock::now_us();
    let mut next_visit_at = (!items.is_empty()).then_some(began_at + LOOK_EVERY_US)?;
    let Some(cache) = session.cache() else { return Some(next_visit_at) };
    let is_allowed = |item: &&Item| compat::may_execute(item.role, session.warming_function);
    let mut slots: Vec<_> = items.iter().filter(is_allowed).map(|item| (Slot::find(cache, item.row()), item)).collect();
    slots.sort_by_key(|(slot, _)| slot.due_at);
    for (slot, item) in slots {
        if slot.due_at > began_at {
            return Some(next_visit_at.min(slot.due_at));
        }
        // Readers' refreshes get the other half of the workers.
        while cache.store.jobs().busy_workers() >= config::max_workers().div_ceil(2).max(1) {
            if clock::now_us() > began_at + VISIT_US {
                return Some(began_at);
            }
            latch::nap(c"StampedeWarming", NAP_MS);
        }
        next_visit_at = next_visit_at.min(slot.postpone(cache, item));
        let kind = JobKind::Warm { row: item.row(), params: item.params.clone() };
        job::post(cache.store.jobs(), item.row(), item.caller(), &item.request(), kind);
    }
    Some(next_visit_at)
}

/// In a worker, as the row's role: refreshes the result if it is due, and notes when it next will be.
fn warm(request: &Request, row: u64) {
    for may_compute in [true, false] {
        let call = Call::new(request, clock::now_us(), true).unwrap_or_else(|error| error.raise());
        let Ok((target, mut found)) = locate(&call, Form::Rows) else { return };
        if let Some(found) = found.as_mut().filter(|found| found.verdict.is_intact() && !found.timing().is_void) {
            let is_due = schedule::due_at(&call.options, found.timing()) <= call.began_at;
            found.judge(&call, is_due);
            if found.renew(&call, &target) || !is_due || !may_compute {
                return Slot::set(&call, &target, found, row);
            }
        }
        if !may_compute || target.cache.flights().is_in_flight(&target.name) {
            return;
        }
        _ = engine::refresh(request);
    }
}
