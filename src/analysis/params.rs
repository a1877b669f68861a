//! Values for `$1`, `$2` and so on. They are bound, and never become part of the text.

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::statement::Statement;
use crate::pg::datum::{self, Layout};
use crate::pg::executor::{self, ParamList};
use crate::pg::node::Node;
use crate::pg::{Buffer, Datum, Error, Oid, memory, subxact, sys, tuple};

type Image = SmallVec<[u8; 24]>;

/// A value as bytes that mean the same in every backend.
#[derive(Clone, Serialize, Deserialize)]
pub struct Param {
    /// `unknown` for a string, whose type the query decides.
    pub type_id: Oid,
    pub image: Option<Image>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Params {
    pub values: Vec<Param>,
}

impl FromIterator<Param> for Params {
    #[inline]
    fn from_iter<I: IntoIterator<Item = Param>>(values: I) -> Self {
        Self { values: values.into_iter().collect() }
    }
}

#[inline]
fn copy_of(bytes: &[u8]) -> Image {
    if bytes.len() <= Image::new().inline_size() { bytes.into() } else { Image::from_vec(memory::to_vec(bytes)) }
}

fn is_string(type_id: Oid) -> bool {
    matches!(type_id, sys::TEXTOID | sys::VARCHAROID | sys::UNKNOWNOID)
}

/// The index of the `$n` that an error's message names, in whatever language.
fn named_parameter(error: &Error) -> Option<usize> {
    let after_dollar = error.message.as_ref()?.to_bytes().split(|byte| *byte == b'$').nth(1)?;
    let digits = after_dollar.split(|byte| !byte.is_ascii_digit()).next()?;
    str::from_utf8(digits).ok()?.parse::<usize>().ok()?.checked_sub(1)
}

/// The common types, without a catalog lookup.
fn layout(type_id: Oid) -> Layout {
    match type_id {
        sys::INT2OID | sys::INT4OID | sys::INT8OID => Layout { len: 8, by_value: true, align: 0 },
        sys::TEXTOID | sys::VARCHAROID => Layout { len: -1, by_value: false, align: 0 },
        _ => Layout::of(type_id),
    }
}

impl Param {
    /// # Safety
    /// `value` is of type `type_id`.
    pub unsafe fn exactly(type_id: Oid, value: Option<Datum>) -> Self {
        // SAFETY: the caller's promise, and the type's layout.
        let image = value.map(|value| unsafe {
            match layout(type_id) {
                // Widened, so that an integer is the same value as any wider type.
                _ if type_id == sys::INT2OID => i64::from(value.value() as i16).to_ne_bytes()[..].into(),
                _ if type_id == sys::INT4OID => i64::from(value.value() as i32).to_ne_bytes()[..].into(),
                Layout { by_value: true, .. } => value.value().to_ne_bytes()[..].into(),
                Layout { len: -1, .. } => copy_of(datum::contents(value)),
                Layout { len: -2, .. } => copy_of(std::ffi::CStr::from_ptr(value.cast_mut_ptr()).to_bytes()),
                Layout { len, .. } => std::slice::from_raw_parts(value.cast_mut_ptr::<u8>(), len as usize).into(),
            }
        });
        Self { type_id, image }
    }

    /// As a function's caller passes it: drivers choose string and integer types by chance.
    ///
    /// # Safety
    /// `value` is of type `type_id`.
    pub unsafe fn loosely(type_id: Oid, value: Option<Datum>) -> Self {
        // SAFETY: the caller's promise.
        let param = unsafe { Self::exactly(type_id, value) };
        match type_id {
            sys::INT2OID => Self { type_id: sys::INT4OID, ..param },
            _ if is_string(type_id) => Self { type_id: sys::UNKNOWNOID, ..param },
            _ => param,
        }
    }

    pub fn datum(&self) -> Option<Datum> {
        let image = self.image.as_ref()?;
        Some(match layout(self.type_id) {
            Layout { by_value: true, .. } => usize::from_ne_bytes(image[..].try_into().expect("a whole word")).into(),
            Layout { len: -1, .. } => datum::varlena(image).into_datum(),
            _ => Buffer::concat(image.len() + 1, [&image[..], &[0]]).into_datum(),
        })
    }

    pub fn to_text(&self) -> Option<Vec<u8>> {
        match self.type_id {
            sys::UNKNOWNOID => self.image.as_deref().map(memory::to_vec),
            // SAFETY: a value of its own type.
            type_id => self.datum().map(|value| unsafe { datum::print(type_id, value) }),
        }
    }

    /// Runs the type's input function, and so a domain's constraints.
    pub fn from_text(type_id: Oid, text: Option<&[u8]>) -> Self {
        Self { type_id: sys::UNKNOWNOID, image: text.map(copy_of) }.convert(type_id)
    }

