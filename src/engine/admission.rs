//! Whether a plain statement can go through the cache. One that cannot is left to run by itself.

use super::call::{Call, Target};
use super::report::{self, Reason, Status};
use super::request::Request;
use super::session::Session;
use super::{coalesce, failure};
use crate::fault::Fault;
use crate::pg::{Error, clock};
use crate::policy::freshness::Freshness;
use crate::query::Traits;

pub enum Admission {
    Granted,
    /// Not in this transaction, or with these settings.
    NotNow,
    Never,
    /// The request itself is at fault.
    Invalid(Fault),
}

/// With `is_unasked`, only a deterministic query on user tables is admitted. For one that `was_served`
/// when it last ran, no refusal is looked up.
pub fn admit(request: &Request, is_unasked: bool, was_served: bool) -> Admission {
    let lacks_ttl = request.choices.resolve().is_none()
        && Session::current().rules.find(request.key).is_none_or(|rule| rule.enabled);
    if let Some(fault) = request.objection().or_else(|| lacks_ttl.then(|| Fault::NoTtl(request.key.into()))) {
        return Admission::Invalid(fault);
    }
    let call = match Call::new(request, clock::now_us(), true) {
        Ok(call) => call,
        Err(error) if error.is_circumstantial() => error.raise(),
        Err(error) => {
            if !is_unasked {
                note_refusal(&error);
            }
            return Admission::Never;
        }
    };
    let footprint = &call.analysis.footprint;
    let uncertain =
        Traits::OPAQUE | Traits::VARIES | Traits::UNTRACKED | Traits::TEMPORARY | Traits::CONNECTION | Traits::LOOKUP;
    if is_unasked && (footprint.relations.is_empty() || footprint.traits.intersects(uncertain)) {
        return Admission::Never;
    }
    let verdict = match call.nameless_target() {
        Ok(target) if !was_served => last_refusal(&call, target).map_or(Ok(()), Err),
        target => target.map(drop),
    };
    match verdict {
        Ok(()) => Admission::Granted,
        Err(reason) => {
            call.report(Status::Bypass, Some(reason), call.began_at);
            Admission::NotNow
        }
    }
}

/// Without this, each run of a statement that is refused would first get as far as the refusal.
fn last_refusal(call: &Call, mut target: Target) -> Option<Reason> {
    call.name(&mut target);
    let (setback, failed) = coalesce::last_failure(call, &target)?;
    failure::refusal(&failed.error).filter(|_| setback.freshness(call) == Freshness::Fresh)
}

/// Whether `error` means that a plain statement is to run by itself. If so, notes why.
pub fn note_refusal(error: &Error) -> bool {
    failure::refusal(error).inspect(|reason| report::without_result(Status::Bypass, *reason)).is_some()
}
