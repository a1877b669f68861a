//! Computing on request: for `cache_refresh`, and in background workers.
//!
//! Each function says whether this call computed the result, or else why it cannot be stored.

use super::call::Call;
use super::coalesce::{Miss, Step};
use super::job;
use super::lookup::locate;
use super::report::{self, Reason, Status, fail};
use super::request::Request;
use crate::pg::clock;
use crate::store::Form;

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
    request.check();
    let (began_at, mut miss) = (clock::now_us(), Miss::default());
    let (status, reason) = loop {
        let call = Call::new(request, began_at, true).unwrap_or_else(|error| fail(error));
        let (target, found) = match locate(&call, Form::Rows) {
            Ok(located) => located,
            Err(reason) => break (Status::Bypass, reason),
        };
        let timing = found.as_ref().filter(|found| found.flaw.is_none()).map(|found| found.entry.facts().timing);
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
    request.check();
    let call = Call::new(request, clock::now_us(), true).unwrap_or_else(|error| fail(error));
    match locate(&call, Form::Rows) {
        Err(reason) => finish(Status::Bypass, reason),
        Ok((target, _))
            if target.cache.store.is_in_flight(&target.name)
                || job::post_refresh(&call, &target, call.began_at, false) =>
        {
            finish(Status::Miss, Reason::InBackground)
        }
        Ok(_) => refresh(request),
    }
}
