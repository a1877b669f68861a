//! A call from its start to its answer.

use super::answer::Answer;
use super::call::{Call, Target};
use super::coalesce::{self, Miss, Step};
use super::delivery::Delivery;
use super::lead::{Computed, Failed};
use super::lookup::{self, Found, locate};
use super::report::{self, Reason, Status, fail};
use super::request::Request;
use super::{failure, job, renewal, serve};
use crate::pg::outlet::Outlet;
use crate::pg::{Error, clock, lock, permissions, random};
use crate::policy::freshness::Freshness;
use crate::policy::refresh::{self, WORKER_COST_US};
use crate::result;
use crate::store::{Counter, Form};

/// Up to this many failures in a row, a call with no old result to fall back on tries again at once.
const LASTING_FAILURES: u32 = 4;

/// The result in `form`, from the store, from another's computation or from this call's own.
/// A stored result may go straight to `outlet`.
#[inline]
pub fn read(request: &Request, form: Form, outlet: Option<Outlet>) -> Answer {
    let began_at = clock::now_us();
    let mut miss = Miss::default();
    // What to raise unless an old result may stand in for it.
    let mut trouble: Option<(Error, Reason)> = None;
    request.check();
    loop {
        let call = Call::new(request, began_at, true);
        let call = call.as_ref().unwrap_or_else(|error| fail(error.clone()));
        let delivery = outlet.and_then(|outlet| Delivery::new(call, form, outlet));
        let mut target = call.nameless_target();
        let mut found = None;
        if let Ok(located) = &mut target
            && let Err(reason) = lookup::find(call, located, form, delivery, &mut found)
        {
            target = Err(reason);
        }
        let target = match &target {
            Ok(target) => target,
            Err(reason) => {
                miss.give_up_claim();
                return trouble.map_or_else(|| serve::uncached(call, form, *reason), |(error, _)| fail(error));
            }
        };
        let freshness = found.as_ref().map(|found| found.freshness(call));
        if let (Some(found), Some(freshness)) = (&mut found, freshness)
            && let Some(serving) =
                decide(call, target, found, freshness, trouble.as_ref().map(|(_, reason)| *reason), miss.has_waited)
        {
            miss.give_up_claim();
            if serving.needs_refresh
                && let Some(computed) = start_refresh(call, target, found, form, serving.status == Status::Hit)
            {
                return serve::computed(call, computed, form, Reason::Refreshed);
            }
            return serve::stored(call, target, found, form, delivery, serving.status, serving.reason);
        }
        if let Some((error, _)) = trouble {
            fail(error);
        }
        if form != Form::Rows {
            result::require_distinct_names(&call.analysis.columns);
        }
        trouble = match miss.step(call, target, form, found.as_ref()) {
            Step::LookAgain => None,
            Step::Computed(computed) => {
                return serve::computed(call, computed, form, lookup::miss_reason(found.as_ref()));
            }
            Step::Uncached(reason) => return serve::uncached(call, form, reason),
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

struct Serving {
    status: Status,
    reason: Option<Reason>,
    needs_refresh: bool,
}

/// How to serve what was found, if at all. `trouble` is why this call could get nothing newer.
#[inline(always)]
fn decide(
    call: &Call,
    target: &Target,
    found: &mut Found,
    freshness: Freshness,
    trouble: Option<Reason>,
    has_waited: bool,
) -> Option<Serving> {
    let is_due = freshness != Freshness::Fresh || is_due_early(call, found);
    let (status, reason, needs_refresh) = match (freshness, trouble) {
        _ if is_due && renewal::renew(call, target, found) => (Status::Hit, Some(Reason::Renewed), false),
        (Freshness::Fresh, _) if has_waited => (Status::Coalesced, None, false),
        (Freshness::Fresh, _) => (Status::Hit, None, is_due),
        (Freshness::Stale, None) => (Status::Stale, Some(Reason::Expired), true),
        (Freshness::Stale | Freshness::Fallback, Some(_)) => (Status::StaleIfError, trouble, false),
        (Freshness::Fallback, None) if outage(call, target, found, 1).is_some() => {
            (Status::StaleIfError, Some(Reason::Failed), false)
        }
        (Freshness::Expired, None) => fail(lasting_outage(call, target, found)?),
        _ => return None,
    };
    Some(Serving { status, reason, needs_refresh })
}

/// The stored result, if there is one that [`read`] would serve at once. Never computes or waits.
pub fn peek(request: &Request, form: Form) -> Option<Answer> {
    let missed = |status, reason| {
        report::without_result(status, reason);
        None
    };
    request.check();
    let call = match Call::new(request, clock::now_us(), false) {
        Err(error) if error.is_lock_timeout() => {
            return missed(Status::Miss, Reason::Locked);
        }
        call => call.unwrap_or_else(|error| fail(error)),
    };
    let (target, mut found) = match locate(&call, form) {
        Ok(located) => located,
        Err(reason) => return missed(Status::Bypass, reason),
    };
    let Some(found) = &mut found else { return missed(Status::Miss, Reason::Absent) };
    let (status, reason) = match found.freshness(&call) {
        Freshness::Fresh => (Status::Hit, None),
        _ if renewal::renew(&call, &target, found) => (Status::Hit, Some(Reason::Renewed)),
        Freshness::Stale => (Status::Stale, Some(Reason::Expired)),
        _ => return missed(Status::Miss, lookup::miss_reason(Some(found))),
    };
    if permissions::are_hooked() && !found.reads().iter().all(|read| lock::try_hold_as_reader(read.relation)) {
        return missed(Status::Miss, Reason::Locked);
    }
    Some(serve::stored(&call, &target, found, form, None, status, reason))
}

/// Raises an error that no old result may cover up.
fn coverable(Failed { error, may_be_denial }: Failed) -> Error {
    if may_be_denial || error.is_cancellation() { fail(error) } else { error }
}

/// The last failure, while refreshes are backing off after at least `failures` in a row.
fn outage(call: &Call, target: &Target, found: &Found, failures: u32) -> Option<(Found, Failed)> {
    let is_backing_off =
        target.cache.store.failures_backed_off(&target.name, found.entry.facts(), call.began_at) >= failures;
    is_backing_off.then(|| coalesce::last_failure(call, target)).flatten().filter(|(_, failed)| !failed.may_be_denial)
}

/// A call that has prepared for outages keeps to the back-off past its stale window too, and gets
/// the last error if that is no older than its `ttl`.
fn lasting_outage(call: &Call, target: &Target, found: &Found) -> Option<Error> {
    let (setback, failed) =
        (call.options.stale_if_error_us > 0).then(|| outage(call, target, found, LASTING_FAILURES))??;
    (setback.freshness(call) == Freshness::Fresh && failure::is_shareable(&failed.error)).then_some(failed.error)
}

#[inline]
fn is_due_early(call: &Call, found: &Found) -> bool {
    let (timing, options) = (found.entry.facts().timing, &call.options);
    let left_us = timing.expires_at(options) - call.began_at;
    refresh::is_due_early(left_us, timing.lifetime_us(options), timing.delta_us, options.beta, || {
        1.0 - random::draw::<f64>()
    })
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
