//! Collecting the rows that the executor gives.

use super::rows::{ALIGNMENT, HEADER_BYTES, Rows, Spill};
use crate::pg::Oid;
use crate::pg::memory::{self, Scratch};
use crate::pg::records::RowTypes;
use crate::pg::tuple::{Column, Descriptor, Owner, Slot, Tuplestore};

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
    spilled: Spill,
    scratch: Scratch,
    owner: Owner,
}

impl Builder {
    pub fn new(memory_bytes: usize, overflow: Overflow) -> Self {
        Self {
            columns: Vec::new(),
            packed: vec![0; HEADER_BYTES],
            row_types: RowTypes::default(),
            memory_bytes,
            overflow,
            spilled: Spill(None),
            scratch: Scratch::new(),
            owner: Owner::current(),
        }
    }

    pub fn start(&mut self, descriptor: Descriptor) {
        self.columns = descriptor.columns().into_iter().flatten().collect();
    }

    /// Takes the row, and says whether it would take another.
    pub fn push(&mut self, slot: Slot) -> bool {
        let remember = &mut |id, number| self.row_types.remember(id, number);
        self.scratch.run(|| slot.pack(remember, |tuple| append(&mut self.packed, tuple)));
        let is_full = self.packed.len() > self.memory_bytes;
        if is_full && self.overflow == Overflow::Spill {
            self.spill();
        }
        !is_full || self.overflow == Overflow::Spill
    }

    /// The types found inside values of type `record`.
    pub fn types_in_records(&self) -> impl Iterator<Item = Oid> {
        self.row_types.type_ids()
    }

    /// Moves the rows that are in memory to the tuplestore.
    fn spill(&mut self) {
        // SAFETY: the owner is that of the call, which the rows do not outlive.
        let store = self.spilled.0.get_or_insert_with(|| unsafe { Tuplestore::new(self.owner, false) });
        let packed = std::mem::replace(&mut self.packed, vec![0; HEADER_BYTES]);
        Rows::from_packed(self.columns.clone().into(), packed.into()).for_each(|row| store.push(row));
    }

    pub fn finish(mut self) -> Rows {
        if self.spilled.0.is_some() {
            self.spill();
            return Rows::from_spilled(self.columns.into(), self.spilled);
        }
        let trailer = self.row_types.encode();
        self.packed[4..HEADER_BYTES].copy_from_slice(&(trailer.len() as u32).to_ne_bytes());
        memory::extend(&mut self.packed, &trailer);
        Rows::from_packed(self.columns.into(), self.packed.into())
    }
}

fn append(packed: &mut Vec<u8>, tuple: &[u8]) {
    memory::reserve(packed, tuple.len() + ALIGNMENT);
    packed.extend_from_slice(tuple);
    packed.resize(packed.len().next_multiple_of(ALIGNMENT), 0);
    let count = packed.first_chunk_mut().expect("the header");
    *count = (u32::from_ne_bytes(*count) + 1).to_ne_bytes();
}
