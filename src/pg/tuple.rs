//! Row descriptors, slots and tuplestores. All live in the memory context that made them.

use std::ffi::{CStr, CString};

use serde::{Deserialize, Serialize};

use super::datum::Value;
use super::{Datum, Oid, compat, ffi, sys};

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
pub struct Descriptor(sys::TupleDesc);

impl Descriptor {
    pub fn new(columns: &[Column]) -> Self {
        // SAFETY: every entry is filled in.
        unsafe {
            let descriptor = sys::CreateTemplateTupleDesc(columns.len() as i32);
            for (column, number) in columns.iter().zip(1..) {
                sys::TupleDescInitEntry(descriptor, number, column.name.as_ptr(), column.type_id, column.typmod, 0);
            }
            Self(descriptor)
        }
    }

    /// `None` stands for a dropped column, which is always null.
    pub fn with_gaps(columns: &[Option<Column>]) -> Self {
        let filler = Column { name: CString::default(), type_id: sys::INT4OID, typmod: -1 };
        let this =
            Self::new(&columns.iter().map(|column| column.as_ref().unwrap_or(&filler).clone()).collect::<Vec<_>>());
        for (index, _) in columns.iter().enumerate().filter(|(_, column)| column.is_none()) {
            // SAFETY: the descriptor is new and has this column.
            unsafe { compat::drop_attribute(this.0, index) };
        }
        this
    }

    /// # Safety
    /// `descriptor` stays valid while the result is in use.
    pub unsafe fn borrowed(descriptor: sys::TupleDesc) -> Self {
        Self(descriptor)
    }

