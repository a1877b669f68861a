//! Row descriptors, slots and tuplestores.

use std::ffi::{CStr, CString};
use std::marker::PhantomData;

use serde::{Deserialize, Serialize};

use super::memory::{self, Arena};
use super::value::{Field, Value};
use super::{Datum, Oid, compat, datum, ffi, sys};

#[derive(Clone, PartialEq, Hash, Serialize, Deserialize)]
pub struct Column {
    pub name: CString,
    pub type_id: Oid,
    pub typmod: i32,
}

impl Column {
    /// As in `numeric(10,2)`.
    pub fn type_name(&self) -> Vec<u8> {
        // SAFETY: returns a C string or raises.
        unsafe { CStr::from_ptr(sys::format_type_with_typemod(self.type_id, self.typmod)) }.to_bytes().to_vec()
    }

    /// Whether every value of this column is, unchanged, a value of `wanted`.
    pub fn fits(&self, wanted: &Self) -> bool {
        let same_type = self.type_id == wanted.type_id;
        let same_bytes = same_type || super::catalog::is_binary_coercible(self.type_id, wanted.type_id);
        same_bytes && (wanted.typmod < 0 || (same_type && self.typmod == wanted.typmod))
    }
}

#[derive(Clone, Copy)]
pub struct Descriptor<'a>(sys::TupleDesc, PhantomData<&'a sys::TupleDescData>);

impl<'a> Descriptor<'a> {
    pub fn new(arena: &'a Arena, columns: &[Column]) -> Self {
        arena.enter(|| Self::in_current_context(columns))
    }

    pub(super) fn in_current_context(columns: &[Column]) -> Self {
        // SAFETY: every entry is filled in.
        unsafe {
            let descriptor = sys::CreateTemplateTupleDesc(columns.len() as i32);
            for (column, number) in columns.iter().zip(1..) {
                sys::TupleDescInitEntry(descriptor, number, column.name.as_ptr(), column.type_id, column.typmod, 0);
            }
            Self::borrowed(descriptor)
        }
    }

    /// `None` stands for a dropped column, which is always null.
    pub(super) fn with_gaps(columns: &[Option<Column>]) -> Self {
        let filler = Column { name: CString::default(), type_id: sys::INT4OID, typmod: -1 };
        let this = Self::in_current_context(
            &columns.iter().map(|column| column.as_ref().unwrap_or(&filler).clone()).collect::<Vec<_>>(),
        );
        for (index, _) in columns.iter().enumerate().filter(|(_, column)| column.is_none()) {
            // SAFETY: the descriptor is new and has this column.
            unsafe { compat::drop_attribute(this.0, index) };
        }
        this
    }

    /// # Safety
    /// `descriptor` stays valid for `'a`.
    pub unsafe fn borrowed(descriptor: sys::TupleDesc) -> Self {
        Self(descriptor, PhantomData)
    }

    /// Registers an anonymous row type in this backend, for good.
    pub fn blessed(self) -> Self {
        // SAFETY: a valid descriptor.
        unsafe { Self::borrowed(sys::BlessTupleDesc(self.0)) }
    }

    pub fn as_ptr(self) -> sys::TupleDesc {
        self.0
    }

    /// Of one without constraints, which points to nothing.
    pub fn size(self) -> usize {
        // SAFETY: the attributes come last, and the place after them is only computed.
        unsafe { compat::attribute(self.0, self.attributes().len()).addr() - self.0.addr() }
    }

    pub fn typmod(self) -> i32 {
        // SAFETY: a valid descriptor.
        unsafe { (*self.0).tdtypmod }
    }

