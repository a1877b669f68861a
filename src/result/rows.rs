//! A query's rows as bytes that any backend can read.
//!
//! The bytes are a row count and the length of the trailer, four bytes each; the rows as minimal
//! tuples, each padded to eight bytes, with no value compressed or out of line; and as trailer the
//! anonymous row types that the values use.

use std::mem::ManuallyDrop;
use std::rc::Rc;

use super::records::{self, RowTypes};
use crate::pg::datum::Value;
use crate::pg::memory::{self, Scratch};
use crate::pg::tuple::{Column, Descriptor, Slot, Tuplestore};
use crate::pg::{Buffer, compat, error};

pub(super) const HEADER_BYTES: usize = 8;
pub(super) const ALIGNMENT: usize = 8;

pub struct Rows {
    pub columns: Rc<[Column]>,
    storage: Storage,
}

enum Storage {
    Packed(Buffer),
    Spilled(Tuplestore),
}

fn word(bytes: &[u8]) -> usize {
    u32::from_ne_bytes(*bytes.first_chunk().expect("a length")) as usize
}

struct Tuples<'a>(&'a [u8]);

impl<'a> Iterator for Tuples<'a> {
    type Item = &'a [u8];

    #[inline]
    fn next(&mut self) -> Option<&'a [u8]> {
        // A minimal tuple starts with its length.
        let len = (!self.0.is_empty()).then(|| word(self.0).max(1).next_multiple_of(ALIGNMENT))?;
        Some(self.0.split_off(..len).expect("a whole tuple"))
    }
}

/// The tuples and the trailer of packed rows.
fn unpack(packed: &[u8]) -> (Tuples<'_>, &[u8]) {
    let (tuples, trailer) = packed[HEADER_BYTES..].split_at(packed.len() - HEADER_BYTES - word(&packed[4..]));
    (Tuples(tuples), trailer)
}

/// Rows that their memory context owns, so that dropping this does nothing.
pub struct Stream {
    slot: Slot,
    source: Source,
}

enum Source {
    Packed(Tuples<'static>),
    Spilled(ManuallyDrop<Tuplestore>),
}

impl Stream {
    #[inline]
    pub fn next(&mut self) -> Option<Slot> {
        error::check_for_interrupts();
        match &mut self.source {
            // SAFETY: an aligned tuple of the slot's row type, in memory that lasts as long as the slot.
            Source::Packed(tuples) => unsafe { self.slot.hold(tuples.next()?.as_ptr()) },
            Source::Spilled(store) => store.next_into(self.slot).then_some(())?,
        }
        Some(self.slot)
    }

    /// Closes a temporary file, if there is one.
    pub fn close(self) {
        if let Source::Spilled(store) = self.source {
            drop(ManuallyDrop::into_inner(store));
        }
    }
}

impl Rows {
    /// `packed` came from [`Self::packed`] of rows with these columns.
    pub fn from_packed(columns: Rc<[Column]>, packed: Buffer) -> Self {
        Self { columns, storage: Storage::Packed(packed) }
    }

    pub(super) fn from_spilled(columns: Rc<[Column]>, store: Tuplestore) -> Self {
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

    /// Whether the columns are of the types that `descriptor` has.
    fn fit(&self, descriptor: Descriptor) -> bool {
        self.columns.iter().map(|column| column.type_id).eq(descriptor.attributes().map(|attribute| attribute.atttypid))
    }

    /// Leaves the rows to the current memory context, to be read one at a time.
    /// They must [`Self::fit`] the descriptor.
    pub fn into_stream(mut self, descriptor: Descriptor) -> Stream {
        assert!(self.fit(descriptor), "a stored result does not fit its statement");
        if matches!(&self.storage, Storage::Packed(packed) if !unpack(packed).1.is_empty()) {
            let mut renumbered = Tuplestore::new(false);
            self.for_each(|row| renumbered.push(row));
            self.storage = Storage::Spilled(renumbered);
        }
        let source = match self.storage {
            Storage::Packed(packed) => Source::Packed(unpack(packed.leak()).0),
            Storage::Spilled(store) => Source::Spilled(ManuallyDrop::new(store)),
        };
        Stream { slot: Slot::new(descriptor), source }
    }

    /// Shows `visit` each row. Rows that were spilled can be visited only once.
    pub fn for_each(&mut self, mut visit: impl FnMut(Slot)) {
        let descriptor = Descriptor::new(&self.columns);
        let slot = Slot::new(descriptor);
        match &mut self.storage {
            Storage::Spilled(store) => {
                while store.next_into(slot) {
                    error::check_for_interrupts();
                    visit(slot);
                }
            }
            Storage::Packed(packed) => {
                let (tuples, trailer) = unpack(packed);
                let mut foreign = (!trailer.is_empty()).then(|| (RowTypes::decode(trailer), Scratch::new()));
                for tuple in tuples {
                    error::check_for_interrupts();
                    // SAFETY: an aligned tuple with these columns, in a buffer that outlives the loop.
                    unsafe { slot.hold(tuple.as_ptr()) };
                    let Some((types, scratch)) = &mut foreign else {
                        visit(slot);
                        continue;
                    };
                    let outer = memory::current_context();
                    scratch.run(|| {
                        let row = records::renumber_row(descriptor, slot.values(), &mut |id, number| {
                            types.local_number(id, number)
                        });
                        // SAFETY: a tuple with these columns; the outer context outlives the visit.
                        unsafe {
                            slot.hold(form(descriptor, &row).as_ptr());
                            memory::in_context(outer, || visit(slot));
                        }
                    });
                }
            }
        }
    }
}

/// A minimal tuple in the current memory context.
pub(super) fn form<'a>(descriptor: Descriptor, row: &[Value]) -> &'a [u8] {
    // SAFETY: the arrays match the descriptor, and a minimal tuple starts with its length.
    descriptor.with_arrays(row, |values, nulls| unsafe {
        let tuple = compat::form_minimal_tuple(descriptor.as_ptr(), values, nulls);
        std::slice::from_raw_parts(tuple.cast(), (*tuple).t_len as usize)
    })
}
