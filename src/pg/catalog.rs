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
    schema: NAMESPACEOID => ();
    aggregate: AGGFNOID => ();
}

/// Finds dropped columns too.
pub fn column(relation: Oid, number: i16) -> Option<Row<sys::FormData_pg_attribute>> {
    Row::find(cache::ATTNUM, relation.into(), number.into())
}

pub fn is_domain_over_rows(id: Oid) -> bool {
    // SAFETY: a catalog lookup.
    let is_row_type = unsafe { sys::type_is_rowtype(id) };
    is_row_type && data_type(id).is_some_and(|row| row.typtype as u8 == sys::TYPTYPE_DOMAIN)
}

pub fn cast_function(source: Oid, target: Oid) -> Option<Oid> {
    const CASTFUNC_COLUMN: u32 = 4;
    let function = Row::<()>::find(cache::CASTSOURCETARGET, source.into(), target.into())?.get(CASTFUNC_COLUMN)?;
    Some(Oid::from(function.value() as u32)).filter(|id| *id != Oid::INVALID)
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

    pub fn get(&self, column: u32) -> Option<Datum> {
        let mut is_null = false;
        // SAFETY: a pinned tuple of this cache.
        let value = unsafe { sys::SysCacheGetAttr(self.cache as i32, self.tuple, column as i16, &mut is_null) };
        (!is_null).then_some(value)
    }

    pub fn as_tuple(&self) -> sys::HeapTuple {
        self.tuple
    }
}

impl Row<sys::FormData_pg_proc> {
    /// The file that holds a C function.
    pub fn library(&self) -> Option<&[u8]> {
        // SAFETY: the column is text.
        self.get(sys::Anum_pg_proc_probin).map(|path| unsafe { super::datum::contents(path) })
    }

    pub fn is_ours(&self) -> bool {
        self.library().is_some_and(|path| path.ends_with(super::process::LIBRARY.to_bytes()))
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
pub unsafe fn list(cache: Cache, key: Datum, column: i16) -> Vec<(sys::TransactionId, Oid)> {
    // SAFETY: the caller's promise; the members are read while the list is pinned.
    unsafe {
        let list = sys::SearchSysCacheList(cache as i32, 1, key, Datum::null(), Datum::null());
        let members = (*list).members.as_slice((*list).n_members as usize);
        let read = |member: &*mut sys::CatCTup| {
            let (tuple, mut is_null) = (&raw mut (**member).tuple, false);
            let id = sys::SysCacheGetAttr(cache as i32, tuple, column, &mut is_null);
            (super::tuple::writer(tuple), Oid::from(id.value() as u32))
        };
        let rows = members.iter().map(read).collect();
        sys::ReleaseCatCacheList(list);
        rows
    }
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

/// Returns how many places the whole path needs.
#[inline(always)]
fn fill_search_path(places: &mut [Oid]) -> usize {
    // SAFETY: the call fills no more places than it is told of.
    unsafe { super::ffi::fetch_search_path_array(places.as_mut_ptr(), places.len() as i32) as usize }
}

/// Invalid until this connection has made a temporary object.
#[inline]
pub fn temporary_schema() -> Oid {
    unsafe extern "C-unwind" {
        fn GetTempNamespaceState(schema: *mut Oid, toast_schema: *mut Oid);
    }
    let (mut schema, mut toast_schema) = (Oid::INVALID, Oid::INVALID);
    // SAFETY: copies two variables and cannot raise.
    unsafe { GetTempNamespaceState(&mut schema, &mut toast_schema) };
    schema
}

/// The direct children of a partitioned or inherited table, as the planner would find them.
pub fn children(parent: Oid) -> Vec<Oid> {
    let partitioned = relation(parent).is_some_and(|row| row.relkind as u8 == sys::RELKIND_PARTITIONED_TABLE);
    // SAFETY: the partitions are copied while their parent is open.
    unsafe {
        if !partitioned {
            return super::node::oids(super::ffi::find_inheritance_children(parent, sys::NoLock as i32));
        }
        let table = sys::try_relation_open(parent, sys::AccessShareLock as i32);
        if table.is_null() {
            return Vec::new();
        }
        let partitions = &*sys::RelationGetPartitionDesc(table, false);
        let ids = (0..partitions.nparts as usize).map(|i| *partitions.oids.add(i)).collect();
        sys::relation_close(table, sys::AccessShareLock as i32);
        ids
    }
}

pub fn extension_schema(name: &CStr) -> Option<Oid> {
    use super::table::{Condition, Sight, Table};
    // SAFETY: a valid C string; a missing extension gives an invalid id.
    let id = unsafe { sys::get_extension_oid(name.as_ptr(), true) };
    let mut schema = None;
    Table::read(sys::ExtensionRelationId).scan(Oid::INVALID, &[Condition::oid_is(1, id)], Sight::Catalog, |row| {
        schema = row.get(c"extnamespace").map(|schema| Oid::from(schema.value() as u32));
    });
    schema
}

/// The databases that take connections, templates aside. Works with no database connected.
pub fn open_databases() -> Vec<Oid> {
    use super::table::{Sight, Table};
    let mut ids = Vec::new();
    Table::read(sys::DatabaseRelationId).scan_all(Sight::Catalog, |row| {
        // SAFETY: a row of pg_database.
        let database = unsafe { row.form::<sys::FormData_pg_database>() };
        let is_half_dropped = database.datconnlimit < -1;
        ids.extend((database.datallowconn && !database.datistemplate && !is_half_dropped).then_some(database.oid));
    });
    ids
}

/// This library's function of this name, and not one that a user has put beside it.
pub fn find_function(name: &CStr, schema: Oid) -> Option<Oid> {
    // SAFETY: the cache's first key is a name.
    let namesakes = unsafe { list(cache::PROCNAMEARGSNSP, name.as_ptr().into(), 1) };
    namesakes
        .into_iter()
        .map(|(_, id)| id)
        .find(|id| function(*id).is_some_and(|row| row.pronamespace == schema && row.is_ours()))
}

pub fn has_privileges_of(role: Oid) -> bool {
    // SAFETY: catalog lookups only.
    unsafe { sys::has_privs_of_role(sys::GetUserId(), role) }
}
