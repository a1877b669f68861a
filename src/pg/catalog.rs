//! Lookups in the system caches.

use std::ffi::CStr;
use std::marker::PhantomData;

pub use sys::SysCacheIdentifier as cache;

use super::{Datum, Oid, sys};

pub type Cache = cache::Type;

pub fn name(name: &sys::NameData) -> &CStr {
    // SAFETY: a name always ends in a zero byte.
    unsafe { CStr::from_ptr(name.data.as_ptr()) }
}

pub fn is_built_in(id: Oid) -> bool {
    id.to_u32() < sys::FirstNormalObjectId
}

/// A catalog row, which dereferences to its fixed part.
pub struct Row<Form> {
    cache: Cache,
    tuple: sys::HeapTuple,
    form: PhantomData<Form>,
}

macro_rules! lookups {
    ($($function:ident: $cache:ident => $form:ty;)*) => {$(
        pub fn $function(id: Oid) -> Option<Row<$form>> {
            Row::find(cache::$cache, id.into(), Datum::null())
        }
    )*};
}

lookups! {
    relation: RELOID => sys::FormData_pg_class;
    function: PROCOID => sys::FormData_pg_proc;
    data_type: TYPEOID => sys::FormData_pg_type;
    database: DATABASEOID => sys::FormData_pg_database;
    role: AUTHOID => sys::FormData_pg_authid;
    operator: OPEROID => sys::FormData_pg_operator;
    operator_class: CLAOID => sys::FormData_pg_opclass;
    schema: NAMESPACEOID => sys::FormData_pg_namespace;
    range: RANGETYPE => ();
    constraint: CONSTROID => ();
    language: LANGOID => ();
    aggregate: AGGFNOID => ();
}

/// Finds dropped columns too.
pub fn column(relation: Oid, number: i16) -> Option<Row<sys::FormData_pg_attribute>> {
    Row::find(cache::ATTNUM, relation.into(), number.into())
}

/// The number of a user's table's file, if it has one and is not temporary.
#[inline]
pub fn storage(table: &sys::FormData_pg_class) -> Option<u32> {
    let is_shared = !is_built_in(table.oid) && table.relpersistence as u8 != sys::RELPERSISTENCE_TEMP;
    Some(table.relfilenode.to_u32()).filter(|storage| is_shared && *storage != 0)
}

/// The relation and all that inherit from it.
pub fn family(root: Oid) -> Vec<Oid> {
    let (mut members, mut done) = (vec![root], 0);
    while let Some(&parent) = members.get(done) {
        members.extend(children(parent));
        done += 1;
    }
    members
}

/// The tables that a partition is part of.
pub fn ancestors(partition: Oid) -> Vec<Oid> {
    // SAFETY: the call gives a list of oids.
    unsafe { super::node::oids(super::ffi::get_partition_ancestors(partition)) }
}

pub fn is_domain_over_rows(id: Oid) -> bool {
    // SAFETY: a catalog lookup.
    let is_row_type = unsafe { sys::type_is_rowtype(id) };
    is_row_type && data_type(id).is_some_and(|row| row.typtype as u8 == sys::TYPTYPE_DOMAIN)
}

pub fn cast_function(source: Oid, target: Oid) -> Option<Oid> {
    const CASTFUNC_COLUMN: u32 = 4;
    Row::<()>::find(cache::CASTSOURCETARGET, source.into(), target.into())?.oid_in(CASTFUNC_COLUMN)
}

pub(super) fn language_handler(id: Oid) -> Option<Row<sys::FormData_pg_proc>> {
    const LANPLCALLFOID_COLUMN: u32 = 6;
    function(language(id)?.oid_in(LANPLCALLFOID_COLUMN)?)
}

/// The types that values of this type are made of.
pub fn component_types(id: Oid) -> Vec<Oid> {
    let Some(data_type) = data_type(id) else { return Vec::new() };
    // SAFETY: catalog lookups that give an invalid id for other kinds of type.
    let mut parts = unsafe { vec![sys::get_range_subtype(id), sys::get_multirange_range(id)] };
    parts.extend([data_type.typelem, data_type.typbasetype]);
    parts.extend((1..).map_while(|number| column(data_type.typrelid, number)).map(|column| column.atttypid));
    parts.retain(|part| *part != Oid::INVALID);
    parts
}

/// The operator class that orders a range type's bounds, and its canonical function.
pub fn range_support(id: Oid) -> Option<(Option<Oid>, Option<Oid>)> {
    const RNGSUBOPC_COLUMN: u32 = 5;
    const RNGCANONICAL_COLUMN: u32 = 6;
    range(id).map(|range| (range.oid_in(RNGSUBOPC_COLUMN), range.oid_in(RNGCANONICAL_COLUMN)))
}

/// Whether every value of `source` is, unchanged, a value of `target`.
pub fn is_binary_coercible(source: Oid, target: Oid) -> bool {
    // SAFETY: catalog lookups only.
    unsafe { sys::IsBinaryCoercible(source, target) }
}

