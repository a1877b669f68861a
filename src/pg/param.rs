//! A parameter's value as bytes that mean the same in every backend.

use std::ffi::CStr;

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::datum::{self, Layout};
use super::value::Field;
use super::{Datum, Oid, memory, sys, tuple};

type Image = SmallVec<[u8; 24]>;

/// Only a backend of this server may make the bytes that one is deserialized from.
#[derive(Serialize, Deserialize)]
pub struct Param {
    type_id: Oid,
    image: Option<Image>,
}

#[inline]
fn copy_of(bytes: &[u8]) -> Image {
    if bytes.len() <= Image::new().inline_size() { bytes.into() } else { Image::from_vec(memory::to_vec(bytes)) }
}

fn is_string(type_id: Oid) -> bool {
    matches!(type_id, sys::TEXTOID | sys::VARCHAROID | sys::UNKNOWNOID)
}

fn is_integer(type_id: Oid) -> bool {
    matches!(type_id, sys::INT2OID | sys::INT4OID | sys::INT8OID)
}

/// The common types, without a catalog lookup.
fn layout(type_id: Oid) -> Layout {
    match type_id {
        _ if is_integer(type_id) => Layout { len: 8, by_value: true, align: 0 },
        sys::TEXTOID | sys::VARCHAROID => Layout { len: -1, by_value: false, align: 0 },
        _ => Layout::of(type_id),
    }
}

impl Param {
    /// # Safety
    /// `value` is of type `type_id`.
    unsafe fn exactly(type_id: Oid, value: Option<Datum>) -> Self {
        // SAFETY: the caller's promise, and the type's layout.
        let image = value.map(|value| unsafe {
            match layout(type_id) {
                // Widened, so that an integer is the same value as any wider type.
                _ if type_id == sys::INT2OID => i64::from(value.value() as i16).to_ne_bytes()[..].into(),
                _ if type_id == sys::INT4OID => i64::from(value.value() as i32).to_ne_bytes()[..].into(),
                Layout { by_value: true, .. } => value.value().to_ne_bytes()[..].into(),
                Layout { len: -1, .. } => copy_of(datum::contents(value)),
                Layout { len: -2, .. } => copy_of(CStr::from_ptr(value.cast_mut_ptr()).to_bytes()),
                Layout { len, .. } => std::slice::from_raw_parts(value.cast_mut_ptr::<u8>(), len as usize).into(),
            }
        });
        Self { type_id, image }
    }

    /// A function's argument. An anonymous row gives a parameter for each field, and
    /// anything else is one. Drivers choose string and integer types by chance, so those are left open.
    #[inline]
    pub fn from_argument(type_id: Oid, value: Option<Field>) -> Vec<Self> {
        let loosely = |type_id: Oid, value: Option<Datum>| {
            // SAFETY: each value below comes with its own type.
            let param = unsafe { Self::exactly(type_id, value) };
            match type_id {
                sys::INT2OID => Self { type_id: sys::INT4OID, ..param },
                _ if is_string(type_id) => Self { type_id: sys::UNKNOWNOID, ..param },
                _ => param,
            }
        };
        match value.map_or((type_id, None), |field| (field.type_id, Some(field.datum))) {
            (sys::RECORDOID, Some(row)) => {
                // SAFETY: a row value.
                let (descriptor, fields) = unsafe { tuple::fields(row) };
                descriptor
                    .attributes()
                    .zip(fields)
                    .map(|(attribute, field)| loosely(attribute.atttypid, field))
                    .collect()
            }
            (type_id, value) => vec![loosely(type_id, value)],
        }
    }

    /// The first `count` of a statement's bound parameters.
    ///
    /// # Safety
    /// `list` is null or valid.
    pub unsafe fn from_list(list: sys::ParamListInfo, count: usize) -> Option<Vec<Self>> {
        // SAFETY: the caller's promise; each value is of its stated type.
        unsafe {
            let plain = list.as_ref().filter(|list| list.paramFetch.is_none());
            let bound = plain.map_or(&[][..], |list| list.params.as_slice(list.numParams as usize)).get(..count)?;
            let read = |param: &sys::ParamExternData| {
                (param.ptype != Oid::INVALID)
                    .then(|| Self::exactly(param.ptype, (!param.isnull).then_some(param.value)))
            };
            bound.iter().map(read).collect()
        }
    }

    /// Runs the type's input function, and so a domain's constraints.
    pub fn from_text(type_id: Oid, text: Option<&[u8]>) -> Self {
        Self { type_id: sys::UNKNOWNOID, image: text.map(copy_of) }.convert(type_id)
    }

    /// `unknown` for a string whose type the query decides.
    #[inline]
    pub fn type_id(&self) -> Oid {
        self.type_id
    }

    /// `None` for a null.
    #[inline]
    pub fn image(&self) -> Option<&[u8]> {
        self.image.as_deref()
    }

    /// In the current memory context.
    pub(super) fn datum(&self) -> Option<Datum> {
        let image = self.image()?;
        Some(match layout(self.type_id) {
            Layout { by_value: true, .. } => usize::from_ne_bytes(image.try_into().expect("a whole word")).into(),
            Layout { len: -1, .. } => datum::varlena(image),
            _ => memory::concat([image, &[0]]).into(),
        })
    }

    pub fn to_text(&self) -> Option<Vec<u8>> {
        match self.type_id {
            sys::UNKNOWNOID => self.image().map(memory::to_vec),
            // SAFETY: a value of its own type.
            type_id => self.datum().map(|value| unsafe { datum::print(type_id, value) }),
        }
    }

    /// Reads a string as any type, or widens an integer. Raises if a string is not valid for the type.
    pub fn convert(&self, type_id: Oid) -> Self {
        match self.type_id {
            sys::UNKNOWNOID if !is_string(type_id) => {
                // SAFETY: parsing gives a value of that type.
                unsafe { Self::exactly(type_id, datum::parse_nullable(type_id, self.image())) }
            }
            own if is_integer(own) && type_id == sys::NUMERICOID => {
                // SAFETY: every width of integer is held as a whole word.
                unsafe { Self::exactly(type_id, self.datum().map(|integer| datum::call(sys::F_NUMERIC_INT8, integer))) }
            }
            own => {
                assert!(own == type_id || own == sys::UNKNOWNOID || (is_integer(own) && type_id == sys::INT8OID));
                Self { type_id, image: self.image().map(copy_of) }
            }
        }
    }
}
