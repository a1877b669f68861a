//! Finds the [`Footprint`] of rewritten, unplanned queries. The planner would fold some of it away.
//! `walk`, `functions` and `objects` add the methods that feed a collector.
//!
//! Each object is stamped before it is read, so a change made meanwhile leaves an old stamp, which
//! matches nothing, and never a new stamp on an old result.

use std::collections::{BTreeSet, HashSet};
use std::ffi::CString;

use foldhash::fast::RandomState;

use super::dependency::{self, Dependency, Resolution};
use super::footprint::{Footprint, Traits};
use super::seal::Seal;
use crate::fault::Fault;
use crate::pg::{Oid, datum};

/// What becomes of the side effects that a rollback takes back.
#[derive(Clone, Copy, PartialEq)]
pub enum Effects {
    Refused,
    Undone,
}

pub struct Collector {
    effects: Effects,
    footprint: Footprint,
    seal: Seal,
    settings: BTreeSet<CString>,
    dependencies: HashSet<Dependency, RandomState>,
    /// Each with whether a policy reads it, and whether with its children.
    pub(super) relations: HashSet<(Oid, bool, bool), RandomState>,
    /// Hashes of the function calls and domains that have been followed.
    pub(super) followed: HashSet<u64, RandomState>,
    refusal: Option<Fault>,
}

impl Collector {
    pub fn new(effects: Effects) -> Self {
        let mut this = Self {
            effects,
            footprint: Footprint::default(),
            seal: Seal::new(),
            settings: BTreeSet::new(),
            dependencies: HashSet::default(),
            relations: HashSet::default(),
            followed: HashSet::default(),
            refusal: None,
        };
        for catalog in [dependency::PG_OPERATOR, dependency::PG_CAST] {
            this.depend(Dependency::Resolution(Resolution::Catalog(catalog)));
        }
        this
    }

    /// Why the query must not run, if it must not.
    pub fn refusal(&self) -> Option<Fault> {
        self.refusal.clone()
    }

    pub fn finish(mut self) -> (Footprint, Seal) {
        let sorted = |keep: fn(bool) -> bool| {
            let ids = self.relations.iter().filter(|(_, in_policy, _)| keep(*in_policy)).map(|(id, ..)| id.to_u32());
            ids.collect::<BTreeSet<_>>().into_iter().map(Oid::from).collect()
        };
        self.footprint.relations = sorted(|_| true);
        self.footprint.policy_relations = sorted(|in_policy| in_policy);
        self.footprint.settings = self.settings.into_iter().collect();
        (self.footprint, self.seal)
    }

    /// Adds what a nested cached call uses.
    pub fn absorb(&mut self, other: &Footprint) {
        self.mark(other.traits);
        self.settings.extend(other.settings.iter().cloned());
        self.relations.extend(other.relations.iter().map(|id| (*id, false, false)));
        self.relations.extend(other.policy_relations.iter().map(|id| (*id, true, false)));
        for dependency in &other.dependencies {
            self.depend(*dependency);
        }
    }

    /// True the first time.
    pub fn depend(&mut self, dependency: Dependency) -> bool {
        let is_new = self.dependencies.insert(dependency);
        if is_new {
            self.footprint.dependencies.push(dependency);
            self.seal.add(dependency);
        }
        is_new
    }

    pub fn mark(&mut self, traits: Traits) {
        self.footprint.traits |= traits;
    }

    pub(super) fn read_setting(&mut self, name: &[u8]) {
        // A computation is always read-only, whatever its caller is.
        if name.eq_ignore_ascii_case(b"transaction_read_only") {
            self.mark(Traits::CONNECTION);
        }
        self.settings.insert(datum::c_string(&name.to_ascii_lowercase()));
    }

    pub(super) fn reads_settings(&self) -> bool {
        !self.settings.is_empty() || self.footprint.traits.contains(Traits::ANY_CUSTOM_SETTING)
    }

    pub(super) fn refuse(&mut self, does: &'static str, how: &[u8]) {
        self.refusal.get_or_insert(Fault::SideEffect { does, how: how.into() });
    }

    pub(super) fn refuse_unless_undone(&mut self, does: &'static str, how: &[u8]) {
        if self.effects == Effects::Refused {
            self.refuse(does, how);
        }
    }
}
