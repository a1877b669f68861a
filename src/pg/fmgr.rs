//! Functions that SQL calls. The install script declares their argument types.

use std::ffi::CStr;

use super::memory::{self, Scratch};
use super::output::ClientOutput;
use super::param::Param;
use super::trigger::Firing;
use super::tuple::{Column, Descriptor, Owner, Slot, Tuplestore};
use super::value::{Field, Value, Word};
use super::{Datum, Oid, datum, sys};

/// Exports `fn(Arguments) -> Returned` functions under their own names. As for a function in C, the
/// install script must declare the types that each one reads and returns.
///
/// `#[pg_extern]` would rebuild the errors that pass through, and reject text that is not UTF-8.
macro_rules! export {
    ($($name:ident),* $(,)?) => {$(
        const _: () = {
            use $crate::pg::sys;

            #[unsafe(export_name = concat!("pg_finfo_", stringify!($name)))]
            extern "C" fn version() -> &'static sys::Pg_finfo_record {
                &sys::Pg_finfo_record { api_version: 1 }
            }

            #[unsafe(export_name = stringify!($name))]
            unsafe extern "C-unwind" fn entry(call: sys::FunctionCallInfo) -> sys::Datum {
                // SAFETY: PostgreSQL passes a valid call, and this frame has nothing to drop.
                unsafe { $crate::pg::fmgr::invoke(call, $name) }
            }
        };
    )*};
}
pub(crate) use export;

/// # Safety
/// `call` is the call in progress, and the calling frame has nothing to drop.
#[inline]
pub unsafe fn invoke(call: sys::FunctionCallInfo, function: impl FnOnce(Arguments) -> Returned) -> Datum {
    // SAFETY: the caller's promise.
    unsafe {
        let values = (*call).args.as_slice((*call).nargs as usize);
        let (result, is_null) =
            datum::split(super::error::boundary(|| function(Arguments { call, values, skipped: 0 })).0);
        (*call).isnull = is_null;
        result
    }
}

/// A function's result, in its caller's memory.
pub struct Returned(Option<Datum>);

impl Returned {
    pub const NULL: Self = Self(None);
    /// For a `void` function or a trigger.
    pub const NOTHING: Self = Self(Some(Datum::null()));
}

impl<'a, T: Into<Value<'a>>> From<T> for Returned {
    #[inline]
    fn from(value: T) -> Self {
        Self(value.into().to_datum())
    }
}

#[derive(Clone, Copy)]
pub struct Arguments<'call> {
    call: sys::FunctionCallInfo,
    values: &'call [sys::NullableDatum],
    skipped: usize,
}

impl<'call> Arguments<'call> {
    pub fn skip(self, count: usize) -> Self {
        Self { values: &self.values[count..], skipped: self.skipped + count, ..self }
    }