pub fn is_pseudo_type(id: Oid) -> bool {
    data_type(id).is_some_and(|row| row.typtype as u8 == sys::TYPTYPE_PSEUDO)
}

/// Nothing can be created in it.
pub fn is_system_schema(id: Oid) -> bool {
    id == sys::PG_CATALOG_NAMESPACE.into()
}

pub fn is_temporary_schema(id: Oid) -> bool {
    // SAFETY: a catalog lookup.
    unsafe { sys::isAnyTempNamespace(id) }
}

impl<Form> Row<Form> {
    fn find(cache: Cache, first: Datum, second: Datum) -> Option<Self> {
        // SAFETY: the callers above pair each cache with its keys and its form.
        let tuple = unsafe { sys::SearchSysCache(cache as i32, first, second, Datum::null(), Datum::null()) };
        (!tuple.is_null()).then(|| Self { cache, tuple, form: PhantomData })
    }

    /// The transaction that wrote this version of the row. VACUUM and ANALYZE leave it alone.
    pub fn writer(&self) -> sys::TransactionId {
        // SAFETY: a pinned tuple.
        unsafe { super::tuple::writer(self.tuple) }
    }

    pub(super) fn get(&self, column: u32) -> Option<Datum> {
        let mut is_null = false;
        // SAFETY: a pinned tuple of this cache.
        let value = unsafe { sys::SysCacheGetAttr(self.cache as i32, self.tuple, column as i16, &mut is_null) };
        (!is_null).then_some(value)
    }

    /// `None` for an invalid id too.
    pub(super) fn oid_in(&self, column: u32) -> Option<Oid> {
        self.get(column).map(|id| Oid::from(id.value() as u32)).filter(|id| *id != Oid::INVALID)
    }

    pub(super) fn as_tuple(&self) -> sys::HeapTuple {
        self.tuple
    }
}

impl<Form> std::ops::Deref for Row<Form> {
    type Target = Form;

    fn deref(&self) -> &Form {
        // SAFETY: a pinned tuple that starts with `Form`.
        unsafe { &*sys::heap_tuple_get_struct(self.tuple) }
    }
}

impl<Form> Drop for Row<Form> {
    fn drop(&mut self) {
        // After an error the resource owner may have changed; the rollback releases the pin.
        if !std::thread::panicking() {
            // SAFETY: pinned by the lookup.
            unsafe { sys::ReleaseSysCache(self.tuple) }
        }
    }
}

/// The writer and one `oid` column of each row whose first key is `key`.
///
/// # Safety
/// `key` has the type of the cache's first key.
unsafe fn list(cache: Cache, key: Datum, column: u32) -> Vec<(sys::TransactionId, Oid)> {
    // SAFETY: the caller's promise; the members are read while the list is pinned.
    unsafe {
        let list = sys::SearchSysCacheList(cache as i32, 1, key, Datum::null(), Datum::null());
        let members = (*list).members.as_slice((*list).n_members as usize);
        let read = |member: &*mut sys::CatCTup| {
            let (tuple, mut is_null) = (&raw mut (**member).tuple, false);
            let id = sys::SysCacheGetAttr(cache as i32, tuple, column as i16, &mut is_null);
            (super::tuple::writer(tuple), Oid::from(id.value() as u32))
        };
        let rows = members.iter().map(read).collect();
        sys::ReleaseCatCacheList(list);
        rows
    }
}

