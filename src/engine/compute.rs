//! Running a call's query, and seeing what it uses.
//!
//! A function's query runs read-only and is rolled back. A client's own statement runs in the client's
//! transaction, exactly as it would have, and its result is kept only if it turns out to have done nothing else.

use std::collections::BTreeSet;

use super::call::Call;
use super::nesting;
use crate::analysis::{Findings, Observer, SideEffects, Statement};
use crate::changes::{self, Server};
use crate::pg::executor::{Execution, Plan};
use crate::pg::memory::Arena;
use crate::pg::reports::{self, Reports};
use crate::pg::subxact::{self, Effects};
use crate::pg::{Error, clock, compat, datum, events, process, random, snapshot, sys, watch, xact};
use crate::result::{Builder, Overflow, Rows};
use crate::stepping::step;
use crate::store::{Label, Name};
use crate::validity::{Basis, Changes, Details, Encoded, Read, Traits};

pub enum Output {
    Whole(Rows),
    /// The first rows of a plain statement that is not to be kept, and what gives the others.
    Begun(Rows, Execution),
    /// A plain statement that is too large to keep and cannot be paused. It has had no effect.
    Abandoned,
}

/// Where a result or an error came from.
pub struct Provenance {
    pub basis: Basis<Details>,
    pub findings: Findings,
    /// The keys and tags of nested calls, each encoded.
    pub nested_labels: BTreeSet<Vec<u8>>,
}

impl Provenance {
    /// Tells the computation that made this call, if one did, what the call's own computation used.
    pub fn pass_outward<'a>(&self, labels: impl Iterator<Item = Label<'a>>) {
        if nesting::is_nested() {
            nesting::with_observer(|observer| observer.absorb_findings(&self.findings));
            nesting::pass_outward(&self.basis.with(Encoded(&self.basis.details.encode())), false, labels);
        }
    }
}

/// What a computation is for.
#[derive(Clone, Copy)]
pub struct Purpose<'a> {
    /// The entry that it is to fill, if any.
    pub name: Option<&'a Name>,
    pub memory_bytes: usize,
    /// An older result could stand in for an error.
    pub has_fallback: bool,
}

/// Call it before any snapshot is taken for the computation.
fn begin_basis(call: &Call, is_for_store: bool) -> Basis<Details> {
    let (traits, server) = (call.analysis.footprint.traits, Server::get());
    let is_renewable = is_for_store && traits.is_deterministic() && server.are_reported();
    let unfollowed_ddl = if is_renewable { server.unfollowed_ddl() } else { 0 };
    let position = server.position();
    let mut basis = Basis::begin(clock::next_us(), position, traits);
    (basis.fingerprint, basis.details.unfollowed_ddl) = (call.fingerprint.unwrap_or(0), unfollowed_ddl);
    basis
}

fn complete_basis(basis: &mut Basis<Details>, call: &Call, findings: &Findings) {
    let observed = findings.observation.as_ref().map(|seen| &seen.footprint);
    let footprints = || [&call.analysis.footprint].into_iter().chain(observed);
    let own = footprints()
        .flat_map(|footprint| &footprint.relations)
        .flat_map(|relation| findings.scanned.rows_of(relation.id).into_iter().filter_map(|rows| relation.read(rows)));
    // A nested call does not know whether it was made for a policy.
    let is_for_policy = |table: u32| {
        footprints().any(|footprint| footprint.relation(table.into()).is_some_and(|found| found.is_for_policy))
    };
    let reads = std::mem::take(&mut basis.details.reads).into_iter().chain(own);
    basis.details.reads =
        reads.map(|read| Read { is_for_policy: read.is_for_policy || is_for_policy(read.table), ..read }).collect();
    footprints().for_each(|footprint| basis.traits |= footprint.traits);
    if findings.side_effect.is_some() && call.request.parsed.is_some() {
        basis.traits |= Traits::SIDE_EFFECT;
    }
    if findings.has_warned {
        basis.traits |= Traits::WARNING;
    }
    if basis.traits.is_as_old_as_transaction() {
        basis.timing.as_of = xact::started_at_us().min(basis.timing.as_of);
    }
    (basis.timing.delta_us, basis.timing.jitter_draw) = (clock::now_us() - basis.timing.began_at, random::draw());
}

