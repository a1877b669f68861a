//! Direct access to catalogs and to the extension's own tables: no planner, no privilege checks.

use std::ffi::CStr;
use std::ptr;

use super::memory::Arena;
use super::node::Node;
use super::tuple::Descriptor;
use super::value::{Field, Value};
use super::{Datum, Oid, sys};

/// Which rows a scan sees.
#[derive(Clone, Copy)]
pub enum SnapshotKind {
    /// As the system caches do.
    Catalog,
    /// All that is committed or our own by now, at any isolation level, with no predicate locks.
    Latest,
    /// As the running statement does.
    Active,
    /// Every version of every row.
    Any,
}

/// A condition on the first column of an index.
pub struct Condition {
    column: i16,
    strategy: u32,
    function: u32,
    value: Datum,
}

impl Condition {
    pub fn oid_is(column: i16, value: Oid) -> Self {
        Self { column, strategy: sys::BTEqualStrategyNumber, function: sys::F_OIDEQ, value: value.into() }
    }

    fn is_not_built_in(column: i16) -> Self {
        let value = Oid::from(sys::FirstNormalObjectId).into();
        Self { column, strategy: sys::BTGreaterEqualStrategyNumber, function: sys::F_OIDGE, value }
    }

    /// For a `bigint` column.
    pub fn within(column: i16, range: std::ops::Range<u64>) -> [Self; 2] {
        [
            Self {
                column,
                strategy: sys::BTGreaterEqualStrategyNumber,
                function: sys::F_INT8GE,
                value: range.start.into(),
            },
            Self { column, strategy: sys::BTLessStrategyNumber, function: sys::F_INT8LT, value: range.end.into() },
        ]
    }
}

/// An open table. After an error, the rollback closes it.
pub struct Table {
    relation: sys::Relation,
    release: i32,
}

/// A row of a scan.
#[derive(Clone, Copy)]
pub struct Row<'scan> {
    table: &'scan Table,
    tuple: sys::HeapTuple,
}

impl Table {
    pub fn read(id: Oid) -> Self {
        let lock = sys::AccessShareLock as i32;
        // SAFETY: raises if there is no such table.
        Self { relation: unsafe { sys::table_open(id, lock) }, release: lock }
    }

    /// `None` if the table is gone, or reading it would mean waiting for a lock.
    pub fn try_read(id: Oid) -> Option<Self> {
        let lock = sys::AccessShareLock as i32;
        // SAFETY: a valid lock mode, which is released again with the table or without it.
        unsafe {
            sys::ConditionalLockRelationOid(id, lock).then_some(())?;
            let relation = sys::try_table_open(id, sys::NoLock as i32);
            if relation.is_null() {
                sys::UnlockRelationOid(id, lock);
            }
            (!relation.is_null()).then(|| Self { relation, release: lock })
        }
    }

    pub fn page_count(&self) -> u32 {
        // SAFETY: an open table.
        unsafe { sys::RelationGetNumberOfBlocksInFork(self.relation, sys::ForkNumber::MAIN_FORKNUM) }
    }

    pub fn write(id: Oid) -> Self {
        // SAFETY: raises if there is no such table.
        Self { relation: unsafe { sys::table_open(id, sys::RowExclusiveLock as i32) }, release: sys::NoLock as i32 }
    }

    /// For writers that take turns, and so never delete the same row. Readers are not held up.
    pub fn write_alone(id: Oid) -> Self {
        // SAFETY: a valid lock mode.
        unsafe { sys::LockRelationOid(id, sys::ShareUpdateExclusiveLock as i32) };
        Self::write(id)
    }

    pub fn column(&self, name: &CStr) -> i16 {
        // SAFETY: an open relation and a valid C string.
        unsafe { sys::get_attnum((*self.relation).rd_id, name.as_ptr()) }
    }

