//! Functions that SQL calls. The install script declares their argument types.

use super::datum::{self, Value};
use super::memory::Scratch;
use super::outlet::Outlet;
use super::tuple::{Column, Descriptor, Tuplestore};
use super::{Datum, Oid, memory, sys};

/// Exports `fn(Arguments) -> Value` functions under their own names.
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
pub unsafe fn invoke(call: sys::FunctionCallInfo, function: impl FnOnce(Arguments) -> Value) -> Datum {
    // SAFETY: the caller's promise.
    unsafe {
        let values = (*call).args.as_slice((*call).nargs as usize);
        let (result, is_null) = super::error::boundary(|| function(Arguments { call, values, skipped: 0 })).split();
        (*call).isnull = is_null;
        result
    }
}

/// The accessors trust the SQL declaration for each argument's type, as C functions do.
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
    pub fn datum(self, index: usize) -> Option<Datum> {
        let argument = &self.values[index];
        (!argument.isnull).then_some(argument.value)
    }

    #[inline]
    pub fn text(self, index: usize) -> Option<&'call [u8]> {
        // SAFETY: the argument is declared as text.
        self.datum(index).map(|value| unsafe { datum::contents(value) })
    }

    pub fn texts(self, index: usize) -> impl Iterator<Item = Option<&'call [u8]>> {
        // SAFETY: the argument is declared as an array of text.
        let items = self.datum(index).map(|array| unsafe { datum::elements(array) }).unwrap_or_default();
        // SAFETY: as above.
        items.into_iter().map(|item| item.map(|text| unsafe { datum::contents(text) }))
    }

    pub fn flag(self, index: usize) -> bool {
        self.datum(index).is_some_and(|value| value.value() != 0)
    }

    /// Looked up once for each place that calls the function, so a function may use it for one argument only.
    #[inline]
    pub fn remembered_type_of(self, index: usize) -> Oid {
        // SAFETY: `fn_extra` is the function's own, and starts as null.
        let kept = unsafe { &mut (*(*self.call).flinfo).fn_extra };
        if kept.is_null() {
            *kept = std::ptr::without_provenance_mut(self.type_of(index).to_u32() as usize);
        }
        Oid::from(kept.addr() as u32)
    }

    pub fn type_of(self, index: usize) -> Oid {
        // SAFETY: returns an invalid id where the caller gave no expression.
        unsafe { sys::get_fn_expr_argtype((*self.call).flinfo, (self.skipped + index) as i32) }
    }

    /// The way to the client, if this call's result is its statement's.
    #[inline(always)]
    pub fn outlet(self) -> Option<Outlet> {
        // SAFETY: a call from SQL has its function's description.
        Outlet::of_function(unsafe { &*(*self.call).flinfo })
    }

    pub fn triggering_relation(self) -> Oid {
        // SAFETY: null or a node, whose tag is checked.
        let trigger = unsafe { (*self.call).context.as_ref() }.filter(|node| node.type_ == sys::NodeTag::T_TriggerData);
        let trigger =
            std::ptr::from_ref(trigger.expect("a trigger function was called directly")).cast::<sys::TriggerData>();
        // SAFETY: a trigger's relation is open.
        unsafe { (*(*trigger).tg_relation).rd_id }
    }

    /// The result of a function with OUT parameters.
    pub fn record(self, fields: &[Value]) -> Value {
        let mut descriptor = std::ptr::null_mut();
        // SAFETY: the declaration gives the descriptor, which the arrays match.
        unsafe {
            sys::get_call_result_type(self.call, std::ptr::null_mut(), &mut descriptor);
            Value(Some(Descriptor::borrowed(descriptor).blessed().record(fields)))
        }
    }

    /// The columns that the caller of a set-returning function expects, if it says.
    pub fn expected_columns(self) -> Option<Vec<Option<Column>>> {
        let expected = self.set_info().expectedDesc;
        // SAFETY: the executor's descriptor outlives the call.
        (!expected.is_null()).then(|| unsafe { Descriptor::borrowed(expected) }.columns())
    }

    /// Starts the result of a set-returning function: of the expected columns, or else of `columns`.
    pub fn result_set(self, columns: &[Column]) -> ResultSet {
        let info = self.set_info();
        // SAFETY: the executor takes over the store and the descriptor, in the query's memory.
        unsafe {
            memory::in_context((*info.econtext).ecxt_per_query_memory, || {
                let descriptor = match info.expectedDesc.is_null() {
                    true => Descriptor::new(columns).blessed(),
                    false => Descriptor::borrowed(sys::CreateTupleDescCopy(info.expectedDesc)),
                };
                let backwards = info.allowedModes & sys::SetFunctionReturnMode::SFRM_Materialize_Random as i32 != 0;
                let rows = std::mem::ManuallyDrop::new(Tuplestore::new(backwards));
                info.returnMode = sys::SetFunctionReturnMode::SFRM_Materialize;
                (info.setResult, info.setDesc) = (rows.as_ptr(), descriptor.as_ptr());
                ResultSet { rows, descriptor, scratch: None }
            })
        }
    }

    /// The result of a set-returning function that has no rows to return.
    pub fn empty_set(self) -> Value {
        self.set_info().isDone = sys::ExprDoneCond::ExprEndResult;
        Value::NULL
    }

    fn set_info(self) -> &'call mut sys::ReturnSetInfo {
        // SAFETY: null, or the node that the executor gives a set-returning function.
        let info = unsafe { (*self.call).resultinfo.cast::<sys::ReturnSetInfo>().as_mut() };
        info.filter(|info| info.allowedModes & sys::SetFunctionReturnMode::SFRM_Materialize as i32 != 0)
            .expect("a set-returning function was called where a set cannot be accepted")
    }
}

pub struct ResultSet {
    pub rows: std::mem::ManuallyDrop<Tuplestore>,
    descriptor: Descriptor,
    scratch: Option<Scratch>,
}

impl ResultSet {
    /// `row` gives no values for dropped columns. What it allocates is freed again.
    pub fn push_with(&mut self, row: impl FnOnce() -> Vec<Value>) {
        self.scratch
            .get_or_insert_with(Scratch::new)
            .run(|| self.rows.push_values(self.descriptor, &self.descriptor.spread(row())));
    }
}
