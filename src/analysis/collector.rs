//! Finds the [`Footprint`] of rewritten, unplanned queries. The planner would fold some of it away.
//! `walk`, `functions`, `operators`, `relations` and `types` add the methods that feed a collector.
//!
//! Each object is stamped before it is read, so a change made meanwhile leaves an old stamp, which
//! matches nothing, and never a new stamp on an old result.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::ffi::CString;
use std::hash::Hash;

use foldhash::fast::RandomState;

use super::builtins::SESSION_USER;
use super::catalogs::{self, Use};
use super::dependency::{self, Dependency, Resolution};
use super::fingerprint::Stamps;
use super::footprint::{Footprint, Relation};
use crate::fault::Fault;
use crate::pg::{Oid, catalog, datum, process, xact};
use crate::validity::Traits;

/// What decides the meaning of an unqualified name.
#[derive(Clone, Copy, PartialEq)]
struct Resolver {
    role: Oid,
    outer_role: Oid,
    session_role: Oid,
    path_assignment: usize,
}

impl Resolver {
    fn current() -> Self {
        Self {
            role: xact::user().0,
            outer_role: process::outer_role(),
            session_role: process::login_and_session_roles().1,
            path_assignment: catalog::search_path_assignment(),
        }
    }
}

pub struct Collector {
    caller: Resolver,
    footprint: Footprint,
    stamps: Stamps,
    settings: BTreeSet<CString>,
    dependencies: HashSet<Dependency, RandomState>,
    /// By oid.
    relations: BTreeMap<u32, Relation>,
    /// The addresses of the nodes whose values are object names that are never printed.
    pub(super) unprinted: HashSet<usize, RandomState>,
    /// What is being walked is part of a row-security policy.
    pub(super) in_policy: bool,
    /// What is being walked is the body of a SQL function.
    pub(super) in_function: bool,
    /// Hashes of what has been followed.
    followed: HashSet<u64, RandomState>,
    /// The types seen whose values are the names of objects.
    pub(super) naming_types: Vec<Oid>,
    /// Something may convert values of any type to text, or from it.
    pub(super) converts_values: bool,
    /// The default operator classes that users have made, each as its type and its family.
    pub(super) operator_classes: Option<Vec<(Oid, Oid)>>,
    /// The first side effect found.
    pub(super) side_effect: Option<Fault>,
}

impl Collector {
    pub fn new() -> Self {
        let mut this = Self {
            caller: Resolver::current(),
            footprint: Footprint::default(),
            stamps: Stamps::new(),
            settings: BTreeSet::new(),
            dependencies: HashSet::default(),
            relations: BTreeMap::new(),
            unprinted: HashSet::default(),
            in_policy: false,
            in_function: false,
            followed: HashSet::default(),
            naming_types: Vec::new(),
            converts_values: false,
            operator_classes: None,
            side_effect: None,
        };
        catalogs::with_use(Use::Implicit).for_each(|id| _ = this.depend(Dependency::Additions(id)));
        this
    }

    /// Touches no catalog.
    pub fn finish(mut self) -> (Footprint, Stamps) {
        if self.side_effect.is_some() {
            self.mark(Traits::SIDE_EFFECT);
        }
        self.footprint.relations = self.relations.into_values().collect();
        self.footprint.settings = self.settings.into_iter().collect();
        (self.footprint, self.stamps)
    }

    pub fn traits(&self) -> Traits {
        self.footprint.traits
    }

    pub fn stamps(&self) -> &Stamps {
        &self.stamps
    }

    /// Adds what a nested cached call uses.
    pub fn absorb(&mut self, other: &Footprint) {
        self.resolve_names_here();
        self.mark(other.traits - Traits::SIDE_EFFECT);
        other.stateful_function.inspect(|id| self.mark_stateful(*id));
        self.settings.extend(other.settings.iter().cloned());
        other.relations.iter().for_each(|relation| self.add_relation(*relation));
        for dependency in &other.dependencies {
            self.depend(*dependency);
        }
    }