macro_rules! lists {
    ($($(#[$doc:meta])* $function:ident: $cache:ident => $column:expr;)*) => {$(
        $(#[$doc])*
        pub fn $function(id: Oid) -> Vec<(sys::TransactionId, Oid)> {
            // SAFETY: the cache's first key is an oid.
            unsafe { list(cache::$cache, id.into(), $column) }
        }
    )*};
}

// Each gives the rows' writers too.
lists! {
    /// The roles that a role has been granted.
    memberships: AUTHMEMMEMROLE => super::compat::GRANTED_ROLE_COLUMN;
    enum_labels: ENUMTYPOIDNAME => 1;
    /// The operator families that an operator belongs to.
    families_of: AMOPOPID => sys::Anum_pg_amop_amopfamily;
    family_operators: AMOPSTRATEGY => sys::Anum_pg_amop_amopopr;
    family_functions: AMPROCNUM => sys::Anum_pg_amproc_amproc;
    family_methods: AMOPSTRATEGY => sys::Anum_pg_amop_amopmethod;
}

/// The functions of this name in all schemas, with their rows' writers.
pub fn overloads(name: &CStr) -> Vec<(sys::TransactionId, Oid)> {
    // SAFETY: the cache's first key is a name.
    unsafe { list(cache::PROCNAMEARGSNSP, name.as_ptr().into(), 1) }
}

/// The relation or type of this name in `schema`, and the hash under which a change is announced.
pub fn find_by_name(cache: Cache, name: &CStr, schema: Oid) -> (Oid, u32) {
    assert!(matches!(cache, cache::RELNAMENSP | cache::TYPENAMENSP));
    let (cache, name, schema, none) = (cache as i32, name.as_ptr().into(), schema.into(), Datum::null());
    // SAFETY: both caches are keyed by name and schema, and their first column is the oid.
    unsafe {
        (
            sys::GetSysCacheOid(cache, 1, name, schema, none, none),
            sys::GetSysCacheHashValue(cache, name, schema, none, none),
        )
    }
}

/// The hash under which a change to this type is announced.
pub fn type_hash(id: Oid) -> u32 {
    let none = Datum::null();
    // SAFETY: the cache is keyed by oid.
    unsafe { sys::GetSysCacheHashValue(cache::TYPEOID as i32, id.into(), none, none, none) }
}

/// The schemas that unqualified names are looked for in, without the temporary one.
pub fn search_path() -> Vec<Oid> {
    let mut path = vec![Oid::INVALID; fill_search_path(&mut [])];
    fill_search_path(&mut path);
    path
}

#[inline(always)]
pub fn search_path_is(earlier: &[Oid]) -> bool {
    let mut short = [Oid::INVALID; 8];
    let len = fill_search_path(&mut short);
    short.get(..len).map_or_else(|| search_path() == earlier, |path| path.iter().eq(earlier))
}

/// Changes whenever `search_path` is assigned, even the same text, until that is undone.
pub fn search_path_assignment() -> usize {
    // SAFETY: a backend has one thread.
    unsafe { sys::namespace_search_path.addr() }
}

/// Returns how many places the whole path needs.
#[inline(always)]
fn fill_search_path(places: &mut [Oid]) -> usize {
    // SAFETY: the call fills no more places than it is told of.
    unsafe { super::ffi::fetch_search_path_array(places.as_mut_ptr(), places.len() as i32) as usize }
}

/// Invalid until this connection has made a temporary object.
#[inline]
pub fn temporary_schema() -> Oid {
    let (mut schema, mut toast_schema) = (Oid::INVALID, Oid::INVALID);
    // SAFETY: copies two variables and cannot raise.
    unsafe { super::private::raw::GetTempNamespaceState(&mut schema, &mut toast_schema) };
    schema
}

/// The direct children of a partitioned or inherited table, as the planner would find them.
/// Never waits for a lock, since the planner may prune the table.
pub fn children(parent: Oid) -> Vec<Oid> {
    let is_partitioned = relation(parent).is_some_and(|row| row.relkind as u8 == sys::RELKIND_PARTITIONED_TABLE);
    let lock = sys::AccessShareLock as i32;
    // SAFETY: the partitions are copied while their parent is open.
    unsafe {
        if !is_partitioned || !sys::ConditionalLockRelationOid(parent, lock) {
            return super::node::oids(super::ffi::find_inheritance_children(parent, sys::NoLock as i32));
        }
        let mut ids = Vec::new();
        if let Some(table) = sys::try_relation_open(parent, sys::NoLock as i32).as_mut() {
            let partitions = &*sys::RelationGetPartitionDesc(table, false);
            ids.extend((0..partitions.nparts as usize).map(|i| *partitions.oids.add(i)));
            sys::relation_close(table, sys::NoLock as i32);
        }
        sys::UnlockRelationOid(parent, lock);
        ids
    }
}

pub fn extension_schema(name: &CStr) -> Option<Oid> {
    use super::table::{Condition, SnapshotKind, Table};
    // SAFETY: a valid C string; a missing extension gives an invalid id.
    let id = unsafe { sys::get_extension_oid(name.as_ptr(), true) };
    let mut schema = None;
    Table::read(sys::ExtensionRelationId).scan(
        Oid::INVALID,
        &[Condition::oid_is(1, id)],
        SnapshotKind::Catalog,
        |row| {
            schema = Some(row.oid(c"extnamespace"));
        },
    );
    schema
}

/// The databases that take connections, templates aside. Works with no database connected.
pub fn open_databases() -> Vec<Oid> {
    use super::table::{SnapshotKind, Table};
    let mut ids = Vec::new();
    Table::read(sys::DatabaseRelationId).scan_all(SnapshotKind::Catalog, |row| {
        // SAFETY: a row of pg_database.
        let database = unsafe { row.form::<sys::FormData_pg_database>() };
        let is_half_dropped = database.datconnlimit < -1;
        ids.extend((database.datallowconn && !database.datistemplate && !is_half_dropped).then_some(database.oid));
    });
    ids
}

/// This library's function of this name, and not one that a user has put beside it.
pub fn find_function(name: &CStr, schema: Oid) -> Option<Oid> {
    overloads(name)
        .into_iter()
        .map(|(_, id)| id)
        .find(|id| function(*id).is_some_and(|row| row.pronamespace == schema && row.is_ours()))
}

pub fn has_privileges_of(role: Oid) -> bool {
    // SAFETY: catalog lookups only.
    unsafe { sys::has_privs_of_role(sys::GetUserId(), role) }
}
