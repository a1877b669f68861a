//! State private to one backend.

use std::cell::{RefCell, RefMut};
use std::collections::HashMap;
use std::hash::Hash;

use foldhash::fast::FixedState;

/// Every static that changes is one of these. An abort resets none of them: a value that belongs to a
/// call is restored as the call unwinds, and one that belongs to a transaction is cleared or checked when that ends.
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

impl<T: Copy> Local<T> {
    #[inline]
    pub fn get(&self) -> T {
        *self.0.borrow()
    }

    #[inline]
    pub fn set(&self, value: T) {
        *self.0.borrow_mut() = value;
    }

    #[inline]
    pub fn replace(&self, value: T) -> T {
        self.0.replace(value)
    }

    /// Has `value` while `body` runs, and the old value again however that ends.
    #[inline]
    pub fn with<R>(&self, value: T, body: impl FnOnce() -> R) -> R {
        struct Restore<'a, T: Copy>(&'a Local<T>, T);
        impl<T: Copy> Drop for Restore<'_, T> {
            #[inline]
            fn drop(&mut self) {
                self.0.set(self.1);
            }
        }
        let _restore = Restore(self, self.replace(value));
        body()
    }
}

/// A map that starts over when it has grown past a size, so a backend's memory levels off.
pub struct Bounded<K, V> {
    map: HashMap<K, V, FixedState>,
    bytes: usize,
    limit_bytes: usize,
}

impl<K: Eq + Hash, V> Bounded<K, V> {
    pub const fn new(limit_bytes: usize) -> Self {
        Self { map: HashMap::with_hasher(FixedState::with_seed(0)), bytes: 0, limit_bytes }
    }

    #[inline]
    pub fn get(&mut self, key: &K) -> Option<&mut V> {
        self.map.get_mut(key)
    }

    pub fn is_full(&self) -> bool {
        self.bytes > self.limit_bytes
    }

    /// `heap_bytes` is what the value owns elsewhere.
    pub fn insert(&mut self, key: K, value: V, heap_bytes: usize) {
        if self.is_full() {
            self.map.clear();
            self.bytes = 0;
        }
        // A table is between half and seven eighths full, and the allocator has overhead too.
        self.bytes += 3 * size_of::<(K, V)>() + heap_bytes;
        self.map.insert(key, value);
    }
}
