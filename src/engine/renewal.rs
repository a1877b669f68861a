//! Renewing an entry without running its query, when nothing that it read has changed.

use super::call::{Call, Target};
use super::lookup::{Extras, Found};
use crate::analysis::{self, Traits};
use crate::pg::process;
use crate::store::{Counter, Writes};

/// Whether running the query again on the same data is certain to give the same result.
pub fn is_renewable(call: &Call) -> bool {
    let uncertain = Traits::OPAQUE | Traits::VARIES | Traits::UNTRACKED;
    Writes::get().is_some() && !call.analysis.footprint.traits.intersects(uncertain)
}

/// Makes an entry that has come due as good as computed at the start of `call`, if nothing that it
/// read has changed.
pub fn renew(call: &Call, target: &Target, found: &mut Found) -> bool {
    let facts = *found.entry.facts();
    let is_intact = found.flaw.is_none() && !facts.timing.is_invalidated();
    let is_unchanged = |writes: &Writes| {
        !writes.changed_since(process::database(), &call.analysis.footprint.relations, facts.timing.began_at)
    };
    let is_free_of_ddl = || Extras::decode(found.entry.extras()).unfollowed == analysis::unfollowed_stamp();
    if !(is_intact && is_renewable(call) && Writes::get().is_some_and(is_unchanged) && is_free_of_ddl()) {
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
