//! An entry as it lies in shared memory.

use std::cell::Cell;
use std::slice;
use std::sync::atomic::{AtomicI64, AtomicU16, AtomicU32, AtomicU64};

use super::Store;
use super::blob::{self, Blob};
use super::chains::Link;
use super::entry::{Form, Layout, Metadata, Name, NewEntry};
use super::label::{Label, Labels};
use super::space::Reservation;
use crate::pg::dsa::Pointer;
use crate::pg::{Oid, memory};

/// Followed by its links, the first for its name and the others for its labels, and then by its
/// name, labels, appendix and query. Cells are under the shard's exclusive lock, and atomics under
/// its shared lock.
#[repr(C)]
pub struct Head {
    pub metadata: Cell<Metadata>,
    pub first_stored_at: Cell<i64>,
    pub hits: AtomicU64,
    pub useful_until: AtomicI64,
    /// No refresh starts before this.
    pub retry_at: AtomicI64,
    /// By [`Form`].
    pub bodies: [Cell<Blob>; 3],
    /// A [`Layout`], and the messages that a client got in it.
    pub messages: Cell<Blob>,
    /// By eviction's clocks.
    pub read_at: AtomicU32,
    /// The name's link has the other half.
    high_hash: u32,
    labels_len: u32,
    appendix_len: u32,
    /// Refreshes that have failed in a row.
    pub failures: AtomicU16,
    name_len: u16,
    query_len: u16,
    link_count: u16,
}

/// A node that is either private or in a locked shard for `'a`.
#[derive(Clone, Copy)]
pub struct Node<'a> {
    pub pointer: Pointer,
    start: *const Head,
    pub head: &'a Head,
}

impl Store {
    pub(super) fn label_hash(&self, database: Oid, label: Label) -> u64 {
        std::hash::BuildHasher::hash_one(&self.hasher, (database, label))
    }
}

fn indexed_labels<'a>(entry: &NewEntry<'a>) -> impl Iterator<Item = Label<'a>> {
    entry.labels.iter().filter(|label| label.is_indexed())
}

impl<'a> Node<'a> {
    /// # Safety
    /// `pointer` is a node that nobody frees during `'a`.
    #[inline]
    pub unsafe fn at(store: &'a Store, pointer: Pointer) -> Self {
        // SAFETY: the caller's promise.
        unsafe {
            let start = store.area.address::<Head>(pointer);
            Self { pointer, start, head: &*start }
        }
    }