    fn convert(&self, type_id: Oid) -> Self {
        match &self.image {
            text if self.type_id == sys::UNKNOWNOID && !is_string(type_id) => {
                // SAFETY: parsing gives a value of that type.
                unsafe { Self::exactly(type_id, datum::parse_nullable(type_id, text.as_deref())) }
            }
            Some(_) if self.type_id != type_id && type_id == sys::NUMERICOID => {
                // SAFETY: only integers are widened, and every width is held as a whole word.
                unsafe { Self::exactly(type_id, self.datum().map(|integer| datum::call(sys::F_NUMERIC_INT8, integer))) }
            }
            image => Self { type_id, image: image.as_deref().map(copy_of) },
        }
    }
}

impl Params {
    /// An anonymous row gives a parameter for each field, a null one gives none, and anything
    /// else is one parameter.
    ///
    /// # Safety
    /// `value` is of type `type_id`.
    #[inline]
    pub unsafe fn from_argument(type_id: Oid, value: Option<Datum>) -> Self {
        // SAFETY: the caller's promise; each field is of its attribute's type.
        unsafe {
            match (type_id, value) {
                (sys::RECORDOID, None) => Self::default(),
                (sys::RECORDOID, Some(row)) => {
                    let (descriptor, fields) = tuple::fields(row);
                    descriptor
                        .attributes()
                        .zip(fields)
                        .map(|(attribute, field)| Param::loosely(attribute.atttypid, field.0))
                        .collect()
                }
                _ => Self::from_iter([Param::loosely(type_id, value)]),
            }
        }
    }

    /// The first `count` of a statement's bound parameters.
    ///
    /// # Safety
    /// `list` is null or valid.
    pub unsafe fn from_list(list: sys::ParamListInfo, count: usize) -> Option<Self> {
        // SAFETY: the caller's promise; each value is of its stated type.
        unsafe {
            let plain = list.as_ref().filter(|list| list.paramFetch.is_none());
            let bound = plain.map_or(&[][..], |list| list.params.as_slice(list.numParams as usize)).get(..count)?;
            let read = |param: &sys::ParamExternData| {
                (param.ptype != Oid::INVALID)
                    .then(|| Param::exactly(param.ptype, (!param.isnull).then_some(param.value)))
            };
            Some(Self { values: bound.iter().map(read).collect::<Option<_>>()? })
        }
    }

    #[inline]
    pub fn types(&self) -> impl Iterator<Item = Oid> {
        self.values.iter().map(|param| param.type_id)
    }

    /// As the types that [`Self::resolve`] chose. Raises if a string is not valid for its type.
    #[inline]
    pub fn convert(&self, types: &[Oid]) -> Self {
        if types.is_empty() {
            return Self::default();
        }
        self.values.iter().zip(types).map(|(param, type_id)| param.convert(*type_id)).collect()
    }

    /// Rewrites `statement` for these parameters, and says which types they take.
    ///
    /// Strings take the implied type, or text where none is implied. An integer that is used once
    /// widens to the implied type, so that `42` and `'42'` are the same value.
    pub(super) fn resolve<'tree>(&self, statement: &Statement<'tree>, uses: &[usize]) -> (Node<'tree>, Vec<Oid>) {
        let implied = |mut types: Vec<Oid>| subxact::trial(|| _ = statement.rewrite(&mut types)).map(|()| types);
        let mut types: Vec<Oid> = self.types().collect();
        while types.contains(&sys::UNKNOWNOID)
            && let Err(error) = implied(types.clone())
        {
            match (&error.code(), named_parameter(&error).filter(|index| types.get(*index) == Some(&sys::UNKNOWNOID))) {
                (b"42P18" | b"42P08", Some(index)) => types[index] = sys::TEXTOID,
                (b"42725" | b"42804", _) => {
                    types.iter_mut().filter(|id| **id == sys::UNKNOWNOID).for_each(|id| *id = sys::TEXTOID)
                }
                _ => break,
            }
        }
        let may_widen = |index: usize, id| uses.get(index) == Some(&1) && matches!(id, sys::INT4OID | sys::INT8OID);
        let open: Vec<Oid> = types
            .iter()
            .enumerate()
            .map(|(index, id)| if may_widen(index, *id) { sys::UNKNOWNOID } else { *id })
            .collect();
        if open != types
            && let Ok(wider) = implied(open)
        {
            for (index, wider) in
                wider.into_iter().enumerate().filter(|(_, id)| matches!(*id, sys::INT8OID | sys::NUMERICOID))
            {
                if may_widen(index, types[index]) {
                    types[index] = wider;
                }
            }
        }
        (statement.rewrite(&mut types), types)
    }

    pub fn to_list(&self) -> ParamList {
        executor::param_list(self.values.iter().map(|param| (param.type_id, datum::Value(param.datum()))))
    }
}