    pub(super) fn relations(&self) -> impl Iterator<Item = &Relation> {
        self.relations.values()
    }

    pub(super) fn add_relation(&mut self, relation: Relation) {
        let known = self.relations.entry(relation.id.to_u32()).or_insert(relation);
        known.is_for_policy |= relation.is_for_policy;
        known.is_in_function |= relation.is_in_function;
    }

    /// Takes every table so far to have been read by a policy.
    pub(super) fn attribute_to_policy(&mut self) {
        self.relations.values_mut().for_each(|relation| relation.is_for_policy = true);
        if self.traits().contains(Traits::UNTRACKED_TABLE) {
            self.mark(Traits::UNTRACKED_POLICY);
        }
    }

    /// True the first time.
    pub fn depend(&mut self, dependency: Dependency) -> bool {
        let is_new = self.dependencies.insert(dependency);
        if is_new {
            self.footprint.dependencies.push(dependency);
            self.stamps.add(dependency);
        }
        is_new
    }

    pub fn depends_on(&self, dependency: Dependency) -> bool {
        self.dependencies.contains(&dependency)
    }

    /// True the first time that `subject` is met, inside policies and functions and outside them.
    pub(super) fn follow(&mut self, subject: impl Hash) -> bool {
        self.followed.insert(dependency::hash((subject, self.in_policy, self.in_function)))
    }

    /// The same, for something whose names mean what the current role and path make of them.
    pub(super) fn follow_here(&mut self, subject: impl Hash) -> bool {
        self.follow((subject, xact::user().0, catalog::search_path(), Resolver::current() == self.caller))
    }

    pub fn mark(&mut self, traits: Traits) {
        self.footprint.traits |= traits;
    }

    pub(super) fn mark_stateful(&mut self, function: Oid) {
        self.footprint.stateful_function.get_or_insert(function);
    }

    /// Notes that names are being resolved with the current role and path. An entry's name has only
    /// the schemas that the caller's path gives the caller, so any other pair adds to the footprint.
    pub(super) fn resolve_names_here(&mut self) {
        let (here, caller) = (Resolver::current(), self.caller);
        if here == caller {
            return;
        }
        self.depend(Dependency::Schemas);
        self.depend(Dependency::Role(here.role));
        if here.path_assignment == caller.path_assignment {
            self.read_setting(b"search_path");
        }
        if here.outer_role != caller.outer_role {
            self.read_setting(SESSION_USER.to_bytes());
            self.depend(Dependency::Role(caller.session_role));
        }
        if here.session_role != caller.session_role {
            self.mark(Traits::CONNECTION);
        }
    }

    /// `shadow` names what would hide the object if it appeared in an earlier schema of the path.
    pub(super) fn use_schema(&mut self, schema: Oid, shadow: impl Fn(Oid) -> Option<Resolution>) {
        self.depend(Dependency::Schema(schema));
        if schema == catalog::temporary_schema() {
            self.mark(Traits::TEMPORARY);
        }
        let path = catalog::search_path();
        let earlier = &path[..path.iter().position(|id| *id == schema).unwrap_or(0)];
        for resolution in earlier.iter().filter(|id| !catalog::is_system_schema(**id)).filter_map(|id| shadow(*id)) {
            self.depend(Dependency::Resolution(resolution));
        }
    }

    pub(super) fn read_setting(&mut self, name: &[u8]) {
        // A computation may be read-only although its caller is not.
        if name.eq_ignore_ascii_case(b"transaction_read_only") {
            self.mark(Traits::CONNECTION);
        }
        self.settings.insert(datum::c_string(&name.to_ascii_lowercase()));
    }

    pub(super) fn reads_settings(&self) -> bool {
        !self.settings.is_empty() || self.footprint.traits.contains(Traits::ANY_CUSTOM_SETTING)
    }
}
