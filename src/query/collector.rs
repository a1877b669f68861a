//! Finds the [`Footprint`] of rewritten, unplanned queries. The planner would fold some of it away.
//!
//! Each object is stamped before it is read, so a change made meanwhile leaves an old stamp, which
//! matches nothing, and never a new stamp on an old result.

use std::collections::{BTreeSet, HashSet};
use std::ffi::{CStr, CString};

use foldhash::fast::RandomState;

use super::builtins::{self, CHANGES_SETTINGS, CHANGES_STATE, MODIFIES_DATA, NOTIFIES};
use super::dependency::{self, DOMAIN_CONSTRAINTS, Dependency, Resolution};
use super::footprint::{Footprint, Traits};
use crate::fault::Fault;
use crate::pg::node::Node;
use crate::pg::watch::Watch;
use crate::pg::{Oid, catalog, compat, datum, sys};

/// The table access method whose writes are known to show in a transaction's statistics.
const HEAP: Oid = Oid::from_u32(2);

/// Whether values of this built-in type, or its elements, print as the names of objects.
fn names_objects(type_id: Oid) -> bool {
    use sys::*;
    const TYPES: [Oid; 9] = [
        REGCLASSOID,
        REGPROCOID,
        REGPROCEDUREOID,
        REGNAMESPACEOID,
        REGROLEOID,
        REGOPEROID,
        REGOPERATOROID,
        REGCOLLATIONOID,
        REGTYPEOID,
    ];
    TYPES.contains(&type_id) || catalog::data_type(type_id).is_some_and(|array| TYPES.contains(&array.typelem))
}

/// The stamps of a footprint's dependencies, added up.
#[derive(Clone)]
pub struct Seal {
    /// Of the objects used.
    pub objects: u64,
    /// Of what could give their names another meaning.
    pub resolution: u64,
    pub is_uncommitted: bool,
    pub watch: Watch,
    /// Whether the watch covers every dependency.
    pub is_watched: bool,
}

impl Seal {
    fn new() -> Self {
        Self { objects: 0, resolution: 0, is_uncommitted: false, watch: Watch::begin(), is_watched: true }
    }

    /// As the catalogs stand now.
    pub fn of(footprint: &Footprint) -> Self {
        let mut seal = Self::new();
        footprint.dependencies.iter().for_each(|dependency| seal.add(*dependency));
        seal
    }

    fn add(&mut self, dependency: Dependency) {
        let stamp = dependency.stamp();
        let sum =
            if matches!(dependency, Dependency::Resolution(_)) { &mut self.resolution } else { &mut self.objects };
        *sum = sum.wrapping_add(stamp.value);
        self.is_uncommitted |= stamp.is_uncommitted;
        match &stamp.watch {
            Some(watch) => self.watch.include(watch),
            None => self.is_watched = false,
        }
    }

    pub fn whole(&self) -> u64 {
        self.objects.wrapping_add(self.resolution)
    }
}

/// When a collector sees its queries.
#[derive(Clone, Copy, PartialEq)]
pub enum Moment {
    BeforeRunning,
    /// Inside an opaque function, where what the rollback undoes is allowed.
    WhileRunning,
}

pub struct Collector {
    moment: Moment,
    footprint: Footprint,
    seal: Seal,
    settings: BTreeSet<CString>,
    dependencies: HashSet<Dependency, RandomState>,
    /// Each with whether a policy reads it, and whether with its children.
    relations: HashSet<(Oid, bool, bool), RandomState>,
    /// Hashes of the function calls and domains that have been followed.
    pub(super) followed: HashSet<u64, RandomState>,
    refusal: Option<Fault>,
}

impl Collector {
    pub fn new(moment: Moment) -> Self {
        let mut this = Self {
            moment,
            footprint: Footprint::default(),
            seal: Seal::new(),
            settings: BTreeSet::new(),
            dependencies: HashSet::default(),
            relations: HashSet::default(),
            followed: HashSet::default(),
            refusal: None,
        };
        for catalog in [dependency::PG_OPERATOR, dependency::PG_CAST] {
            this.depend(Dependency::Resolution(Resolution::Catalog(catalog)));
        }
        this
    }

