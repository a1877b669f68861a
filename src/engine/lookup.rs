//! Finding a call's entry, and putting it before the judge.

use std::rc::Rc;

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::call::{self, Call, Target};
use super::nesting;
use crate::analysis::{self, Observation};
use crate::changes::{self, Server};
use crate::pg::permissions::{self, Read};
use crate::pg::{Oid, random, xact};
use crate::policy::freshness::Timing;
use crate::policy::refresh;
use crate::result::Delivery;
use crate::store::{Counter, Entry, Form, Label, Name};
use crate::validity::{self, Encoded, Reason, Traits, Verdict};

/// What an entry has after the details of its basis.
#[derive(Default, Serialize, Deserialize)]
pub struct Appendix<'a> {
    /// The names of the settings that it varies on, for the views.
    pub varies_on: &'a [u8],
    /// An encoded [`Observation`], if the query has opaque functions.
    pub observation: &'a [u8],
    /// What permission hooks were shown, encoded.
    pub permissions: &'a [u8],
}

impl<'a> Appendix<'a> {
    pub fn decode(details: Encoded<'a>) -> Self {
        postcard::from_bytes(details.rest()).unwrap_or_default()
    }
}

pub struct Found {
    pub entry: Entry,
    pub observation: Option<Rc<Observation>>,
    pub verdict: Verdict,
    pub is_refresh_due: bool,
}

/// The values, here and now, of the settings that opaque functions were seen to read.
pub fn observed_inputs(call: &Call, observation: &Observation) -> SmallVec<[u8; 64]> {
    let mut values = SmallVec::new();
    let footprint = &observation.footprint;
    analysis::append_settings(&mut values, &footprint.settings, footprint.traits - Traits::OPAQUE, call.is_scoped());
    values
}

/// Names a nameless target, and puts its entry into `found`. An error says why the call must not use the cache.
///
/// Which settings an opaque function reads is known only from an entry. Where the caller's differ
/// from that entry's, its values extend the target's name, and the search goes on from there.
#[inline(always)]
pub fn find(
    call: &Call,
    target: &mut Target,
    form: Form,
    delivery: Option<Delivery>,
    found: &mut Option<Found>,
) -> Result<(), Reason> {
    call.name(target);
    let mut layout = delivery.and_then(|delivery| delivery.layout);
    loop {
        *found = None;
        let Some(entry) = target.cache.entries().read(&target.name, form, layout, call.began_at) else { return Ok(()) };
        let found = found.get_or_insert_with(|| Found::new(entry));
        // Messages cannot be sent a few rows at a time.
        if found.entry.header.layout.is_some() && delivery.is_some_and(|delivery| !delivery.takes(&found.entry)) {
            layout = None;
            continue;
        }
        found.judge(call, is_due_early(call, found.timing()));
        match (found.verdict, &found.observation) {
            (Verdict::Bypass(reason), _) => return Err(reason),
            (Verdict::OtherInputs, Some(observation)) => {
                analysis::append_field(&mut target.name.bytes, Some(&observed_inputs(call, observation)));
                call::seal(target.cache.store, &mut target.name);
            }
            _ => return Ok(()),
        }
    }
}

/// [`find`], for callers that are not in a hurry.
pub fn locate(call: &Call, form: Form) -> Result<(Target, Option<Found>), Reason> {
    let (mut target, mut found) = (call.nameless_target()?, None);
    find(call, &mut target, form, None, &mut found)?;
    Ok((target, found))
}

/// The entry under `name`, if nothing but its age stands against it.
pub fn find_intact(call: &Call, target: &Target, name: &Name) -> Option<Found> {
    let mut found = Found::new(target.cache.entries().read(name, Form::Rows, None, call.began_at)?);
    found.judge(call, false);
    found.verdict.is_intact().then_some(found)
}

#[inline(always)]
fn is_due_early(call: &Call, timing: &Timing) -> bool {
    let (options, draw) = (&call.options, || 1.0 - random::draw::<f64>());
    let left_us = timing.expires_at(options) - call.began_at;
    refresh::is_due_early(left_us, timing.lifetime_us(options), timing.delta_us, options.beta, draw)
}

