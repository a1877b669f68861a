//! Learning what opaque functions use by watching the statements that they parse as they run.

use std::rc::Rc;

use once_cell::sync::OnceCell;
use serde::{Deserialize, Serialize};

use super::collector::{Collector, Effects};
use super::dependency;
use super::footprint::{Footprint, Traits};
use super::seal::Seal;
use crate::fault::Fault;
use crate::pg::node::{self, Node};
use crate::pg::watch::Watch;
use crate::pg::{Bounded, Local, error, ffi, guc, sys, utility};

/// What a computation's opaque functions used.
#[derive(Serialize, Deserialize)]
pub struct Observation {
    pub footprint: Footprint,
    fingerprint: u64,
    /// The computing transaction had changed one of those objects itself.
    pub is_uncommitted: bool,
}

/// The collector of the innermost computation, if it is being watched.
static WATCHING: Local<Option<Box<Collector>>> = Local::new(None);
static PREVIOUS_HOOK: OnceCell<sys::post_parse_analyze_hook_type> = OnceCell::new();

/// Call it as the library is loaded.
pub fn install_hooks() {
    // SAFETY: a backend has one thread, and the hook is installed once.
    PREVIOUS_HOOK.get_or_init(|| unsafe { std::ptr::replace(&raw mut sys::post_parse_analyze_hook, Some(on_parse)) });
    // A function's utility statements are not parsed again when its plans are reset.
    utility::listen(|statement, _| {
        let mut query = sys::Query { type_: sys::NodeTag::T_Query, ..Default::default() };
        (query.commandType, query.utilityStmt) = (sys::CmdType::CMD_UTILITY, statement.as_ptr());
        // SAFETY: the query that analyzing this statement gave.
        unsafe { see(&mut query) }
    });
}

#[cfg_attr(target_os = "linux", unsafe(link_section = ".text.hooks"))]
unsafe extern "C-unwind" fn on_parse(
    state: *mut sys::ParseState,
    query: *mut sys::Query,
    jumble: *mut sys::JumbleState,
) {
    // SAFETY: PostgreSQL's own arguments; this frame has nothing to drop when an error jumps over it.
    unsafe {
        if let Some(Some(previous)) = PREVIOUS_HOOK.get() {
            previous(state, query, jumble);
        }
        if WATCHING.borrow().is_some() {
            error::boundary_aside(|| see(query));
        }
    }
}

/// # Safety
/// `query` has just been analyzed.
unsafe fn see(query: *mut sys::Query) {
    // Following a SQL function parses its body, which must not come back here.
    let Some(mut collector) = WATCHING.borrow().take() else { return };
    let outcome = error::catch(|| {
        // SAFETY: the caller's promise; the rewriter gets a copy to change.
        unsafe {
            // Rules may rewrite a write into nothing, and it is refused either way.
            let rewritten: Vec<*mut sys::Query> = match (*query).commandType {
                sys::CmdType::CMD_SELECT => {
                    node::pointers(ffi::QueryRewrite(sys::copyObjectImpl(query.cast()).cast())).collect()
                }
                _ => vec![query],
            };
            rewritten.into_iter().filter_map(|query| Node::new(query)).for_each(|query| collector.walk(query, false));
        }
    });
    let refusal = collector.refusal();
    *WATCHING.borrow() = Some(collector);
    if let Some(error) = outcome.err().or(refusal.map(Fault::into_error)) {
        error.raise();
    }
}

/// Runs `body` with `collector` watching, and gives the collector back.
fn replacing<T>(collector: Option<Box<Collector>>, body: impl FnOnce() -> T) -> (T, Option<Box<Collector>>) {
    let outer = std::mem::replace(&mut *WATCHING.borrow(), collector);
    let outcome = error::catch(body);
    let collector = std::mem::replace(&mut *WATCHING.borrow(), outer);
    (outcome.unwrap_or_else(|error| error.raise()), collector)
}

pub(super) fn unwatched<T>(body: impl FnOnce() -> T) -> T {
    replacing(None, body).0
}

/// Runs `body`, which runs opaque functions under [`watch`]. Also returns why the query
/// is refused, in case a function swallowed that error.
pub(super) fn watched<T>(body: impl FnOnce() -> T) -> (T, Option<(Observation, Option<Fault>)>) {
    let (result, collector) = replacing(None, body);
    let observed = collector.map(|collector| {
        let refusal = collector.refusal();
        (Observation::from(*collector), refusal)
    });
    (result, observed)
}

/// Watches `body`, inside the computation's subtransaction.
pub(super) fn watch(effects: Effects, body: impl FnOnce()) {
    // A plan that a function has kept would run unseen, and so would a parallel worker.
    // SAFETY: only marks plans as out of date, as any invalidation message may.
    unsafe { sys::ResetPlanCache() };
    guc::set_local(c"max_parallel_workers", c"0");
    let collector = Box::new(Collector::new(effects));
    *WATCHING.borrow() = Some(collector);
    let swallowed = error::codes_reported_by(body);
    if let Some(collector) = WATCHING.borrow().as_mut() {
        // A function that goes on after failing to find or use something has learned what no
        // dependency records, unless that was a setting.
        let is_unset_setting = |code: &[u8; 5]| code == b"42704" && collector.reads_settings();
        if swallowed.iter().any(|code| matches!(code, [b'4', b'2', ..] | [b'3', b'F', ..]) && !is_unset_setting(code)) {
            collector.mark(Traits::LOOKUP);
        }
    }
}

/// Tells the computation that made this call, if one did, what the call depends on.
pub fn pass_outward(footprint: &Footprint) {
    if let Some(collector) = WATCHING.borrow().as_mut() {
        collector.absorb(footprint);
    }
}

/// Encoded, decoded, and until when it holds.
type Known = (Box<[u8]>, Rc<Observation>, Watch);

static VERIFIED: Local<Bounded<u64, Known>> = Local::new(Bounded::new(1 << 20));

impl Observation {
    /// Of everything in `footprints`, as the catalogs stand now.
    pub fn of<'a>(footprints: impl Iterator<Item = &'a Footprint>) -> Self {
        let mut collector = Collector::new(Effects::Undone);
        footprints.for_each(|footprint| collector.absorb(footprint));
        Self::from(collector)
    }

    fn from(collector: Collector) -> Self {
        let (footprint, seal) = collector.finish();
        Self { footprint, fingerprint: seal.whole(), is_uncommitted: seal.is_uncommitted }
    }

    pub fn encode(&self) -> Vec<u8> {
        postcard::to_stdvec(self).expect("plain data")
    }

    /// Decodes a stored observation, if what it names is still the same for this backend.
    pub fn verify(encoded: &[u8]) -> Option<Rc<Self>> {
        let slot = dependency::hash(encoded);
        if let Some((bytes, known, watch)) = VERIFIED.borrow().get(&slot)
            && **bytes == *encoded
            && watch.is_quiet()
        {
            return Some(known.clone());
        }
        let this: Rc<Self> = Rc::new(postcard::from_bytes(encoded).ok()?);
        let seal = Seal::of(&this.footprint);
        if seal.whole() != this.fingerprint {
            return None;
        }
        if seal.is_watched {
            VERIFIED.borrow().insert(
                slot,
                (encoded.into(), this.clone(), seal.watch),
                size_of::<Self>() + 4 * encoded.len(),
            );
        }
        Some(this)
    }
}
