//! Untyped values, for the other wrappers, and text.

use std::ffi::{CStr, CString};
use std::{ptr, slice};

use super::{Datum, Oid, ffi, memory, sys};

const VARLENA_HEADER_BYTES: usize = 4;
/// The most that one of PostgreSQL's values can hold.
pub const LARGEST_CONTENTS_BYTES: usize = (1 << 30) - 1 - VARLENA_HEADER_BYTES;

/// A variable-length value that is in memory and not compressed: `value` itself, or a copy.
///
/// # Safety
/// `value` is a varlena.
#[inline]
pub(super) unsafe fn flatten(value: Datum) -> Datum {
    let varlena = value.cast_mut_ptr::<sys::varlena>();
    // SAFETY: the caller's promise.
    unsafe {
        let is_flat = !pgrx::varatt_is_1b_e(varlena) && !pgrx::varatt_is_4b_c(varlena);
        if is_flat { value } else { sys::pg_detoast_datum_packed(varlena).into() }
    }
}

/// # Safety
/// `value` is a varlena that stays valid for `'a`, as does the current memory context.
#[inline(always)]
pub(super) unsafe fn contents<'a>(value: Datum) -> &'a [u8] {
    // SAFETY: the caller's promise.
    unsafe { pgrx::varlena_to_byte_slice(flatten(value).cast_mut_ptr()) }
}

/// A variable-length value with these contents, in the current memory context.
#[inline]
pub(super) fn varlena(contents: &[u8]) -> Datum {
    assert!(contents.len() <= LARGEST_CONTENTS_BYTES);
    let value = memory::concat([&[0; VARLENA_HEADER_BYTES], contents]);
    // SAFETY: the allocation is aligned and starts with room for the header.
    unsafe { pgrx::set_varsize_4b(value.cast(), (VARLENA_HEADER_BYTES + contents.len()) as i32) };
    value.into()
}

/// SQL text cannot hold a zero byte, so nothing is lost.
pub fn c_string(text: &[u8]) -> CString {
    let text = &text[..memchr::memchr(0, text).unwrap_or(text.len())];
    let mut bytes = Vec::new();
    memory::reserve(&mut bytes, text.len() + 1);
    bytes.extend_from_slice(text);
    CString::new(bytes).unwrap_or_default()
}

/// At most `limit` bytes of `text`, cut between characters.
pub fn clip(text: &[u8], limit: usize) -> &[u8] {
    if text.len() <= limit {
        return text;
    }
    // SAFETY: the call reads no more than the lengths given.
    &text[..unsafe { sys::pg_mbcliplen(text.as_ptr().cast(), text.len() as i32, limit as i32) } as usize]
}

/// Calls a built-in function of one argument.
///
/// # Safety
/// `argument` has the type that the function takes.
pub(super) unsafe fn call(function: u32, argument: Datum) -> Datum {
    // SAFETY: the caller's promise.
    unsafe { sys::OidFunctionCall1Coll(function.into(), Oid::INVALID, argument) }
}

/// Reads `text` as a value of type `type_id`.
pub(super) fn parse(type_id: Oid, text: &[u8]) -> Datum {
    parse_nullable(type_id, Some(text)).expect("text gives a value")
}

/// A domain's input function also checks a null.
pub(super) fn parse_nullable(type_id: Oid, text: Option<&[u8]>) -> Option<Datum> {
    let (mut function, mut io_param) = (Oid::INVALID, Oid::INVALID);
    let text = text.map(c_string);
    // SAFETY: both calls raise for a type that they cannot handle.
    let value = unsafe {
        sys::getTypeInputInfo(type_id, &mut function, &mut io_param);
        ffi::OidInputFunctionCall(function, text.as_deref().map_or(ptr::null(), CStr::as_ptr).cast_mut(), io_param, -1)
    };
    text.map(|_| value)
}