/// Takes new snapshots under READ COMMITTED.
pub fn run(call: &Call, purpose: Purpose) -> (Result<Output, Error>, Provenance) {
    let basis = begin_basis(call, purpose.name.is_some());
    let began_at = basis.timing.began_at;
    purpose.name.inspect(|_| step(c"started"));
    let parsed = call.request.parsed.as_ref();
    let is_in_place = parsed.is_some() && !process::is_worker();
    let has_subtransaction = match () {
        () if process::is_worker() => true,
        () if xact::in_recovery() => purpose.has_fallback && call.options.stale_if_error_us > 0,
        () => purpose.has_fallback || !is_in_place,
    };
    let may_pause = is_in_place && !has_subtransaction;
    let (side_effects, overflow) = match parsed {
        None => (SideEffects::Undone, Overflow::Spill),
        Some(_) if is_in_place => (SideEffects::Allowed, if may_pause { Overflow::Stop } else { Overflow::Spill }),
        Some(_) => (SideEffects::Refused, Overflow::Stop),
    };
    let own_text = parsed.is_none().then(|| datum::c_string(call.request.query));
    let text = parsed.map(|parsed| parsed.source).or(own_text.as_deref()).unwrap_or_default();
    let (mut builder, mut heard) = (Builder::new(purpose.memory_bytes, overflow), Reports::default());
    let mut policy_rows = None;

    let with_snapshot = if is_in_place { snapshot::push_retaken } else { snapshot::push_new };

    // Returns whether all rows were taken, and the execution if it is to go on.
    let mut plan_and_run = || {
        // Planning can run a user's functions, so it too must see all that has committed by now.
        let (arena, _planning_snapshot) = (Arena::new(), with_snapshot());
        // A function's text is parsed afresh: its locks have been released since, and a literal may say 'now'.
        let parse = || Statement::parse(&arena, text).rewrite(&mut call.analysis.param_types.clone());
        let query = parsed.map_or_else(parse, |parsed| parsed.query);
        let options = parsed.map_or(sys::CURSOR_OPT_PARALLEL_OK as i32, |parsed| parsed.cursor_options);
        let params = call.params.to_list();
        let plan = Plan::new(query, text, options, params);
        // As for any statement, the snapshot for running it is taken once the locks are held.
        let running_snapshot = with_snapshot();
        let (mut execution, mut is_whole) = (Execution::start(plan, text, params), true);
        builder.start(execution.descriptor());
        execution.run(&mut |row| {
            is_whole = builder.push(row) && !(may_pause && nesting::has_seen_side_effect());
            is_whole
        });
        if !is_whole && may_pause && !plan.is_parallel() {
            return (false, Some(execution));
        }
        execution.end();
        drop(running_snapshot);
        nesting::with_observer(|observer| {
            observer.complete(builder.types_in_records());
            if purpose.name.is_some() && !Server::get().are_reported() {
                policy_rows = changes::hash_as_seen(observer.policy_reads().into_iter(), clock::now_us() - began_at);
            }
        });
        (is_whole, None)
    };
    let is_opaque = basis.traits.contains(Traits::OPAQUE);
    if is_opaque || basis.traits.contains(Traits::DOMAIN_CHECK) {
        watch::forget_domain_checks();
    }
    // A plan that a function has kept goes by what its names meant when it was made.
    if compat::KEEPS_SQL_FUNCTION_PLANS && basis.traits.contains(Traits::SQL_FUNCTION) && purpose.name.is_some() {
        events::forget_plans();
    }
    let watched = || {
        if !is_in_place {
            xact::forbid_writes();
        }
        reports::listen(
            &mut heard,
            || if is_opaque { events::exposing_functions(plan_and_run) } else { plan_and_run() },
        )
    };
    let effects = if is_in_place { Effects::Kept } else { Effects::Undone };
    let isolated =
        || if has_subtransaction { subxact::within(effects, watched) } else { subxact::without(effects, watched) };

    let observer = Observer::new(
        call.analysis.clone(),
        side_effects,
        own_text.as_ref().map_or(0, |text| text.as_ptr().addr()),
        purpose.name.is_some() && Server::get().are_reported(),
    );
    let (outcome, frame) = nesting::enter(purpose.name, call.options, basis, observer, isolated);
    let (mut basis, nested_labels) = (frame.basis, frame.labels);
    let findings = frame.observer.expect("put back after each use").finish(&heard, outcome.is_err());
    purpose.name.inspect(|_| step(c"computed"));
    basis.details.policy_rows = policy_rows;
    complete_basis(&mut basis, call, &findings);
    // A function may have caught the refusal, or put an error of its own in its place.
    let refusal = findings.side_effect.clone().filter(|_| !is_in_place);
    let output = match (outcome, refusal) {
        (Err(error), _) if is_in_place => Err(error),
        (Err(error), None) => Err(error.within(text)),
        (Err(error), _) if error.is_cancellation() || &error.code() == b"25006" => Err(error),
        (_, Some(refusal)) => Err(refusal.into_error()),
        (Ok((true, _)), None) => Ok(Output::Whole(builder.finish().described_as(&call.analysis.columns))),
        (Ok((_, Some(rest))), None) => Ok(Output::Begun(builder.finish(), rest)),
        (Ok(_), None) => Ok(Output::Abandoned),
    };
    (output, Provenance { basis, findings, nested_labels })
}
