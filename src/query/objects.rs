//! What using a relation, a schema or a type makes a query depend on.

use super::collector::Collector;
use super::dependency::{self, DOMAIN_CONSTRAINTS, Dependency, Resolution};
use super::footprint::Traits;
use super::printing::names_objects;
use crate::pg::node::Node;
use crate::pg::{Oid, catalog, sys};

/// The table access method whose writes are known to show in a transaction's statistics.
const HEAP: Oid = Oid::from_u32(2);

impl Collector {
    pub(super) fn read_relation(&mut self, id: Oid, with_children: bool, in_policy: bool) {
        if !self.relations.insert((id, in_policy, with_children)) {
            return;
        }
        self.depend(Dependency::Relation(id));
        let Some(relation) = catalog::relation(id) else { return };
        if relation.relpersistence as u8 == sys::RELPERSISTENCE_TEMP {
            self.mark(Traits::TEMPORARY);
        }
        match relation.relkind as u8 {
            // A view reads its tables with its owner's rights.
            sys::RELKIND_VIEW => _ = self.depend(Dependency::Role(relation.relowner)),
            sys::RELKIND_RELATION if relation.relnamespace == sys::PG_CATALOG_NAMESPACE.into() => {
                self.depend(Dependency::Catalog(id));
                // Statistics are updated in place, which leaves the stamp as it is.
                self.mark(Traits::VARIES);
            }
            sys::RELKIND_FOREIGN_TABLE => {
                self.mark(Traits::TRANSACTION_SNAPSHOT);
                self.depend(Dependency::Catalog(dependency::PG_FOREIGN_SERVER));
                self.depend(Dependency::Catalog(dependency::PG_USER_MAPPING));
            }
            _ => {}
        }
        let is_tracked = match relation.relkind as u8 {
            sys::RELKIND_VIEW | sys::RELKIND_PARTITIONED_TABLE => true,
            sys::RELKIND_RELATION | sys::RELKIND_MATVIEW => relation.relam == HEAP,
            _ => false,
        };
        if !is_tracked {
            self.mark(if in_policy { Traits::UNTRACKED | Traits::UNTRACKED_POLICY } else { Traits::UNTRACKED });
        }
        if with_children && relation.relhassubclass {
            catalog::children(id).into_iter().for_each(|child| self.read_relation(child, true, in_policy));
        }
    }

    pub(super) fn use_relation_name(&mut self, id: Oid) {
        self.depend(Dependency::Relation(id));
        let Some(schema) = catalog::relation(id).map(|relation| relation.relnamespace) else { return };
        self.depend(Dependency::Resolution(Resolution::RelationName(id, None)));
        self.use_schema(schema, |earlier| Some(Resolution::RelationName(id, Some(earlier))));
    }

    /// `shadow` names what would hide the object if it appeared in an earlier schema of the path.
    pub(super) fn use_schema(&mut self, schema: Oid, shadow: impl Fn(Oid) -> Option<Resolution>) {
        self.depend(Dependency::Schema(schema));
        if schema == catalog::temporary_schema() {
            self.mark(Traits::TEMPORARY);
        }
        let path = catalog::search_path();
        let earlier = &path[..path.iter().position(|id| *id == schema).unwrap_or(0)];
        for resolution in
            earlier.iter().filter(|id| **id != sys::PG_CATALOG_NAMESPACE.into()).filter_map(|id| shadow(*id))
        {
            self.depend(Dependency::Resolution(resolution));
        }
    }

    /// Stored values are read back by their types' definitions, so those are all dependencies.
    pub fn use_type(&mut self, id: Oid, in_policy: bool) {
        if matches!(id, sys::REFCURSOROID | sys::REFCURSORARRAYOID) {
            self.mark(Traits::CONNECTION);
        }
        if catalog::is_built_in(id) {
            return self.mark(if names_objects(id) { Traits::VARIES | Traits::OWN_JSON } else { Traits::empty() });
        }
        if !self.depend(Dependency::Type(id)) {
            return;
        }
        let Some(data_type) = catalog::data_type(id) else { return };
        self.use_schema(data_type.typnamespace, |earlier| Some(Resolution::TypeName(id, earlier)));
        let mut parts = vec![data_type.typelem, data_type.typbasetype];
        // SAFETY: catalog lookups that give an invalid id for other kinds of type.
        parts.extend(unsafe { [sys::get_range_subtype(id), sys::get_multirange_range(id)] });
        if data_type.typrelid != Oid::INVALID {
            self.depend(Dependency::Relation(data_type.typrelid));
            let columns = (1..).map_while(|number| catalog::column(data_type.typrelid, number));
            parts.extend(columns.map(|column| column.atttypid));
        }
        parts.into_iter().for_each(|part| self.use_type(part, in_policy));
        self.depend(Dependency::Catalog(dependency::PG_CAST));
        if let Some(cast) = catalog::cast_function(id, sys::JSONOID) {
            self.call_unseen(cast, in_policy);
            if catalog::function(cast).is_none_or(|function| function.library().is_none()) {
                self.mark(Traits::OWN_JSON);
            }
        }
    }

    pub(super) fn check_domain(&mut self, id: Oid, in_policy: bool) {
        let Some(base) = catalog::data_type(id).map(|domain| domain.typbasetype).filter(|base| *base != Oid::INVALID)
        else {
            return;
        };
        if !self.followed.insert(dependency::hash((id, in_policy))) {
            return;
        }
        let mut checks = Vec::new();
        // SAFETY: the column holds a node tree, which is read into the current memory context.
        DOMAIN_CONSTRAINTS.of(id, |row| checks.extend(row.get(c"conbin").and_then(|tree| unsafe { Node::read(tree) })));
        checks.into_iter().for_each(|check| self.walk(check, in_policy));
        self.check_domain(base, in_policy);
    }
}