    /// Why the query must not run, if it must not.
    pub fn refusal(&self) -> Option<Fault> {
        self.refusal.clone()
    }

    pub fn finish(mut self) -> (Footprint, Seal) {
        let sorted = |keep: fn(bool) -> bool| {
            let ids = self.relations.iter().filter(|(_, in_policy, _)| keep(*in_policy)).map(|(id, ..)| id.to_u32());
            ids.collect::<BTreeSet<_>>().into_iter().map(Oid::from).collect()
        };
        self.footprint.relations = sorted(|_| true);
        self.footprint.policy_relations = sorted(|in_policy| in_policy);
        self.footprint.settings = self.settings.into_iter().collect();
        (self.footprint, self.seal)
    }

    /// Adds what a nested cached call uses.
    pub fn absorb(&mut self, other: &Footprint) {
        self.mark(other.traits);
        self.settings.extend(other.settings.iter().cloned());
        self.relations.extend(other.relations.iter().map(|id| (*id, false, false)));
        self.relations.extend(other.policy_relations.iter().map(|id| (*id, true, false)));
        for dependency in &other.dependencies {
            self.depend(*dependency);
        }
    }

    /// True the first time.
    pub fn depend(&mut self, dependency: Dependency) -> bool {
        let is_new = self.dependencies.insert(dependency);
        if is_new {
            self.footprint.dependencies.push(dependency);
            self.seal.add(dependency);
        }
        is_new
    }

    pub fn mark(&mut self, traits: Traits) {
        self.footprint.traits |= traits;
    }

    pub(super) fn read_setting(&mut self, name: &[u8]) {
        self.settings.insert(datum::c_string(&name.to_ascii_lowercase()));
    }

    pub(super) fn refuse(&mut self, does: &'static str, how: &[u8]) {
        self.refusal.get_or_insert(Fault::SideEffect { does, how: how.into() });
    }

    pub(super) fn refuse_unless_undone(&mut self, does: &'static str, how: &[u8]) {
        if self.moment == Moment::BeforeRunning {
            self.refuse(does, how);
        }
    }

    /// `in_policy` says that the tree is part of a row-security policy.
    pub fn walk(&mut self, root: Node, in_policy: bool) {
        let mut pending = vec![(root, in_policy)];
        while let Some((node, in_policy)) = pending.pop() {
            if let Some(query) = node.get::<sys::Query>() {
                if let Some(utility) = node.field(query.utilityStmt) {
                    pending.extend(self.visit_utility(utility).map(|inner| (inner, in_policy)));
                    continue;
                }
                self.visit_query(query);
            } else if let Some(entry) = node.get::<sys::RangeTblEntry>() {
                if entry.relid != Oid::INVALID && entry.rtekind != sys::RTEKind::RTE_NAMEDTUPLESTORE {
                    self.read_relation(entry.relid, entry.inh, in_policy);
                    self.use_relation_name(entry.relid);
                }
                pending.extend(node.field(entry.securityQuals).filter(|_| !in_policy).map(|policies| (policies, true)));
            } else {
                self.visit_expression(node, in_policy);
            }
            pending.extend(node.children().into_iter().map(|child| (child, in_policy)));
        }
    }

    fn visit_query(&mut self, query: &sys::Query) {
        match query.commandType {
            sys::CmdType::CMD_INSERT => self.refuse(MODIFIES_DATA, b"an INSERT"),
            sys::CmdType::CMD_UPDATE => self.refuse(MODIFIES_DATA, b"an UPDATE"),
            sys::CmdType::CMD_DELETE => self.refuse(MODIFIES_DATA, b"a DELETE"),
            sys::CmdType::CMD_MERGE => self.refuse(MODIFIES_DATA, b"a MERGE"),
            _ if !query.rowMarks.is_null() => self.refuse("locks rows", b"FOR UPDATE or FOR SHARE"),
            _ => {}
        }
        if query.hasRowSecurity {
            self.mark(Traits::ROW_SECURITY);
        }
    }

