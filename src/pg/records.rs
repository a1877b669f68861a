//! Anonymous row values, as `ROW(1, 2)` makes. Each carries a number for its type that is only
//! known to the backend that made it, so the types are stored too and a reader renumbers.

use std::collections::{BTreeMap, BTreeSet};

use super::tuple::{self, Column, Descriptor};
use super::{Datum, Oid, datum, sys};

/// Gives the number for a row of this type and number.
pub type Renumber<'a> = dyn FnMut(Oid, i32) -> i32 + 'a;

/// The columns of each row type, by the number that its writer had for it.
#[derive(Default)]
pub struct RowTypes {
    columns: BTreeMap<i32, Vec<Option<Column>>>,
    local_numbers: BTreeMap<i32, i32>,
    /// The named row types that were passed as `record`.
    named: BTreeSet<u32>,
}

impl RowTypes {
    /// Takes in one of this backend's types, and keeps its number.
    pub fn remember(&mut self, type_id: Oid, number: i32) -> i32 {
        if type_id != sys::RECORDOID {
            self.named.insert(type_id.to_u32());
            return number;
        }
        self.columns.entry(number).or_insert_with(|| {
            // SAFETY: returns a copy or raises.
            let descriptor = unsafe { Descriptor::borrowed(sys::lookup_rowtype_tupdesc_copy(sys::RECORDOID, number)) };
            descriptor.columns()
        });
        number
    }

    pub fn type_ids(&self) -> impl Iterator<Item = Oid> {
        let columns = self.columns.values().flatten().flatten().map(|column| column.type_id);
        columns.chain(self.named.iter().copied().map(Oid::from))
    }

    pub fn local_number(&mut self, type_id: Oid, stored: i32) -> i32 {
        if type_id != sys::RECORDOID {
            return stored;
        }
        *self
            .local_numbers
            .entry(stored)
            .or_insert_with(|| Descriptor::with_gaps(&self.columns[&stored]).blessed().typmod())
    }

    /// Empty if there are none.
    pub fn encode(&self) -> Vec<u8> {
        if self.columns.is_empty() { Vec::new() } else { postcard::to_stdvec(&self.columns).expect("plain data") }
    }

    pub fn decode(encoded: &[u8]) -> Self {
        Self { columns: postcard::from_bytes(encoded).expect("stored row types are well formed"), ..Self::default() }
    }
}

/// The same value, with each anonymous row in it, at any depth, numbered by `renumber`.
///
/// # Safety
/// `value` is of type `type_id`.
pub(super) unsafe fn renumber_value(value: Datum, type_id: Oid, renumber: &mut Renumber) -> Datum {
    // SAFETY: the caller's promise; only a copy is written to.
    unsafe {
        match type_id {
            sys::RECORDARRAYOID => datum::map_array(value, |element| renumber_value(element, sys::RECORDOID, renumber)),
            sys::RECORDOID => {
                sys::check_stack_depth();
                let copy = sys::pg_detoast_datum_copy(value.cast_mut_ptr()).cast::<sys::HeapTupleHeaderData>();
                let header = &mut (*copy).t_choice.t_datum;
                header.datum_typmod = renumber(header.datum_typeid, header.datum_typmod);
                // A named type has the same number everywhere, and cannot contain an anonymous one.
                if header.datum_typeid != sys::RECORDOID {
                    return value;
                }
                let (descriptor, fields) = tuple::fields(copy.into());
                let each = |(attribute, field): (&sys::FormData_pg_attribute, Option<Datum>)| {
                    field.map(|field| renumber_value(field, attribute.atttypid, renumber))
                };
                descriptor.record(&descriptor.attributes().zip(fields).map(each).collect::<Vec<_>>())
            }
            _ => value,
        }
    }
}
