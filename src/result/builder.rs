//! Collecting the rows that the executor gives.

use super::records::{self, RowTypes};
use super::rows::{self, ALIGNMENT, HEADER_BYTES, Rows};
use crate::pg::datum::{self, Value};
use crate::pg::memory::{self, Scratch};
use crate::pg::tuple::{Column, Descriptor, Slot, Tuplestore};
use crate::pg::{Buffer, Oid, sys};

/// What becomes of a result that outgrows its memory.
#[derive(Clone, Copy, PartialEq)]
pub enum Overflow {
    /// It goes to a tuplestore.
    Spill,
    /// No more rows are taken.
    Stop,
}

/// The rows outlast the rollback of a subtransaction that began after the builder was made.
pub struct Builder {
    columns: Vec<Column>,
    packed: Vec<u8>,
    row_types: RowTypes,
    memory_bytes: usize,
    overflow: Overflow,
    spilled: Option<Tuplestore>,
    scratch: Scratch,
    outer_context: sys::MemoryContext,
    outer_owner: sys::ResourceOwner,
}

impl Builder {
    pub fn new(memory_bytes: usize, overflow: Overflow) -> Self {
        Self {
            columns: Vec::new(),
            packed: vec![0; HEADER_BYTES],
            row_types: RowTypes::default(),
            memory_bytes,
            overflow,
            spilled: None,
            scratch: Scratch::new(),
            outer_context: memory::current_context(),
            // SAFETY: a backend has one thread.
            outer_owner: unsafe { sys::CurrentResourceOwner },
        }
    }

    pub fn start(&mut self, descriptor: Descriptor) {
        self.columns = descriptor.columns().into_iter().flatten().collect();
    }

    /// Takes the row, and says whether it would take another.
    pub fn push(&mut self, slot: Slot) -> bool {
        let descriptor = slot.descriptor();
        self.scratch.run(|| {
            let flatten = |(attribute, value): (&sys::FormData_pg_attribute, Value)| match value.0 {
                // SAFETY: the attribute says that it is a varlena.
                Some(varlena) if attribute.attlen == -1 => Value(Some(unsafe { datum::flatten(varlena) })),
                _ => value,
            };
            let values = descriptor.attributes().zip(slot.values()).map(flatten);
            let row = records::renumber_row(descriptor, values, &mut |id, number| self.row_types.remember(id, number));
            match &mut self.spilled {
                Some(store) => store.push_values(descriptor, &row),
                None => append(&mut self.packed, rows::form(descriptor, &row)),
            }
        });
        let is_full = self.spilled.is_none() && self.packed.len() > self.memory_bytes;
        if is_full && self.overflow == Overflow::Spill {
            self.spill();
        }
        !is_full || self.overflow == Overflow::Spill
    }

    /// The types found inside values of type `record`.
    pub fn types_in_records(&self) -> impl Iterator<Item = Oid> {
        self.row_types.type_ids()
    }

    fn spill(&mut self) {
        // SAFETY: both outlive the subtransaction; its rollback restores the owner after an error.
        let mut store = unsafe {
            let inner_owner = sys::CurrentResourceOwner;
            sys::CurrentResourceOwner = self.outer_owner;
            let store = memory::in_context(self.outer_context, || Tuplestore::new(false));
            sys::CurrentResourceOwner = inner_owner;
            store
        };
        let packed = Buffer::copy_of(&std::mem::take(&mut self.packed));
        Rows::from_packed(self.columns.clone().into(), packed).for_each(|row| store.push(row));
        self.spilled = Some(store);
    }

    pub fn finish(mut self) -> Rows {
        let columns = std::mem::take(&mut self.columns).into();
        if let Some(store) = self.spilled.take() {
            return Rows::from_spilled(columns, store);
        }
        let trailer = self.row_types.encode();
        self.packed[4..HEADER_BYTES].copy_from_slice(&(trailer.len() as u32).to_ne_bytes());
        Rows::from_packed(columns, Buffer::concat(self.packed.len() + trailer.len(), [&self.packed[..], &trailer]))
    }
}

fn append(packed: &mut Vec<u8>, tuple: &[u8]) {
    memory::reserve(packed, tuple.len() + ALIGNMENT);
    packed.extend_from_slice(tuple);
    packed.resize(packed.len().next_multiple_of(ALIGNMENT), 0);
    let count = packed.first_chunk_mut().expect("the header");
    *count = (u32::from_ne_bytes(*count) + 1).to_ne_bytes();
}
