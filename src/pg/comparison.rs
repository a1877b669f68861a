//! How a type's values are hashed and ordered.

use super::value::Field;
use super::{Oid, catalog, datum, ffi, sys};

/// A column's hash function, by its type's default operator class.
#[derive(Clone, Copy)]
pub struct Hasher {
    /// In the type cache, which frees nothing.
    function: *mut sys::FmgrInfo,
    type_id: Oid,
    collation: Oid,
}

impl Hasher {
    /// `None` also for a type with rows in it, since a change to their columns could make hashing fail.
    pub fn new(type_id: Oid, collation: Oid) -> Option<Self> {
        (!has_rows(type_id)).then_some(())?;
        // SAFETY: the type cache gives an entry or raises.
        let entry = unsafe { &mut *sys::lookup_type_cache(type_id, sys::TYPECACHE_HASH_PROC_FINFO as i32) };
        (entry.hash_proc != Oid::INVALID).then_some(Self {
            function: &raw mut entry.hash_proc_finfo,
            type_id,
            collation,
        })
    }

    /// Panics unless the value is of the column's type.
    #[inline]
    pub fn hash(self, value: Field) -> u32 {
        assert_eq!(value.type_id, self.type_id);
        // SAFETY: the type's own function.
        unsafe { ffi::FunctionCall1Coll(self.function, self.collation, value.datum) }.value() as u32
    }

    /// `None` unless the column is a `boolean`.
    pub fn hash_truth(self, truth: bool) -> Option<u32> {
        // SAFETY: the type is checked.
        (self.type_id == sys::BOOLOID).then(|| self.hash(unsafe { Field::new(truth.into(), sys::BOOLOID) }))
    }

    /// If `operator` under `collation` is an equality whose equal values hash alike, what hashes its other
    /// operand. The caller gives that only values which the operator takes.
    pub fn for_other_operand(
        self,
        operator: Oid,
        collation: Oid,
        is_column_first: bool,
    ) -> Option<impl Fn(Field) -> u32> {
        let (mut first, mut second) = (Oid::INVALID, Oid::INVALID);
        // SAFETY: catalog lookups.
        unsafe {
            (sys::get_op_hash_functions(operator, &mut first, &mut second) && sys::op_strict(operator)).then_some(())?;
            let (own, other) = if is_column_first { (first, second) } else { (second, first) };
            // Under every deterministic collation, equal strings are equal bytes.
            let compares_bytes = |id: Oid| id != Oid::INVALID && sys::get_collation_isdeterministic(id);
            let is_same_equality = (collation == self.collation && (own == other || collation == Oid::INVALID))
                || (catalog::is_built_in(own) && compares_bytes(collation) && compares_bytes(self.collation));
            (own == (*self.function).fn_oid && is_same_equality)
                .then_some(move |value: Field| sys::OidFunctionCall1Coll(other, collation, value.datum).value() as u32)
        }
    }
}

fn has_rows(type_id: Oid) -> bool {
    let is_row = || catalog::data_type(type_id).is_some_and(|found| found.typtype as u8 == sys::TYPTYPE_COMPOSITE);
    !catalog::is_built_in(type_id) && (is_row() || catalog::component_types(type_id).into_iter().any(has_rows))
}

pub fn base_type(type_id: Oid) -> Oid {
    // SAFETY: a catalog lookup.
    unsafe { sys::getBaseType(type_id) }
}

/// An operator's strategy in the default B-tree order of a type, such as `BTLessStrategyNumber`, or zero.
pub fn strategy(operator: Oid, type_id: Oid) -> u32 {
    // SAFETY: catalog lookups.
    unsafe {
        let family = (*sys::lookup_type_cache(type_id, sys::TYPECACHE_BTREE_OPFAMILY as i32)).btree_opf;
        sys::get_op_opfamily_strategy(operator, family) as u32
    }
}

/// Whether values of this base type are dates or times that can be counted in microseconds.
pub fn is_moment(type_id: Oid) -> bool {
    matches!(type_id, sys::DATEOID | sys::TIMEOID | sys::TIMESTAMPOID | sys::TIMESTAMPTZOID)
}

/// `base_type` is the value's, and [`is_moment`] holds for it.
#[inline]
pub fn microseconds(value: Field, base_type: Oid) -> i64 {
    const DAY_US: i64 = 86_400_000_000;
    if base_type == sys::DATEOID { i64::from(value.word().int4()).saturating_mul(DAY_US) } else { value.word().int8() }
}

/// What a `date` or `timestamp` stands for when it is compared with a `timestamptz` in the session's time zone.
pub fn as_timestamptz(value: Field) -> Option<i64> {
    let cast = match base_type(value.type_id) {
        sys::DATEOID => sys::F_TIMESTAMPTZ_DATE,
        sys::TIMESTAMPOID => sys::F_TIMESTAMPTZ_TIMESTAMP,
        _ => return None,
    };
    // SAFETY: the cast from the value's type.
    Some(unsafe { datum::call(cast, value.datum) }.value() as i64)
}
