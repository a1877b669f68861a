//! Memory from PostgreSQL's contexts.

use std::mem::ManuallyDrop;
use std::ops::{Deref, DerefMut};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::{ptr, slice};

use super::{Datum, sys};

unsafe extern "C-unwind" {
    fn palloc_extended(size: usize, flags: i32) -> *mut u8;
}

/// Aligned bytes in the memory context that was current when they were made.
/// A buffer lives within one call and must not outlive that context.
pub struct Buffer {
    start: *mut u8,
    len: usize,
}

impl Buffer {
    /// The parts, one after another.
    #[inline]
    pub fn concat<'a>(len: usize, parts: impl IntoIterator<Item = &'a [u8]>) -> Self {
        // SAFETY: with these flags and a slice's length, the call returns null rather than raise.
        let start = unsafe { palloc_extended(len, (sys::MCXT_ALLOC_HUGE | sys::MCXT_ALLOC_NO_OOM) as i32) };
        if start.is_null() {
            super::error::out_of_memory();
        }
        let mut filled = 0;
        for part in parts {
            assert!(part.len() <= len - filled);
            // SAFETY: the part fits, and the allocation is new.
            unsafe { ptr::copy_nonoverlapping(part.as_ptr(), start.add(filled), part.len()) };
            filled += part.len();
        }
        Self { start, len: filled }
    }

    #[inline]
    pub fn copy_of(bytes: &[u8]) -> Self {
        Self::concat(bytes.len(), [bytes])
    }

    pub fn truncate(&mut self, len: usize) {
        self.len = self.len.min(len);
    }

    /// Leaves the bytes to their memory context, which the result must not outlive.
    pub fn leak<'a>(self) -> &'a [u8] {
        let this = ManuallyDrop::new(self);
        // SAFETY: `len` bytes were written.
        unsafe { slice::from_raw_parts(this.start, this.len) }
    }

    /// Leaves the bytes to their memory context.
    #[inline]
    pub fn into_datum(self) -> Datum {
        ManuallyDrop::new(self).start.into()
    }
}

impl Default for Buffer {
    #[inline]
    fn default() -> Self {
        Self { start: ptr::dangling_mut(), len: 0 }
    }
}

impl Deref for Buffer {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        // SAFETY: `len` bytes were written.
        unsafe { slice::from_raw_parts(self.start, self.len) }
    }
}

impl DerefMut for Buffer {
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: `len` bytes were written, and the buffer owns them.
        unsafe { slice::from_raw_parts_mut(self.start, self.len) }
    }
}

impl Drop for Buffer {
    #[inline]
    fn drop(&mut self) {
        if self.start != ptr::dangling_mut() {
            // SAFETY: allocated by palloc and not handed on.
            unsafe { sys::pfree(self.start.cast()) }
        }
    }
}

/// Prepares the heap for values of `len` bytes, each of which PostgreSQL copies twice more on its way out.
///
/// glibc gives free memory back to the system once there is twice as much as the largest block that
/// it has seen freed, so every such value would fault all its pages in anew. Freeing one larger
/// block, untouched, moves that mark.
#[inline]
pub fn expect_values_of(len: usize) {
    /// Past this, glibc no longer moves the mark.
    const LARGEST_BLOCK_BYTES: usize = 31 << 20;
    static PREPARED_FOR: AtomicUsize = AtomicUsize::new(32 << 10);
    if len > PREPARED_FOR.load(Relaxed) {
        PREPARED_FOR.store(len + len / 4, Relaxed);
        drop(std::hint::black_box(Vec::<u8>::with_capacity((4 * len).min(LARGEST_BLOCK_BYTES))));
    }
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
