//! Computing a result for the store, and publishing what came of it.

use std::sync::atomic::Ordering::Relaxed;

use super::answer::{Answer, Forms};
use super::call::{self, Call, Target};
use super::compute::{self, Output, Purpose, Run};
use super::lookup::{self, Extras, Found};
use super::nesting::{self, Inherited};
use super::policy_tables::{self, Version};
use super::report::Reason;
use super::{failure, renewal, serve};
use crate::analysis::{self, Findings, Observation, Traits};
use crate::config;
use crate::pg::{Error, clock, compat, error, memory, process, random, watch, xact};
use crate::policy::freshness::{Freshness, Timing};
use crate::policy::refresh;
use crate::stepping::step;
use crate::store::{Counter, Draft, Ending, Facts, Flight, Form, Kind, Label, Labels, Name, Writes};

pub struct Computed {
    pub result: Outcome,
    pub as_of: i64,
    /// Why the result was not stored.
    pub unkept: Option<Reason>,
}

pub enum Outcome {
    Forms(Forms),
    /// For a plain statement that was not run to its end.
    Partial(Answer),
}

/// A query that failed.
pub struct Failed {
    pub error: Error,
    pub may_be_denial: bool,
}

/// A computation that has ended.
struct Landing<'a> {
    call: &'a Call<'a>,
    target: &'a Target,
    flight: Flight,
    timing: Timing,
    labels: Vec<u8>,
    findings: Findings,
    lag_us: i64,
    unfollowed: u32,
    policy_tables: Version,
}

/// Runs the query for a flight that has started with `labels`, and ends the flight.
/// The entry gets `form`, and those forms that the `previous` one had.
pub fn lead(
    call: &Call,
    target: &Target,
    flight: Flight,
    labels: Vec<u8>,
    form: Form,
    previous: Option<&Found>,
) -> Result<Computed, Failed> {
    target.cache.database.count(Counter::Computations, 1);
    if let Some(writes) = Writes::get() {
        writes.catch_up();
    }
    let unfollowed = if renewal::is_renewable(call) { analysis::unfollowed_stamp() } else { 0 };
    let (ended, began_at) = (compat::ended_transactions(), clock::next_us());
    step(c"started");
    let has_fallback = previous.is_some_and(|old| !matches!(old.freshness(call), Freshness::Expired | Freshness::Void));
    let purpose = Purpose { name: Some(&target.name), began_at, memory_bytes: config::max_entry_bytes(), has_fallback };
    let Run { output, findings, inherited, policy_rows } = compute::run(call, purpose);
    step(c"computed");
    let mut landing = Landing::new(call, target, flight, began_at, labels, findings, &inherited);
    (landing.unfollowed, landing.policy_tables) = (unfollowed, Version { ended, rows: policy_rows });
    serve::pass_findings_outward(&landing.findings);
    nesting::pass_outward(landing.timing.as_of, inherited.current_at, Labels::new(&landing.labels).iter());
    let as_of = landing.timing.as_of;
    match output {
        Ok(Output::Whole(rows)) => {
            let mut forms = Forms::new(rows);
            let is_shared = !landing.traits().contains(Traits::OWN_JSON);
            let is_wanted = |other: &Form| {
                *other == form
                    || previous.is_some_and(|old| {
                        old.flaw != Some(Reason::SchemaChanged) && old.entry.header.stored_forms[*other as usize]
                    })
            };
            let unkept = landing.keep_result(&mut forms, Form::ALL.map(|form| is_shared && is_wanted(&form))).err();
            Ok(Computed { result: Outcome::Forms(forms), as_of, unkept })
        }
        Ok(partial) => {
            let reason = if landing.findings.side_effect.is_some() { Reason::SideEffect } else { Reason::TooLarge };
            landing.mark_unkeepable(reason);
            let answer =
                if let Output::Begun(rows, rest) = partial { Answer::Begun(rows, rest) } else { Answer::Declined };
            Ok(Computed { result: Outcome::Partial(answer), as_of, unkept: Some(reason) })
        }
        Err(error) => {
            // An old result must not cover up an error that comes with effects, or that has not been rolled back.
            let must_raise = error::is_unrecovered() || landing.findings.side_effect.is_some();
            let may_be_denial = must_raise || failure::may_be_denial(&error, landing.traits());
            landing.keep_error(&error);
            Err(Failed { may_be_denial, error })
        }
    }
}

