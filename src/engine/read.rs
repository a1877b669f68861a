//! A call from its start to its answer.

use super::answer::{Answer, Forms};
use super::call::{Call, Target};
use super::coalesce::{self, Miss, Step};
use super::lead::{Computed, Failed};
use super::lookup::{self, Found};
use super::report::{self, LastCall, Reason, Status};
use super::request::Request;
use super::{failure, job, nesting, tracking};
use crate::config;
use crate::pg::{Error, clock, guc, lock, random, xact};
use crate::policy::freshness::Freshness;
use crate::policy::refresh::{self, WORKER_COST_US};
use crate::query::{self, Footprint, Rows, Traits};
use crate::store::{Counter, Form, Labels};

/// The result in `form`, from the store, from another's computation or from this call's own.
#[inline]
pub fn read(request: &Request, form: Form) -> Answer {
    let began_at = clock::now_us();
    let mut miss = Miss::default();
    // What to raise unless an old result may stand in for it.
    let mut trouble: Option<(Error, Reason)> = None;
    request.check();
    loop {
        let call = Call::new(request, began_at, true).unwrap_or_else(|error| fail(error));
        let (target, mut found) = match locate(&call, form) {
            Ok(located) => located,
            Err(reason) => {
                drop(miss);
                return trouble.map_or_else(|| run_uncached(&call, form, reason), |(error, _)| fail(error));
            }
        };
        let freshness = found.as_ref().map(|found| found.freshness(&call));
        let is_due =
            freshness != Some(Freshness::Fresh) || found.as_ref().is_some_and(|found| is_due_early(&call, found));
        if let Some(found) = found.take_if(|found| is_due && tracking::renew(&call, &target, found)) {
            return serve(&call, &target, found, form, Status::Hit, Some(Reason::Renewed));
        }
        let found = match (found, freshness, trouble.take()) {
            (Some(found), Some(Freshness::Fresh), _) if miss.has_waited => {
                return serve(&call, &target, found, form, Status::Coalesced, None);
            }
            (Some(found), Some(Freshness::Fresh), _) => {
                drop(miss);
                return serve_and_refresh(&call, &target, found, form, is_due, Status::Hit);
            }
            (Some(found), Some(Freshness::Stale), None) => {
                drop(miss);
                return serve_and_refresh(&call, &target, found, form, true, Status::Stale);
            }
            (Some(found), Some(Freshness::Stale | Freshness::Fallback), Some((_, reason))) => {
                return serve(&call, &target, found, form, Status::StaleIfError, Some(reason));
            }
            (Some(found), Some(Freshness::Fallback), None) if is_backing_off(&call, &target, &found) => {
                return serve(&call, &target, found, form, Status::StaleIfError, Some(Reason::Failed));
            }
            (_, _, Some((error, _))) => fail(error),
            (found, ..) => found,
        };
        if form != Form::Rows {
            query::require_distinct_names(&call.analysis.columns);
        }
        trouble = match miss.step(&call, &target, form, found.as_ref()) {
            Step::LookAgain => None,
            Step::Computed(computed) => return deliver(&call, computed, form, lookup::miss_reason(found.as_ref())),
            Step::Uncached(reason) => return run_uncached(&call, form, reason),
            Step::TimedOut(fault) => Some((fault.into_error(), Reason::TimedOut)),
            Step::SharedFailure(failed) => Some((coverable(failed), Reason::Failed)),
            Step::Failed(failed) => {
                if found.is_some_and(|found| found.flaw.is_none()) && !failed.error.is_cancellation() {
                    failure::complain(target.cache, request.key, &failed.error);
                }
                Some((coverable(failed), Reason::Failed))
            }
        };
        if freshness != Some(Freshness::Fallback)
            && let Some((error, _)) = trouble
        {
            fail(error);
        }
    }
}

/// The stored result, if there is one that [`read`] would serve at once. Never computes or waits.
pub fn peek(request: &Request, form: Form) -> Option<Answer> {
    let missed = |status, reason| {
        report::record(Some(LastCall { status, reason: Some(reason), age_us: 0 }));
        None
    };
    request.check();
    let call = match Call::new(request, clock::now_us(), false) {
        Err(error) if error.is(pgrx::PgSqlErrorCode::ERRCODE_LOCK_NOT_AVAILABLE) => {
            return missed(Status::Miss, Reason::Locked);
        }
        call => call.unwrap_or_else(|error| fail(error)),
    };
    // Whether something is cached is no property of the data.
    nesting::refuse_inside_computation(b"cache_peek()");
    let (target, mut found) = match locate(&call, form) {
        Ok(located) => located,
        Err(reason) => return missed(Status::Bypass, reason),
    };
    let freshness = found.as_ref().map(|found| found.freshness(&call));
    if let Some(found) =
        found.take_if(|found| freshness != Some(Freshness::Fresh) && tracking::renew(&call, &target, found))
    {
        return Some(serve(&call, &target, found, form, Status::Hit, Some(Reason::Renewed)));
    }
    match (freshness, found) {
        (Some(Freshness::Fresh), Some(found)) => Some(serve(&call, &target, found, form, Status::Hit, None)),
        (Some(Freshness::Stale), Some(found)) => {
            Some(serve(&call, &target, found, form, Status::Stale, Some(Reason::Expired)))
        }
        (_, found) => missed(Status::Miss, lookup::miss_reason(found.as_ref())),
    }
}