    #[inline]
    fn field(self, index: usize, type_id: Oid) -> Option<Field<'call>> {
        let argument = &self.values[index];
        // SAFETY: the function's declaration gives the argument this type.
        (!argument.isnull).then(|| unsafe { Field::new(argument.value, type_id) })
    }

    #[inline]
    pub fn word(self, index: usize) -> Option<Word> {
        self.field(index, Oid::INVALID).map(Field::word)
    }

    #[inline(always)]
    pub fn text(self, index: usize) -> Option<&'call [u8]> {
        self.field(index, sys::TEXTOID).map(Field::bytes)
    }

    #[inline]
    pub fn texts(self, index: usize) -> Option<impl ExactSizeIterator<Item = Option<&'call [u8]>>> {
        Some(self.field(index, sys::TEXTARRAYOID)?.elements().map(|item| item.map(Field::bytes)))
    }

    pub fn c_string(self, index: usize) -> Option<&'call CStr> {
        // SAFETY: the argument is declared as a C string.
        self.field(index, sys::CSTRINGOID).map(|text| unsafe { CStr::from_ptr(text.datum.cast_mut_ptr()) })
    }

    pub fn interval(self, index: usize) -> Option<sys::Interval> {
        // SAFETY: the argument is declared as an interval.
        self.field(index, sys::INTERVALOID).map(|interval| unsafe { *interval.datum.cast_mut_ptr() })
    }

    pub fn flag(self, index: usize) -> bool {
        self.word(index).is_some_and(Word::bool)
    }

    /// For a function's only argument of any type, which is looked up once for each place that calls it.
    /// A null row gives no parameters.
    #[inline(always)]
    pub fn params(self, index: usize) -> Vec<Param> {
        // SAFETY: `fn_extra` is the function's own, and starts as null.
        let kept = unsafe { &mut (*(*self.call).flinfo).fn_extra };
        if kept.is_null() {
            *kept = std::ptr::without_provenance_mut(self.type_of(index).to_u32() as usize);
        }
        let type_id = Oid::from(kept.addr() as u32);
        match self.field(index, type_id) {
            None if type_id == sys::RECORDOID => Vec::new(),
            value => Param::from_argument(type_id, value),
        }
    }

    pub fn type_of(self, index: usize) -> Oid {
        // SAFETY: returns an invalid id where the caller gave no expression.
        unsafe { sys::get_fn_expr_argtype((*self.call).flinfo, (self.skipped + index) as i32) }
    }

    /// The way to the client, if this call's result is its statement's.
    #[inline(always)]
    pub fn client_output(self) -> Option<ClientOutput<'call>> {
        // SAFETY: a call from SQL has its function's description.
        ClientOutput::of_function(unsafe { &*(*self.call).flinfo })
    }

    /// `None` unless a trigger has called the function.
    #[inline]
    pub fn firing(self) -> Option<Firing<'call>> {
        // SAFETY: null or a node, whose tag is checked.
        unsafe {
            let context = (*self.call).context;
            let is_trigger = context.as_ref()?.type_ == sys::NodeTag::T_TriggerData;
            is_trigger.then(|| Firing { data: &*context.cast(), function: (*self.call).flinfo })
        }
    }

    /// The result of a function with OUT parameters.
    pub fn record<'v>(self, fields: impl IntoIterator<Item = Value<'v>>) -> Returned {
        let mut descriptor = std::ptr::null_mut();
        // SAFETY: the declaration gives the descriptor, which the arrays match.
        unsafe {
            sys::get_call_result_type(self.call, std::ptr::null_mut(), &mut descriptor);
            let descriptor = Descriptor::borrowed(descriptor).blessed();
            Returned(Some(descriptor.record(&descriptor.row_of(fields))))
        }
    }

    /// The columns that the caller of a set-returning function expects, if it says.
    pub fn expected_columns(self) -> Option<Vec<Option<Column>>> {
        let expected = self.set_info().expectedDesc;
        // SAFETY: the executor's descriptor outlives the call.
        (!expected.is_null()).then(|| unsafe { Descriptor::borrowed(expected) }.columns())
    }

    /// Starts the result of a set-returning function: of the expected columns, or else of `columns`.
    pub fn result_set(self, columns: &[Column]) -> ResultSet<'call> {
        let info = self.set_info();
        // SAFETY: the executor takes over the store and the descriptor, in the query's memory.
        unsafe {
            memory::in_context((*info.econtext).ecxt_per_query_memory, || {
                let descriptor = match info.expectedDesc.is_null() {
                    true => Descriptor::in_current_context(columns).blessed(),
                    false => Descriptor::borrowed(sys::CreateTupleDescCopy(info.expectedDesc)),
                };
                let backwards = info.allowedModes & sys::SetFunctionReturnMode::SFRM_Materialize_Random as i32 != 0;
                let rows = Tuplestore::new(Owner::current(), backwards);
                info.returnMode = sys::SetFunctionReturnMode::SFRM_Materialize;
                (info.setResult, info.setDesc) = (rows.as_ptr(), descriptor.as_ptr());
                ResultSet {
                    rows,
                    descriptor,
                    has_gaps: descriptor.attributes().any(|column| column.attisdropped),
                    scratch: None,
                }
            })
        }
    }

    /// The result of a set-returning function that has no rows to return.
    pub fn empty_set(self) -> Returned {
        self.set_info().isDone = sys::ExprDoneCond::ExprEndResult;
        Returned::NULL
    }

    fn set_info(self) -> &'call mut sys::ReturnSetInfo {
        // SAFETY: null, or the node that the executor gives a set-returning function.
        let info = unsafe { (*self.call).resultinfo.cast::<sys::ReturnSetInfo>().as_mut() };
        info.filter(|info| info.allowedModes & sys::SetFunctionReturnMode::SFRM_Materialize as i32 != 0)
            .expect("a set-returning function was called where a set cannot be accepted")
    }
}

pub struct ResultSet<'call> {
    rows: Tuplestore,
    descriptor: Descriptor<'call>,
    has_gaps: bool,
    scratch: Option<Scratch>,
}

impl ResultSet<'_> {
    /// Takes no values for dropped columns. Panics unless each value fits its column.
    pub fn push<'v>(&mut self, row: impl IntoIterator<Item = Value<'v>>) {
        self.push_with(|descriptor| descriptor.row_of(row));
    }

    /// The row's columns must [`Column::fits`] those that have not been dropped.
    #[inline]
    pub fn push_slot(&mut self, row: Slot) {
        match self.has_gaps {
            true => self.push_with(|descriptor| descriptor.spread(row.fields(), |field, _| Some(field?.datum))),
            false => self.rows.push(row),
        }
    }

    fn push_with(&mut self, row: impl FnOnce(Descriptor) -> Vec<Option<Datum>>) {
        let (rows, descriptor) = (self.rows.as_ptr(), self.descriptor);
        // SAFETY: the arrays match the descriptor.
        let put = |values: *mut Datum, nulls: *mut bool| unsafe {
            sys::tuplestore_putvalues(rows, descriptor.as_ptr(), values, nulls)
        };
        self.scratch.get_or_insert_with(Scratch::new).run(|| descriptor.with_arrays(&row(descriptor), put));
    }
}
