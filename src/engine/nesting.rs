//! The computations in progress in this backend, innermost last. A cached call that one of them makes
//! passes outward its age, its labels and what it uses.

use std::collections::BTreeSet;

use crate::analysis::{self, Footprint, Observer};
use crate::fault::Fault;
use crate::pg::events::{self, Event};
use crate::pg::permissions::Read;
use crate::pg::{Local, error};
use crate::policy::options::Options;
use crate::store::{Label, Name};

const DEPTH_LIMIT: usize = 16;
/// Past this many keys and tags, a result answers to the invalidation of any.
const HANDLE_LIMIT: usize = 256;

/// What the calls nested in a computation gave it.
pub struct Inherited {
    /// The oldest moment that a nested result's age counts from.
    pub as_of: i64,
    /// The oldest moment at which a nested result was known to be up to date.
    pub current_at: i64,
    /// Their keys and tags, each encoded.
    pub labels: BTreeSet<Vec<u8>>,
}

struct Frame {
    name: Option<Name>,
    options: Options,
    inherited: Inherited,
    /// Taken out while it is at work, which parses and runs things that it is not to hear of.
    observer: Option<Box<Observer>>,
}

static FRAMES: Local<Vec<Frame>> = Local::new(Vec::new());
static IS_GUARDED: Local<bool> = Local::new(false);

#[inline]
pub fn is_nested() -> bool {
    !FRAMES.borrow().is_empty()
}

/// Runs a computation that begins at `began_at`. `name` is what it computes, if it is for the store.
pub fn enter<T>(
    name: Option<&Name>,
    options: Options,
    began_at: i64,
    observer: Observer,
    compute: impl FnOnce() -> T,
) -> (T, Observer, Inherited) {
    if FRAMES.borrow().len() >= DEPTH_LIMIT {
        Fault::TooMany { what: "nested cached calls", limit: DEPTH_LIMIT }.raise();
    }
    let inherited = Inherited { as_of: began_at, current_at: began_at, labels: BTreeSet::new() };
    FRAMES.borrow().push(Frame { name: name.cloned(), options, inherited, observer: Some(Box::new(observer)) });
    let outer_listener = events::set_listener(Some(on_event));
    let outcome = error::catch(compute);
    events::set_listener(outer_listener);
    let frame = FRAMES.borrow().pop().expect("pushed above");
    (outcome.unwrap_or_else(|error| error.raise()), *frame.observer.expect("put back after each use"), frame.inherited)
}

/// Lends out the innermost computation's observer, unless that is at work already.
pub fn with_observer(act: impl FnOnce(&mut Observer)) {
    let Some(mut observer) = FRAMES.borrow().last_mut().and_then(|frame| frame.observer.take()) else { return };
    let outcome = error::catch(|| act(&mut observer));
    FRAMES.borrow().last_mut().expect("still the innermost").observer = Some(observer);
    outcome.unwrap_or_else(|error| error.raise());
}

pub fn has_seen_side_effect() -> bool {
    FRAMES.borrow().last().and_then(|frame| frame.observer.as_ref()).is_some_and(|seen| seen.has_seen_side_effect())
}

/// From now on, calling a function that may use its connection is an error: a worker has none.
pub fn guard_worker() {
    IS_GUARDED.set(true);
    events::hear_functions();
    events::set_listener(Some(on_event));
}

fn on_event(event: Event) {
    if let Event::Calling(function) = event
        && IS_GUARDED.get()
        && analysis::has_hidden_state(function)
    {
        with_observer(|observer| observer.see_stateful(function));
        Fault::TiedToConnection.raise();
    }
    with_observer(|observer| observer.see(event));
}

pub fn pass_footprint_outward(footprint: &Footprint) {
    with_observer(|observer| observer.absorb(footprint));
}

pub fn pass_reads_outward(reads: &[Read]) {
    with_observer(|observer| observer.see_reads(reads.iter().cloned()));
}

#[inline]
pub fn constrain(options: Options) -> Options {
    if !is_nested() {
        return options;
    }
    FRAMES.borrow().last().map_or(options, |outer| options.nested_in(&outer.options))
}

pub fn is_computing(name: &Name) -> bool {
    FRAMES.borrow().iter().any(|frame| frame.name.as_ref().is_some_and(|own| own.bytes == name.bytes))
}

pub fn pass_outward<'a>(as_of: i64, current_at: i64, labels: impl Iterator<Item = Label<'a>>) {
    let mut frames = FRAMES.borrow();
    let Some(Frame { inherited, .. }) = frames.last_mut() else { return };
    inherited.as_of = inherited.as_of.min(as_of);
    inherited.current_at = inherited.current_at.min(current_at);
    for label in labels.filter(|label| !matches!(label, Label::Relation(_))) {
        let label = if inherited.labels.len() < HANDLE_LIMIT { label } else { Label::Any };
        inherited.labels.insert(label.encode());
    }
}
