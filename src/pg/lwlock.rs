//! A lightweight lock in shared memory together with the data that it protects.

use std::cell::UnsafeCell;
use std::ops::{Deref, DerefMut};

// Neither raises while fewer than 200 locks are held, so the hit path calls them unguarded.
use super::private::raw::{LWLockAcquire, LWLockRelease};
use super::sys;

/// Made by zeroing and [`LwLock::initialize`], so all-zero bytes must be a valid `T`.
#[repr(C)]
pub struct LwLock<T> {
    lock: UnsafeCell<sys::LWLock>,
    data: UnsafeCell<T>,
}

pub struct SharedGuard<'a, T>(&'a LwLock<T>);
pub struct ExclusiveGuard<'a, T>(SharedGuard<'a, T>);

impl<T> LwLock<T> {
    /// To be moved into shared memory before any other process can reach it.
    pub fn new(tranche: i32, data: T) -> Self {
        let this = Self { lock: UnsafeCell::default(), data: UnsafeCell::new(data) };
        // SAFETY: the lock is new.
        unsafe { this.initialize(tranche) };
        this
    }

    /// # Safety
    /// No other process can reach the lock yet.
    pub unsafe fn initialize(&self, tranche: i32) {
        // SAFETY: the caller's promise.
        unsafe { sys::LWLockInitialize(self.lock.get(), tranche) }
    }

    #[inline]
    pub fn shared(&self) -> SharedGuard<'_, T> {
        // SAFETY: an initialized lock.
        unsafe { LWLockAcquire(self.lock.get(), sys::LWLockMode::LW_SHARED) };
        SharedGuard(self)
    }

    #[inline]
    pub fn exclusive(&self) -> ExclusiveGuard<'_, T> {
        // SAFETY: an initialized lock.
        unsafe { LWLockAcquire(self.lock.get(), sys::LWLockMode::LW_EXCLUSIVE) };
        ExclusiveGuard(SharedGuard(self))
    }
}

impl<T> Drop for SharedGuard<'_, T> {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: the guard holds the lock. An error resets the count that releasing lowers.
        unsafe {
            if sys::InterruptHoldoffCount == 0 {
                sys::InterruptHoldoffCount = 1;
            }
            LWLockRelease(self.0.lock.get());
        }
    }
}

impl<T> Deref for SharedGuard<'_, T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        // SAFETY: the lock is held.
        unsafe { &*self.0.data.get() }
    }
}

impl<T> Deref for ExclusiveGuard<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

impl<T> DerefMut for ExclusiveGuard<'_, T> {
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: the lock is held exclusively.
        unsafe { &mut *self.0.0.data.get() }
    }
}