/// # Safety
/// `value` is of type `type_id`.
pub(super) unsafe fn print(type_id: Oid, value: Datum) -> Vec<u8> {
    let (mut function, mut is_varlena) = (Oid::INVALID, false);
    // SAFETY: the caller's promise.
    unsafe {
        sys::getTypeOutputInfo(type_id, &mut function, &mut is_varlena);
        memory::to_vec(CStr::from_ptr(sys::OidOutputFunctionCall(function, value)).to_bytes())
    }
}

/// How values of a type are stored.
#[derive(Clone, Copy, Default)]
pub(super) struct Layout {
    pub len: i16,
    pub by_value: bool,
    pub align: std::ffi::c_char,
}

impl Layout {
    pub fn of(type_id: Oid) -> Self {
        let mut this = Self::default();
        // SAFETY: raises for an unknown type.
        unsafe { sys::get_typlenbyvalalign(type_id, &mut this.len, &mut this.by_value, &mut this.align) };
        this
    }
}

/// The elements of an array of any shape, in storage order.
///
/// # Safety
/// `array` is an array.
pub(super) unsafe fn elements(array: Datum) -> Vec<Option<Datum>> {
    let (mut values, mut nulls, mut count) = (ptr::null_mut(), ptr::null_mut(), 0);
    // SAFETY: the caller's promise; both results have `count` items.
    unsafe {
        let array = sys::pg_detoast_datum(array.cast_mut_ptr()).cast::<sys::ArrayType>();
        let Layout { len, by_value, align } = Layout::of((*array).elemtype);
        sys::deconstruct_array(
            array,
            (*array).elemtype,
            len.into(),
            by_value,
            align,
            &mut values,
            &mut nulls,
            &mut count,
        );
        let mut items = Vec::new();
        memory::reserve(&mut items, count as usize);
        items.extend((0..count as usize).map(|i| (!*nulls.add(i)).then(|| *values.add(i))));
        items
    }
}

/// An array of the same shape and type, with `change` applied to each element.
///
/// # Safety
/// `array` is an array, and `change` keeps to its element type.
pub(super) unsafe fn map_array(array: Datum, mut change: impl FnMut(Datum) -> Datum) -> Datum {
    // SAFETY: the caller's promise; an array's dimensions and lower bounds follow its header.
    unsafe {
        let array = sys::pg_detoast_datum(array.cast_mut_ptr()).cast::<sys::ArrayType>();
        let items = elements(array.into()).into_iter().map(|item| item.map(&mut change));
        let shape = slice::from_raw_parts(array.add(1).cast::<i32>(), 2 * (*array).ndim as usize);
        construct_array((*array).elemtype, &items.collect::<Vec<_>>(), shape)
    }
}

/// `shape` is the length of each dimension, and then the lower bound of each.
///
/// # Safety
/// There is an item of type `element` for each place of the shape.
pub(super) unsafe fn construct_array(element: Oid, items: &[Option<Datum>], shape: &[i32]) -> Datum {
    let (mut values, mut nulls): (Vec<_>, Vec<_>) = items.iter().copied().map(split).unzip();
    let Layout { len, by_value, align } = Layout::of(element);
    let [lengths, bounds] = [0, shape.len() / 2].map(|start| shape[start..].as_ptr().cast_mut());
    let (values, nulls, dimensions) = (values.as_mut_ptr(), nulls.as_mut_ptr(), shape.len() as i32 / 2);
    // SAFETY: the caller's promise, and nothing is written to the shape.
    unsafe { sys::construct_md_array(values, nulls, dimensions, lengths, bounds, element, len.into(), by_value, align) }
        .into()
}

/// A value and whether it is null, as PostgreSQL's arrays have them.
#[inline]
pub(super) fn split(value: Option<Datum>) -> (Datum, bool) {
    (value.unwrap_or(Datum::null()), value.is_none())
}

/// How many characters `text` has.
pub fn count_characters(text: &[u8]) -> usize {
    // SAFETY: the call reads no more than the length given.
    unsafe { sys::pg_mbstrlen_with_len(text.as_ptr().cast(), text.len() as i32) as usize }
}
