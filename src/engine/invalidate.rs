//! `cache_invalidate` and `cache_clear`.

use std::sync::atomic::Ordering::Relaxed;

use super::session::Session;
use crate::fault::Fault;
use crate::pg::{catalog, clock, process, xact};
use crate::store::{Cache, Invalidation, Label, Store};

pub fn invalidate(selector: Label, is_soft: bool) {
    let session = Session::current();
    let mut selectors = vec![selector];
    let mut done = 0;
    // A write through a parent may have reached any of its children.
    while let Some(&Label::Relation(parent)) = selectors.get(done) {
        selectors.extend(catalog::children(parent).into_iter().map(Label::Relation));
        done += 1;
    }
    if !xact::in_recovery() {
        return session.log.append(|| reach(&session), &selectors, is_soft);
    }
    let soft_at = is_soft.then(clock::now_us);
    let invalidations: Vec<_> = selectors.into_iter().map(|selector| Invalidation { selector, soft_at }).collect();
    apply_here(reach(&session), &invalidations);
}

/// Empties this database's cache on this server, at once.
pub fn clear() {
    apply_here(reach(&Session::current()), &[Invalidation::EVERYTHING]);
}

/// `None` if this database has nothing cached.
fn reach(session: &Session) -> Option<Cache> {
    let cache = session.cache();
    if cache.is_none() && Store::is_out_of_reach() {
        Fault::Unreachable.raise();
    }
    cache
}

fn apply_here(cache: Option<Cache>, invalidations: &[Invalidation]) {
    let Some(Cache { store, database }) = cache else { return };
    database.last_invalidation_at.store(clock::now_us(), Relaxed);
    store.invalidate(Some(process::database()), invalidations);
}
