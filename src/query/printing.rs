//! What printing a type's values depends on, beyond the settings that are part of every identity.

use crate::pg::{Oid, catalog, sys};

/// The built-in types whose values print as the names of objects.
const NAMING_TYPES: [Oid; 12] = [
    sys::ACLITEMOID,
    sys::REGCLASSOID,
    sys::REGCOLLATIONOID,
    sys::REGCONFIGOID,
    sys::REGDICTIONARYOID,
    sys::REGNAMESPACEOID,
    sys::REGOPERATOROID,
    sys::REGOPEROID,
    sys::REGPROCEDUREOID,
    sys::REGPROCOID,
    sys::REGROLEOID,
    sys::REGTYPEOID,
];

/// Whether values of this built-in type, or its elements, print as the names of objects.
pub fn names_objects(id: Oid) -> bool {
    NAMING_TYPES.contains(&id) || catalog::data_type(id).is_some_and(|array| NAMING_TYPES.contains(&array.typelem))
}

/// Whether a value prints the same for all who share its entry. An extension's type may read its
/// own settings, and an anonymous row may hold anything.
pub fn prints_alike(id: Oid) -> bool {
    let Some(data_type) = catalog::data_type(id) else { return false };
    match data_type.typtype as u8 {
        sys::TYPTYPE_BASE if data_type.typoutput == sys::F_ARRAY_OUT.into() => prints_alike(data_type.typelem),
        sys::TYPTYPE_BASE => catalog::is_built_in(id) && !names_objects(id),
        sys::TYPTYPE_ENUM => true,
        sys::TYPTYPE_DOMAIN => prints_alike(data_type.typbasetype),
        // SAFETY: a catalog lookup.
        sys::TYPTYPE_RANGE => prints_alike(unsafe { sys::get_range_subtype(id) }),
        _ => false,
    }
}