    /// A statement in a function. Returns what it contains that must be walked.
    fn visit_utility<'tree>(&mut self, statement: Node<'tree>) -> Option<Node<'tree>> {
        use sys::NodeTag::*;
        if let Some(call) = statement.get::<sys::CallStmt>() {
            return statement.field(call.funcexpr);
        }
        if let Some(show) = statement.get::<sys::VariableShowStmt>() {
            // SAFETY: the statement has a name.
            match unsafe { CStr::from_ptr(show.name) }.to_bytes() {
                b"all" => self.mark(Traits::ANY_CUSTOM_SETTING | Traits::ANY_BUILT_IN_SETTING),
                name => self.read_setting(name),
            }
            return None;
        }
        match statement.tag() {
            T_VariableSetStmt => self.refuse_unless_undone(CHANGES_SETTINGS, b"SET"),
            T_NotifyStmt => self.refuse_unless_undone(NOTIFIES, b"NOTIFY"),
            T_LockStmt | T_ListenStmt | T_UnlistenStmt => self.refuse_unless_undone(CHANGES_STATE, b"LOCK or LISTEN"),
            T_DoStmt => self.mark(Traits::OPAQUE),
            T_ExecuteStmt | T_FetchStmt | T_ClosePortalStmt | T_DeclareCursorStmt | T_ExplainStmt => {
                self.mark(Traits::CONNECTION | Traits::OPAQUE);
            }
            _ => self.refuse(CHANGES_STATE, b"a utility command"),
        }
        None
    }

    fn visit_expression(&mut self, node: Node, in_policy: bool) {
        use sys::NodeTag::*;
        for function in node.functions() {
            self.call(function, node, in_policy);
        }
        let has_type = matches!(
            node.tag(),
            T_Var
                | T_Const
                | T_Param
                | T_Aggref
                | T_WindowFunc
                | T_FuncExpr
                | T_OpExpr
                | T_FieldSelect
                | T_RelabelType
                | T_CoerceViaIO
                | T_ArrayCoerceExpr
                | T_ConvertRowtypeExpr
                | T_ArrayExpr
                | T_RowExpr
                | T_CoerceToDomain
        );
        if has_type {
            self.use_type(node.expression_type(), in_policy);
        }
        if matches!(node.tag(), T_TableSampleClause | T_TableFunc) || compat::is_sql_json(node.tag()) {
            self.mark(Traits::VARIES);
        } else if node.tag() == T_CurrentOfExpr {
            self.mark(Traits::CONNECTION);
        } else if let Some(column) = node.get::<sys::Var>() {
            // A system column can change with no write, as `xmax` does when a row is locked.
            if column.varattno < 0 && i32::from(column.varattno) != sys::TableOidAttributeNumber {
                self.mark(Traits::VARIES);
            }
        } else if let Some(constant) = node.get::<sys::Const>().filter(|constant| !constant.constisnull) {
            match constant.consttype {
                sys::REGCLASSOID => self.use_relation_name(Oid::from(constant.constvalue.value() as u32)),
                // Without a zone it takes today's offset.
                sys::TIMETZOID => self.mark(Traits::VARIES),
                _ => {}
            }
        } else if let Some(value) = node.get::<sys::SQLValueFunction>() {
            use sys::SQLValueFunctionOp::*;
            match value.op {
                SVFOP_SESSION_USER => self.read_setting(builtins::SESSION_USER.to_bytes()),
                SVFOP_CURRENT_ROLE | SVFOP_CURRENT_USER | SVFOP_USER | SVFOP_CURRENT_CATALOG => {}
                SVFOP_CURRENT_SCHEMA => self.read_setting(b"search_path"),
                _ => self.mark(Traits::VARIES | Traits::TRANSACTION_TIME),
            }
        } else if let Some(cast) = node.get::<sys::CoerceToDomain>() {
            self.check_domain(cast.resulttype, in_policy);
        } else if node.get::<sys::CollateExpr>().is_some_and(|collate| !catalog::is_built_in(collate.collOid)) {
            self.depend(Dependency::Catalog(dependency::PG_COLLATION));
        }
    }

    fn read_relation(&mut self, id: Oid, with_children: bool, in_policy: bool) {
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

    fn use_relation_name(&mut self, id: Oid) {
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

    fn check_domain(&mut self, id: Oid, in_policy: bool) {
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
