//! Watching a computation run: what its opaque functions use, and whether it does more than read.
//!
//! A side effect counts when it is about to happen, not when its statement is parsed, since a
//! checker such as plpgsql_check parses the branches that are not taken.

use std::collections::{BTreeSet, HashSet};
use std::rc::Rc;

use foldhash::fast::RandomState;

use super::builtins::{LOCKS_ROWS, MODIFIES_DATA};
use super::collector::Collector;
use super::dependency::Dependency;
use super::footprint::Footprint;
use super::observation::Observation;
use super::query::Analysis;
use super::scanned::{RunRows, Scanned, Scrutiny};
use super::types::Origin;
use super::{functions, walk};
use crate::fault::Fault;
use crate::pg::events::Event;
use crate::pg::executor::Plan;
use crate::pg::function::Language;
use crate::pg::memory::Arena;
use crate::pg::node::Node;
use crate::pg::permissions::{self, Read};
use crate::pg::reports::{self, Reports};
use crate::pg::scans::Run;
use crate::pg::{Oid, catalog, error, parser, snapshot, sys, xact};
use crate::validity::{self, Rows, Traits};

/// What becomes of a side effect in an opaque function.
#[derive(Clone, Copy, PartialEq)]
pub enum SideEffects {
    /// It happens, and the result is not kept. This is for a client's own statement.
    Allowed,
    /// It is an error, unless a rollback undoes it.
    Undone,
    Refused,
}

pub struct Observer {
    analysis: Rc<Analysis>,
    side_effects: SideEffects,
    /// The address of the query's own text, whose analysis is known already.
    own_text: usize,
    /// Only for a query with opaque functions.
    collector: Option<Collector>,
    /// The functions that have run and have no side effect.
    called: HashSet<Oid, RandomState>,
    looked_up: HashSet<Oid, RandomState>,
    /// The relations in plans that the analysis did not foresee.
    scanned: HashSet<Oid, RandomState>,
    findings: Findings,
}

#[derive(Default)]
pub struct Findings {
    pub observation: Option<Observation>,
    /// The first that was not undone.
    pub side_effect: Option<Fault>,
    /// What permission hooks were shown.
    pub reads: Vec<Read>,
    pub scanned: Scanned,
    pub has_warned: bool,
    /// The catalogs have changed under the computation.
    pub is_outdated: bool,
}

impl Observer {
    /// Unless it `follows_rows`, every row of the query's tables counts as read.
    pub fn new(analysis: Rc<Analysis>, side_effects: SideEffects, own_text: usize, follows_rows: bool) -> Self {
        let collector = analysis.footprint.traits.contains(Traits::OPAQUE).then(|| {
            let mut collector = Collector::new();
            collector.convert_values();
            collector
        });
        let (called, looked_up, scanned) = Default::default();
        let findings = Findings { scanned: Scanned::new(follows_rows), ..Findings::default() };
        Self { analysis, side_effects, own_text, collector, called, looked_up, scanned, findings }
    }

    pub fn has_seen_side_effect(&self) -> bool {
        self.findings.side_effect.is_some()
    }

    /// Raises if what is about to happen is refused.
    pub fn see(&mut self, event: Event) {
        match event {
            Event::Executing(plan) => self.see_plan(plan),
            Event::Analyzed(query, text) if text != self.own_text => self.see_query(query),
            Event::Analyzed(..) | Event::Executed(_) => {}
            Event::Utility(statement) => {
                self.collect(|collector| collector.visit_utility(statement));
                walk::utility_side_effect(statement).inspect(|effect| self.see_side_effect(effect));
            }
            Event::Calling(id) if self.collector.is_some() && !self.called.contains(&id) => {
                match catalog::function(id).and_then(|function| functions::side_effect(&function)) {
                    Some(effect) => self.see_side_effect(&effect),
                    None => _ = self.called.insert(id),
                }
            }
            Event::Calling(_) => {}
            Event::LookingUp(id) => _ = self.looked_up.insert(id),
        }
    }