    pub fn attributes(self) -> impl ExactSizeIterator<Item = &'a sys::FormData_pg_attribute> {
        // SAFETY: a valid descriptor, and indexes within it.
        unsafe { (0..(*self.0).natts as usize).map(move |index| &*compat::attribute(self.0, index)) }
    }

    /// `None` stands for a dropped column.
    pub fn columns(self) -> Vec<Option<Column>> {
        let column = |attribute: &sys::FormData_pg_attribute| Column {
            name: super::catalog::name(&attribute.attname).into(),
            type_id: attribute.atttypid,
            typmod: attribute.atttypmod,
        };
        self.attributes().map(|attribute| (!attribute.attisdropped).then(|| column(attribute))).collect()
    }

    /// Puts `values` into the columns that have not been dropped.
    pub(super) fn spread<T>(
        self,
        values: impl IntoIterator<Item = T>,
        convert: impl Fn(T, &sys::FormData_pg_attribute) -> Option<Datum>,
    ) -> Vec<Option<Datum>> {
        let mut values = values.into_iter();
        let next = |attribute: &sys::FormData_pg_attribute| {
            convert((!attribute.attisdropped).then(|| values.next())??, attribute)
        };
        self.attributes().map(next).collect()
    }

    /// Panics unless each value fits its column.
    pub(super) fn row_of<'v>(self, values: impl IntoIterator<Item = Value<'v>>) -> Vec<Option<Datum>> {
        self.spread(values, |value, attribute| value.to_datum_of(attribute.attlen))
    }

    /// Calls `build` with the two arrays that PostgreSQL's tuple builders take.
    pub(super) fn with_arrays<T>(self, row: &[Option<Datum>], build: impl FnOnce(*mut Datum, *mut bool) -> T) -> T {
        assert_eq!(row.len(), self.attributes().len());
        let (mut values, mut nulls): (Vec<_>, Vec<_>) = row.iter().copied().map(datum::split).unzip();
        build(values.as_mut_ptr(), nulls.as_mut_ptr())
    }

    /// A composite value.
    ///
    /// # Safety
    /// The descriptor is blessed or a named type's, and each field is of its column's type.
    pub(super) unsafe fn record(self, fields: &[Option<Datum>]) -> Datum {
        // SAFETY: the caller's promise.
        self.with_arrays(fields, |values, nulls| unsafe {
            sys::HeapTupleHeaderGetDatum((*sys::heap_form_tuple(self.0, values, nulls)).t_data)
        })
    }

    /// # Safety
    /// `tuple` has this descriptor.
    pub(super) unsafe fn deform(self, tuple: sys::HeapTuple) -> Vec<Option<Datum>> {
        let count = self.attributes().len();
        let (mut values, mut nulls) = (vec![Datum::null(); count], vec![false; count]);
        // SAFETY: the caller's promise; both vectors have a place for each column.
        unsafe { sys::heap_deform_tuple(tuple, self.0, values.as_mut_ptr(), nulls.as_mut_ptr()) };
        values.into_iter().zip(nulls).map(|(value, is_null)| (!is_null).then_some(value)).collect()
    }
}

/// The transaction that wrote a row version. Freezing does not change it.
///
/// # Safety
/// `tuple` is a row of a table.
pub unsafe fn writer(tuple: sys::HeapTuple) -> sys::TransactionId {
    // SAFETY: the caller's promise.
    unsafe { (*(*tuple).t_data).t_choice.t_heap.t_xmin }
}

/// Takes a composite value apart.
///
/// # Safety
/// `record` is a composite value whose row type this backend knows.
pub(super) unsafe fn fields<'a>(record: Datum) -> (Descriptor<'a>, Vec<Option<Datum>>) {
    // SAFETY: the caller's promise.
    unsafe {
        let header = sys::pg_detoast_datum(record.cast_mut_ptr()).cast::<sys::HeapTupleHeaderData>();
        let sys::DatumTupleFields { datum_typeid, datum_typmod, .. } = (*header).t_choice.t_datum;
        let descriptor = Descriptor::borrowed(sys::lookup_rowtype_tupdesc_copy(datum_typeid, datum_typmod));
        let t_len = pgrx::varsize(header.cast()) as u32;
        (descriptor, descriptor.deform(&mut sys::HeapTupleData { t_len, t_data: header, ..Default::default() }))
    }
}

/// A slot that holds one row at a time.
#[derive(Clone, Copy)]
pub struct Slot<'a>(*mut sys::TupleTableSlot, PhantomData<&'a sys::TupleTableSlot>);

impl<'a> Slot<'a> {
    /// For minimal tuples.
    pub fn new(arena: &'a Arena, descriptor: Descriptor<'a>) -> Self {
        // SAFETY: a valid descriptor, and the slot is made in the arena.
        arena.enter(|| unsafe { Self::in_current_context(descriptor) })
    }

    /// # Safety
    /// The current memory context lasts for `'a`.
    pub unsafe fn in_current_context(descriptor: Descriptor<'a>) -> Self {
        // SAFETY: a valid descriptor, and the caller's promise.
        unsafe { Self::borrowed(sys::MakeSingleTupleTableSlot(descriptor.0, &raw const sys::TTSOpsMinimalTuple)) }
    }