    /// The node that holds a link, as a table yields it.
    #[inline]
    pub fn of_link((pointer, link): (Pointer, &'a Link)) -> Self {
        // SAFETY: a link lies within its node, which lives as long as it does.
        unsafe {
            let start = std::ptr::from_ref(link).byte_sub(link.offset as usize).cast::<Head>();
            Self { pointer: pointer - u64::from(link.offset), start, head: &*start }
        }
    }

    /// For the link of a node's name, which follows its head.
    #[inline(always)]
    pub fn prefetch(link: &Link) {
        memory::prefetch(std::ptr::from_ref(link).cast::<u8>().wrapping_sub(size_of::<Head>()), 2 * size_of::<Head>());
    }

    /// The allocations that [`Self::build`] fills.
    pub fn sizes(name: &Name, entry: &NewEntry) -> Vec<usize> {
        let links = (1 + indexed_labels(entry).count()) * size_of::<Link>();
        let bytes = name.bytes.len() + entry.labels.as_bytes().len() + entry.appendix.len() + entry.query.len();
        let bodies = entry.bodies.iter().flat_map(|body| blob::piece_sizes(body.len()));
        [size_of::<Head>() + links + bytes].into_iter().chain(bodies).collect()
    }

    /// Makes a private node in `space`, which has the [`Self::sizes`].
    pub fn build(store: &'a Store, mut space: Reservation, name: &Name, entry: &NewEntry) -> Self {
        let pointer = space.next_piece();
        let label_hashes = indexed_labels(entry).map(|label| store.label_hash(entry.metadata.database, label));
        let hashes: Vec<u64> = [name.hash].into_iter().chain(label_hashes).collect();
        let head = Head {
            high_hash: (name.hash >> 32) as u32,
            metadata: Cell::new(entry.metadata),
            first_stored_at: Cell::new(entry.metadata.basis.timing.began_at),
            hits: AtomicU64::new(0),
            read_at: AtomicU32::new(0),
            useful_until: AtomicI64::new(entry.useful_until),
            retry_at: AtomicI64::new(0),
            failures: AtomicU16::new(0),
            bodies: entry.bodies.map(|body| Cell::new(Blob::write(store, &mut space, body))),
            messages: Cell::default(),
            name_len: name.bytes.len().try_into().expect("a long name is hashed"),
            labels_len: entry.labels.as_bytes().len() as u32,
            appendix_len: entry.appendix.len() as u32,
            query_len: entry.query.len().try_into().expect("the query is clipped"),
            link_count: hashes.len().try_into().expect("labels are limited"),
        };
        // SAFETY: the allocation is ours alone, and has room for all that is written here.
        unsafe {
            let start = store.area.address::<u8>(pointer);
            start.cast::<Head>().write(head);
            let mut offset = size_of::<Head>();
            for hash in hashes {
                start.add(offset).cast::<Link>().write(Link::new(hash as u32, offset));
                offset += size_of::<Link>();
            }
            for part in [&name.bytes, entry.labels.as_bytes(), entry.appendix, entry.query] {
                start.add(offset).copy_from_nonoverlapping(part.as_ptr(), part.len());
                offset += part.len();
            }
            space.keep();
            Self::at(store, pointer)
        }
    }

    #[inline]
    pub fn links(self) -> &'a [Link] {
        // SAFETY: the layout that `build` made.
        unsafe { slice::from_raw_parts(self.start.add(1).cast(), self.head.link_count.into()) }
    }

    pub fn hash(self) -> u64 {
        u64::from(self.head.high_hash) << 32 | u64::from(self.links()[0].hash)
    }

    #[inline]
    fn part(self, offset: u32, len: u32) -> &'a [u8] {
        // SAFETY: the layout that `build` made.
        unsafe {
            slice::from_raw_parts(self.links().as_ptr_range().end.cast::<u8>().add(offset as usize), len as usize)
        }
    }

    #[inline]
    pub fn name(self) -> &'a [u8] {
        self.part(0, u32::from(self.head.name_len))
    }

    #[inline]
    pub fn labels(self) -> &'a Labels {
        Labels::new(self.part(u32::from(self.head.name_len), self.head.labels_len))
    }

    #[inline]
    pub fn appendix(self) -> &'a [u8] {
        self.part(u32::from(self.head.name_len) + self.head.labels_len, self.head.appendix_len)
    }

    pub fn query(self) -> &'a [u8] {
        self.part(
            u32::from(self.head.name_len) + self.head.labels_len + self.head.appendix_len,
            self.head.query_len.into(),
        )
    }

    #[inline]
    pub fn metadata(self) -> Metadata {
        self.head.metadata.get()
    }

    #[inline]
    pub fn body(self, form: Form) -> Blob {
        self.head.bodies[form as usize].get()
    }

    #[inline]
    pub fn has_messages_in(self, store: &Store, layout: Layout) -> bool {
        // SAFETY: the node is private or locked.
        let first = unsafe { self.head.messages.get().pieces(store) }.next();
        first.is_some_and(|(_, contents)| contents.starts_with(&layout.to_bytes()))
    }

    pub fn blobs(self) -> impl Iterator<Item = Blob> {
        self.head.bodies.iter().chain([&self.head.messages]).map(Cell::get)
    }

    fn own_size(self) -> usize {
        self.query().as_ptr_range().end as usize - self.start as usize
    }

    pub fn size(self) -> usize {
        self.own_size() + self.blobs().map(Blob::footprint).sum::<usize>()
    }

    /// # Safety
    /// The node is private, and is not used again.
    pub unsafe fn free(self, store: &Store) {
        // SAFETY: the caller's promise.
        unsafe {
            self.blobs().for_each(|blob| blob.free(store));
            store.free(self.pointer, self.own_size());
        }
    }
}
