//! A query's rows as bytes that any backend can read.
//!
//! The bytes are a row count and the length of the trailer, four bytes each; the rows as minimal
//! tuples, each padded to eight bytes, with no value compressed or out of line; and as trailer the
//! anonymous row types that the values use.

use std::rc::Rc;

use crate::pg::error;
use crate::pg::memory::{Arena, Scratch, SharedBytes};
use crate::pg::records::RowTypes;
use crate::pg::tuple::{Column, Descriptor, Slot, Tuplestore};

pub(super) const HEADER_BYTES: usize = 8;
pub(super) const ALIGNMENT: usize = 8;

pub struct Rows {
    pub columns: Rc<[Column]>,
    storage: Storage,
}

enum Storage {
    Packed(SharedBytes),
    Spilled(Spill),
}

pub(super) struct Spill(pub Option<Tuplestore>);

impl Drop for Spill {
    fn drop(&mut self) {
        // Closing a file can raise. After an error, the abort closes it.
        if let Some(store) = self.0.take().filter(|_| !std::thread::panicking() && !error::is_unrecovered()) {
            store.end();
        }
    }
}

fn word(bytes: &[u8]) -> usize {
    u32::from_ne_bytes(*bytes.first_chunk().expect("a length")) as usize
}

/// Rows that are read one at a time. Dropping it only frees memory, so a memory context can own it.
pub struct Stream<'a> {
    slot: Slot<'a>,
    packed: Option<(SharedBytes, std::ops::Range<usize>)>,
    spilled: Option<Tuplestore>,
    /// For rows with anonymous row types: the types, and the current row with this backend's numbers for them.
    foreign: Option<(RowTypes, Vec<u8>)>,
}

impl<'a> Stream<'a> {
    /// The row is good until the next call.
    #[inline]
    pub fn next(&mut self) -> Option<Slot<'_>> {
        error::check_for_interrupts();
        let Some((bytes, rest)) = &mut self.packed else {
            // SAFETY: the slot is for the rows' type.
            return unsafe { self.spilled.as_mut()?.next_into(self.slot) }.then_some(self.slot);
        };
        // A minimal tuple starts with its length.
        let tuples = Some(&bytes[rest.clone()]).filter(|tuples| !tuples.is_empty())?;
        let mut tuple = &tuples[..word(tuples).max(1).next_multiple_of(ALIGNMENT)];
        rest.start += tuple.len();
        // SAFETY: tuples of the slot's row type, which stay in this stream until the next call.
        unsafe {
            self.slot.hold(tuple);
            if let Some((types, renumbered)) = &mut self.foreign {
                let renumber = &mut |id, number| types.local_number(id, number);
                *renumbered = Scratch::new().run(|| self.slot.pack(renumber, crate::pg::memory::to_vec));
                tuple = renumbered;
                self.slot.hold(tuple);
            }
        }
        Some(self.slot)
    }

    /// Closes a temporary file, if there is one.
    pub fn close(self) {
        drop(Spill(self.spilled));
    }
}

impl Rows {
    /// `packed` came from [`Self::packed`] of rows with these columns.
    pub fn from_packed(columns: Rc<[Column]>, packed: SharedBytes) -> Self {
        Self { columns, storage: Storage::Packed(packed) }
    }

    pub(super) fn from_spilled(columns: Rc<[Column]>, store: Spill) -> Self {
        Self { columns, storage: Storage::Spilled(store) }
    }

    /// The bytes and the number of rows, unless there were too many to hold in memory.
    pub fn packed(&self) -> Option<(&[u8], u32)> {
        match &self.storage {
            Storage::Packed(packed) => Some((packed, u32::from_ne_bytes(*packed.first_chunk()?))),
            Storage::Spilled(_) => None,
        }
    }

    /// Takes on `declared` unless the columns have changed. Planning can narrow a type's modifier.
    pub fn described_as(self, declared: &Rc<[Column]>) -> Self {
        let essence =
            |columns: &[Column]| columns.iter().map(|column| (column.name.clone(), column.type_id)).collect::<Vec<_>>();
        if essence(&self.columns) == essence(declared) { Self { columns: declared.clone(), ..self } } else { self }
    }

    /// Panics unless the slot has the rows' types. Rows that were spilled can be read only once.
    pub fn stream<'a>(&mut self, slot: Slot<'a>) -> Stream<'a> {
        let types = slot.descriptor().attributes().map(|attribute| attribute.atttypid);
        assert!(self.columns.iter().map(|column| column.type_id).eq(types), "a result does not fit its statement");
        match &mut self.storage {
            Storage::Packed(packed) => {
                let end = packed.len() - word(&packed[4..]);
                let foreign = (end < packed.len()).then(|| (RowTypes::decode(&packed[end..]), Vec::new()));
                Stream { slot, packed: Some((packed.clone(), HEADER_BYTES..end)), spilled: None, foreign }
            }
            Storage::Spilled(spill) => Stream { slot, packed: None, spilled: spill.0.take(), foreign: None },
        }
    }

    pub fn for_each(&mut self, mut visit: impl FnMut(Slot)) {
        let arena = Arena::new();
        let mut stream = self.stream(Slot::new(&arena, Descriptor::new(&arena, &self.columns)));
        while let Some(row) = stream.next() {
            visit(row);
        }
        stream.close();
    }
}
