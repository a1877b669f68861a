//! The catalog rows that a result depends on.
//!
//! A backend that runs DDL may never have loaded this library, so readers decide validity. Each
//! dependency has a stamp, a hash of the transactions that wrote its rows: any committed change
//! gives another stamp, in every backend alike, while VACUUM and ANALYZE update rows in place.

use std::ffi::CStr;
use std::hash::{BuildHasher, Hash, Hasher};
use std::rc::Rc;

use foldhash::quality::{FixedState, FoldHasher};
use serde::{Deserialize, Serialize};

use super::catalogs::{self, Use};
use super::tracked;
use crate::pg::catalog::{self, Cache, cache};
use crate::pg::table::{Condition, Row, SnapshotKind, Table};
use crate::pg::watch::{Topic, Watch};
use crate::pg::{Bounded, Local, Oid, process, snapshot, sys, xact};

/// A catalog whose rows belong to another object: its id, an index, and the column that leads it.
pub struct Parts(u32, u32, &'static CStr);

const RULES: Parts = Parts(2618, 2693, c"ev_class");
const POLICIES: Parts = Parts(3256, 3258, c"polrelid");
const TRIGGERS: Parts = Parts(2620, 2701, c"tgrelid");
pub const TABLE_CONSTRAINTS: Parts = Parts(2606, 2665, c"conrelid");
const INDEXES: Parts = Parts(2610, 2678, c"indrelid");
const CHILDREN: Parts = Parts(2611, 2187, c"inhparent");
const FOREIGN_OPTIONS: Parts = Parts(3118, 3119, c"ftrelid");
pub const DOMAIN_CONSTRAINTS: Parts = Parts(2606, 2666, c"contypid");

impl Parts {
    pub fn of(&self, owner: Oid, visit: impl FnMut(Row)) {
        let table = Table::read(self.0.into());
        table.scan(self.1.into(), &[Condition::oid_is(table.column(self.2), owner)], SnapshotKind::Catalog, visit);
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Dependency {
    Database,
    /// With every role that it is a member of.
    Role(Oid),
    Schema(Oid),
    /// With its columns, rules, policies, tracked columns and the list of its children.
    Relation(Oid),
    Function(Oid),
    Type(Oid),
    /// A primary key that lets a query leave columns out of `GROUP BY`.
    Constraint(Oid),
    /// Every row.
    Catalog(Oid),
    /// The rows that users have added to a catalog, temporary objects aside.
    Additions(Oid),
    /// All that are not temporary.
    Schemas,
    /// The library of this C function. Until it is loaded, its settings look like undeclared ones.
    Library(Oid),
    Resolution(Resolution),
}

/// What could make a name in the query's text mean another object.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Resolution {
    /// This relation's name in a schema earlier on the path, or in the temporary one for `None`.
    RelationName(Oid, Option<Oid>),
    TypeName(Oid, Option<Oid>),
    Overloads(Oid),
}

pub struct Stamp {
    /// Stamps add up to a fingerprint, in any order.
    pub value: u64,
    /// This transaction wrote one of the rows.
    pub is_uncommitted: bool,
    /// The transactions that wrote the rows, as far as a snapshot could miss them.
    pub recent_writers: Vec<sys::TransactionId>,
    /// `None` if nothing announces a change.
    pub watch: Option<Watch>,
}

static STAMPS: Local<Bounded<Dependency, Rc<Stamp>>> = Local::new(Bounded::new(2 << 20));

/// The same in every backend.
pub fn hash(value: impl Hash) -> u64 {
    FixedState::with_seed(0).hash_one(value)
}

/// Changes with any DDL in this database that is neither followed nor known to be harmless.
pub fn unfollowed_stamp() -> u32 {
    let stamps = catalogs::with_use(Use::Unfollowed).map(|id| Dependency::Additions(id).stamp().value);
    stamps.fold(0, u64::wrapping_add) as u32
}

impl Dependency {
    /// Takes no lock on the user's objects.
    pub fn stamp(self) -> Rc<Stamp> {
        if let Some(known) =
            STAMPS.borrow().get(&self).filter(|stamp| stamp.watch.as_ref().is_some_and(Watch::is_quiet))
        {
            return known.clone();
        }
        let hasher = const { FixedState::with_seed(0) }.build_hasher();
        let mut reader =
            Reader { hasher, is_uncommitted: false, recent_writers: Vec::new(), watch: Some(Watch::begin()) };
        self.hash(&mut reader.hasher);
        reader.read(self);
        let stamp = Rc::new(Stamp {
            value: reader.hasher.finish(),
            is_uncommitted: reader.is_uncommitted,
            recent_writers: reader.recent_writers,
            watch: reader.watch,
        });
        STAMPS.borrow().insert(self, stamp.clone(), size_of::<Stamp>());
        stamp
    }
}

/// Where DDL takes no lock that a query waits for, this reads through the system caches, as the
/// query will: a commit is visible to a scan a moment before it is announced.
struct Reader {
    hasher: FoldHasher<'static>,
    is_uncommitted: bool,
    recent_writers: Vec<sys::TransactionId>,
    watch: Option<Watch>,
}

impl Reader {
    fn listen(&mut self, topic: Topic) {
        if let Some(watch) = &mut self.watch {
            watch.add(topic);
        }
    }

    fn note_if_recent(&mut self, writer: sys::TransactionId) {
        if snapshot::is_recent(writer) && !self.recent_writers.contains(&writer) {
            self.is_uncommitted |= xact::is_current(writer);
            self.recent_writers.push(writer);
        }
    }

    fn note(&mut self, writer: sys::TransactionId) {
        self.note_if_recent(writer);
        self.hasher.write_u32(writer.into());
    }

    fn note_row<Form>(&mut self, cache: Cache, row: Option<catalog::Row<Form>>) -> Option<catalog::Row<Form>> {
        self.listen(Topic::Catalog(cache));
        row.inspect(|row| self.note(row.writer()))
    }

    fn read(&mut self, dependency: Dependency) {
        match dependency {
            Dependency::Database => drop(self.note_row(cache::DATABASEOID, catalog::database(process::database()))),
            Dependency::Schema(id) => drop(self.note_row(cache::NAMESPACEOID, catalog::schema(id))),
            Dependency::Function(id) => drop(self.note_row(cache::PROCOID, catalog::function(id))),
            Dependency::Constraint(id) => drop(self.note_row(cache::CONSTROID, catalog::constraint(id))),
            Dependency::Role(id) => self.read_role(id),
            Dependency::Relation(id) => self.read_relation(id),
            Dependency::Type(id) => self.read_type(id),
            Dependency::Catalog(id) => {
                self.read_catalog(id, |table, visit| table.scan_all(SnapshotKind::Catalog, visit))
            }
            Dependency::Additions(id) => self.read_catalog(id, |table, visit| {
                let is_temporary =
                    |row: Row| id == catalogs::PG_PROC && catalog::is_temporary_schema(row.oid(c"pronamespace"));
                table.scan_additions(|row| {
                    if !is_temporary(row) {
                        visit(row)
                    }
                });
            }),
            Dependency::Schemas => self.read_catalog(catalogs::PG_NAMESPACE, |table, visit| {
                table.scan_all(SnapshotKind::Catalog, |row| {
                    if !catalog::is_temporary_schema(row.oid(c"oid")) {
                        visit(row)
                    }
                });
            }),
            Dependency::Library(id) => {
                self.note_row(cache::PROCOID, catalog::function(id)).inspect(|function| function.load_library());
            }
            Dependency::Resolution(Resolution::RelationName(id, schema)) => {
                self.listen(Topic::Relation(id));
                if let Some(relation) = catalog::relation(id) {
                    self.read_name(
                        cache::RELNAMENSP,
                        &relation.relname,
                        schema.unwrap_or_else(catalog::temporary_schema),
                    );
                }
            }
            Dependency::Resolution(Resolution::TypeName(id, schema)) => {
                self.listen(Topic::Row(cache::TYPEOID, catalog::type_hash(id)));
                if let Some(data_type) = catalog::data_type(id) {
                    self.read_name(
                        cache::TYPENAMENSP,
                        &data_type.typname,
                        schema.unwrap_or_else(catalog::temporary_schema),
                    );
                }
            }
            Dependency::Resolution(Resolution::Overloads(id)) => {
                self.listen(Topic::Catalog(cache::PROCOID));
                if let Some(function) = catalog::function(id) {
                    // Moving an overload to another schema keeps its oid.
                    let overloads = catalog::overloads(function.name());
                    overloads.iter().map(hash).fold(0, u64::wrapping_add).hash(&mut self.hasher);
                }
            }
        }
    }

    fn read_role(&mut self, id: Oid) {
        self.listen(Topic::Catalog(cache::AUTHMEMROLEMEM));
        let mut roles = vec![id];
        let mut done = 0;
        while let Some(&role) = roles.get(done) {
            done += 1;
            self.note_row(cache::AUTHOID, catalog::role(role));
            for (writer, granted) in catalog::memberships(role) {
                self.note(writer);
                if !roles.contains(&granted) {
                    roles.push(granted);
                }
            }
        }
    }

    fn read_relation(&mut self, id: Oid) {
        self.listen(Topic::Relation(id));
        let Some(relation) = catalog::relation(id) else { return };
        self.note(relation.writer());
        // System columns have privileges too.
        (sys::FirstLowInvalidHeapAttributeNumber as i16 + 1..=relation.relnatts)
            .filter_map(|number| catalog::column(id, number))
            .for_each(|column| self.note(column.writer()));
        let parts = [
            (RULES, relation.relhasrules),
            (POLICIES, relation.relrowsecurity),
            (CHILDREN, relation.relhassubclass),
            (FOREIGN_OPTIONS, relation.relkind as u8 == sys::RELKIND_FOREIGN_TABLE),
        ];
        for (parts, _) in parts.iter().filter(|(_, may_exist)| *may_exist) {
            self.note_unordered(|note| parts.of(id, |row| note(row.writer())));
        }
        if relation.relhastriggers {
            self.read_tracking(id);
        }
        // Dropping a child that is no partition is announced for the child alone.
        if relation.relhassubclass && relation.relkind as u8 != sys::RELKIND_PARTITIONED_TABLE {
            catalog::children(id).into_iter().for_each(|child| self.listen(Topic::Relation(child)));
        }
    }

    /// Which rows a plan scans can also rest on the table's constraints and unique indexes.
    fn read_tracking(&mut self, id: Oid) {
        let mut writers = Vec::new();
        TRIGGERS.of(id, |row| writers.extend(tracked::is_tracking_function(row.oid(c"tgfoid")).then(|| row.writer())));
        if !writers.is_empty() {
            TABLE_CONSTRAINTS.of(id, |row| writers.push(row.writer()));
            INDEXES.of(id, |row| {
                writers.extend(row.get(c"indisunique").filter(|flag| flag.word().bool()).map(|_| row.writer()))
            });
            self.note_unordered(|note| writers.into_iter().for_each(note));
        }
    }

    fn read_type(&mut self, id: Oid) {
        self.listen(Topic::Row(cache::TYPEOID, catalog::type_hash(id)));
        let Some(data_type) = catalog::data_type(id) else { return };
        self.note(data_type.writer());
        match data_type.typtype as u8 {
            sys::TYPTYPE_ENUM => {
                self.listen(Topic::Catalog(cache::ENUMOID));
                catalog::enum_labels(id).into_iter().for_each(|(writer, _)| self.note(writer));
            }
            sys::TYPTYPE_DOMAIN => {
                self.listen(Topic::Catalog(cache::CONSTROID));
                self.note_unordered(|note| DOMAIN_CONSTRAINTS.of(id, |row| note(row.writer())));
            }
            _ => {}
        }
    }

    fn read_catalog(&mut self, id: Oid, scan: impl FnOnce(&Table, &mut dyn FnMut(Row))) {
        match catalogs::announcer(id) {
            Some(cache) => self.listen(Topic::Catalog(cache)),
            None => self.watch = None,
        }
        self.note_unordered(|note| scan(&Table::read(id), &mut |row| note(row.writer())));
    }

    /// For scans, whose order means nothing.
    fn note_unordered(&mut self, scan: impl FnOnce(&mut dyn FnMut(sys::TransactionId))) {
        let mut sum = 0u64;
        scan(&mut |writer| {
            self.note_if_recent(writer);
            sum = sum.wrapping_add(hash(u32::from(writer)));
        });
        self.hasher.write_u64(sum);
    }

    fn read_name(&mut self, cache: Cache, name: &sys::NameData, schema: Oid) {
        let (found, announcement) = catalog::find_by_name(cache, catalog::name(name), schema);
        self.listen(Topic::Row(cache, announcement));
        found.hash(&mut self.hasher);
    }
}