#[inline]
pub(super) fn locate(call: &Call, form: Form) -> Result<(Target, Option<Found>), Reason> {
    let mut target = call.target()?;
    let found = lookup::find(call, &mut target, form)?;
    Ok((target, found))
}

#[cold]
pub(super) fn fail(error: Error) -> ! {
    report::record(None);
    error.raise()
}

/// Raises an error that no old result may cover up.
fn coverable(Failed { error, may_be_denial }: Failed) -> Error {
    if may_be_denial || error.is_cancellation() { fail(error) } else { error }
}

fn is_backing_off(call: &Call, target: &Target, found: &Found) -> bool {
    target.cache.store.is_backing_off(&target.name, found.entry.facts(), call.began_at)
        && coalesce::last_failure(call, target).is_some_and(|(_, failed)| !failed.may_be_denial)
}

#[inline]
fn is_due_early(call: &Call, found: &Found) -> bool {
    let (timing, options) = (found.entry.facts().timing, &call.options);
    let left_us = timing.expires_at(options) - call.began_at;
    refresh::is_due_early(left_us, timing.lifetime_us(options), timing.delta_us, options.beta, || {
        1.0 - random::draw::<f64>()
    })
}

#[inline]
fn serve_and_refresh(call: &Call, target: &Target, found: Found, form: Form, is_due: bool, status: Status) -> Answer {
    if is_due && let Some(computed) = start_refresh(call, target, &found, form, status == Status::Hit) {
        return deliver(call, computed, form, Reason::Refreshed);
    }
    serve(call, target, found, form, status, (status == Status::Stale).then_some(Reason::Expired))
}

/// Has the entry refreshed, unless that is under way or backing off. Returns the new result if
/// this call had to compute it.
#[cold]
fn start_refresh(call: &Call, target: &Target, found: &Found, form: Form, is_early: bool) -> Option<Computed> {
    let (store, facts) = (target.cache.store, found.entry.facts());
    let pause_us = |failures| refresh::backoff_us(failures, call.options.ttl_us, facts.timing.delta_us, random::draw());
    if store.is_in_flight(&target.name) || !store.take_refresh_turn(&target.name, facts, call.began_at, pause_us) {
        return None;
    }
    let is_worth_a_worker = !is_early || facts.timing.delta_us >= WORKER_COST_US;
    if is_worth_a_worker && job::post_refresh(call, target, facts.timing.began_at, is_early) {
        return None;
    }
    match coalesce::try_lead(call, target, form, found)? {
        Ok(computed) => {
            target.cache.database.count(Counter::EarlyRefreshes, u64::from(is_early && computed.unkept.is_none()));
            Some(computed)
        }
        Err(failed) => {
            failure::complain(target.cache, call.request.key, &coverable(failed));
            None
        }
    }
}

#[inline]
fn serve(call: &Call, target: &Target, found: Found, form: Form, status: Status, reason: Option<Reason>) -> Answer {
    let (store, facts) = (target.cache.store, *found.entry.facts());
    store.count_hit(&target.name, &found.entry, call.began_at);
    target.cache.database.count(Counter::TimeSavedUs, facts.timing.delta_us as u64);
    found.pass_outward(call);
    call.report(status, reason, facts.timing.as_of);
    if found.entry.header.form != Form::Rows {
        return Answer::Value(found.entry.into_body());
    }
    let is_shared = !found.traits(call).contains(Traits::OWN_JSON);
    let mut forms = Forms::new(Rows::from_packed(call.analysis.columns.clone(), found.entry.into_body()));
    if form != Form::Rows && is_shared {
        forms.make(form);
        store.add_form(&target.name, &facts, form, forms.bytes(form), config::max_entry_bytes());
    }
    forms.into_answer(form)
}

fn deliver(call: &Call, computed: Computed, form: Form, reason: Reason) -> Answer {
    let status = if computed.unkept.is_some() { Status::Bypass } else { Status::Miss };
    call.report(status, Some(computed.unkept.unwrap_or(reason)), computed.as_of);
    computed.forms.into_answer(form)
}

#[cold]
fn run_uncached(call: &Call, form: Form, reason: Reason) -> Answer {
    if form != Form::Rows {
        query::require_distinct_names(&call.analysis.columns);
    }
    // The rollback releases the query's locks, and a TRUNCATE would then change a repeatable read.
    let hold_locks = |footprint: &Footprint| {
        footprint
            .relations
            .iter()
            .filter(|_| xact::has_fixed_snapshot())
            .for_each(|relation| lock::hold_as_reader(*relation));
    };
    hold_locks(&call.analysis.footprint);
    let compute = || query::run(&call.analysis, &call.params, guc::work_mem_bytes());
    let (run, inherited) = nesting::enter(None, call.options, call.began_at, compute);
    if let Some(observation) = &run.observation {
        hold_locks(&observation.footprint);
        query::pass_outward(&observation.footprint);
    }
    let inner_labels = inherited.labels.iter().flat_map(|label| Labels::new(label).iter());
    nesting::pass_outward(inherited.as_of, inherited.current_at, inner_labels);
    nesting::pass_outward(call.began_at, call.began_at, call.own_labels());
    let rows = run.rows.unwrap_or_else(|error| fail(error));
    deliver(call, Computed { forms: Forms::new(rows), as_of: inherited.as_of, unkept: Some(reason) }, form, reason)
}
