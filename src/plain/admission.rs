//! Whether a plain statement can go through the cache. One that cannot is left to run by itself.

use std::rc::Rc;

use crate::analysis::Analysis;
use crate::engine::{self, Call, Session, Status};
use crate::fault::Fault;
use crate::pg::clock;
use crate::request::Request;

pub enum Admission {
    Granted,
    /// Not in this transaction, or with these settings.
    NotNow,
    /// Not while this analysis holds.
    Never(Rc<Analysis>),
    /// The request itself is at fault.
    Invalid(Fault),
}

/// With `is_unasked`, only a deterministic query on user tables is admitted. For one that `was_served`
/// when it last ran, no refusal is looked up.
pub fn admit(request: &Request, is_unasked: bool, was_served: bool) -> Admission {
    let lacks_ttl = request.options.resolve().is_none()
        && Session::current().rules.find(request.key).is_none_or(|rule| rule.enabled);
    if let Some(fault) = request.validate().err().or_else(|| lacks_ttl.then(|| Fault::NoTtl(request.key.into()))) {
        return Admission::Invalid(fault);
    }
    let call = match Call::new(request, clock::now_us(), true) {
        Ok(call) => call,
        Err(error) if error.is_cancellation() || error.code().starts_with(b"40") => error.raise(),
        // Whatever the statement's own errors are, it will raise them.
        Err(_) => return Admission::NotNow,
    };
    let footprint = &call.analysis.footprint;
    if is_unasked && (footprint.relations.is_empty() || !footprint.traits.is_deterministic()) {
        return Admission::Never(call.analysis);
    }
    let verdict = match call.nameless_target() {
        // Otherwise each run of a statement that cannot be kept would be watched and buffered.
        Ok(mut target) if !was_served => {
            call.name(&mut target);
            engine::unkeepable(&call, &target).map_or(Ok(()), Err)
        }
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
