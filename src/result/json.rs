//! Rows as a JSON array of objects. PostgreSQL converts each value, so all types come out as
//! `to_json` gives them.

use std::collections::HashSet;

use super::rows::Rows;
use crate::fault::Fault;
use crate::pg::datum::{self, Value};
use crate::pg::memory::{self, Scratch};
use crate::pg::tuple::Column;
use crate::pg::{Buffer, Datum, Oid, ffi, node, sys};

/// The largest value that PostgreSQL can hold.
const LIMIT_BYTES: usize = (1 << 30) - 1 - datum::VARLENA_HEADER_BYTES;

/// One of two values under the same name would be lost.
pub fn require_distinct_names(columns: &[Column]) {
    let mut seen = HashSet::with_capacity(columns.len());
    if let Some(column) = columns.iter().find(|column| !seen.insert(&column.name)) {
        Fault::DuplicateColumn(column.name.to_bytes().into()).raise();
    }
}

/// A call of `to_json` for one type.
#[repr(C)]
struct Converter {
    call: sys::FunctionCallInfoBaseData,
    argument: sys::NullableDatum,
}

impl Converter {
    fn new(type_id: Oid) -> Self {
        let none = Oid::INVALID;
        // SAFETY: `to_json` needs no more than an expression that tells its argument's type.
        let expression = unsafe {
            let arguments = node::list([sys::makeNullConst(type_id, -1, none)]);
            sys::makeFuncExpr(
                sys::F_TO_JSON.into(),
                sys::JSONOID,
                arguments,
                none,
                none,
                sys::CoercionForm::COERCE_EXPLICIT_CALL,
            )
        };
        let info =
            sys::FmgrInfo { fn_expr: expression.cast(), fn_mcxt: memory::current_context(), ..Default::default() };
        let call = sys::FunctionCallInfoBaseData { flinfo: memory::boxed(info), nargs: 1, ..Default::default() };
        Self { call, argument: sys::NullableDatum { value: Datum::null(), isnull: false } }
    }

    /// `value` must be of the converter's type.
    fn append(&mut self, value: Value, out: &mut Vec<u8>) {
        let Some(value) = value.0 else { return memory::extend(out, b"null") };
        self.argument.value = value;
        // SAFETY: the argument follows the call's header, and the result is text.
        memory::extend(out, unsafe { datum::contents(ffi::to_json(std::ptr::from_mut(self).cast())) });
    }
}

/// A `json` value, with each object's keys in column order.
pub fn to_json(rows: &mut Rows) -> Buffer {
    require_distinct_names(&rows.columns);
    let mut text = vec![b'['];
    Scratch::new().run(|| {
        let mut names = Converter::new(sys::TEXTOID);
        let prepare = |(index, column): (usize, &Column)| {
            let mut key = if index == 0 { Vec::new() } else { vec![b','] };
            names.append(Value::bytes(column.name.to_bytes()), &mut key);
            key.push(b':');
            (key, Converter::new(column.type_id))
        };
        let mut columns: Vec<_> = rows.columns.iter().enumerate().map(prepare).collect();
        let mut per_row = Scratch::new();
        rows.for_each(|row| {
            let opening = if text.len() == 1 { &b"{"[..] } else { b",{" };
            memory::extend(&mut text, opening);
            per_row.run(|| {
                for ((key, converter), value) in columns.iter_mut().zip(row.values()) {
                    memory::extend(&mut text, key);
                    converter.append(value, &mut text);
                }
            });
            memory::extend(&mut text, b"}");
            if text.len() >= LIMIT_BYTES {
                Fault::TooLong { what: "JSON result", bytes: text.len(), limit: LIMIT_BYTES }.raise();
            }
        });
    });
    memory::extend(&mut text, b"]");
    datum::varlena(&text)
}

/// The `jsonb` value for one that [`to_json`] made.
pub fn to_jsonb(json: &[u8]) -> Buffer {
    let outer = memory::current_context();
    Scratch::new().run(|| {
        let jsonb = datum::parse(sys::JSONBOID, &json[datum::VARLENA_HEADER_BYTES..]);
        // SAFETY: a varlena, copied to a context that outlives the scratch one.
        unsafe { memory::in_context(outer, || datum::varlena(datum::contents(jsonb))) }
    })
}