    fn descriptor(&self) -> Descriptor<'_> {
        // SAFETY: the descriptor lives while the relation is open.
        unsafe { Descriptor::borrowed((*self.relation).rd_att) }
    }

    /// Visits the rows that meet `conditions`, in the order of `index` if that is valid.
    pub fn scan(&self, index: Oid, conditions: &[Condition], kind: SnapshotKind, mut visit: impl FnMut(Row)) {
        let mut keys = vec![sys::ScanKeyData::default(); conditions.len()];
        // SAFETY: the keys outlive the scan, and each tuple is used before the next is fetched.
        unsafe {
            for (key, condition) in keys.iter_mut().zip(conditions) {
                sys::ScanKeyInit(
                    key,
                    condition.column,
                    condition.strategy as u16,
                    condition.function.into(),
                    condition.value,
                );
            }
            let snapshot = match kind {
                SnapshotKind::Catalog => ptr::null_mut(),
                SnapshotKind::Latest => &raw mut sys::SnapshotSelfData,
                SnapshotKind::Active => sys::GetActiveSnapshot(),
                SnapshotKind::Any => &raw mut sys::SnapshotAnyData,
            };
            let use_index = index != Oid::INVALID;
            let scan = sys::systable_beginscan(
                self.relation,
                index,
                use_index,
                snapshot,
                keys.len() as i32,
                keys.as_mut_ptr(),
            );
            while let Some(tuple) = sys::systable_getnext(scan).as_mut() {
                visit(Row { table: self, tuple });
            }
            sys::systable_endscan(scan);
        }
    }

    pub fn scan_all(&self, kind: SnapshotKind, visit: impl FnMut(Row)) {
        self.scan(Oid::INVALID, &[], kind, visit);
    }

    /// Visits a catalog's rows, without those that `initdb` made if the rows have oids.
    pub fn scan_additions(&self, visit: impl FnMut(Row)) {
        // SAFETY: an open relation; the lookups are made only for a catalog that they know.
        unsafe {
            let id = (*self.relation).rd_id;
            if !sys::is_objectclass_supported(id) {
                return self.scan_all(SnapshotKind::Catalog, visit);
            }
            let condition = Condition::is_not_built_in(sys::get_object_attnum_oid(id));
            self.scan(sys::get_object_oid_index(id), &[condition], SnapshotKind::Catalog, visit);
        }
    }

    /// Takes no values for dropped columns, fires no triggers and checks no constraints.
    pub fn insert<'v>(&self, row: impl IntoIterator<Item = Value<'v>>) {
        let descriptor = self.descriptor();
        let row = &descriptor.row_of(row);
        // SAFETY: the arrays match the descriptor, and our tables have plain indexes only.
        descriptor.with_arrays(row, |values, nulls| unsafe {
            sys::CatalogTupleInsert(self.relation, sys::heap_form_tuple(descriptor.as_ptr(), values, nulls));
        });
    }
}

impl Drop for Table {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            // SAFETY: opened with this lock, or one that is kept.
            unsafe { sys::table_close(self.relation, self.release) }
        }
    }
}

impl<'scan> Row<'scan> {
    /// The transaction that wrote this version of the row.
    pub fn writer(self) -> sys::TransactionId {
        // SAFETY: the scan's current tuple.
        unsafe { super::tuple::writer(self.tuple) }
    }

    /// # Safety
    /// `Form` is the fixed part of this catalog's rows.
    pub unsafe fn form<Form>(&self) -> &Form {
        // SAFETY: the caller's promise.
        unsafe { &*sys::heap_tuple_get_struct(self.tuple) }
    }

    /// `None` for a null, or if there is no such column.
    pub fn get(self, column: &CStr) -> Option<Field<'scan>> {
        let number = self.table.column(column);
        let (descriptor, mut is_null) = (self.table.descriptor(), false);
        let attribute = descriptor.attributes().nth(usize::try_from(number - 1).ok()?)?;
        // SAFETY: the scan's current tuple, and one of its columns.
        unsafe {
            let value = sys::heap_getattr(self.tuple, number.into(), descriptor.as_ptr(), &mut is_null);
            (!is_null).then(|| Field::new(value, attribute.atttypid))
        }
    }

    /// The value of a column of type `oid`.
    pub fn oid(self, column: &CStr) -> Oid {
        self.get(column).map_or(Oid::INVALID, |id| id.word().oid())
    }

    /// The expression in a column of type `pg_node_tree`.
    pub fn tree<'tree>(self, arena: &'tree Arena, column: &CStr) -> Option<Node<'tree>> {
        let stored = self.get(column).filter(|stored| stored.type_id == sys::PG_NODE_TREEOID)?;
        // SAFETY: the type was checked.
        unsafe { Node::read(arena, stored.datum) }
    }

    /// Raises if another transaction deletes the row at the same time.
    pub fn delete(self) {
        // SAFETY: the scan's current tuple.
        unsafe { sys::simple_heap_delete(self.table.relation, &raw mut (*self.tuple).t_self) }
    }
}
