//! Running a call's query, and seeing what it uses.
//!
//! A function's query runs read-only and is rolled back. A client's own statement runs in the client's
//! transaction, exactly as it would have, and its result is kept only if it turns out to have done nothing else.

use super::call::Call;
use super::nesting::{self, Inherited};
use super::policy_tables;
use crate::analysis::{Findings, Observer, SideEffects, Statement, Traits};
use crate::pg::executor::{Execution, Plan};
use crate::pg::memory::Arena;
use crate::pg::reports::{self, Reports};
use crate::pg::subxact::{self, Effects};
use crate::pg::{Error, clock, datum, events, process, snapshot, sys, xact};
use crate::result::{Builder, Overflow, Rows};
use crate::store::{Name, Writes};

pub enum Output {
    Whole(Rows),
    /// The first rows of a plain statement that is not to be kept, and what gives the others.
    Begun(Rows, Execution),
    /// A plain statement that is too large to keep and cannot be paused. It has had no effect.
    Abandoned,
}

pub struct Run {
    pub output: Result<Output, Error>,
    pub findings: Findings,
    pub inherited: Inherited,
    /// See [`policy_tables`].
    pub policy_rows: Option<u64>,
}

/// What a computation is for.
#[derive(Clone, Copy)]
pub struct Purpose<'a> {
    /// The entry that it is to fill, if any.
    pub name: Option<&'a Name>,
    pub began_at: i64,
    pub memory_bytes: usize,
    /// An older result could stand in for an error.
    pub has_fallback: bool,
}

/// Takes a new snapshot under READ COMMITTED.
pub fn run(call: &Call, purpose: Purpose) -> Run {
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

    // Returns whether all rows were taken, and the execution if it is to go on.
    let mut plan_and_run = || {
        let arena = Arena::new();
        // A function's text is parsed afresh: its locks have been released since, and a literal may say 'now'.
        let parse = || Statement::parse(&arena, text).rewrite(&mut call.analysis.param_types.clone());
        let query = parsed.map_or_else(parse, |parsed| parsed.query);
        let options = parsed.map_or(sys::CURSOR_OPT_PARALLEL_OK as i32, |parsed| parsed.cursor_options);
        let params = call.params.to_list();
        let plan = Plan::new(query, text, options, params);
        let run = || {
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
            nesting::with_observer(|observer| {
                observer.complete(builder.types_in_records());
                if purpose.name.is_some() && Writes::get().is_none() {
                    let tables = policy_tables::of(call, &observer.policy_relations());
                    policy_rows = policy_tables::rows_seen(&tables, clock::now_us() - purpose.began_at);
                }
            });
            (is_whole, None)
        };
        // As for any statement, the snapshot is taken once the locks are held.
        if is_in_place { snapshot::with_retaken(run) } else { snapshot::with_new(run) }
    };
    let is_opaque = call.analysis.footprint.traits.contains(Traits::OPAQUE);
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

    let observer =
        Observer::new(call.analysis.clone(), side_effects, own_text.as_ref().map_or(0, |text| text.as_ptr().addr()));
    let (outcome, observer, inherited) =
        nesting::enter(purpose.name, call.options, purpose.began_at, observer, isolated);
    let findings = observer.finish(&heard, outcome.is_err());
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
    Run { output, findings, inherited, policy_rows }
}
