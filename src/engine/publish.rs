//! Computing a result for the store, and publishing what came of it.

use std::sync::atomic::Ordering::Relaxed;

use super::call::{self, Call, Target};
use super::compute::{self, Output, Provenance, Purpose};
use super::failure::{self, Failed};
use super::lookup::{self, Appendix, Found};
use crate::analysis::{self, Observation};
use crate::changes::Server;
use crate::config;
use crate::pg::{Error, clock, error, memory, process, random, watch, xact};
use crate::policy::refresh;
use crate::result::{Answer, Forms};
use crate::stepping::step;
use crate::store::{Counter, Flight, FlightEnd, Form, Kind, Label, Labels, Metadata, Name, NewEntry};
use crate::validity::{self, Changes, Encoded, Reason, Traits, Verdict};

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

/// A computation that has ended.
struct Publisher<'a> {
    call: &'a Call<'a>,
    target: &'a Target,
    flight: Flight,
    labels: Vec<u8>,
    provenance: Provenance,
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
    target.cache.count(Counter::Computations, 1);
    let has_fallback = previous.is_some_and(|old| old.verdict.is_usable());
    let purpose = Purpose { name: Some(&target.name), memory_bytes: config::max_entry_bytes(), has_fallback };
    let (output, provenance) = compute::run(call, purpose);
    let mut publisher = Publisher::new(call, target, flight, labels, provenance);
    let (as_of, traits) = (publisher.provenance.basis.timing.as_of, publisher.provenance.basis.traits);
    match output {
        Ok(Output::Whole(rows)) => {
            let mut forms = Forms::new(rows);
            let previous = previous.filter(|old| old.verdict != Verdict::Miss(Reason::SchemaChanged));
            let is_wanted = |other: Form| {
                other == form || previous.is_some_and(|old| old.entry.header.stored_forms[other as usize])
            };
            let wanted = Form::ALL.map(|form| !traits.contains(Traits::OWN_JSON) && is_wanted(form));
            let unkept = publisher.keep_result(&mut forms, wanted).err();
            Ok(Computed { result: Outcome::Forms(forms), as_of, unkept })
        }
        Ok(partial) => {
            let reason = if traits.contains(Traits::SIDE_EFFECT) { Reason::SideEffect } else { Reason::TooLarge };
            publisher.mark_unkeepable(reason);
            let answer =
                if let Output::Begun(rows, rest) = partial { Answer::Begun(rows, rest) } else { Answer::Declined };
            Ok(Computed { result: Outcome::Partial(answer), as_of, unkept: Some(reason) })
        }
        Err(error) => {
            // An old result must not cover up an error that comes with effects, or that has not been rolled back.
            let must_raise = error::is_unrecovered() || publisher.provenance.findings.side_effect.is_some();
            publisher.keep_error(&error);
            Err(Failed { may_be_denial: must_raise || failure::may_be_denial(&error, traits), error })
        }
    }
}

impl<'a> Publisher<'a> {
    fn new(
        call: &'a Call,
        target: &'a Target,
        flight: Flight,
        mut labels: Vec<u8>,
        mut provenance: Provenance,
    ) -> Self {
        let observed = provenance.findings.observation.iter().flat_map(|seen| seen.footprint.relation_ids());
        observed
            .filter(|id| call.analysis.footprint.relation(*id).is_none())
            .for_each(|id| Label::Relation(id).append_to(&mut labels));
        labels.extend(provenance.nested_labels.iter().flatten());
        provenance.basis.timing.is_void = provenance.basis.traits.contains(Traits::TRANSACTION_SNAPSHOT)
            && xact::has_run_statements()
            && target.cache.database.last_invalidation_at.load(Relaxed) > xact::started_at_us();
        provenance.pass_outward(Labels::new(&labels).iter());
        Self { call, target, flight, labels, provenance }
    }

    fn observation(&self) -> Option<&Observation> {
        self.provenance.findings.observation.as_ref()
    }