impl<'a> Landing<'a> {
    fn new(
        call: &'a Call,
        target: &'a Target,
        flight: Flight,
        began_at: i64,
        mut labels: Vec<u8>,
        findings: Findings,
        inherited: &Inherited,
    ) -> Self {
        let observed = findings.observation.iter().flat_map(|observation| &observation.footprint.relations);
        observed
            .filter(|id| !call.analysis.footprint.has_relation(**id))
            .for_each(|id| Label::Relation(*id).append_to(&mut labels));
        labels.extend(inherited.labels.iter().flatten());
        let timing = Timing {
            began_at,
            as_of: inherited.as_of,
            delta_us: clock::now_us() - began_at,
            jitter_draw: random::draw(),
            ..Timing::default()
        };
        let mut this = Self {
            call,
            target,
            flight,
            timing,
            labels,
            findings,
            lag_us: began_at - inherited.current_at,
            unfollowed: 0,
            policy_tables: Version { ended: 0, rows: None },
        };
        // What it read may be as old as its transaction.
        if this.traits().intersects(Traits::TRANSACTION_SNAPSHOT | Traits::TRANSACTION_TIME) {
            let started_at = xact::started_at_us();
            this.timing.as_of = this.timing.as_of.min(started_at);
            this.timing.is_void = this.traits().contains(Traits::TRANSACTION_SNAPSHOT)
                && xact::has_run_statements()
                && target.cache.database.last_invalidation_at.load(Relaxed) > started_at;
        }
        this
    }

    fn traits(&self) -> Traits {
        self.call.traits_with(self.findings.observation.as_ref().map(|seen| &seen.footprint))
    }

    /// Whether others may have what this computation gave. If not, tells the waiters what to do.
    fn check_shareable(&mut self) -> Result<(), Reason> {
        let Findings { observation, side_effect, has_warned, is_outdated, .. } = &self.findings;
        // The stamps were taken first, so a change that goes unnoticed here leaves an entry that matches nothing.
        let has_changed = || {
            watch::receive();
            !self.call.analysis.is_unchanged(self.target.fingerprint)
        };
        if *is_outdated || (!error::is_unrecovered() && has_changed()) {
            return Err(Reason::SchemaChanged);
        }
        let verdict = match observation {
            _ if side_effect.is_some() && self.call.request.parsed.is_some() => Err(Reason::SideEffect),
            _ if *has_warned => Err(Reason::Warned),
            Some(observation) => call::check_shareable(&observation.footprint, Labels::new(&self.labels).iter())
                .and(if observation.is_uncommitted { Err(Reason::OwnSchemaChange) } else { Ok(()) }),
            None => Ok(()),
        };
        match verdict {
            Ok(()) => {}
            Err(Reason::Temporary | Reason::OwnWrite | Reason::OwnSchemaChange | Reason::OwnInvalidation) => {
                self.flight.ending = Ending::Personal;
            }
            Err(reason) => self.mark_unkeepable(reason),
        }
        verdict
    }

