//! Joining PostgreSQL's hook chains, and telling which other libraries are in them.

use std::ffi::CStr;

use super::{Local, sys};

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
            let hook = std::iter::successors(Some(head), next).last().unwrap_or(head);
            // SAFETY: zeros are a valid `Dl_info`, any address may be looked up, and no library is unloaded.
            unsafe {
                let mut found = std::mem::zeroed::<libc::Dl_info>();
                let is_found = libc::dladdr(std::ptr::without_provenance(hook), &mut found) != 0;
                if is_found { CStr::from_ptr(found.dli_fname) } else { c"" }.to_bytes_with_nul()
            }
        };
        self.0.map(library).concat()
    }
}
