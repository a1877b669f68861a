//! The functions that PostgreSQL calls to sort, group and join, and in an operator's place.

use super::catalogs;
use super::collector::Collector;
use crate::pg::table::Table;
use crate::pg::{Oid, catalog, sys};

/// Other index methods only speed up a search.
fn defines_order_or_equality(method: Oid) -> bool {
    matches!(method, sys::BTREE_AM_OID | sys::HASH_AM_OID)
}

impl Collector {
    pub(super) fn use_operator(&mut self, id: Oid) {
        if catalog::is_built_in(id) || !self.follow_here(("operator", id)) {
            return;
        }
        let Some(operator) = catalog::operator(id) else { return };
        self.use_schema(operator.oprnamespace, |_| None);
        for substitute in [id, operator.oprcom, operator.oprnegate].into_iter().filter_map(catalog::operator) {
            self.call_unless_known(substitute.oprcode);
        }
        catalog::families_of(id).into_iter().for_each(|(_, family)| self.use_operator_family(family));
    }

    pub(super) fn use_default_operator_classes(&mut self, type_id: Oid) {
        let classes = self.operator_classes.get_or_insert_with(added_default_classes);
        let applies = |(input, _): &&(Oid, Oid)| catalog::is_binary_coercible(type_id, *input);
        let families: Vec<Oid> = classes.iter().filter(applies).map(|(_, family)| *family).collect();
        families.into_iter().for_each(|family| self.use_operator_family(family));
    }

    pub(super) fn use_operator_family(&mut self, id: Oid) {
        if !self.follow_here(("family", id)) {
            return;
        }
        if catalog::family_methods(id).iter().all(|(_, method)| defines_order_or_equality(*method)) {
            let operators = catalog::family_operators(id).into_iter().filter_map(|(_, id)| catalog::operator(id));
            let functions = catalog::family_functions(id).into_iter().map(|(_, function)| function);
            operators.map(|operator| operator.oprcode).chain(functions).for_each(|id| self.call_support(id));
        }
    }
}

fn added_default_classes() -> Vec<(Oid, Oid)> {
    let mut ids = Vec::new();
    Table::read(catalogs::PG_OPCLASS).scan_additions(|row| ids.push(row.oid(c"oid")));
    let classes = ids.into_iter().filter_map(catalog::operator_class);
    classes
        .filter(|class| class.opcdefault && defines_order_or_equality(class.opcmethod))
        .map(|class| (class.opcintype, class.opcfamily))
        .collect()
}
