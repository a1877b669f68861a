//! The computations in progress in this backend, innermost last. A cached call that one of them makes
//! passes outward its age, its labels and what it uses.

use std::collections::BTreeSet;

use super::call;
use crate::analysis::{self, Observer};
use crate::fault::Fault;
use crate::pg::events::{self, Event};
use crate::pg::{Local, error, lock};
use crate::policy::options::Options;
use crate::store::{Label, Name};
use crate::validity::{Basis, Details, Encoded};

const DEPTH_LIMIT: usize = 16;
/// Past this many keys and tags, a result answers to the invalidation of any.
const HANDLE_LIMIT: usize = 256;

pub struct Frame {
    name: Option<Name>,
    options: Options,
    pub basis: Basis<Details>,
    /// The keys and tags of nested calls, each encoded.
    pub labels: BTreeSet<Vec<u8>>,
    /// Taken out while it is at work, which parses and runs things that it is not to hear of.
    pub observer: Option<Box<Observer>>,
}

static FRAMES: Local<Vec<Frame>> = Local::new(Vec::new());
static IS_GUARDED: Local<bool> = Local::new(false);

#[inline]
pub fn is_nested() -> bool {
    !FRAMES.borrow().is_empty()
}

/// Runs a computation. `name` is what it computes, if it is for the store.
pub fn enter<T>(
    name: Option<&Name>,
    options: Options,
    basis: Basis<Details>,
    observer: Observer,
    compute: impl FnOnce() -> T,
) -> (T, Frame) {
    if FRAMES.borrow().len() >= DEPTH_LIMIT {
        Fault::TooMany { what: "nested cached calls", limit: DEPTH_LIMIT }.raise();
    }
    FRAMES.borrow().push(Frame {
        name: name.cloned(),
        options,
        basis,
        labels: BTreeSet::new(),
        observer: Some(Box::new(observer)),
    });
    let outer_listener = events::set_listener(Some(on_event));
    let outcome = error::catch(compute);
    events::set_listener(outer_listener);
    let frame = FRAMES.borrow().pop().expect("pushed above");
    (outcome.unwrap_or_else(|error| error.raise()), frame)
}

/// Lends out the innermost computation's observer, unless that is at work already.
pub fn with_observer<T>(act: impl FnOnce(&mut Observer) -> T) -> Option<T> {
    let mut observer = FRAMES.borrow().last_mut()?.observer.take()?;
    let outcome = error::catch(|| act(&mut observer));
    FRAMES.borrow().last_mut().expect("still the innermost").observer = Some(observer);
    Some(outcome.unwrap_or_else(|error| error.raise()))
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
    // The rollback of a computation would release its locks, and a TRUNCATE could then change a repeatable read.
    if let Event::Executing(plan) = event
        && call::has_own_snapshot()
    {
        plan.relations().for_each(lock::hold_past_rollback);
    }
    if let Event::Executed(run) = event
        && let Some(scrutiny) = with_observer(|observer| observer.see_return(run)).flatten()
    {
        let rows = analysis::rows_read(run, scrutiny);
        with_observer(|observer| observer.see_rows(rows));
    }
    with_observer(|observer| observer.see(event));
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

/// Gives the innermost computation a nested call's result. See [`Basis::merge`].
pub fn pass_outward<'a>(inner: &Basis<Encoded>, is_current: bool, labels: impl Iterator<Item = Label<'a>>) {
    let mut frames = FRAMES.borrow();
    let Some(frame) = frames.last_mut() else { return };
    frame.basis.merge(inner, is_current);
    for label in labels.filter(|label| !matches!(label, Label::Relation(_))) {
        let label = if frame.labels.len() < HANDLE_LIMIT { label } else { Label::Any };
        frame.labels.insert(label.encode());
    }
}
