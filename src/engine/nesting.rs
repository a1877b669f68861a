//! Cached calls made by a cached query. Each passes its age and its labels outward.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use crate::fault::Fault;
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
}

static FRAMES: Local<Vec<Frame>> = Local::new(Vec::new());
/// The length of [`FRAMES`], which a hit can read without borrowing.
static DEPTH: AtomicUsize = AtomicUsize::new(0);

#[inline]
pub fn is_nested() -> bool {
    DEPTH.load(Relaxed) > 0
}

/// Runs a computation that begins at `began_at`. `name` is what it computes, if it is for the store.
pub fn enter<T>(name: Option<&Name>, options: Options, began_at: i64, compute: impl FnOnce() -> T) -> (T, Inherited) {
    if DEPTH.load(Relaxed) >= DEPTH_LIMIT {
        Fault::TooMany { what: "nested cached calls", limit: DEPTH_LIMIT }.raise();
    }
    let inherited = Inherited { as_of: began_at, current_at: began_at, labels: BTreeSet::new() };
    FRAMES.borrow().push(Frame { name: name.cloned(), options, inherited });
    DEPTH.fetch_add(1, Relaxed);
    let outcome = error::catch(compute);
    DEPTH.fetch_sub(1, Relaxed);
    let frame = FRAMES.borrow().pop().expect("pushed above");
    (outcome.unwrap_or_else(|error| error.raise()), frame.inherited)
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

/// For functions whose effect on the cache no rollback takes back.
pub fn refuse_inside_computation(function: &[u8]) {
    if is_nested() {
        Fault::SideEffect { does: "changes the cache", how: function.into() }.raise();
    }
}
