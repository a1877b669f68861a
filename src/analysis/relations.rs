//! What reading a relation makes a query depend on.

use super::catalogs;
use super::collector::Collector;
use super::dependency::{Dependency, Resolution};
use super::footprint::Relation;
use crate::pg::{Oid, catalog, error, sys};
use crate::validity::Traits;

/// The table access method whose writes are known to show in a transaction's statistics.
const HEAP: Oid = Oid::from_u32(2);

impl Collector {
    pub(super) fn read_relation(&mut self, root: Oid, with_children: bool) {
        // Which of a default partition's own partitions are pruned depends on its siblings.
        if catalog::relation(root).is_some_and(|table| table.relispartition && table.relhassubclass) {
            catalog::ancestors(root).into_iter().for_each(|id| _ = self.depend(Dependency::Relation(id)));
        }
        let mut pending = vec![root];
        while let Some(id) = pending.pop() {
            error::check_for_interrupts();
            if self.follow(("relation", id, with_children)) && self.read_one(id) && with_children {
                pending.extend(catalog::children(id));
            }
        }
    }

    /// Returns whether the relation may have children.
    fn read_one(&mut self, id: Oid) -> bool {
        self.depend(Dependency::Relation(id));
        let Some(relation) = catalog::relation(id) else { return false };
        if relation.relpersistence as u8 == sys::RELPERSISTENCE_TEMP {
            self.mark(Traits::TEMPORARY);
        }
        let is_tracked = match relation.relkind as u8 {
            sys::RELKIND_VIEW => {
                // A view reads its tables with its owner's rights.
                self.depend(Dependency::Role(relation.relowner));
                true
            }
            sys::RELKIND_RELATION if catalog::is_built_in(id) => {
                self.depend(Dependency::Catalog(id));
                self.mark(Traits::VARIES | Traits::CATALOG);
                // A policy that looks at a table's owner, say, must not lose its hits.
                if catalogs::is_updated_in_place(id) {
                    self.mark(Traits::UNTRACKED);
                }
                true
            }
            sys::RELKIND_RELATION | sys::RELKIND_MATVIEW => relation.relam == HEAP,
            sys::RELKIND_PARTITIONED_TABLE => true,
            sys::RELKIND_FOREIGN_TABLE => {
                self.mark(Traits::TRANSACTION_SNAPSHOT);
                for id in [catalogs::PG_FOREIGN_DATA_WRAPPER, catalogs::PG_FOREIGN_SERVER, catalogs::PG_USER_MAPPING] {
                    self.depend(Dependency::Catalog(id));
                }
                false
            }
            _ => false,
        };
        if !is_tracked {
            self.mark(Traits::UNTRACKED | Traits::UNTRACKED_TABLE);
            self.mark(if self.in_policy { Traits::UNTRACKED_POLICY } else { Traits::empty() });
        }
        let storage = catalog::storage(&relation).filter(|_| is_tracked).unwrap_or(0);
        self.add_relation(Relation { id, storage, is_for_policy: self.in_policy, is_in_function: self.in_function });
        relation.relhassubclass
    }

    pub(super) fn use_relation_name(&mut self, id: Oid) {
        self.depend(Dependency::Relation(id));
        let Some(schema) = catalog::relation(id).map(|relation| relation.relnamespace) else { return };
        self.depend(Dependency::Resolution(Resolution::RelationName(id, None)));
        self.use_schema(schema, |earlier| Some(Resolution::RelationName(id, Some(earlier))));
    }
}