    /// Registers an anonymous row type in this backend, for good.
    pub fn blessed(self) -> Self {
        // SAFETY: a valid descriptor.
        Self(unsafe { sys::BlessTupleDesc(self.0) })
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

    pub fn attributes<'a>(self) -> impl ExactSizeIterator<Item = &'a sys::FormData_pg_attribute> {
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
    pub fn spread(self, values: impl IntoIterator<Item = Value>) -> Vec<Value> {
        let mut values = values.into_iter();
        let next = |attribute: &sys::FormData_pg_attribute| if attribute.attisdropped { None } else { values.next() };
        self.attributes().map(next).map(|value| value.unwrap_or(Value::NULL)).collect()
    }

    /// Calls `build` with the two arrays that PostgreSQL's tuple builders take.
    pub fn with_arrays<T>(self, row: &[Value], build: impl FnOnce(*mut Datum, *mut bool) -> T) -> T {
        assert_eq!(row.len(), self.attributes().len());
        let (mut values, mut nulls): (Vec<_>, Vec<_>) = row.iter().map(|value| value.split()).unzip();
        build(values.as_mut_ptr(), nulls.as_mut_ptr())
    }

    /// A composite value. The descriptor must be blessed or a named type's.
    pub fn record(self, fields: &[Value]) -> Datum {
        // SAFETY: the arrays match the descriptor.
        self.with_arrays(fields, |values, nulls| unsafe {
            sys::HeapTupleHeaderGetDatum((*sys::heap_form_tuple(self.0, values, nulls)).t_data)
        })
    }

    /// # Safety
    /// `tuple` has this descriptor.
    pub unsafe fn deform(self, tuple: sys::HeapTuple) -> Vec<Value> {
        let count = self.attributes().len();
        let (mut values, mut nulls) = (vec![Datum::null(); count], vec![false; count]);
        // SAFETY: the caller's promise; both vectors have a place for each column.
        unsafe { sys::heap_deform_tuple(tuple, self.0, values.as_mut_ptr(), nulls.as_mut_ptr()) };
        values.into_iter().zip(nulls).map(|(value, is_null)| Value((!is_null).then_some(value))).collect()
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
pub unsafe fn fields(record: Datum) -> (Descriptor, Vec<Value>) {
    // SAFETY: the caller's promise.
    unsafe {
        let header = sys::pg_detoast_datum(record.cast_mut_ptr()).cast::<sys::HeapTupleHeaderData>();
        let sys::DatumTupleFields { datum_typeid, datum_typmod, .. } = (*header).t_choice.t_datum;
        let descriptor = Descriptor(sys::lookup_rowtype_tupdesc_copy(datum_typeid, datum_typmod));
        let t_len = pgrx::varsize(header.cast()) as u32;
        (descriptor, descriptor.deform(&mut sys::HeapTupleData { t_len, t_data: header, ..Default::default() }))
    }
}

/// A slot that holds one row at a time.
#[derive(Clone, Copy)]
pub struct Slot(*mut sys::TupleTableSlot);

impl Slot {
    /// For minimal tuples.
    pub fn new(descriptor: Descriptor) -> Self {
        // SAFETY: a valid descriptor.
        Self(unsafe { sys::MakeSingleTupleTableSlot(descriptor.0, &raw const sys::TTSOpsMinimalTuple) })
    }

    /// Holds these values, which must outlive its use.
    pub fn of(descriptor: Descriptor, row: &[Value]) -> Self {
        let this = Self::new(descriptor);
        // SAFETY: the arrays match the descriptor, and so those of the slot, which is empty.
        descriptor.with_arrays(row, |values, nulls| unsafe {
            (*this.0).tts_values.copy_from_nonoverlapping(values, row.len());
            (*this.0).tts_isnull.copy_from_nonoverlapping(nulls, row.len());
            sys::ExecStoreVirtualTuple(this.0);
        });
        this
    }

    /// # Safety
    /// `slot` stays valid while the result is in use.
    pub unsafe fn borrowed(slot: *mut sys::TupleTableSlot) -> Self {
        Self(slot)
    }

    pub fn as_ptr(self) -> *mut sys::TupleTableSlot {
        self.0
    }

    pub fn descriptor(self) -> Descriptor {
        // SAFETY: a valid slot.
        Descriptor(unsafe { (*self.0).tts_tupleDescriptor })
    }

    /// # Safety
    /// `tuple` is an aligned minimal tuple of the slot's row type, and stays put while the slot holds it.
    #[inline]
    pub unsafe fn hold(self, tuple: *const u8) {
        unsafe extern "C-unwind" {
            fn ExecStoreMinimalTuple(tuple: *const u8, slot: *mut sys::TupleTableSlot, should_free: bool);
        }
        // SAFETY: the caller's promise; the call raises only for another kind of slot.
        unsafe { ExecStoreMinimalTuple(tuple, self.0, false) };
    }

    /// Takes a copy of a row of the same type.
    pub(super) fn copy_from(self, row: Self) {
        // SAFETY: what `ExecCopySlot` does.
        unsafe {
            let copy = (*(*self.0).tts_ops).copyslot.expect("every slot can copy");
            super::error::guard(|| copy(self.0, row.0));
        }
    }

    /// The values of the row in the slot, valid until it holds another.
    pub fn values(self) -> impl ExactSizeIterator<Item = Value> {
        let count = self.descriptor().attributes().len();
        // SAFETY: a filled slot has `count` values once they are all fetched.
        unsafe {
            if ((*self.0).tts_nvalid as usize) < count {
                sys::slot_getsomeattrs_int(self.0, count as i32);
            }
            let (values, nulls) = ((*self.0).tts_values, (*self.0).tts_isnull);
            (0..count).map(move |i| Value((!*nulls.add(i)).then(|| *values.add(i))))
        }
    }
}

/// Rows that go to disk past `work_mem`.
pub struct Tuplestore(*mut sys::Tuplestorestate);

impl Tuplestore {
    /// The store belongs to the current memory context and resource owner.
    pub fn new(read_backwards: bool) -> Self {
        // SAFETY: no preconditions.
        Self(unsafe { sys::tuplestore_begin_heap(read_backwards, false, sys::work_mem) })
    }

    pub fn as_ptr(&self) -> *mut sys::Tuplestorestate {
        self.0
    }

    #[inline]
    pub fn push(&mut self, row: Slot) {
        // SAFETY: a valid store and a filled slot.
        unsafe { ffi::tuplestore_puttupleslot(self.0, row.0) }
    }

    pub fn push_values(&mut self, descriptor: Descriptor, row: &[Value]) {
        // SAFETY: the arrays match the descriptor.
        descriptor.with_arrays(row, |values, nulls| unsafe {
            sys::tuplestore_putvalues(self.0, descriptor.0, values, nulls)
        });
    }

    /// Puts the next row into `slot`, if there is one.
    pub fn next_into(&mut self, slot: Slot) -> bool {
        // SAFETY: a valid store and a slot for minimal tuples.
        unsafe { sys::tuplestore_gettupleslot(self.0, true, false, slot.0) }
    }
}

impl Drop for Tuplestore {
    fn drop(&mut self) {
        // Closing a file can raise, which must not happen while unwinding: the rollback closes it.
        if !std::thread::panicking() {
            // SAFETY: the store is ours.
            unsafe { sys::tuplestore_end(self.0) }
        }
    }
}