    /// How closely to look at a run that has returned, if at all.
    pub fn see_return(&mut self, run: Run) -> Option<Scrutiny> {
        // What a parallel worker's functions read is not seen.
        if run.plan().is_parallel() {
            let Footprint { traits, relations, .. } = &self.analysis.footprint;
            let unseen =
                relations.iter().filter(|relation| relation.is_in_function).map(|relation| (relation.id, None));
            self.findings.scanned.add((!traits.contains(Traits::OPAQUE)).then(|| unseen.collect()));
        }
        let has_seen_side_effect = self.has_seen_side_effect();
        self.findings.scanned.end_run(run.plan()).filter(|_| !has_seen_side_effect)
    }

    pub fn see_rows(&mut self, rows: Option<RunRows>) {
        self.findings.scanned.add(rows);
    }

    /// A function that was refused is in no statement that has been seen.
    pub fn see_stateful(&mut self, function: Oid) {
        self.collector.get_or_insert_with(Collector::new).mark_stateful(function);
    }

    /// Takes in what a nested cached call uses.
    pub fn absorb(&mut self, footprint: &Footprint) {
        self.collector.get_or_insert_with(Collector::new).absorb(footprint);
    }

    /// Takes in what a nested computation found.
    pub fn absorb_findings(&mut self, findings: &Findings) {
        self.see_reads(findings.reads.iter().cloned());
        self.findings.has_warned |= findings.has_warned;
        self.findings.is_outdated |= findings.is_outdated;
        match &findings.observation {
            // Stamping reads the catalogs.
            Some(_) if error::is_unrecovered() => self.findings.is_outdated = true,
            Some(observation) => self.absorb(&observation.footprint),
            None => {}
        }
    }

    pub fn see_reads(&mut self, reads: impl IntoIterator<Item = Read>) {
        for read in reads {
            if !self.findings.reads.contains(&read) {
                self.findings.reads.push(read);
            }
        }
    }

    /// The statement must run whether or not it can be followed.
    fn collect(&mut self, follow: impl FnOnce(&mut Collector)) {
        let Some(collector) = &mut self.collector else { return };
        // Following takes a subtransaction, which a parallel operation forbids.
        if xact::in_parallel_mode() {
            return collector.mark(Traits::LOOKUP);
        }
        collector.in_policy = false;
        let outcome = error::catch(|| {
            reports::silenced(|| {
                collector.resolve_names_here();
                follow(collector);
            })
        });
        if let Err(error) = outcome {
            collector.mark(Traits::LOOKUP);
            // Only a trial, which has been rolled back, waits for locks.
            if !(error.is_lock_timeout() && xact::in_recovery()) {
                error.raise();
            }
        }
    }

    fn see_query(&mut self, query: Node) {
        let is_select = query.get::<sys::Query>().is_some_and(|query| query.commandType == sys::CmdType::CMD_SELECT);
        if is_select && self.collector.is_some() && !self.has_seen_side_effect() {
            let arena = Arena::new();
            let rewritten = parser::rewrite(&arena, query);
            self.collect(|collector| rewritten.into_iter().for_each(|query| collector.walk(query)));
        }
    }

    fn see_plan(&mut self, plan: Plan) {
        self.findings.scanned.begin_run(plan);
        self.see_reads(permissions::reads(plan));
        let footprint = &self.analysis.footprint;
        self.scanned.extend(plan.relations().filter(|id| footprint.relation(*id).is_none()));
        if plan.modifies_data() {
            self.see_side_effect(&(Fault::SideEffect { does: MODIFIES_DATA, how: b"a write"[..].into() }, false));
        } else if plan.locks_rows() {
            let how = b"FOR UPDATE or FOR SHARE"[..].into();
            self.see_side_effect(&(Fault::SideEffect { does: LOCKS_ROWS, how }, false));
        }
    }

    fn see_side_effect(&mut self, (fault, is_undoable): &(Fault, bool)) {
        self.findings.scanned.note_side_effect();
        if !(*is_undoable && self.side_effects == SideEffects::Undone) {
            self.findings.side_effect.get_or_insert_with(|| fault.clone());
            if self.side_effects != SideEffects::Allowed {
                fault.clone().raise();
            }
        }
    }

