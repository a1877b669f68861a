//! Joining PostgreSQL's hook chains, and telling which other libraries are in them.

use std::ffi::{CStr, c_char, c_int};

use super::node::Node;
use super::private::raw;
pub use super::private::raw::{standard_ExecutorEnd, standard_ExecutorStart};
use super::{Local, error, sys};

/// Each of our hooks, and the one that it calls next.
static LINKS: Local<Vec<(usize, usize)>> = Local::new(Vec::new());

/// # Safety
/// `hook` is a function pointer, or an optional one.
unsafe fn address<F: Copy>(hook: F) -> usize {
    const { assert!(size_of::<F>() == size_of::<usize>()) };
    // SAFETY: the caller's promise.
    unsafe { std::mem::transmute_copy(&hook) }
}

/// Puts `hook` at the head of a chain, and returns the hook that it must call next.
///
/// # Safety
/// `chain` is one of PostgreSQL's hook variables.
pub unsafe fn install<F: Copy>(chain: *mut Option<F>, hook: F) -> Option<F> {
    // SAFETY: the caller's promise, and a backend has one thread.
    unsafe {
        let next = chain.replace(Some(hook));
        LINKS.borrow().push((address(hook), address(next)));
        next
    }
}

/// The heads of the chains through which a library can rewrite a query.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Rewriters([usize; 4]);

impl Rewriters {
    #[inline]
    pub fn current() -> Self {
        // SAFETY: hook variables, and a backend has one thread.
        Self(unsafe {
            [
                address(sys::post_parse_analyze_hook),
                address(sys::planner_hook),
                address(sys::row_security_policy_hook_permissive),
                address(sys::row_security_policy_hook_restrictive),
            ]
        })
    }

    /// For each chain, the file of the first hook that is not ours. It is the same in every process.
    pub fn libraries(self) -> Vec<u8> {
        let links = LINKS.borrow();
        let next = |hook: &usize| links.iter().find(|(ours, _)| ours == hook).map(|(_, next)| *next);
        let library = |head: usize| {
            library_of(std::iter::successors(Some(head), next).last().unwrap_or(head)).to_bytes_with_nul()
        };
        self.0.map(library).concat()
    }
}

/// The file that an address belongs to, or nothing.
fn library_of(address: usize) -> &'static CStr {
    // SAFETY: zeros are a valid `Dl_info`, any address may be looked up, and no library is unloaded.
    unsafe {
        let mut found = std::mem::zeroed::<libc::Dl_info>();
        let is_found = libc::dladdr(std::ptr::without_provenance(address), &mut found) != 0;
        if is_found { CStr::from_ptr(found.dli_fname) } else { c"" }
    }
}

/// Whether an address is in the server's own program.
pub(super) fn is_in_server(address: usize) -> bool {
    std::ptr::eq(library_of(address), library_of((&raw const sys::planner_hook).addr()))
}

pub type Planner =
    unsafe extern "C-unwind" fn(*mut sys::Query, *const c_char, c_int, sys::ParamListInfo) -> *mut sys::PlannedStmt;

/// Has `hook` called in the planner's place, and returns what it is to call in turn. That has no Rust
/// handler in place, so other statements' errors pass untouched.
pub fn intercept_planner(hook: Planner) -> Planner {
    // SAFETY: PostgreSQL's hook variable.
    unsafe { install(&raw mut sys::planner_hook, hook) }.unwrap_or(raw::standard_planner)
}

/// Gets a utility statement that is about to run, and whether the client sent it itself.
pub type UtilityListener = fn(Node, bool);

static UTILITY_LISTENERS: Local<Vec<UtilityListener>> = Local::new(Vec::new());
static NEXT_UTILITY: Local<sys::ProcessUtility_hook_type> = Local::new(None);

pub fn listen_to_utility(listener: UtilityListener) {
    if UTILITY_LISTENERS.borrow().is_empty() {
        // SAFETY: PostgreSQL's hook variable.
        NEXT_UTILITY.set(unsafe { install(&raw mut sys::ProcessUtility_hook, on_utility) });
    }
    UTILITY_LISTENERS.borrow().push(listener);
}

#[allow(clippy::too_many_arguments, reason = "PostgreSQL's signature")]
unsafe extern "C-unwind" fn on_utility(
    planned: *mut sys::PlannedStmt,
    text: *const c_char,
    is_read_only: bool,
    context: sys::ProcessUtilityContext::Type,
    params: sys::ParamListInfo,
    environment: *mut sys::QueryEnvironment,
    destination: *mut sys::DestReceiver,
    completion: *mut sys::QueryCompletion,
) {
    // SAFETY: PostgreSQL's own arguments; this frame has nothing to drop when an error jumps over it.
    unsafe {
        if let Some(statement) = Node::new((*planned).utilityStmt) {
            let is_top_level = context == sys::ProcessUtilityContext::PROCESS_UTILITY_TOPLEVEL;
            let listeners = (0..).map_while(|index| UTILITY_LISTENERS.borrow().get(index).copied());
            error::boundary(|| listeners.for_each(|listener| listener(statement, is_top_level)));
        }
        let next = NEXT_UTILITY.get().unwrap_or(raw::standard_ProcessUtility);
        next(planned, text, is_read_only, context, params, environment, destination, completion);
    }
}
