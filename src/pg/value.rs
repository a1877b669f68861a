//! SQL values that know their types. Text is bytes in the server's encoding, which need not be UTF-8.

use std::borrow::Cow;
use std::marker::PhantomData;

use super::datum::{self, Layout};
use super::{Datum, Oid, memory, sys};

/// A value on its way to SQL.
#[derive(Clone)]
pub enum Value<'a> {
    Null,
    Bool(bool),
    Int4(i32),
    /// Also for a timestamp or a `cache_duration`.
    Int8(i64),
    Float8(f64),
    /// Also for the `reg*` types.
    Oid(Oid),
    /// The contents of `text`, `bytea`, `json` or `jsonb`.
    Bytes(Cow<'a, [u8]>),
    CString(Cow<'a, [u8]>),
    /// Microseconds.
    Interval(i64),
    /// With the type of its elements.
    Array(Oid, Vec<Value<'a>>),
}

impl<'a> Value<'a> {
    pub fn bytes(bytes: impl Into<Cow<'a, [u8]>>) -> Self {
        Self::Bytes(bytes.into())
    }

    pub fn array(element: Oid, items: impl IntoIterator<Item = Self>) -> Self {
        Self::Array(element, items.into_iter().collect())
    }

    /// In the current memory context.
    #[inline(always)]
    pub(super) fn to_datum(&self) -> Option<Datum> {
        Some(match self {
            Self::Null => return None,
            Self::Bool(value) => (*value).into(),
            Self::Int4(value) => (*value).into(),
            Self::Int8(value) => (*value).into(),
            Self::Float8(value) => value.to_bits().into(),
            Self::Oid(value) => (*value).into(),
            Self::Bytes(contents) => datum::varlena(contents),
            Self::CString(text) => memory::concat([text, &[0]]).into(),
            Self::Interval(time) => memory::boxed(sys::Interval { time: *time, day: 0, month: 0 }).into(),
            Self::Array(element, items) => {
                let len = Layout::of(*element).len;
                let items: Vec<_> = items.iter().map(|item| item.to_datum_of(len)).collect();
                // SAFETY: each item has been checked against the type.
                unsafe { datum::construct_array(*element, &items, &[items.len() as i32, 1]) }
            }
        })
    }

    /// For a column whose type has this length. Panics unless the value is stored in that way.
    pub(super) fn to_datum_of(&self, len: i16) -> Option<Datum> {
        let own_len = match self {
            Self::Null => len,
            Self::Bool(_) => 1,
            Self::Int4(_) | Self::Oid(_) => 4,
            Self::Int8(_) | Self::Float8(_) => 8,
            Self::Interval(_) => size_of::<sys::Interval>() as i16,
            Self::Bytes(_) | Self::Array(..) => -1,
            Self::CString(_) => -2,
        };
        assert_eq!(own_len, len, "a value does not fit its column");
        self.to_datum()
    }
}

macro_rules! from {
    ($($kind:ty => $variant:ident),*) => {$(
        impl From<$kind> for Value<'_> {
            fn from(value: $kind) -> Self {
                Self::$variant(value)
            }
        }
    )*};
}
from!(bool => Bool, i32 => Int4, i64 => Int8, f64 => Float8, Oid => Oid);

impl<T: Into<Self>> From<Option<T>> for Value<'_> {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Null, Into::into)
    }
}

/// A value that came from SQL and is not null. It lives for `'a`, as does the current memory context.
#[derive(Clone, Copy)]
pub struct Field<'a> {
    pub(super) datum: Datum,
    pub(super) type_id: Oid,
    lifetime: PhantomData<&'a [u8]>,
}

impl<'a> Field<'a> {
    /// # Safety
    /// `datum` is a value of type `type_id` that lives for `'a`.
    #[inline]
    pub(super) unsafe fn new(datum: Datum, type_id: Oid) -> Self {
        Self { datum, type_id, lifetime: PhantomData }
    }

    pub fn type_id(self) -> Oid {
        self.type_id
    }

    /// Panics unless it is `text` or `bytea`.
    #[inline(always)]
    pub fn bytes(self) -> &'a [u8] {
        assert!(matches!(self.type_id, sys::TEXTOID | sys::BYTEAOID), "a value is neither text nor bytea");
        // SAFETY: the type was checked.
        unsafe { datum::contents(self.datum) }
    }

    /// The elements of an array of any shape. Panics unless it is one.
    pub fn elements(self) -> impl ExactSizeIterator<Item = Option<Self>> {
        // SAFETY: a catalog lookup, which shows that it is an array of that type.
        unsafe {
            let element = sys::get_base_element_type(self.type_id);
            assert!(element != Oid::INVALID, "a value is no array");
            datum::elements(self.datum).into_iter().map(move |item| item.map(|item| Self::new(item, element)))
        }
    }

    /// For a type that is passed by value.
    #[inline]
    pub fn word(self) -> Word {
        Word(self.datum.value())
    }
}

/// The bits of a value that is passed by value.
#[derive(Clone, Copy)]
pub struct Word(pub(super) usize);

impl Word {
    pub fn bool(self) -> bool {
        self.0 != 0
    }

    pub fn int4(self) -> i32 {
        self.0 as i32
    }

    pub fn int8(self) -> i64 {
        self.0 as i64
    }

    pub fn float8(self) -> f64 {
        f64::from_bits(self.0 as u64)
    }

    pub fn oid(self) -> Oid {
        Oid::from(self.0 as u32)
    }
}

/// Reads `text` as an interval. Raises PostgreSQL's own error if it is none.
pub fn parse_interval(text: &[u8]) -> sys::Interval {
    // SAFETY: the type's input function gives an interval.
    unsafe { *datum::parse(sys::INTERVALOID, text).cast_mut_ptr() }
}
