//! Applying invalidations to flights and entries.

use super::Store;
use super::label::Label;
use super::node::Node;
use super::shard::{Removed, Shard};
use crate::pg::Oid;
use crate::pg::dsa::Pointer;

#[derive(Clone, Copy)]
pub struct Invalidation<'a> {
    pub selector: Label<'a>,
    /// For a soft one, the moment at which entries expire.
    pub soft_at: Option<i64>,
}

impl Invalidation<'_> {
    pub const EVERYTHING: Self = Self { selector: Label::Any, soft_at: None };
}

impl Store {
    /// Acts on this server at once, in one database or in all.
    pub fn invalidate(&self, database: Option<Oid>, invalidations: &[Invalidation]) {
        self.invalidate_into(database, invalidations, &mut Removed::new(self));
        if invalidations.iter().any(|invalidation| invalidation.selector == Label::Any) {
            self.shared.shards.iter().for_each(|shard| self.shrink(&shard.0));
            self.area.trim();
        }
    }

    pub(super) fn invalidate_into(&self, database: Option<Oid>, invalidations: &[Invalidation], removed: &mut Removed) {
        if invalidations.is_empty() {
            return;
        }
        self.mark_flights(database, invalidations);
        for shard in &self.shared.shards {
            let mut shard = shard.0.exclusive();
            let mut doomed = self.expire_and_select(&shard, database, invalidations);
            doomed.sort_unstable();
            doomed.dedup();
            // SAFETY: each was found in this shard under this lock, and is listed once.
            doomed.into_iter().for_each(|pointer| unsafe { shard.remove(pointer, removed) });
        }
    }

    /// Applies the soft invalidations, and returns the nodes that hard ones reach.
    fn expire_and_select(&self, shard: &Shard, database: Option<Oid>, invalidations: &[Invalidation]) -> Vec<Pointer> {
        let mut doomed = Vec::new();
        let mut consider = |node: Node, invalidation: &Invalidation| {
            let mut facts = node.facts();
            if database.is_some_and(|id| id != facts.database) || !node.labels().answer_to(invalidation.selector) {
                return;
            }
            let Some(at) = invalidation.soft_at else { return doomed.push(node.pointer) };
            facts.timing.expire_at(at);
            node.head.facts.set(facts);
            self.advance_stripe(node.head.hash);
        };
        let mut scanning = Vec::new();
        for invalidation in invalidations {
            match (invalidation.selector, database) {
                (Label::Key(_) | Label::Tag(_), Some(database)) => {
                    for label in [invalidation.selector, Label::Any] {
                        shard
                            .labelled(self, self.label_hash(database, label))
                            .for_each(|node| consider(node, invalidation));
                    }
                }
                _ => scanning.push(invalidation),
            }
        }
        if !scanning.is_empty() {
            shard.nodes(self, 0).for_each(|node| scanning.iter().for_each(|invalidation| consider(node, invalidation)));
        }
        doomed
    }
}
