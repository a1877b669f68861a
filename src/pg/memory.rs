//! Memory from PostgreSQL's contexts.

use std::ptr;

use super::private::raw;
use super::sys;

/// The parts one after another, in the current memory context.
#[inline]
pub(super) fn concat<const N: usize>(parts: [&[u8]; N]) -> *mut u8 {
    let len = parts.iter().map(|part| part.len()).sum();
    // SAFETY: with these flags the call returns null rather than raise. The parts fit, and the allocation is new.
    unsafe {
        let start = raw::palloc_extended(len, (sys::MCXT_ALLOC_HUGE | sys::MCXT_ALLOC_NO_OOM) as i32).cast::<u8>();
        if start.is_null() {
            super::error::out_of_memory();
        }
        parts.iter().fold(start, |place, part| {
            ptr::copy_nonoverlapping(part.as_ptr(), place, part.len());
            place.add(part.len())
        });
        start
    }
}

/// Gives `value` to the current memory context, which drops it as it goes, also after an error.
pub fn owned_by_context<T>(value: T) -> *mut T {
    unsafe extern "C-unwind" fn release<T>(value: *mut std::ffi::c_void) {
        // SAFETY: the value below, which nothing uses once its context goes.
        unsafe { value.cast::<T>().drop_in_place() }
    }
    let callback = boxed(sys::MemoryContextCallback { func: Some(release::<T>), ..Default::default() });
    let place = boxed(value);
    // SAFETY: both lie in that context.
    unsafe {
        (*callback).arg = place.cast();
        sys::MemoryContextRegisterResetCallback(current_context(), callback);
    }
    place
}

/// Has the processor fetch these bytes side by side, rather than each line when it is first needed.
#[inline(always)]
pub fn prefetch(start: *const u8, len: usize) {
    for _line in (0..len).step_by(64).map(|offset| start.wrapping_add(offset)) {
        #[cfg(target_arch = "x86_64")]
        // SAFETY: a hint, which is harmless at any address.
        unsafe {
            std::arch::x86_64::_mm_prefetch(_line.cast(), std::arch::x86_64::_MM_HINT_T0);
        }
    }
}

/// Moves a C structure into the current memory context.
pub fn boxed<T>(value: T) -> *mut T {
    const { assert!(align_of::<T>() <= sys::MAXIMUM_ALIGNOF as usize) };
    // SAFETY: palloc returns enough bytes, aligned for any of PostgreSQL's structures.
    unsafe {
        let place = sys::palloc(size_of::<T>()).cast::<T>();
        place.write(value);
        place
    }
}

pub fn current_context() -> sys::MemoryContext {
    // SAFETY: a backend has one thread.
    unsafe { sys::CurrentMemoryContext }
}

/// # Safety
/// `context` outlives the call.
pub unsafe fn in_context<T>(context: sys::MemoryContext, body: impl FnOnce() -> T) -> T {
    struct Restore(sys::MemoryContext);
    impl Drop for Restore {
        fn drop(&mut self) {
            // SAFETY: the context was current when the call began.
            unsafe { sys::CurrentMemoryContext = self.0 }
        }
    }
    // SAFETY: the caller's promise.
    let _restore = Restore(unsafe { sys::MemoryContextSwitchTo(context) });
    body()
}

/// Makes room for `more` items, or raises. Every vector whose length a user decides grows through this.
#[inline]
pub fn reserve<T>(vector: &mut Vec<T>, more: usize) {
    if !try_reserve(vector, more) {
        super::error::out_of_memory();
    }
}

/// False if there is no memory for `more` items.
#[inline]
pub fn try_reserve<T>(vector: &mut Vec<T>, more: usize) -> bool {
    vector.capacity() - vector.len() >= more || super::allocator::fallibly(|| vector.try_reserve(more)).is_ok()
}

/// Appends `items`, or raises if there is no memory for them.
#[inline]
pub fn extend<T: Copy>(vector: &mut Vec<T>, items: &[T]) {
    reserve(vector, items.len());
    vector.extend_from_slice(items);
}

/// A copy of `items`. Raises if there is no memory for it.
pub fn to_vec<T: Copy>(items: &[T]) -> Vec<T> {
    let mut copy = Vec::new();
    extend(&mut copy, items);
    copy
}

/// The start of a vector that several may hold.
#[derive(Clone)]
pub struct SharedBytes {
    pub bytes: std::rc::Rc<Vec<u8>>,
    pub len: usize,
}

impl From<Vec<u8>> for SharedBytes {
    fn from(bytes: Vec<u8>) -> Self {
        Self { len: bytes.len(), bytes: bytes.into() }
    }
}

impl std::ops::Deref for SharedBytes {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        &self.bytes[..self.len]
    }
}

/// `value` as bytes that `postcard` reads back. Raises if there is no memory for them.
pub fn encode(value: &impl serde::Serialize) -> Vec<u8> {
    let mut encoded = Vec::new();
    reserve(&mut encoded, postcard::experimental::serialized_size(value).expect("plain data"));
    postcard::to_extend(value, encoded).expect("plain data")
}

/// A memory context that lasts as long as this value, for trees that borrow it.
pub struct Arena(Scratch);

impl Arena {
    pub fn new() -> Self {
        Self(Scratch::new())
    }

    pub fn enter<T>(&self, body: impl FnOnce() -> T) -> T {
        // SAFETY: the context lives as long as `self`.
        unsafe { in_context(self.0.0, body) }
    }
}

/// A memory context for garbage.
pub struct Scratch(sys::MemoryContext);

impl Scratch {
    pub fn new() -> Self {
        // SAFETY: the name is static and the sizes are PostgreSQL's defaults.
        Self(unsafe {
            sys::AllocSetContextCreateInternal(
                current_context(),
                c"pg_stampede scratch".as_ptr(),
                sys::ALLOCSET_DEFAULT_MINSIZE as usize,
                sys::ALLOCSET_DEFAULT_INITSIZE as usize,
                sys::ALLOCSET_DEFAULT_MAXSIZE as usize,
            )
        })
    }

    /// Runs `body` and frees all that it allocated, so its result must not point there.
    pub fn run<T>(&mut self, body: impl FnOnce() -> T) -> T {
        // SAFETY: the context lives as long as `self`.
        unsafe {
            let result = in_context(self.0, body);
            sys::MemoryContextReset(self.0);
            result
        }
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        // While an error unwinds, something in the context may be awaiting the rollback.
        if !std::thread::panicking() {
            // SAFETY: the context is ours and is not current.
            unsafe { sys::MemoryContextDelete(self.0) }
        }
    }
}