    /// Holds these values. Panics unless each fits its column.
    pub fn of<'v>(arena: &'a Arena, descriptor: Descriptor<'a>, row: impl IntoIterator<Item = Value<'v>>) -> Self {
        let (this, row) = (Self::new(arena, descriptor), arena.enter(|| descriptor.row_of(row)));
        // SAFETY: the arrays match the descriptor, and so those of the slot, which is empty.
        descriptor.with_arrays(&row, |values, nulls| unsafe {
            (*this.0).tts_values.copy_from_nonoverlapping(values, row.len());
            (*this.0).tts_isnull.copy_from_nonoverlapping(nulls, row.len());
            sys::ExecStoreVirtualTuple(this.0);
        });
        this
    }

    /// # Safety
    /// `slot` stays valid for `'a`.
    pub(super) unsafe fn borrowed(slot: *mut sys::TupleTableSlot) -> Self {
        Self(slot, PhantomData)
    }

    pub fn as_ptr(self) -> *mut sys::TupleTableSlot {
        self.0
    }

    pub fn descriptor(self) -> Descriptor<'a> {
        // SAFETY: a valid slot.
        unsafe { Descriptor::borrowed((*self.0).tts_tupleDescriptor) }
    }

    /// # Safety
    /// `tuple` is a minimal tuple of the slot's row type, and stays put while the slot holds it.
    #[inline]
    pub unsafe fn hold(self, tuple: &[u8]) {
        assert!(tuple.as_ptr().addr().is_multiple_of(sys::MAXIMUM_ALIGNOF as usize));
        // SAFETY: the caller's promise; the call raises only for another kind of slot.
        unsafe { super::private::raw::ExecStoreMinimalTuple(tuple.as_ptr().cast_mut().cast(), self.0, false) };
    }

    /// Takes a copy of a row of the same type.
    pub(super) fn copy_from(self, row: Slot) {
        // SAFETY: what `ExecCopySlot` does.
        unsafe {
            let copy = (*(*self.0).tts_ops).copyslot.expect("every slot can copy");
            super::error::guard(|| copy(self.0, row.0));
        }
    }

    /// The values of the row in the slot. They are valid until it holds another.
    pub fn fields(&self) -> impl ExactSizeIterator<Item = Option<Field<'_>>> {
        let attributes = self.descriptor().attributes();
        // SAFETY: a filled slot has a value for each column once they are all fetched.
        unsafe {
            if ((*self.0).tts_nvalid as usize) < attributes.len() {
                sys::slot_getsomeattrs_int(self.0, attributes.len() as i32);
            }
            let (values, nulls) = ((*self.0).tts_values, (*self.0).tts_isnull);
            let field = move |(i, attribute): (usize, &sys::FormData_pg_attribute)| {
                (!*nulls.add(i)).then(|| Field::new(*values.add(i), attribute.atttypid))
            };
            attributes.enumerate().map(field)
        }
    }

    /// Shows `take` the row as a minimal tuple with no value compressed or out of line, and with its
    /// anonymous rows numbered by `renumber`. What that allocates stays in the current memory context.
    pub fn pack<T>(self, renumber: &mut super::records::Renumber, take: impl FnOnce(&[u8]) -> T) -> T {
        let descriptor = self.descriptor();
        let flatten = |(attribute, field): (&sys::FormData_pg_attribute, Option<Field>)| {
            // SAFETY: the attribute says whether it is a varlena, and what its type is.
            field.map(|field| unsafe {
                let value = if attribute.attlen == -1 { datum::flatten(field.datum) } else { field.datum };
                super::records::renumber_value(value, attribute.atttypid, renumber)
            })
        };
        let row: Vec<_> = descriptor.attributes().zip(self.fields()).map(flatten).collect();
        // SAFETY: the arrays match the descriptor, and a minimal tuple starts with its length.
        take(descriptor.with_arrays(&row, |values, nulls| unsafe {
            let tuple = compat::form_minimal_tuple(descriptor.0, values, nulls);
            std::slice::from_raw_parts(tuple.cast(), (*tuple).t_len as usize)
        }))
    }
}

/// The memory context and resource owner that were current at one moment.
#[derive(Clone, Copy)]
pub struct Owner(sys::MemoryContext, sys::ResourceOwner);

impl Owner {
    pub fn current() -> Self {
        // SAFETY: a backend has one thread.
        unsafe { Self(sys::CurrentMemoryContext, sys::CurrentResourceOwner) }
    }
}

/// Rows that go to disk past `work_mem`. After an error, the abort releases them.
pub struct Tuplestore(*mut sys::Tuplestorestate);

impl Tuplestore {
    /// # Safety
    /// The store is ended or dropped before `owner` goes.
    pub unsafe fn new(owner: Owner, read_backwards: bool) -> Self {
        // SAFETY: the caller's promise. After an error, the abort restores the resource owner.
        unsafe {
            let inner = std::ptr::replace(&raw mut sys::CurrentResourceOwner, owner.1);
            let store =
                memory::in_context(owner.0, || sys::tuplestore_begin_heap(read_backwards, false, sys::work_mem));
            sys::CurrentResourceOwner = inner;
            Self(store)
        }
    }

    pub(super) fn as_ptr(&self) -> *mut sys::Tuplestorestate {
        self.0
    }

    #[inline]
    pub fn push(&mut self, row: Slot) {
        // SAFETY: a valid store and a filled slot.
        unsafe { ffi::tuplestore_puttupleslot(self.0, row.0) }
    }

    /// Puts the next row into `slot`, if there is one.
    ///
    /// # Safety
    /// The slot is for minimal tuples of the rows' type.
    pub unsafe fn next_into(&mut self, slot: Slot) -> bool {
        // SAFETY: the caller's promise.
        unsafe { sys::tuplestore_gettupleslot(self.0, true, false, slot.0) }
    }

    /// Closes its file, if it has one.
    pub fn end(self) {
        // SAFETY: the store is ours.
        unsafe { sys::tuplestore_end(self.0) }
    }
}
