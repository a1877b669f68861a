//! A hash table of links that lie inside nodes, so that adding one allocates nothing.
//!
//! dshash allocates under its lock, holds each key once and cannot be sampled.

use std::cell::Cell;

use super::Store;
use crate::pg::dsa::Pointer;

const FEWEST_BUCKETS: usize = 16;

#[repr(C)]
pub struct Link {
    next: Cell<Pointer>,
    /// The place that points here: a bucket, or another link, whose first field is `next`.
    referrer: Cell<Pointer>,
    pub hash: u32,
    /// How far into its node the link lies.
    pub offset: u32,
}

impl Link {
    pub fn new(hash: u32, offset: usize) -> Self {
        Self { next: Cell::new(0), referrer: Cell::new(0), hash, offset: offset as u32 }
    }
}

/// Under its shard's lock, as are its links. Links may be added only once it has buckets.
#[repr(C)]
pub struct Chains {
    buckets: Pointer,
    bucket_count: usize,
    pub len: usize,
}

/// An array of buckets that belongs to no table.
pub struct Buckets {
    pub pointer: Pointer,
    pub count: usize,
}

impl Buckets {
    pub fn bytes_for(count: usize) -> usize {
        count * size_of::<Pointer>()
    }
}

/// # Safety
/// `pointer` is a link whose shard is locked for as long as the result is used.
#[inline]
unsafe fn link_at(store: &Store, pointer: Pointer) -> &Link {
    // SAFETY: the caller's promise.
    unsafe { &*store.area.address(pointer) }
}

/// # Safety
/// `pointer` is a bucket or a link whose shard is locked for as long as the result is used.
#[inline]
unsafe fn cell_at(store: &Store, pointer: Pointer) -> &Cell<Pointer> {
    // SAFETY: the caller's promise.
    unsafe { &*store.area.address(pointer) }
}

impl Chains {
    pub fn bucket_count(&self) -> usize {
        self.bucket_count
    }

    /// The number of buckets to grow to before `more` links are added, if the table should grow.
    pub fn wanted_buckets(&self, more: usize) -> Option<usize> {
        (self.len + more > self.bucket_count).then(|| (self.len + more).next_power_of_two().max(FEWEST_BUCKETS))
    }

    fn bucket(&self, hash: u32) -> Pointer {
        self.buckets + Buckets::bytes_for(hash as usize & (self.bucket_count - 1)) as u64
    }

    /// The links in the bucket of `hash`, whatever their own hashes, with their places.
    #[inline]
    pub fn chain<'a>(&'a self, store: &'a Store, hash: u32) -> impl Iterator<Item = (Pointer, &'a Link)> {
        // SAFETY: `self` is borrowed from the shard's guard.
        let mut next = if self.len == 0 { 0 } else { unsafe { cell_at(store, self.bucket(hash)) }.get() };
        std::iter::from_fn(move || {
            let pointer = (next != 0).then_some(next)?;
            // SAFETY: as above.
            let link = unsafe { link_at(store, pointer) };
            next = link.next.get();
            Some((pointer, link))
        })
    }

    /// Every link once, starting from the bucket of `start`.
    pub fn all<'a>(&'a self, store: &'a Store, start: u32) -> impl Iterator<Item = (Pointer, &'a Link)> {
        (0..self.bucket_count as u32).flat_map(move |step| self.chain(store, start.wrapping_add(step)))
    }

    /// Maps what adding or removing `link` will write to, so that neither can raise.
    pub fn prepare(&self, store: &Store, link: &Link) {
        // SAFETY: `self` is borrowed from the shard's guard.
        unsafe {
            let first = cell_at(store, self.bucket(link.hash)).get();
            for neighbour in [first, link.next.get(), link.referrer.get()].into_iter().filter(|place| *place != 0) {
                cell_at(store, neighbour);
            }
        }
    }

    /// # Safety
    /// `pointer` is a link that is in no table.
    pub unsafe fn add(&mut self, store: &Store, pointer: Pointer) {
        // SAFETY: the caller's promise, and the shard is locked exclusively.
        unsafe {
            let link = link_at(store, pointer);
            let bucket = self.bucket(link.hash);
            let old_first = cell_at(store, bucket).replace(pointer);
            link.next.set(old_first);
            link.referrer.set(bucket);
            if old_first != 0 {
                link_at(store, old_first).referrer.set(pointer);
            }
        }
        self.len += 1;
    }

    /// # Safety
    /// `link` is in this table.
    pub unsafe fn remove(&mut self, store: &Store, link: &Link) {
        let (next, referrer) = (link.next.get(), link.referrer.get());
        // SAFETY: the caller's promise, and the shard is locked exclusively.
        unsafe {
            cell_at(store, referrer).set(next);
            if next != 0 {
                link_at(store, next).referrer.set(referrer);
            }
        }
        self.len -= 1;
    }

    /// Moves every link into `new`, and returns the old buckets.
    ///
    /// # Safety
    /// `new` is allocated and its count is a power of two, or it is empty and so is the table.
    pub unsafe fn rehash(&mut self, store: &Store, new: Buckets) -> Buckets {
        let links: Vec<Pointer> = self.all(store, 0).map(|(pointer, _)| pointer).collect();
        let old = Buckets { pointer: self.buckets, count: self.bucket_count };
        // SAFETY: the caller's promise; the pass above has mapped every link.
        unsafe {
            if new.count > 0 {
                store.area.address::<Pointer>(new.pointer).write_bytes(0, new.count);
            }
            *self = Self { buckets: new.pointer, bucket_count: new.count, len: 0 };
            links.into_iter().for_each(|pointer| self.add(store, pointer));
        }
        old
    }

    #[cfg(any(test, feature = "test_hooks"))]
    pub fn validate(&self, store: &Store) {
        let mut found = 0;
        for (pointer, link) in self.all(store, 0) {
            // SAFETY: `self` is borrowed from the shard's guard.
            let referrer = unsafe { cell_at(store, link.referrer.get()) };
            assert_eq!(referrer.get(), pointer, "a link's referrer points elsewhere");
            found += 1;
        }
        assert_eq!(found, self.len, "a table's length is wrong");
        for bucket in 0..self.bucket_count as u32 {
            let misplaced = self.chain(store, bucket).any(|(_, link)| self.bucket(link.hash) != self.bucket(bucket));
            assert!(!misplaced, "a link is in the wrong bucket");
        }
    }
}
