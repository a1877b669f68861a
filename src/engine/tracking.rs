//! Holding writes against a result: for `invalidate_on_write`, and for the tables behind policies.

use super::call::Call;
use super::policy_tables::{self, Version};
use super::report::Reason;
use crate::analysis::{Footprint, Traits};
use crate::pg::{process, xact};
use crate::store::Writes;

/// Why a result that was up to date at `current_at` must not be served to `call`, if it must not.
#[inline]
pub fn objection(
    call: &Call,
    observed: Option<&Footprint>,
    stored: impl FnOnce() -> (i64, Option<Version>),
) -> Option<Reason> {
    let (known, is_exact) = (&call.analysis.footprint, call.options.invalidate_on_write);
    let traits = call.traits_with(observed);
    if !is_exact && !traits.contains(Traits::ROW_SECURITY) {
        return None;
    }
    let (current_at, version) = stored();
    if current_at > call.began_at {
        return None;
    }
    if traits.contains(if is_exact { Traits::UNTRACKED } else { Traits::UNTRACKED_POLICY }) {
        return Some(Reason::Untracked);
    }
    let Some(writes) = Writes::get() else {
        let tables = || policy_tables::of(call, &policy_tables::observed(observed));
        return version.is_some_and(|version| !version.is_current(tables)).then_some(Reason::Written);
    };
    let has_changed = |footprint: &Footprint, is_whole: bool| {
        let tables = if is_whole { &footprint.relations } else { &footprint.policy_relations };
        writes.changed_since(process::database(), tables, current_at)
    };
    // Which of the observed tables a policy's function read cannot be told.
    let is_written = has_changed(known, is_exact)
        || observed.is_some_and(|seen| has_changed(seen, is_exact || traits.contains(Traits::OPAQUE_POLICY)));
    is_written.then_some(if xact::in_recovery() { Reason::Replayed } else { Reason::Written })
}
