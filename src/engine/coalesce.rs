//! A miss: of all who want one entry, one computes and the others wait for it.

use super::call::{self, Call, Target};
use super::lead::{self, Computed, Failed};
use super::lookup::{self, Found};
use super::report::Reason;
use super::wait::{self, Waited};
use super::{failure, nesting};
use crate::config;
use crate::fault::Fault;
use crate::pg::lock::Advisory;
use crate::pg::{clock, latch, process, xact};
use crate::policy::freshness::Freshness;
use crate::policy::options::FOREVER_US;
use crate::stepping::step;
use crate::store::{Claim, Ending, Flight, Form, Kind, Labels, Plan};

/// After this many computations that left it nothing, a waiter stops waiting. Two are enough
/// unless its entry is evicted at once or differs from every leader's.
const FRUITLESS_LIMIT: u32 = 3;
/// How often the lock may be refused while nobody holds it before the lock table counts as full.
const REFUSAL_LIMIT: u32 = 8;
const LANDING_US: i64 = 10_000;

/// What a call has been through, between its looks at the store.
#[derive(Default)]
pub struct Miss {
    pub has_waited: bool,
    /// Claimed, with these labels, and not yet started.
    claimed: Option<(Flight, Vec<u8>)>,
    goes_alone: bool,
    fruitless: u32,
    refusals: u32,
}

pub enum Step {
    /// Time has passed: look at the store again.
    LookAgain,
    Computed(Computed),
    Failed(Failed),
    /// Another's computation failed, and this caller's would have too.
    SharedFailure(Failed),
    TimedOut(Fault),
    Uncached(Reason),
}

fn plan<'a>(call: &'a Call, target: &'a Target, labels: &'a [u8]) -> Plan<'a> {
    Plan {
        name: &target.name,
        role: xact::user().0,
        labels: Labels::new(labels),
        query: call.shown_query(),
        is_background: process::is_worker(),
        is_nested: nesting::is_nested(),
    }
}

fn labels(call: &Call, previous: Option<&Found>) -> Vec<u8> {
    call.labels(previous.into_iter().flat_map(|old| old.entry.labels().iter()))
}

/// Computes at once, or not at all if that would mean waiting.
pub fn try_lead(call: &Call, target: &Target, form: Form, previous: &Found) -> Option<Result<Computed, Failed>> {
    let labels = labels(call, Some(previous));
    let Claim::Won(flight) = target.cache.store.claim(&plan(call, target, &labels)) else { return None };
    flight.try_start(config::max_computations()).then(|| lead::lead(call, target, flight, labels, form, Some(previous)))
}

/// The error of the last computation of the target, if it is kept and concerns this caller.
pub fn last_failure(call: &Call, target: &Target) -> Option<(Found, Failed)> {
    let setback = lookup::find_flawless(call, target, &target.setback_name())
        .filter(|found| found.entry.facts().kind == Kind::Failure)?;
    let error = failure::decode(&setback.entry)?;
    let may_be_denial = failure::may_be_denial(&error, setback.traits(call));
    Some((setback, Failed { error, may_be_denial }))
}

impl Miss {
    /// For a call that turns out to need no computation of this entry.
    #[inline]
    pub fn give_up_claim(&mut self) {
        self.claimed = None;
    }

