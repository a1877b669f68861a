//! A lightweight lock in shared memory together with the data that it protects.

use std::cell::UnsafeCell;
use std::ops::{Deref, DerefMut};

use super::sys;

// Neither raises while fewer than 200 locks are held, so the hit path calls them bare.
unsafe extern "C-unwind" {
    fn LWLockAcquire(lock: *mut sys::LWLock, mode: sys::LWLockMode::Type) -> bool;
    fn LWLockRelease(lock: *mut sys::LWLock);
}

/// Made by zeroing and [`LwLock::initialize`], so all-zero bytes must be a valid `T`.
#[repr(C)]
pub struct LwLock<T> {
    lock: UnsafeCell<sys::LWLock>,
    data: UnsafeCell<T>,
}

pub struct SharedGuard<'a, T>(&'a LwLock<T>);
pub struct ExclusiveGuard<'a, T>(SharedGuard<'a, T>);

impl LwLock<()> {
    /// One of the server's own locks, by its number in `lwlocknames.h`.
    ///
    /// # Safety
    /// There is a lock with this number.
    pub unsafe fn built_in(number: usize) -> &'static Self {
        // SAFETY: the caller's promise.
        unsafe { &*sys::MainLWLockArray.add(number).cast() }
    }
}

impl<T> LwLock<T> {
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
