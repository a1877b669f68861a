//! State private to one backend.

use std::cell::{RefCell, RefMut};

/// A static for what a hit touches, where even an uncontended mutex shows, and for what is not
/// `Send`. Other statics use `parking_lot`; an error that unwinds poisons neither.
pub struct Local<T>(RefCell<T>);

// SAFETY: a backend has one thread.
unsafe impl<T> Sync for Local<T> {}

impl<T> Local<T> {
    pub const fn new(value: T) -> Self {
        Self(RefCell::new(value))
    }

    /// Never hold the guard across SQL, which may call the cache again.
    #[inline]
    pub fn borrow(&self) -> RefMut<'_, T> {
        self.0.borrow_mut()
    }
}
