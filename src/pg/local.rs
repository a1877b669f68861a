//! State private to one backend.

use parking_lot::{Mutex, MutexGuard};

/// A static that an error can unwind through without poisoning it.
pub struct Local<T>(Mutex<T>);

// SAFETY: a backend has one thread, so a `T` that is not `Send` never reaches another.
unsafe impl<T> Sync for Local<T> {}

impl<T> Local<T> {
    pub const fn new(value: T) -> Self {
        Self(Mutex::new(value))
    }

    /// For code that must not panic.
    pub fn try_borrow(&self) -> Option<MutexGuard<'_, T>> {
        self.0.try_lock()
    }

    /// Never hold the guard across SQL, which may call the cache again.
    #[inline]
    pub fn borrow(&self) -> MutexGuard<'_, T> {
        self.try_borrow().expect("backend-local state is already in use")
    }
}
