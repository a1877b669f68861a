//! Computing on request: for `cache_refresh`, and in background workers.
//!
//! Each function says whether this call computed the result, or else why it cannot be stored.

use super::call::{Call, Target};
use super::lookup::locate;
use super::miss::{Miss, Step};
use super::report::{self, Status, fail};
use crate::job::{self, Caller, JobKind};
use crate::pg::clock;
use crate::request::Request;
use crate::store::Form;
use crate::validity::Reason;

/// Asks a worker for a result that is computed after `moment`. False if no worker is free.
pub fn post(call: &Call, target: &Target, moment: i64, is_early: bool) -> bool {
    let kind = JobKind::Refresh { moment, is_early };
    job::post(target.cache.store.jobs(), target.name.hash, Caller::current(), call.request, kind)
}

fn finish(status: Status, reason: Reason) -> Result<bool, Reason> {
    report::without_result(status, reason);
    if status == Status::Bypass { Err(reason) } else { Ok((status, reason) == (Status::Miss, Reason::Refreshed)) }
}

/// Stores a result that is computed from now on.
pub fn refresh(request: &Request) -> Result<bool, Reason> {
    refresh_after(request, clock::now_us())
}

/// Makes sure of a result whose computation began after `moment`.
pub fn refresh_after(request: &Request, moment: i64) -> Result<bool, Reason> {
    let (began_at, mut miss) = (clock::now_us(), Miss::default());
    let (status, reason) = loop {
        let call = Call::new(request, began_at, true).unwrap_or_else(|error| fail(error));
        let (target, found) = match locate(&call, Form::Rows) {
            Ok(located) => located,
            Err(reason) => break (Status::Bypass, reason),
        };
        let timing = found.as_ref().filter(|found| found.verdict.is_intact()).map(|found| found.timing());
        if timing.is_some_and(|timing| timing.began_at > moment && !timing.is_invalidated()) {
            break (Status::Coalesced, Reason::Refreshed);
        }
        match miss.step(&call, &target, Form::Rows, found.as_ref()) {
            Step::LookAgain => {}
            Step::Computed(computed) => {
                break computed.unkept.map_or((Status::Miss, Reason::Refreshed), |reason| (Status::Bypass, reason));
            }
            Step::Uncached(reason) => break (Status::Bypass, reason),
            Step::TimedOut(fault) => fail(fault.into_error()),
            Step::Failed(failed) | Step::SharedFailure(failed) => fail(failed.error),
        }
    };
    finish(status, reason)
}

/// Leaves the computation to one that is under way or to a worker, or else does it here.
pub fn refresh_in_background(request: &Request) -> Result<bool, Reason> {
    let call = Call::new(request, clock::now_us(), true).unwrap_or_else(|error| fail(error));
    match locate(&call, Form::Rows) {
        Err(reason) => finish(Status::Bypass, reason),
        Ok((target, _))
            if target.cache.flights().is_in_flight(&target.name) || post(&call, &target, call.began_at, false) =>
        {
            finish(Status::Miss, Reason::InBackground)
        }
        Ok(_) => refresh(request),
    }
}
