//! What using a type makes a query depend on.
//!
//! PostgreSQL calls functions on a type's behalf that no expression shows: to read and print its
//! values, to sort and hash them, to check them and to turn them into JSON. Using a type is using them all.

use super::catalogs;
use super::collector::Collector;
use super::dependency::{DOMAIN_CONSTRAINTS, Dependency, Resolution};
use super::printing;
use crate::pg::memory::Arena;
use crate::pg::{Oid, catalog, sys};
use crate::validity::Traits;

/// How a query comes by a value.
#[derive(Clone, Copy, PartialEq, Hash)]
pub enum Origin {
    /// From a table or another expression, so its domains have been checked.
    Passed,
    Made,
    /// Made from text that is part of the query.
    Literal,
}

impl Collector {
    pub(super) fn use_type(&mut self, root: Oid, origin: Origin) {
        let mut pending = vec![root];
        while let Some(id) = pending.pop() {
            if self.follow_here((id, origin)) {
                self.use_one_type(id, origin);
                pending.extend(catalog::component_types(id));
            }
        }
    }

    fn use_one_type(&mut self, id: Oid, origin: Origin) {
        if !catalog::is_built_in(id) {
            self.depend(Dependency::Type(id));
        }
        let Some(data_type) = catalog::data_type(id) else { return };
        self.depend(Dependency::Resolution(Resolution::TypeName(id, None)));
        self.use_schema(data_type.typnamespace, |earlier| Some(Resolution::TypeName(id, Some(earlier))));
        self.use_default_operator_classes(id);
        if id == sys::REFCURSOROID {
            self.mark(Traits::CONNECTION);
        }
        if printing::named_catalogs(id).is_some() {
            self.use_naming_type(id, origin);
        }
        if catalog::is_built_in(id) {
            return;
        }
        if data_type.typrelid != Oid::INVALID {
            self.depend(Dependency::Relation(data_type.typrelid));
        }
        let (order, canonical) = catalog::range_support(id).unwrap_or_default();
        order.and_then(catalog::operator_class).inspect(|class| self.use_operator_family(class.opcfamily));
        let sys::FormData_pg_type { typinput, typoutput, typreceive, typsend, typsubscript, .. } = *data_type;
        for function in [typinput, typoutput, typreceive, typsend, typsubscript].into_iter().chain(canonical) {
            self.call_support(function);
        }
        if let Some(cast) = catalog::cast_function(id, sys::JSONOID) {
            self.call(cast, None);
            if catalog::function(cast).is_none_or(|function| function.library().is_none() || !function.is_immutable()) {
                self.mark(Traits::OWN_JSON);
            }
        }
        if origin != Origin::Passed && data_type.typtype as u8 == sys::TYPTYPE_DOMAIN {
            let (arena, mut checks) = (Arena::new(), Vec::new());
            DOMAIN_CONSTRAINTS.of(id, |row| checks.extend(row.tree(&arena, c"conbin")));
            for check in checks {
                self.mark(Traits::DOMAIN_CHECK);
                self.walk(check);
            }
        }
    }

    fn use_naming_type(&mut self, id: Oid, origin: Origin) {
        // Every text search has such a name, which must not make it count as varying.
        let is_text_search = matches!(id, sys::REGCONFIGOID | sys::REGDICTIONARYOID);
        if !is_text_search {
            self.mark(Traits::VARIES);
        }
        if !is_text_search || origin == Origin::Passed {
            self.mark(Traits::OWN_JSON);
        }
        self.naming_types.push(id);
        if is_text_search || origin == Origin::Literal || self.converts_values {
            self.look_up_names(id);
        }
    }

    /// Notes that values of any type that the query uses may be printed, or read from text.
    pub(super) fn convert_values(&mut self) {
        if !std::mem::replace(&mut self.converts_values, true) {
            self.naming_types.clone().into_iter().for_each(|id| self.look_up_names(id));
        }
    }

    fn look_up_names(&mut self, naming_type: Oid) {
        self.depend(Dependency::Schemas);
        for id in printing::named_catalogs(naming_type).unwrap_or_default() {
            self.depend(Dependency::Catalog(*id));
            if matches!(*id, catalogs::PG_CLASS | catalogs::PG_TYPE) {
                self.mark(Traits::OBJECT_NAMES);
            }
        }
    }
}