    fn keep_result(&mut self, forms: &mut Forms, wanted: [bool; 3]) -> Result<(), Reason> {
        self.flight.ending = Ending::Landed;
        self.check_shareable()?;
        if forms.rows.columns != self.call.analysis.columns {
            return Err(Reason::SchemaChanged);
        }
        let limit = config::max_entry_bytes();
        let Some((_, count)) = forms.rows.packed().filter(|(bytes, _)| bytes.len() <= limit) else {
            self.mark_unkeepable(Reason::TooLarge);
            return Err(Reason::TooLarge);
        };
        // Made before the waiters wake, or each would make its own.
        Form::ALL.into_iter().filter(|form| wanted[*form as usize]).for_each(|form| forms.make(form));
        let mut room = limit;
        let bodies = Form::ALL.map(|form| {
            let body = Some(forms.bytes(form))
                .filter(|body| (wanted[form as usize] || form == Form::Rows) && body.len() <= room);
            room -= body.map_or(0, <[u8]>::len);
            body.unwrap_or_default()
        });
        self.timing.is_empty = count == 0;
        if !self.publish(&self.target.name, Kind::Rows, count, bodies) {
            self.mark_unkeepable(Reason::NoRoom);
            return Err(Reason::NoRoom);
        }
        step(c"published");
        self.target.cache.store.remove(&self.target.setback_name());
        Ok(())
    }

    fn keep_error(&mut self, error: &Error) {
        // A client's cancellation says nothing about the query. A worker's is its time limit.
        if error.is_cancellation() && !process::is_worker() {
            return;
        }
        self.back_off();
        if failure::is_shareable(error) {
            self.flight.ending = Ending::Landed;
        }
        if self.check_shareable().is_err() {
            return;
        }
        let is_kept = self.publish(&self.target.setback_name(), Kind::Failure, 0, [&failure::encode(error), &[], &[]]);
        if !is_kept && failure::is_shareable(error) {
            self.flight.ending = Ending::Unkept;
        }
    }

    fn mark_unkeepable(&mut self, reason: Reason) {
        self.back_off();
        self.findings = Findings::default();
        self.publish(&self.target.setback_name(), Kind::Unkeepable, 0, [&memory::encode(&reason), &[], &[]]);
        self.flight.ending = Ending::Unkept;
    }

    fn back_off(&self) {
        let pause_us =
            |failures| refresh::backoff_us(failures, self.call.options.ttl_us, self.timing.delta_us, random::draw());
        self.target.cache.store.back_off(&self.target.name, clock::now_us(), pause_us);
    }

    fn publish(&self, name: &Name, kind: Kind, rows: u32, bodies: [&[u8]; 3]) -> bool {
        let (call, observation) = (self.call, self.findings.observation.as_ref());
        let has_policy_tables =
            !policy_tables::of(call, &policy_tables::observed(observation.map(|seen| &seen.footprint))).is_empty();
        let footprints = [&call.analysis.footprint].into_iter().chain(observation.map(|seen| &seen.footprint));
        let extras = Extras {
            varies_on: &analysis::describe_settings(footprints, call.is_scoped()).join(&0),
            observation: &observation.map(Observation::encode).unwrap_or_default(),
            settings: &observation.map(|seen| lookup::observed_settings(call, seen)).unwrap_or_default(),
            lag_us: self.lag_us,
            unfollowed: self.unfollowed,
            policy_tables: Some(self.policy_tables).filter(|_| has_policy_tables && Writes::get().is_none()),
            reads: &memory::encode(&self.findings.reads),
        };
        let facts = Facts {
            timing: self.timing,
            fingerprint: self.target.fingerprint,
            resolution: call.analysis.resolution(),
            expires_at: self.timing.expires_at(&call.options),
            database: process::database(),
            role: xact::user().0,
            rows,
            kind,
        };
        let draft = Draft {
            facts,
            useful_until: if kind == Kind::Rows && renewal::is_renewable(call) {
                i64::MAX
            } else {
                self.timing.useful_until(&call.options)
            },
            labels: Labels::new(&self.labels),
            extras: &extras.encode(),
            query: if kind == Kind::Rows { call.shown_query() } else { &[] },
            bodies,
        };
        self.target.cache.store.publish(Some(&self.flight), name, &draft)
    }
}
