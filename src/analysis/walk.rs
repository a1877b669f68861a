//! Visiting every node of a query's tree.

use super::builtins::{self, CHANGES_SETTINGS, CHANGES_STATE, LOCKS_ROWS, MODIFIES_DATA, NOTIFIES};
use super::catalogs;
use super::collector::Collector;
use super::dependency::Dependency;
use super::types::Origin;
use crate::fault::Fault;
use crate::pg::function::Function;
use crate::pg::node::{self, Node, Typed};
use crate::pg::{Oid, catalog, compat, error, sys};
use crate::validity::Traits;

/// What running a utility statement does besides giving rows, and whether a rollback undoes that.
pub(super) fn utility_side_effect(statement: Node) -> Option<(Fault, bool)> {
    use sys::NodeTag::*;
    let (does, how, is_undoable): (_, &[u8], _) = match statement.tag() {
        T_CallStmt | T_DoStmt | T_VariableShowStmt => return None,
        T_ExecuteStmt | T_FetchStmt | T_ClosePortalStmt | T_DeclareCursorStmt | T_ExplainStmt => return None,
        T_VariableSetStmt => (CHANGES_SETTINGS, b"SET", true),
        T_NotifyStmt => (NOTIFIES, b"NOTIFY", true),
        T_LockStmt | T_ListenStmt | T_UnlistenStmt => (CHANGES_STATE, b"LOCK or LISTEN", true),
        _ => (CHANGES_STATE, b"a utility command", false),
    };
    Some((Fault::SideEffect { does, how: how.into() }, is_undoable))
}

impl Collector {
    pub fn walk(&mut self, root: Node) {
        error::check_stack_depth();
        let (mut pending, mut policies) = (vec![root], Vec::new());
        while let Some(node) = pending.pop() {
            if let Some(query) = node.get::<sys::Query>() {
                if let Some(utility) = query.utility() {
                    self.visit_utility(utility);
                    continue;
                }
                self.visit_query(query);
            } else if let Some(entry) = node.get::<sys::RangeTblEntry>() {
                if entry.relid != Oid::INVALID && entry.rtekind != sys::RTEKind::RTE_NAMEDTUPLESTORE {
                    self.read_relation(entry.relid, entry.inh);
                    self.use_relation_name(entry.relid);
                }
                policies.extend(entry.policies().filter(|_| !self.in_policy));
            } else if let Some(source) = node.get::<sys::RangeTblFunction>() {
                self.visit_function_in_from(source);
            } else {
                self.visit_expression(node);
            }
            node.append_children(&mut pending);
        }
        for policy in policies {
            self.in_policy = true;
            self.walk(policy);
            self.in_policy = false;
        }
    }

    fn visit_query(&mut self, query: Typed<sys::Query>) {
        if query.hasRowSecurity {
            self.mark(Traits::ROW_SECURITY);
        }
        node::oid_items(query.constraints()).into_iter().for_each(|id| _ = self.depend(Dependency::Constraint(id)));
        let (does, how): (_, &[u8]) = match query.commandType {
            sys::CmdType::CMD_INSERT => (MODIFIES_DATA, b"an INSERT"),
            sys::CmdType::CMD_UPDATE => (MODIFIES_DATA, b"an UPDATE"),
            sys::CmdType::CMD_DELETE => (MODIFIES_DATA, b"a DELETE"),
            sys::CmdType::CMD_MERGE => (MODIFIES_DATA, b"a MERGE"),
            _ if !query.rowMarks.is_null() => (LOCKS_ROWS, b"FOR UPDATE or FOR SHARE"),
            _ => return,
        };
        self.side_effect.get_or_insert(Fault::SideEffect { does, how: how.into() });
    }

    /// A statement in a function.
    pub(super) fn visit_utility(&mut self, statement: Node) {
        if let Some((fault, _)) = utility_side_effect(statement) {
            self.side_effect.get_or_insert(fault);
        } else if let Some(call) = statement.get::<sys::CallStmt>() {
            call.call().inspect(|call| self.walk(*call));
        } else if let Some(show) = statement.get::<sys::VariableShowStmt>() {
            match show.name().to_bytes() {
                b"all" => self.mark(Traits::ANY_CUSTOM_SETTING | Traits::ANY_BUILT_IN_SETTING),
                name => self.read_setting(name),
            }
        } else {
            // A cursor, a prepared statement, or a block in a language that has no label to go by.
            self.mark(Traits::CONNECTION | Traits::OPAQUE);
        }
    }

    fn visit_function_in_from(&mut self, source: Typed<sys::RangeTblFunction>) {
        let columns = node::oid_items(source.column_types());
        columns.iter().for_each(|id| self.use_type(*id, Origin::Made));
        if let Some(call) = source.call().and_then(Node::get::<sys::FuncExpr>).filter(|_| !columns.is_empty()) {
            self.call_with_columns(call.funcid, source.call(), &columns);
        }
    }

