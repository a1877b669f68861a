//! Finding a call's entry, and deciding whether it is valid for this caller.

use std::rc::Rc;

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::call::{self, Call, Target};
use super::delivery::Delivery;
use super::policy_tables::Version;
use super::report::Reason;
use super::{nesting, pending, tracking};
use crate::analysis::{self, Observation, Traits};
use crate::pg::permissions::Read;
use crate::pg::xact;
use crate::policy::freshness::Freshness;
use crate::store::{Entry, Form, Label, Name};

/// What an entry carries beyond its facts.
#[derive(Default, PartialEq, Serialize, Deserialize)]
pub struct Extras<'a> {
    /// The names of the settings that it varies on, for the views.
    pub varies_on: &'a [u8],
    /// An encoded [`Observation`], if the query has opaque functions.
    pub observation: &'a [u8],
    /// The values that the observed settings had.
    pub settings: &'a [u8],
    /// How long before the computation began its oldest nested result was up to date.
    pub lag_us: i64,
    /// See [`analysis::unfollowed_stamp`].
    pub unfollowed: u32,
    pub policy_tables: Option<Version>,
    /// What permission hooks were shown, encoded.
    pub reads: &'a [u8],
}

impl<'a> Extras<'a> {
    pub fn encode(&self) -> Vec<u8> {
        postcard::to_stdvec(self).expect("plain data")
    }

    pub fn decode(encoded: &'a [u8]) -> Self {
        postcard::from_bytes(encoded).unwrap_or_default()
    }
}

pub struct Found {
    pub entry: Entry,
    pub observation: Option<Rc<Observation>>,
    /// Why it must not be served, whatever its age.
    pub flaw: Option<Reason>,
}

enum Verdict {
    /// It is this caller's entry, flawed or not.
    Theirs,
    /// Its functions read settings for which this caller has other values.
    OtherSettings,
}

/// The values, here and now, of the settings that opaque functions were seen to read.
pub fn observed_settings(call: &Call, observation: &Observation) -> SmallVec<[u8; 64]> {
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
        *found = target.cache.store.read(&target.name, form, layout, call.began_at).map(Found::new);
        let Some(found) = found else { return Ok(()) };
        // Messages cannot be sent a few rows at a time.
        if found.entry.header.layout.is_some() && delivery.is_some_and(|delivery| !delivery.takes(&found.entry)) {
            layout = None;
            continue;
        }
        let (Verdict::OtherSettings, Some(observation)) = (found.examine(call, target)?, &found.observation) else {
            return Ok(());
        };
        analysis::append_field(&mut target.name.bytes, Some(&observed_settings(call, observation)));
        call::seal(target.cache.store, &mut target.name);
    }
}

/// [`find`], for callers that are not in a hurry.
pub fn locate(call: &Call, form: Form) -> Result<(Target, Option<Found>), Reason> {
    let (mut target, mut found) = (call.nameless_target()?, None);
    find(call, &mut target, form, None, &mut found)?;
    Ok((target, found))
}

/// The entry under `name`, if it has no flaw for this caller.
pub fn find_flawless(call: &Call, target: &Target, name: &Name) -> Option<Found> {
    let mut found = Found::new(target.cache.store.read(name, Form::Rows, None, call.began_at)?);
    (matches!(found.examine(call, target), Ok(Verdict::Theirs)) && found.flaw.is_none()).then_some(found)
}

impl Found {
    #[inline(always)]
    fn new(entry: Entry) -> Self {
        Self { entry, observation: None, flaw: None }
    }

    #[inline(always)]
    fn examine(&mut self, call: &Call, target: &Target) -> Result<Verdict, Reason> {
        let entry = &self.entry;
        let mut is_outdated = entry.facts().fingerprint != target.fingerprint;
        if !is_outdated && call.analysis.footprint.traits.contains(Traits::OPAQUE) {
            let extras = Extras::decode(entry.extras());
            self.observation = Observation::verify(extras.observation);
            is_outdated = self.observation.is_none() && !extras.observation.is_empty();
            if let Some(observation) = &self.observation {
                if *observed_settings(call, observation) != *extras.settings {
                    return Ok(Verdict::OtherSettings);
                }
                call::check_shareable(&observation.footprint, entry.labels().iter())?;
            }
        }
        // An invalidation of a tag that the entry lacks would have passed it by.
        let has_tag = |tag: &&[u8]| entry.labels().iter().any(|label| label == Label::Tag(tag));
        self.flaw = if is_outdated {
            Some(Reason::SchemaChanged)
        } else if !call.request.tags.iter().all(has_tag) && entry.facts().timing.began_at <= call.began_at {
            Some(Reason::MissingTag)
        } else if xact::has_id() && pending::selects(entry.labels().iter()) {
            return Err(Reason::OwnInvalidation);
        } else {
            let observed = self.observation.as_ref().map(|seen| &seen.footprint);
            tracking::objection(call, observed, || (self.current_at(), Extras::decode(entry.extras()).policy_tables))
        };
        Ok(Verdict::Theirs)
    }

    #[inline]
    pub fn freshness(&self, call: &Call) -> Freshness {
        match self.flaw {
            Some(_) => Freshness::Void,
            None => self.entry.facts().timing.judge(&call.options, call.began_at),
        }
    }

    pub fn traits(&self, call: &Call) -> Traits {
        call.traits_with(self.observation.as_ref().map(|seen| &seen.footprint))
    }

    /// Tells the computation that made this call, if one did, what it is given.
    #[inline]
    pub fn pass_outward(&self, call: &Call) {
        if nesting::is_nested() {
            self.observation.iter().for_each(|observation| nesting::pass_footprint_outward(&observation.footprint));
            nesting::pass_reads_outward(&self.reads());
            let current_at = if call.options.invalidate_on_write { call.began_at } else { self.current_at() };
            nesting::pass_outward(self.entry.facts().timing.as_of, current_at, self.entry.labels().iter());
        }
    }

    pub fn reads(&self) -> Vec<Read> {
        postcard::from_bytes(Extras::decode(self.entry.extras()).reads).unwrap_or_default()
    }

    /// The last moment at which the result was known to be up to date.
    fn current_at(&self) -> i64 {
        self.entry.facts().timing.began_at - Extras::decode(self.entry.extras()).lag_us
    }
}

/// Why a call that found this has to compute.
pub fn miss_reason(found: Option<&Found>) -> Reason {
    let Some(found) = found else { return Reason::Absent };
    let timing = found.entry.facts().timing;
    found.flaw.unwrap_or(if timing.is_invalidated() { Reason::Invalidated } else { Reason::Expired })
}
