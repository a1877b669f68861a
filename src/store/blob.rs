//! Bytes of any length, as a chain of pieces, so that a large value needs no contiguous space.

use super::Store;
use super::space::Reservation;
use crate::pg::dsa::{LARGEST_CLASS_BYTES, Pointer};
use crate::pg::memory;

/// Each piece but the last is as large as a size class gets, and starts with the next one's place.
const LINKED_BYTES: usize = LARGEST_CLASS_BYTES - size_of::<Pointer>();

#[derive(Clone, Copy, Default)]
#[repr(C, packed(4))]
pub struct Blob {
    first: Pointer,
    len: u32,
}

fn linked_pieces(len: usize) -> usize {
    len.saturating_sub(LARGEST_CLASS_BYTES).div_ceil(LINKED_BYTES)
}

/// The sizes of the allocations that hold `len` bytes.
pub fn piece_sizes(len: usize) -> impl Iterator<Item = usize> + Clone {
    let linked = linked_pieces(len);
    std::iter::repeat_n(LARGEST_CLASS_BYTES, linked).chain((len > 0).then(|| len - linked * LINKED_BYTES))
}

impl Blob {
    /// Takes the next allocations of `space`, which has the [`piece_sizes`] for `bytes`.
    pub fn write(store: &Store, space: &mut Reservation, mut bytes: &[u8]) -> Self {
        if bytes.is_empty() {
            return Self::default();
        }
        let blob = Self { first: space.next_piece(), len: bytes.len() as u32 };
        let mut piece = blob.first;
        // SAFETY: the pieces are ours alone, and of the sizes that this loop fills.
        unsafe {
            while bytes.len() > LARGEST_CLASS_BYTES {
                let link = store.area.address::<Pointer>(piece);
                piece = space.next_piece();
                link.write(piece);
                link.add(1).cast::<u8>().copy_from_nonoverlapping(bytes.as_ptr(), LINKED_BYTES);
                bytes = &bytes[LINKED_BYTES..];
            }
            store.area.address::<u8>(piece).copy_from_nonoverlapping(bytes.as_ptr(), bytes.len());
        }
        blob
    }

    pub fn len(self) -> usize {
        self.len as usize
    }

    pub fn is_empty(self) -> bool {
        self.len == 0
    }

    /// The bytes that the pieces take up.
    pub fn footprint(self) -> usize {
        self.len() + linked_pieces(self.len()) * size_of::<Pointer>()
    }

    /// Each piece's place and contents.
    ///
    /// # Safety
    /// Nobody frees a piece before the iterator has passed it, or while its contents are in use.
    #[inline]
    pub unsafe fn pieces(self, store: &Store) -> impl Iterator<Item = (Pointer, &[u8])> {
        let (mut next, mut left) = (self.first, self.len());
        std::iter::from_fn(move || {
            let piece = (left > 0).then_some(next)?;
            // SAFETY: the caller's promise, and the layout that `write` made.
            let contents = unsafe {
                let start = store.area.address::<Pointer>(piece);
                if left > LARGEST_CLASS_BYTES {
                    next = start.read();
                    std::slice::from_raw_parts(start.add(1).cast(), LINKED_BYTES)
                } else {
                    std::slice::from_raw_parts(start.cast(), left)
                }
            };
            left -= contents.len();
            Some((piece, contents))
        })
    }

    /// # Safety
    /// Nobody frees the blob meanwhile.
    pub unsafe fn to_vec(self, store: &Store) -> Vec<u8> {
        let mut bytes = Vec::new();
        memory::reserve(&mut bytes, self.len());
        // SAFETY: the caller's promise.
        unsafe { self.pieces(store) }.for_each(|(_, contents)| bytes.extend_from_slice(contents));
        bytes
    }

    /// # Safety
    /// No other process can reach the blob any more.
    pub unsafe fn free(self, store: &Store) {
        // SAFETY: the caller's promise; the iterator has read a piece's link before it yields it.
        unsafe {
            self.pieces(store).zip(piece_sizes(self.len())).for_each(|((piece, _), size)| store.free(piece, size))
        }
    }
}