    fn visit_expression(&mut self, node: Node) {
        use sys::NodeTag::*;
        node.functions().into_iter().for_each(|function| self.call(function, Some(node)));
        node.operators().for_each(|operator| self.use_operator(operator));
        self.note_unprinted_arguments(node);
        if !self.unprinted.is_empty() && self.unprinted.remove(&node.as_ptr::<()>().addr()) {
            return self.visit_unprinted_name(node);
        }
        // Every other node has the type of a node below it, or a built-in one.
        match node.tag() {
            T_Var | T_Aggref | T_WindowFunc | T_FieldSelect | T_RelabelType | T_ConvertRowtypeExpr => {
                self.use_type(node.expression_type(), Origin::Passed);
            }
            T_Param | T_FuncExpr | T_OpExpr | T_CoerceViaIO | T_ArrayCoerceExpr | T_ArrayExpr | T_RowExpr
            | T_CoerceToDomain | T_SubscriptingRef => self.use_type(node.expression_type(), Origin::Made),
            T_TableSampleClause => self.mark(Traits::VARIES),
            T_CurrentOfExpr => self.mark(Traits::CONNECTION),
            T_XmlExpr => self.convert_values(),
            _ => {}
        }
        if let Some(column) = node.get::<sys::Var>() {
            // A system column can change with no write, as `xmax` does when a row is locked.
            if column.varattno < 0 && i32::from(column.varattno) != sys::TableOidAttributeNumber {
                self.mark(Traits::VARIES);
            }
        } else if let Some(constant) = node.get::<sys::Const>() {
            self.visit_constant(constant);
        } else if let Some(value) = node.get::<sys::SQLValueFunction>() {
            use sys::SQLValueFunctionOp::*;
            match value.op {
                SVFOP_SESSION_USER => self.read_setting(builtins::SESSION_USER.to_bytes()),
                SVFOP_CURRENT_ROLE | SVFOP_CURRENT_USER | SVFOP_USER | SVFOP_CURRENT_CATALOG => {}
                SVFOP_CURRENT_SCHEMA => self.read_setting(b"search_path"),
                _ => self.mark(Traits::VARIES | Traits::TRANSACTION_TIME),
            }
        } else if let Some(collate) = node.get::<sys::CollateExpr>() {
            // "C" and the other collations in the source code cannot be dropped, and are not renamed.
            if collate.collOid.to_u32() >= sys::FirstGenbkiObjectId {
                self.depend(Dependency::Catalog(catalogs::PG_COLLATION));
                self.depend(Dependency::Schemas);
            }
        } else if let Some(table) = node.get::<sys::TableFunc>() {
            self.read_as_text(&node::oid_items(table.column_types()));
        } else if compat::is_sql_json(node.tag()) {
            self.read_as_text(&[node.expression_type()]);
        } else if compat::is_json_constructor(node.tag()) {
            self.convert_values();
        }
    }

    /// A `regclass` or `regtype` that is compared, or given to a built-in function, goes as a number.
    fn note_unprinted_arguments(&mut self, node: Node) {
        let takes_numbers = |call: &Typed<sys::FuncExpr>| {
            let is_typed = |function: Function| !function.signature_types().into_iter().any(catalog::is_pseudo_type);
            catalog::is_built_in(call.funcid) && catalog::function(call.funcid).is_some_and(is_typed)
        };
        let as_oid = node.get::<sys::RelabelType>().filter(|cast| cast.resulttype == sys::OIDOID);
        let passed = node::items(node.get::<sys::FuncExpr>().filter(takes_numbers).and_then(|call| call.arguments()));
        let is_name = |value: &Node| {
            matches!(value.tag(), sys::NodeTag::T_Const | sys::NodeTag::T_FuncExpr)
                && matches!(value.expression_type(), sys::REGCLASSOID | sys::REGTYPEOID)
        };
        let names = as_oid.and_then(|cast| cast.argument()).into_iter().chain(passed).filter(is_name);
        self.unprinted.extend(names.map(|name| name.as_ptr::<()>().addr()));
    }

    fn visit_unprinted_name(&mut self, node: Node) {
        self.mark(Traits::VARIES);
        if let Some(constant) = node.get::<sys::Const>().filter(|constant| !constant.constisnull) {
            match (constant.consttype, Oid::from(constant.constvalue.value() as u32)) {
                (sys::REGCLASSOID, id) => self.use_relation_name(id),
                (_, id) => self.use_type(id, Origin::Passed),
            }
        }
    }

    fn visit_constant(&mut self, constant: Typed<sys::Const>) {
        match constant.consttype {
            id if constant.constisnull => self.use_type(id, Origin::Passed),
            sys::REGCLASSOID => {
                self.use_relation_name(Oid::from(constant.constvalue.value() as u32));
                self.use_type(sys::REGCLASSOID, Origin::Passed);
            }
            // Without a zone it takes today's offset.
            sys::TIMETZOID => self.mark(Traits::VARIES),
            id => self.use_type(id, Origin::Literal),
        }
    }

    /// Text that is read as a date or time may say 'now'.
    fn read_as_text(&mut self, types: &[Oid]) {
        self.mark(Traits::VARIES);
        self.convert_values();
        types.iter().for_each(|id| self.use_type(*id, Origin::Made));
    }
}