    /// Whether others may have what this computation gave. If not, tells the waiters what to do.
    fn check_shareable(&mut self) -> Result<(), Reason> {
        // The stamps were taken first, so a change that goes unnoticed here leaves an entry that matches nothing.
        let has_changed = || {
            watch::receive();
            !self.call.analysis.is_unchanged(self.provenance.basis.fingerprint)
        };
        if self.provenance.findings.is_outdated || (!error::is_unrecovered() && has_changed()) {
            return Err(Reason::SchemaChanged);
        }
        let mut reader = self.call.reader();
        reader.obstacle = self.observation().and_then(|seen| {
            let obstacle = call::find_obstacle(&seen.footprint, &seen.recent_writers, Labels::new(&self.labels).iter());
            obstacle.or(seen.is_uncommitted.then_some(Reason::OwnSchemaChange))
        });
        let details = self.provenance.basis.details.encode();
        let verdict =
            validity::check_shareable(Some(&self.provenance.basis.with(Encoded(&details))), &reader, &Server::get());
        match verdict {
            Ok(()) => {}
            Err(reason) if reason.is_personal() => self.flight.ending = FlightEnd::Personal,
            Err(reason) => self.mark_unkeepable(reason),
        }
        verdict
    }

    fn keep_result(&mut self, forms: &mut Forms, wanted: [bool; 3]) -> Result<(), Reason> {
        self.flight.ending = FlightEnd::Finished;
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
        self.provenance.basis.timing.is_empty = count == 0;
        if !self.publish(&self.target.name, Kind::Rows, count, bodies) {
            self.mark_unkeepable(Reason::NoRoom);
            return Err(Reason::NoRoom);
        }
        step(c"published");
        self.target.cache.entries().remove(&self.target.failure_name());
        Ok(())
    }

    fn keep_error(&mut self, error: &Error) {
        // A client's cancellation says nothing about the query. A worker's is its time limit.
        if error.is_cancellation() && !process::is_worker() {
            return;
        }
        self.back_off();
        if failure::is_shareable(error) {
            self.flight.ending = FlightEnd::Finished;
        }
        if self.check_shareable().is_err() {
            return;
        }
        let is_kept = self.publish(&self.target.failure_name(), Kind::Failure, 0, [&memory::encode(error), &[], &[]]);
        if !is_kept && failure::is_shareable(error) {
            self.flight.ending = FlightEnd::Unkept;
        }
    }

    /// Tells later callers that waiting for one another is pointless.
    fn mark_unkeepable(&mut self, reason: Reason) {
        self.back_off();
        // The marker is for all callers of the query, whatever this computation was seen to do.
        self.provenance.findings = Default::default();
        self.provenance.basis.traits = self.call.analysis.footprint.traits;
        self.publish(&self.target.failure_name(), Kind::Unkeepable, 0, [&memory::encode(&reason), &[], &[]]);
        self.flight.ending = FlightEnd::Unkept;
    }

    fn back_off(&self) {
        let delta_us = self.provenance.basis.timing.delta_us;
        let pause_us = |failures| refresh::backoff_us(failures, self.call.options.ttl_us, delta_us, random::draw());
        self.target.cache.entries().back_off(&self.target.name, clock::now_us(), pause_us);
    }

    fn publish(&self, name: &Name, kind: Kind, rows: u32, bodies: [&[u8]; 3]) -> bool {
        let (call, observation, mut basis) = (self.call, self.observation(), self.provenance.basis.clone());
        basis.details.inputs = observation.map(|seen| lookup::observed_inputs(call, seen).to_vec()).unwrap_or_default();
        // Only a result may be renewed.
        basis.traits.set(Traits::VARIES, kind != Kind::Rows || basis.traits.contains(Traits::VARIES));
        let footprints = [&call.analysis.footprint].into_iter().chain(observation.map(|seen| &seen.footprint));
        let appendix = Appendix {
            varies_on: &analysis::describe_settings(footprints, call.is_scoped()).join(&0),
            observation: &observation.map(Observation::encode).unwrap_or_default(),
            permissions: &memory::encode(&self.provenance.findings.reads),
        };
        let is_renewable = basis.traits.is_deterministic() && Server::get().are_reported();
        let entry = NewEntry {
            metadata: Metadata {
                basis: basis.with(()),
                resolution: call.analysis.resolution(),
                expires_at: basis.timing.expires_at(&call.options),
                database: process::database(),
                role: xact::user().0,
                rows,
                kind,
            },
            useful_until: if is_renewable { i64::MAX } else { basis.timing.useful_until(&call.options) },
            labels: Labels::new(&self.labels),
            appendix: &[basis.details.encode(), memory::encode(&appendix)].concat(),
            query: if kind == Kind::Rows { call.shown_query() } else { &[] },
            bodies,
        };
        self.target.cache.entries().publish(Some(&self.flight), name, &entry)
    }
}