    /// Takes one step for a call that has found nothing to serve.
    pub fn step(&mut self, call: &Call, target: &Target, form: Form, previous: Option<&Found>) -> Step {
        step(if self.claimed.is_some() { c"claimed" } else { c"missed" });
        if nesting::is_computing(&target.name) {
            Fault::NeedsItself(call.request.key.into()).raise();
        }
        if let Some(failed) = self.shared_failure(call, target) {
            return Step::SharedFailure(failed);
        }
        let store = target.cache.store;
        let delta_us = previous.map(|old| old.entry.facts().timing.delta_us);
        let refresh_timeout_us = config::refresh_timeout_ms().map_or(FOREVER_US, |ms| i64::from(ms) * 1000);
        let deadline = call.began_at + call.options.patience_us(delta_us, refresh_timeout_us);
        let compute = |flight: Flight, labels| match wait::for_turn(store, &flight, deadline) {
            true => lead::lead(call, target, flight, labels, form, previous).map_or_else(Step::Failed, Step::Computed),
            false => Step::TimedOut(Fault::WaitTimeout(call.request.key.into())),
        };
        if let Some((flight, labels)) = self.claimed.take().filter(|(flight, _)| flight.hash == target.name.hash) {
            return compute(flight, labels);
        }
        let labels = labels(call, previous);
        let plan = plan(call, target, &labels);
        if self.goes_alone || unkeepable(call, target).is_some() {
            return store.fly_alone(&plan).map_or(Step::Uncached(Reason::NoRoom), |flight| compute(flight, labels));
        }
        match store.claim(&plan) {
            // Another may have published between the last look and the claim.
            Claim::Won(flight) => self.claimed = Some((flight, labels)),
            Claim::Taken => return self.wait(call, target, deadline),
            Claim::NoRoom => return Step::Uncached(Reason::NoRoom),
        }
        Step::LookAgain
    }

    fn wait(&mut self, call: &Call, target: &Target, deadline: i64) -> Step {
        let store = target.cache.store;
        let timed_out = || Step::TimedOut(Fault::WaitTimeout(call.request.key.into()));
        let Some(seat) = store.join(&target.name) else {
            // The holder is about to register its flight, or has just ended it.
            self.refusals = if Advisory::is_held_by_another(target.name.hash) { 0 } else { self.refusals + 1 };
            match self.refusals {
                REFUSAL_LIMIT.. => return Step::Uncached(Reason::NoLock),
                0 if clock::now_us() >= deadline => return timed_out(),
                0 => latch::nap(c"StampedeComputation", 1),
                _ => {}
            }
            return Step::LookAgain;
        };
        if call.options.max_waiters.is_some_and(|limit| seat.ahead >= limit) {
            return Step::TimedOut(Fault::TooManyWaiters(call.request.key.into()));
        }
        self.has_waited = true;
        step(c"joined");
        self.refusals = 0;
        self.goes_alone = match wait::for_flight(store, &seat, deadline) {
            Waited::Done(Ending::Personal) if call::may_be_personal() => true,
            Waited::Done(Ending::Landed | Ending::Personal) => {
                self.fruitless += 1;
                self.fruitless >= FRUITLESS_LIMIT
            }
            Waited::Done(Ending::Abandoned) => false,
            Waited::Done(Ending::Unkept) | Waited::InTheWay => true,
            Waited::TimedOut => return timed_out(),
        };
        Step::LookAgain
    }

    /// An error is handed only to calls that were under way when it came, on the terms of a result.
    fn shared_failure(&self, call: &Call, target: &Target) -> Option<Failed> {
        let (setback, failed) = last_failure(call, target)?;
        let timing = setback.entry.facts().timing;
        // A call that joined a flight as it was landing began just after the error came.
        let margin_us = if self.has_waited { LANDING_US } else { 0 };
        let is_news = timing.began_at + timing.delta_us + margin_us > call.began_at;
        let is_valid = setback.freshness(call) == Freshness::Fresh && failure::is_shareable(&failed.error);
        (is_news && is_valid).then(|| {
            setback.pass_outward(call);
            failed
        })
    }
}

/// Why a recent computation could not be kept. Waiting for another is then pointless.
pub fn unkeepable(call: &Call, target: &Target) -> Option<Reason> {
    let setback = lookup::find_flawless(call, target, &target.setback_name())?;
    let facts = setback.entry.facts();
    let ended_at = facts.timing.began_at + facts.timing.delta_us;
    let is_recent = call.began_at - ended_at < call.options.ttl_us.max(2 * facts.timing.delta_us);
    postcard::from_bytes(setback.entry.body()).ok().filter(|_| facts.kind == Kind::Unkeepable && is_recent)
}
