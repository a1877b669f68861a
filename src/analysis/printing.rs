//! What printing a type's values depends on, beyond the settings that are part of every identity.

use super::catalogs::*;
use crate::pg::{Oid, catalog, error, sys};

/// For a built-in type whose values are written as the names of objects, the catalogs that have the names.
pub fn named_catalogs(id: Oid) -> Option<&'static [Oid]> {
    Some(match id {
        sys::ACLITEMOID | sys::REGROLEOID => &[PG_AUTHID],
        sys::REGCLASSOID => &[PG_CLASS],
        sys::REGCOLLATIONOID => &[PG_COLLATION],
        sys::REGCONFIGOID => &[PG_TS_CONFIG],
        sys::REGDICTIONARYOID => &[PG_TS_DICT],
        sys::REGNAMESPACEOID => &[PG_NAMESPACE],
        sys::REGOPERATOROID | sys::REGOPEROID => &[PG_OPERATOR, PG_TYPE],
        sys::REGPROCEDUREOID | sys::REGPROCOID => &[PG_PROC, PG_TYPE],
        sys::REGTYPEOID => &[PG_TYPE],
        _ => return None,
    })
}

/// Whether a value prints the same for all who share its entry. An extension's type may read its
/// own settings, and an anonymous row may hold anything.
pub fn prints_alike(id: Oid) -> bool {
    error::check_stack_depth();
    let Some(data_type) = catalog::data_type(id) else { return false };
    match data_type.typtype as u8 {
        sys::TYPTYPE_BASE if data_type.typoutput == sys::F_ARRAY_OUT.into() => prints_alike(data_type.typelem),
        sys::TYPTYPE_BASE => catalog::is_built_in(id) && named_catalogs(id).is_none(),
        sys::TYPTYPE_ENUM => true,
        sys::TYPTYPE_DOMAIN => prints_alike(data_type.typbasetype),
        sys::TYPTYPE_RANGE => catalog::component_types(id).into_iter().all(prints_alike),
        _ => false,
    }
}