impl Found {
    #[inline(always)]
    fn new(entry: Entry) -> Self {
        Self { entry, observation: None, verdict: Verdict::Miss(Reason::Absent), is_refresh_due: false }
    }

    #[inline(always)]
    pub fn timing(&self) -> &Timing {
        &self.entry.metadata().basis.timing
    }

    /// Tells the judge all that is known of the caller, and keeps its verdict.
    #[inline(always)]
    pub fn judge(&mut self, call: &Call, is_refresh_due: bool) {
        let (basis, labels, mut reader) = (self.entry.basis(), self.entry.labels(), call.reader());
        let inputs;
        if reader.traits.contains(Traits::OPAQUE) && Some(basis.fingerprint) == reader.fingerprint {
            let encoded = Appendix::decode(basis.details).observation;
            self.observation = Observation::verify(encoded);
            if let Some(observation) = &self.observation {
                inputs = observed_inputs(call, observation);
                reader.inputs = Some(&inputs);
                reader.obstacle =
                    call::find_obstacle(&observation.footprint, &observation.recent_writers, labels.iter());
            } else if !encoded.is_empty() {
                reader.fingerprint = None;
            }
        }
        if xact::has_id() && changes::is_invalidated_here(labels.iter()) {
            reader.obstacle = reader.obstacle.or(Some(Reason::OwnInvalidation));
        }
        reader.wants_other_tags =
            !call.request.tags.iter().all(|tag| labels.iter().any(|label| label == Label::Tag(tag)));
        reader.is_refresh_due = is_refresh_due;
        (self.verdict, self.is_refresh_due) = (validity::judge(Some(&basis), &reader, &Server::get()), is_refresh_due);
    }

    /// If the verdict allows, makes the entry as good as computed at the start of `call`.
    #[inline]
    pub fn renew(&mut self, call: &Call, target: &Target) -> bool {
        let Verdict::Renew(position) = self.verdict else { return false };
        let old = *self.entry.metadata();
        let new = &mut Rc::make_mut(&mut self.entry.header).metadata;
        let began_at = call.began_at.max(old.basis.timing.began_at);
        (new.basis.timing.began_at, new.basis.timing.as_of, new.basis.position) = (began_at, began_at, position);
        new.expires_at = new.basis.timing.expires_at(&call.options);
        let is_first = target.cache.entries().renew(&target.name, &old, new);
        target.cache.count(Counter::Revalidations, is_first.into());
        true
    }

    /// Tells the computation that made this call, if one did, what it is given.
    #[inline]
    pub fn pass_outward(&self, call: &Call) {
        if nesting::is_nested() {
            nesting::with_observer(|observer| {
                self.observation.iter().for_each(|observation| observer.absorb(&observation.footprint));
                observer.see_reads(self.permissions());
            });
            let is_current = call.options.invalidate_on_write || call::has_own_snapshot();
            nesting::pass_outward(&self.entry.basis(), is_current, self.entry.labels().iter());
        }
    }

    /// The relations that a caller must lock as the query would have, and then look again. Most need none.
    #[inline]
    pub fn relations_to_lock(&self) -> Option<Vec<Oid>> {
        let is_needed = (call::has_own_snapshot() || permissions::are_hooked()) && self.verdict.is_usable();
        is_needed.then(|| {
            let partitions =
                self.entry.basis().details.reads().map(|read| read.table.into()).filter(|_| call::has_own_snapshot());
            let mut relations: Vec<Oid> =
                self.permissions().iter().map(|read| read.relation).chain(partitions).collect();
            relations.dedup();
            relations
        })
    }

    /// What permission hooks were shown when it was computed.
    pub fn permissions(&self) -> Vec<Read> {
        postcard::from_bytes(Appendix::decode(self.entry.basis().details).permissions).unwrap_or_default()
    }
}

/// Why a call that found this has to compute.
pub fn miss_reason(found: Option<&Found>) -> Reason {
    match found.map(|found| (found.verdict, found.timing().is_invalidated())) {
        None => Reason::Absent,
        Some((Verdict::Miss(reason), _)) => reason,
        Some((_, true)) => Reason::Invalidated,
        Some((_, false)) => Reason::Expired,
    }
}
