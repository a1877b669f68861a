//! A miss: of all who want one entry, one computes and the others wait for it.

use super::call::{self, Call, Target};
use super::failure::{self, Failed};
use super::lookup::{self, Found};
use super::nesting;
use super::publish::{self, Computed};
use crate::config;
use crate::fault::Fault;
use crate::pg::lock::Advisory;
use crate::pg::{clock, latch, process, xact};
use crate::policy::options::FOREVER_US;
use crate::stepping::step;
use crate::store::{Claim, Flight, FlightEnd, Form, Kind, Labels, NewFlight, Waited};
use crate::validity::Reason;

/// After this many computations that left it nothing, a waiter stops waiting. Two are enough
/// unless its entry is evicted at once or differs from every leader's.
const FRUITLESS_LIMIT: u32 = 3;
/// How often the lock may be refused while nobody holds it before the lock table counts as full.
const REFUSAL_LIMIT: u32 = 8;
/// A call that joined a flight as it was ending began at most this long after its error.
const ENDING_US: i64 = 10_000;

/// What a call does next if the store still has nothing for it.
#[derive(Default)]
enum State {
    /// Claim the computation, or else wait for whoever has.
    #[default]
    Claiming,
    /// Compute, as the leader of this flight with these labels.
    Leading(Flight, Vec<u8>),
    /// Compute without making others wait: waiting has not helped, or would close a deadlock.
    Alone,
}

/// What a call has been through, between its looks at the store.
#[derive(Default)]
pub struct Miss {
    state: State,
    pub has_waited: bool,
    fruitless_waits: u32,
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

fn new_flight<'a>(call: &'a Call, target: &'a Target, labels: &'a [u8]) -> NewFlight<'a> {
    NewFlight {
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
    let Claim::Won(flight) = target.cache.flights().claim(&new_flight(call, target, &labels)) else { return None };
    flight
        .try_start(config::max_computations())
        .then(|| publish::lead(call, target, flight, labels, form, Some(previous)))
}

impl Miss {
    /// For a call that turns out to need no computation of this entry.
    #[inline]
    pub fn give_up_claim(&mut self) {
        if let State::Leading(..) = self.state {
            self.state = State::Claiming;
        }
    }

    /// Takes one step for a call that has found nothing to serve.
    pub fn step(&mut self, call: &Call, target: &Target, form: Form, previous: Option<&Found>) -> Step {
        step(if matches!(self.state, State::Leading(..)) { c"claimed" } else { c"missed" });
        if nesting::is_computing(&target.name) {
            Fault::NeedsItself(call.request.key.into()).raise();
        }
        if let Some(failed) = self.shared_failure(call, target) {
            return Step::SharedFailure(failed);
        }
        let flights = target.cache.flights();
        let delta_us = previous.map(|old| old.timing().delta_us);
        let refresh_timeout_us = config::refresh_timeout_ms().map_or(FOREVER_US, |ms| i64::from(ms) * 1000);
        let deadline = call.began_at + call.options.patience_us(delta_us, refresh_timeout_us);
        let compute = |flight: Flight, labels| match flights.start_in_turn(&flight, deadline) {
            true => {
                publish::lead(call, target, flight, labels, form, previous).map_or_else(Step::Failed, Step::Computed)
            }
            false => Step::TimedOut(Fault::WaitTimeout(call.request.key.into())),
        };
        let is_alone = match std::mem::take(&mut self.state) {
            State::Leading(flight, labels) if flight.hash == target.name.hash => return compute(flight, labels),
            state => matches!(state, State::Alone),
        };
        let labels = labels(call, previous);
        let new = new_flight(call, target, &labels);
        if is_alone || unkeepable(call, target).is_some() {
            return flights.fly_alone(&new).map_or(Step::Uncached(Reason::NoRoom), |flight| compute(flight, labels));
        }
        match flights.claim(&new) {
            // Another may have published between the last look and the claim.
            Claim::Won(flight) => self.state = State::Leading(flight, labels),
            Claim::Taken => return self.wait(call, target, deadline),
            Claim::NoRoom => return Step::Uncached(Reason::NoRoom),
        }
        Step::LookAgain
    }

    fn wait(&mut self, call: &Call, target: &Target, deadline: i64) -> Step {
        let flights = target.cache.flights();
        let timed_out = || Step::TimedOut(Fault::WaitTimeout(call.request.key.into()));
        let Some(waiter) = flights.join(&target.name) else {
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
        if call.options.max_waiters.is_some_and(|limit| waiter.ahead >= limit) {
            return Step::TimedOut(Fault::TooManyWaiters(call.request.key.into()));
        }
        self.has_waited = true;
        step(c"joined");
        self.refusals = 0;
        let goes_alone = match waiter.wait(deadline) {
            Waited::Done(FlightEnd::Personal) if call::may_be_personal() => true,
            Waited::Done(FlightEnd::Finished | FlightEnd::Personal) => {
                self.fruitless_waits += 1;
                self.fruitless_waits >= FRUITLESS_LIMIT
            }
            Waited::Done(FlightEnd::Abandoned) => false,
            Waited::Done(FlightEnd::Unkept) | Waited::InTheWay => true,
            Waited::TimedOut => return timed_out(),
        };
        self.state = if goes_alone { State::Alone } else { State::Claiming };
        Step::LookAgain
    }

    /// An error is handed only to calls that were under way when it came, on the terms of a result.
    fn shared_failure(&self, call: &Call, target: &Target) -> Option<Failed> {
        let (found, failed) = failure::last_failure(call, target)?;
        let timing = found.timing();
        let margin_us = if self.has_waited { ENDING_US } else { 0 };
        let is_news = timing.began_at + timing.delta_us + margin_us > call.began_at;
        let is_valid = found.verdict.is_fresh() && failure::is_shareable(&failed.error);
        (is_news && is_valid).then(|| {
            found.pass_outward(call);
            failed
        })
    }
}

/// Why a recent computation could not be kept. Waiting for another is then pointless.
pub fn unkeepable(call: &Call, target: &Target) -> Option<Reason> {
    let found = lookup::find_intact(call, target, &target.failure_name())?;
    let metadata = found.entry.metadata();
    let ended_at = metadata.basis.timing.began_at + metadata.basis.timing.delta_us;
    let is_recent = call.began_at - ended_at < call.options.ttl_us.max(2 * metadata.basis.timing.delta_us);
    postcard::from_bytes(found.entry.body()).ok().filter(|_| metadata.kind == Kind::Unkeepable && is_recent)
}