    /// Follows what ran without being in a statement. Call it once the query has given all its rows,
    /// with its snapshot active. `row_types` are the types found inside its anonymous rows.
    pub fn complete(&mut self, row_types: impl Iterator<Item = Oid>) {
        let [called, looked_up, scanned] =
            [&mut self.called, &mut self.looked_up, &mut self.scanned].map(std::mem::take);
        self.findings.scanned.give_up_runs_from(0);
        let known = self.analysis.clone();
        let Some(collector) = &self.collector else {
            // An immutable function may read a table of constants, as PostGIS does.
            self.findings.is_outdated |= !known.footprint.traits.contains(Traits::EXTENSION_CODE)
                && scanned.into_iter().any(|id| !catalog::is_built_in(id));
            return;
        };
        let is_unknown = |id: &Oid| {
            !collector.depends_on(Dependency::Function(*id))
                && !known.footprint.dependencies.contains(&Dependency::Function(*id))
        };
        let may_matter =
            |id: &Oid| !catalog::is_built_in(*id) || catalog::function(*id).is_some_and(|f| !f.is_immutable());
        // The other lookups are for index methods, estimators and the like.
        let may_be_inlined = |id: &Oid| catalog::function(*id).is_some_and(|f| f.language() == Language::Sql);
        let ran = called.into_iter().filter(may_matter).chain(looked_up.into_iter().filter(may_be_inlined));
        let functions: Vec<Oid> = ran.filter(is_unknown).collect();
        self.collect(|collector| {
            functions.into_iter().for_each(|id| collector.call(id, None));
            scanned.into_iter().for_each(|id| collector.read_relation(id, false));
            row_types.for_each(|id| collector.use_type(id, Origin::Passed));
        });
        // These stamps were taken after the snapshot, and a TRUNCATE in between made its table look empty.
        let writers = self.collector.iter().flat_map(|collector| &collector.stamps().recent_writers);
        self.findings.is_outdated |= writers.copied().any(snapshot::misses);
    }

    /// The tables that policies have read, or may have.
    pub fn policy_reads(&mut self) -> BTreeSet<validity::Read> {
        self.attribute_to_policy();
        let observed = self.collector.iter().flat_map(Collector::relations);
        let relations = self.analysis.footprint.relations.iter().chain(observed);
        relations.filter(|relation| relation.is_for_policy).filter_map(|relation| relation.read(Rows::All)).collect()
    }

    /// Which of the observed tables a policy's opaque function read cannot be told.
    fn attribute_to_policy(&mut self) {
        let known = self.analysis.footprint.traits;
        self.collector
            .iter_mut()
            .filter(|seen| (known | seen.traits()).contains(Traits::OPAQUE_POLICY))
            .for_each(Collector::attribute_to_policy);
    }

    /// Touches no catalog. `reports` are those made while the query ran, and `has_failed` says
    /// that one of their errors ended it.
    pub fn finish(mut self, reports: &Reports, has_failed: bool) -> Findings {
        if reports.errors.iter().any(|(code, _)| code == b"25006") {
            let how = b"a write"[..].into();
            self.findings.side_effect.get_or_insert(Fault::SideEffect { does: MODIFIES_DATA, how });
        }
        self.findings.has_warned |= reports.has_warning;
        self.attribute_to_policy();
        self.findings.observation = self.collector.map(|mut collector| {
            // A function that goes on after an error has learned something. Unless that was about a
            // value or an unset setting, no dependency records it.
            let is_recorded = |(code, has_position): &([u8; 5], bool)| match code {
                [b'2', b'0'..=b'3', ..] | [b'P', b'0', ..] => !has_position,
                b"42704" => collector.reads_settings() && !has_position,
                _ => false,
            };
            if !has_failed && !reports.errors.iter().all(is_recorded) {
                collector.mark(Traits::LOOKUP);
            }
            // Whether one has happened is known, so one that a statement only contains does not count.
            collector.side_effect = None;
            Observation::from(collector)
        });
        self.findings
    }
}
