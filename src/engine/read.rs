//! A call from its start to its answer.

use super::call::{Call, Target};
use super::failure::{self, Failed};
use super::lookup::{self, Found, locate};
use super::miss::{self, Miss, Step};
use super::publish::Computed;
use super::report::{self, Status, fail};
use super::{refresh, serve};
use crate::fault::Fault;
use crate::pg::output::ClientOutput;
use crate::pg::{Error, clock, lock, random, watch};
use crate::policy::refresh::{WORKER_COST_US, backoff_us};
use crate::request::Request;
use crate::result::{self, Answer, Delivery};
use crate::store::{Counter, Form};
use crate::validity::{Reason, Verdict};

/// Up to this many failures in a row, a call with no old result to fall back on tries again at once.
const LASTING_FAILURES: u32 = 4;

/// The result in `form`, from the store, from another's computation or from this call's own.
/// A stored result may go straight to `output`.
#[inline]
pub fn read(request: &Request, form: Form, output: Option<ClientOutput>) -> Answer {
    let began_at = clock::now_us();
    let (mut miss, mut locked) = (Miss::default(), Vec::new());
    // What to raise unless an old result may stand in for it.
    let mut failure: Option<(Error, Reason)> = None;
    loop {
        let call = Call::new(request, began_at, true);
        let call = call.as_ref().unwrap_or_else(|error| fail(error.clone()));
        let delivery = output.and_then(|output| Delivery::new(&call.analysis, form, output));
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
                return failure.map_or_else(|| serve::uncached(call, form, *reason), |(error, _)| fail(error));
            }
        };
        if let Some(relations) = found.as_ref().and_then(Found::relations_to_lock).filter(|wanted| *wanted != locked) {
            relations.iter().copied().for_each(lock::hold_as_reader);
            locked = relations;
            continue;
        }
        let verdict = found.as_ref().map(|found| found.verdict);
        if let Some(found) = &mut found
            && let Some(serving) =
                decide(call, target, found, failure.as_ref().map(|(_, reason)| *reason), miss.has_waited)
        {
            miss.give_up_claim();
            if serving.needs_refresh
                && let Some(computed) = start_refresh(call, target, found, form, serving.status == Status::Hit)
            {
                return serve::computed(call, computed, form, Reason::Refreshed);
            }
            return serve::stored(call, target, found, form, delivery, serving.status, serving.reason);
        }
        if let Some((error, _)) = failure {
            fail(error);
        }
        if form != Form::Rows {
            result::require_distinct_names(&call.analysis.columns);
        }
        failure = match miss.step(call, target, form, found.as_ref()) {
            Step::LookAgain => None,
            Step::Computed(computed) => {
                return serve::computed(call, computed, form, lookup::miss_reason(found.as_ref()));
            }
            Step::Uncached(reason) => return serve::uncached(call, form, reason),
            // A plain statement that has set no limit would not have failed without the cache.
            Step::TimedOut(Fault::WaitTimeout(_))
                if request.parsed.is_some()
                    && call.options.wait_timeout_us.is_none()
                    && verdict != Some(Verdict::Fallback) =>
            {
                return serve::uncached(call, form, Reason::TimedOut);
            }
            Step::TimedOut(fault) => Some((fault.into_error(), Reason::TimedOut)),
            Step::SharedFailure(failed) => Some((coverable(failed), Reason::Failed)),
            Step::Failed(failed) => {
                if found.is_some_and(|found| found.verdict.is_intact()) && !failed.error.is_cancellation() {
                    failure::log_failure(target.cache, request.key, &failed.error);
                }
                Some((coverable(failed), Reason::Failed))
            }
        };
        if verdict != Some(Verdict::Fallback)
            && let Some((error, _)) = failure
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

/// How to serve what was found, if at all. `failure` is why this call could get nothing newer.
#[inline(always)]
fn decide(
    call: &Call,
    target: &Target,
    found: &mut Found,
    failure: Option<Reason>,
    has_waited: bool,
) -> Option<Serving> {
    let (status, reason, needs_refresh) = match (found.verdict, failure) {
        _ if found.renew(call, target) => (Status::Hit, Some(Reason::Renewed), false),
        (Verdict::Serve, _) if has_waited => (Status::Coalesced, None, false),
        (Verdict::Serve, _) => (Status::Hit, None, found.is_refresh_due),
        (Verdict::Stale, None) => (Status::Stale, Some(Reason::Expired), true),
        (Verdict::Stale | Verdict::Fallback, Some(_)) => (Status::StaleIfError, failure, false),
        (Verdict::Fallback, None) if outage(call, target, found, 1).is_some() => {
            (Status::StaleIfError, Some(Reason::Failed), false)
        }
        (Verdict::Miss(Reason::Expired), None) => fail(lasting_outage(call, target, found)?),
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
    let (status, reason) = match (found.renew(&call, &target), found.verdict) {
        (_, Verdict::Serve) => (Status::Hit, None),
        (true, _) => (Status::Hit, Some(Reason::Renewed)),
        (_, Verdict::Stale) => (Status::Stale, Some(Reason::Expired)),
        _ => return missed(Status::Miss, lookup::miss_reason(Some(found))),
    };
    if let Some(relations) = found.relations_to_lock() {
        let is_locked = relations.into_iter().all(lock::try_hold_as_reader);
        watch::receive();
        if !(is_locked && call.fingerprint.is_some_and(|fingerprint| call.analysis.is_unchanged(fingerprint))) {
            return missed(Status::Miss, Reason::Locked);
        }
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
        target.cache.entries().failures_backed_off(&target.name, found.entry.metadata(), call.began_at) >= failures;
    is_backing_off.then(|| failure::last_failure(call, target)).flatten().filter(|(_, failed)| !failed.may_be_denial)
}

/// A call that has prepared for outages keeps to the back-off past its stale window too, and gets
/// the last error if that is no older than its `ttl`.
fn lasting_outage(call: &Call, target: &Target, found: &Found) -> Option<Error> {
    let (last, failed) =
        (call.options.stale_if_error_us > 0).then(|| outage(call, target, found, LASTING_FAILURES))??;
    (last.verdict.is_fresh() && failure::is_shareable(&failed.error)).then_some(failed.error)
}

/// Has the entry refreshed, unless that is under way or backing off. Returns the new result if
/// this call had to compute it.
#[cold]
fn start_refresh(call: &Call, target: &Target, found: &Found, form: Form, is_early: bool) -> Option<Computed> {
    let (cache, timing) = (target.cache, found.timing());
    let pause_us = |failures| backoff_us(failures, call.options.ttl_us, timing.delta_us, random::draw());
    if cache.flights().is_in_flight(&target.name)
        || !cache.entries().take_refresh_turn(&target.name, found.entry.metadata(), call.began_at, pause_us)
    {
        return None;
    }
    let is_worth_a_worker = !is_early || timing.delta_us >= WORKER_COST_US;
    if is_worth_a_worker && refresh::post(call, target, timing.began_at, is_early) {
        return None;
    }
    match miss::try_lead(call, target, form, found)? {
        Ok(computed) => {
            cache.count(Counter::EarlyRefreshes, u64::from(is_early && computed.unkept.is_none()));
            Some(computed)
        }
        Err(failed) => {
            failure::log_failure(target.cache, call.request.key, &coverable(failed));
            None
        }
    }
}
