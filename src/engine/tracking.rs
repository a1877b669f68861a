//! What knowing of every commit allows: exact results, and renewing without recomputing.

use super::call::{Call, Target};
use super::lookup::Found;
use super::report::Reason;
use crate::pg::{process, xact};
use crate::query::{Footprint, Traits};
use crate::store::{Counter, Writes};

/// Why a result that was up to date at `current_at` must not be served to `call`, if it must not.
#[inline]
pub fn objection(call: &Call, observed: Option<&Footprint>, current_at: impl FnOnce() -> i64) -> Option<Reason> {
    let writes = Writes::get()?;
    let (known, is_exact) = (&call.analysis.footprint, call.options.invalidate_on_write);
    let traits = known.traits | observed.map_or(Traits::empty(), |seen| seen.traits);
    if !is_exact && !traits.contains(Traits::ROW_SECURITY) {
        return None;
    }
    let current_at = current_at();
    if current_at > call.began_at {
        return None;
    }
    if traits.contains(if is_exact { Traits::UNTRACKED } else { Traits::UNTRACKED_POLICY }) {
        return Some(Reason::Untracked);
    }
    let has_changed = |footprint: &Footprint, is_whole: bool| {
        let tables = if is_whole { &footprint.relations } else { &footprint.policy_relations };
        writes.changed_since(process::database(), tables, current_at)
    };
    // Which of the observed tables a policy's function read cannot be told.
    let is_written = has_changed(known, is_exact)
        || observed.is_some_and(|seen| has_changed(seen, is_exact || traits.contains(Traits::OPAQUE_POLICY)));
    is_written.then_some(if xact::in_recovery() { Reason::Replayed } else { Reason::Written })
}

/// Whether running the query again on the same data is certain to give the same result.
pub fn is_renewable(call: &Call) -> bool {
    let uncertain = Traits::OPAQUE | Traits::VARIES | Traits::UNTRACKED;
    Writes::get().is_some() && !call.analysis.footprint.traits.intersects(uncertain)
}

/// Makes an entry that has come due as good as computed at the start of `call`, if nothing that it
/// read has changed.
pub fn renew(call: &Call, target: &Target, found: &mut Found) -> bool {
    let facts = *found.entry.facts();
    let is_intact = found.flaw.is_none() && !facts.timing.is_void && facts.timing.expired_at == 0;
    let is_unchanged = |writes: &Writes| {
        !writes.changed_since(process::database(), &call.analysis.footprint.relations, facts.timing.began_at)
    };
    if !(is_intact && is_renewable(call) && Writes::get().is_some_and(is_unchanged)) {
        return false;
    }
    let renewed = &mut found.entry.header.facts;
    renewed.timing.began_at = renewed.timing.began_at.max(call.began_at);
    renewed.timing.as_of = renewed.timing.began_at;
    renewed.expires_at = renewed.timing.expires_at(&call.options);
    let is_first = target.cache.store.renew(&target.name, &facts, renewed);
    target.cache.database.count(Counter::Revalidations, is_first.into());
    true
}
