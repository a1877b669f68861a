//! Visiting every node of a query's tree.

use std::ffi::CStr;

use super::builtins::{self, CHANGES_SETTINGS, CHANGES_STATE, MODIFIES_DATA, NOTIFIES};
use super::collector::Collector;
use super::dependency::{self, Dependency};
use super::footprint::Traits;
use crate::pg::node::Node;
use crate::pg::{Oid, catalog, compat, sys};

impl Collector {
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
        match has_type.then(|| node.expression_type()) {
            // Every text search has such a name, which must not make it count as varying.
            Some(sys::REGCONFIGOID) => _ = self.depend(Dependency::Catalog(dependency::PG_TS_CONFIG)),
            Some(sys::REGDICTIONARYOID) => _ = self.depend(Dependency::Catalog(dependency::PG_TS_DICT)),
            Some(type_id) => self.use_type(type_id, in_policy),
            None => {}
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
}
