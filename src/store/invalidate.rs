//! Applying invalidations to flights and entries.

use std::collections::{BTreeSet, HashMap};

use foldhash::fast::RandomState;

use super::Entries;
use super::label::{Label, Labels};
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

impl Entries {
    /// Acts on this server at once, in one database or in all.
    pub fn invalidate(&self, database: Option<Oid>, invalidations: &[Invalidation]) {
        self.invalidate_into(database, invalidations, &mut Removed::new(self));
        if invalidations.iter().any(|invalidation| invalidation.selector == Label::Any) {
            self.0.schedule().retain(|id, _| database.is_some_and(|database| id != database));
            self.shared.shards.iter().for_each(|shard| self.shrink(&shard.0));
            self.area.trim();
        }
    }

    pub(super) fn invalidate_into(&self, database: Option<Oid>, invalidations: &[Invalidation], removed: &mut Removed) {
        if invalidations.is_empty() {
            return;
        }
        let selection = Selection::new(invalidations);
        self.0.flights().mark(database, &selection.distinct().collect::<Vec<_>>());
        for shard in &self.shared.shards {
            let mut shard = shard.0.exclusive();
            let mut doomed = self.expire_and_select(&shard, database, &selection);
            doomed.sort_unstable();
            doomed.dedup();
            // SAFETY: each was found in this shard under this lock, and is listed once.
            doomed.into_iter().for_each(|pointer| unsafe { shard.remove(pointer, removed) });
        }
    }

    /// Applies the soft invalidations, and returns the nodes that hard ones reach.
    fn expire_and_select(&self, shard: &Shard, database: Option<Oid>, selection: &Selection) -> Vec<Pointer> {
        let mut doomed = Vec::new();
        let mut consider = |node: Node| {
            let mut metadata = node.metadata();
            match selection.verdict(node.labels()).filter(|_| database.is_none_or(|id| id == metadata.database)) {
                None => {}
                Some(None) => doomed.push(node.pointer),
                Some(Some(at)) => {
                    metadata.basis.timing.expire_at(at);
                    node.head.metadata.set(metadata);
                    self.advance_stripe(node.hash());
                }
            }
        };
        match database.filter(|_| selection.is_indexed) {
            Some(database) => {
                let labels = selection.soft_at.keys().copied().chain([Label::Any]);
                labels.flat_map(|label| shard.labelled(self, self.label_hash(database, label))).for_each(consider);
            }
            None => shard.nodes(self, 0).for_each(&mut consider),
        }
        doomed
    }
}

/// Any number of invalidations, arranged so that an entry is matched against all of them at once.
struct Selection<'a> {
    /// Of several with one selector the strongest counts: hard before soft, then the earliest.
    soft_at: HashMap<Label<'a>, Option<i64>, RandomState>,
    prefix_lengths: BTreeSet<usize>,
    /// The strongest of those that select by key, prefix or tag.
    any_handle: Option<Option<i64>>,
    /// Only keys and tags, so there is no need to scan.
    is_indexed: bool,
}

impl<'a> Selection<'a> {
    fn new(invalidations: &[Invalidation<'a>]) -> Self {
        let mut this =
            Self { soft_at: HashMap::default(), prefix_lengths: BTreeSet::new(), any_handle: None, is_indexed: true };
        for &Invalidation { selector, soft_at } in invalidations {
            this.soft_at.entry(selector).and_modify(|kept| *kept = soft_at.min(*kept)).or_insert(soft_at);
            this.is_indexed &= matches!(selector, Label::Key(_) | Label::Tag(_));
            if let Label::Prefix(prefix) = selector {
                this.prefix_lengths.insert(prefix.len());
            }
            if selector.selects(Label::Any) {
                this.any_handle = this.any_handle.into_iter().chain([soft_at]).min();
            }
        }
        this
    }

    fn distinct(&self) -> impl Iterator<Item = Invalidation<'a>> {
        self.soft_at.iter().map(|(&selector, &soft_at)| Invalidation { selector, soft_at })
    }

    /// The `soft_at` of the strongest invalidation that reaches an entry with `labels`, if any does.
    fn verdict<'b>(&'b self, labels: &'b Labels) -> Option<Option<i64>> {
        let given: &HashMap<Label<'b>, _, _> = &self.soft_at;
        let for_label = |label: Label<'b>| match label {
            Label::Any => self.any_handle,
            Label::Key(key) => {
                let prefixes = self.prefix_lengths.range(..=key.len()).map(|len| Label::Prefix(&key[..*len]));
                prefixes.chain([label]).filter_map(|selector| given.get(&selector).copied()).min()
            }
            _ => given.get(&label).copied(),
        };
        labels.iter().filter_map(for_label).chain(given.get(&Label::Any).copied()).min()
    }
}
