//! PostgreSQL's own conversions to `json` and `jsonb`.

use super::memory::{self, Arena};
use super::value::Field;
use super::{Oid, datum, ffi, node, sys};

/// A call of `to_json` for one type.
#[repr(C)]
pub struct Converter<'arena> {
    call: sys::FunctionCallInfoBaseData,
    argument: sys::NullableDatum,
    type_id: Oid,
    arena: &'arena Arena,
}

impl<'arena> Converter<'arena> {
    pub fn new(arena: &'arena Arena, type_id: Oid) -> Self {
        let (none, form) = (Oid::INVALID, sys::CoercionForm::COERCE_EXPLICIT_CALL);
        // SAFETY: `to_json` needs no more than an expression that tells its argument's type.
        let info = arena.enter(|| unsafe {
            let arguments = node::list([sys::makeNullConst(type_id, -1, none)]);
            let expression = sys::makeFuncExpr(sys::F_TO_JSON.into(), sys::JSONOID, arguments, none, none, form);
            memory::boxed(sys::FmgrInfo {
                fn_expr: expression.cast(),
                fn_mcxt: memory::current_context(),
                ..Default::default()
            })
        });
        let call = sys::FunctionCallInfoBaseData { flinfo: info, nargs: 1, ..Default::default() };
        Self { call, argument: sys::NullableDatum { value: 0usize.into(), isnull: false }, type_id, arena }
    }

    /// Panics unless `value` is of the converter's type.
    pub fn append(&mut self, value: Option<Field>, out: &mut Vec<u8>) {
        let Some(value) = value else { return memory::extend(out, b"null") };
        assert!(value.type_id == self.type_id);
        self.argument.value = value.datum;
        // SAFETY: the argument follows the call's header, and the result is text.
        memory::extend(out, unsafe { datum::contents(ffi::to_json(std::ptr::from_mut(self).cast())) });
    }
}

/// `text` as a JSON string.
pub fn quote(text: &[u8]) -> Vec<u8> {
    let (arena, mut quoted) = (Arena::new(), Vec::new());
    // SAFETY: a text value, made in the arena.
    let value = arena.enter(|| unsafe { Field::new(datum::varlena(text), sys::TEXTOID) });
    arena.enter(|| Converter::new(&arena, sys::TEXTOID).append(Some(value), &mut quoted));
    quoted
}

/// The contents of the `jsonb` value for JSON text.
pub fn to_jsonb(json: &[u8]) -> Vec<u8> {
    // SAFETY: the input function gives a varlena, which is copied before the arena goes.
    Arena::new().enter(|| memory::to_vec(unsafe { datum::contents(datum::parse(sys::JSONBOID, json)) }))
}
