//! The invalidations that a computation has met while it ran.
//!
//! Labels known at its start are matched exactly. It may gain others as it runs, from functions
//! and nested calls, so all else that comes by goes into Bloom filters for those.

use super::label::{Label, Labels};
use super::{Invalidation, Metadata, Store};
use crate::pg::Oid;

#[derive(Clone, Copy)]
#[repr(C)]
struct Filter<const WORDS: usize>([u64; WORDS]);

impl<const WORDS: usize> Filter<WORDS> {
    fn bits(hash: u64) -> [(usize, u64); 3] {
        [0, 20, 40].map(|shift| ((hash >> (shift + 6)) as usize % WORDS, 1 << ((hash >> shift) % 64)))
    }

    fn add(&mut self, hash: u64) {
        Self::bits(hash).into_iter().for_each(|(word, bit)| self.0[word] |= bit);
    }

    fn may_hold(&self, hash: u64) -> bool {
        Self::bits(hash).into_iter().all(|(word, bit)| self.0[word] & bit != 0)
    }
}

#[derive(Clone, Copy)]
#[repr(C)]
pub struct Marks {
    pub is_void: bool,
    met_prefix: bool,
    met_key_or_tag: bool,
    soft_at: Option<i64>,
    keys_and_tags: Filter<64>,
    /// Apart, so that busy keys do not void every query that calls a function.
    relations: Filter<8>,
}

impl Marks {
    pub const NONE: Self = Self {
        is_void: false,
        met_prefix: false,
        met_key_or_tag: false,
        soft_at: None,
        keys_and_tags: Filter([0; _]),
        relations: Filter([0; _]),
    };

    pub fn is_clean(&self) -> bool {
        !self.is_void && self.soft_at.is_none()
    }

    pub fn note(&mut self, store: &Store, database: Oid, known: &Labels, invalidation: &Invalidation) {
        let selector = invalidation.selector;
        match (known.answer_to(selector), invalidation.soft_at, selector) {
            (true, None, _) => self.is_void = true,
            (true, Some(at), _) => self.soft_at = self.soft_at.or(Some(at)),
            (false, _, Label::Relation(_)) => self.relations.add(store.label_hash(database, selector)),
            (false, _, Label::Prefix(_)) => self.met_prefix = true,
            (false, ..) => {
                self.met_key_or_tag = true;
                self.keys_and_tags.add(store.label_hash(database, selector));
            }
        }
    }

    /// `gained` are the result's labels that were not known at the start.
    pub fn apply(&self, store: &Store, gained: &Labels, metadata: &mut Metadata) {
        let may_have_met = |label| match label {
            Label::Relation(_) => self.relations.may_hold(store.label_hash(metadata.database, label)),
            Label::Any => self.met_prefix || self.met_key_or_tag,
            Label::Key(_) if self.met_prefix => true,
            _ => self.keys_and_tags.may_hold(store.label_hash(metadata.database, label)),
        };
        metadata.basis.timing.is_void |= self.is_void || gained.iter().any(may_have_met);
        if let Some(at) = self.soft_at {
            metadata.basis.timing.expire_at(at);
        }
    }
}
