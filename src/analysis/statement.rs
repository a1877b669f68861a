//! From a query's text to its tree.

use std::ffi::CStr;
use std::hash::{BuildHasher, Hash, Hasher};

use foldhash::quality::FixedState;

use super::builtins::MODIFIES_DATA;
use crate::fault::Fault;
use crate::pg::memory::Arena;
use crate::pg::node::{self, Node, Typed};
use crate::pg::parser::{self, RawStatement};
use crate::pg::{Oid, compat, sys};

/// As many as the protocol can bind.
const PARAM_LIMIT: usize = u16::MAX as usize;

/// A plain statement as PostgreSQL has parsed it. Parsing its text again could give another query,
/// since a prepared statement keeps the meaning that its literals and names had.
#[derive(Clone, Copy)]
pub struct Parsed<'tree> {
    pub query: Node<'tree>,
    /// See [`tree_hash`].
    pub hash: u64,
    /// The text that the tree's positions refer to.
    pub source: &'tree CStr,
    /// The statement's comments, which may hold hints for the planner.
    pub comments: &'tree [u8],
    pub cursor_options: i32,
}

/// A hash of all in which two trees of one text can differ.
pub fn tree_hash(query: Node) -> u64 {
    use sys::NodeTag::*;
    let is_cast = |tag| {
        matches!(tag, T_RelabelType | T_CoerceViaIO | T_CoerceToDomain | T_ArrayCoerceExpr | T_ConvertRowtypeExpr)
    };
    let (mut hasher, mut pending) = (const { FixedState::with_seed(0) }.build_hasher(), vec![query]);
    while let Some(node) = pending.pop() {
        hasher.write_u32(node.tag() as u32);
        if let Some(constant) = node.get::<sys::Const>() {
            (constant.consttype, constant.consttypmod, constant.constcollid, constant.bytes()).hash(&mut hasher);
        } else if let Some(column) = node.get::<sys::Var>() {
            (column.varno, column.varattno, column.vartype, column.vartypmod, column.varcollid).hash(&mut hasher);
        } else if let Some(field) = node.get::<sys::FieldSelect>() {
            (field.fieldnum, field.resulttype, field.resulttypmod).hash(&mut hasher);
        } else if let Some(sample) = node.get::<sys::TableSampleClause>() {
            sample.tsmhandler.hash(&mut hasher);
        } else if let Some(entry) = node.get::<sys::RangeTblEntry>() {
            entry.relid.hash(&mut hasher);
        } else if let Some(call) = node.get::<sys::FuncExpr>() {
            call.funcid.hash(&mut hasher);
        } else if let Some(collate) = node.get::<sys::CollateExpr>() {
            collate.collOid.hash(&mut hasher);
        } else if matches!(node.tag(), T_Aggref | T_WindowFunc) {
            node.functions().hash(&mut hasher);
        } else if is_cast(node.tag())
            || matches!(node.tag(), T_RowExpr | T_ArrayExpr)
            || compat::is_sql_json(node.tag())
        {
            (node.expression_type(), node.expression_typmod()).hash(&mut hasher);
        } else {
            node.operators().for_each(|operator| operator.hash(&mut hasher));
        }
        node.append_children(&mut pending);
    }
    hasher.finish()
}

pub(super) fn visible_targets<'tree>(query: Node<'tree>) -> impl Iterator<Item = Typed<'tree, sys::TargetEntry>> {
    let targets = node::items(query.get::<sys::Query>().and_then(|query| query.targets()));
    targets.filter_map(Node::get::<sys::TargetEntry>).filter(|target| !target.resjunk)
}

/// Whether a literal such as `'today'` could be read as a moment.
pub(super) fn names_a_moment(literal: &[u8]) -> bool {
    const MOMENTS: [&[u8]; 4] = [b"now", b"today", b"tomorrow", b"yesterday"];
    let mut words = literal.split(|byte| !byte.is_ascii_alphabetic());
    words.any(|word| MOMENTS.iter().any(|moment| word.eq_ignore_ascii_case(moment)))
}

/// A place where `$1`, `$2` or the like occurs.
pub struct ParamUse {
    /// From zero.
    pub index: usize,
    /// In bytes.
    pub location: usize,
}

/// What can be seen of a statement before its names are resolved.
#[derive(Default)]
pub struct Survey {
    pub params: Vec<ParamUse>,
    pub names_a_moment: bool,
}

pub fn survey(statement: RawStatement) -> Survey {
    let mut found = Survey::default();
    let mut pending = Vec::from_iter(statement.statement().filter(|node| node.tag() == sys::NodeTag::T_SelectStmt));
    while let Some(node) = pending.pop() {
        if let Some(param) = node.get::<sys::ParamRef>() {
            let number = param.number as usize;
            if number > PARAM_LIMIT {
                Fault::TooMany { what: "parameters", limit: PARAM_LIMIT }.raise();
            }
            found
                .params
                .extend(number.checked_sub(1).map(|index| ParamUse { index, location: param.location as usize }));
        }
        found.names_a_moment |= node.string_literal().is_some_and(names_a_moment);
        node.append_raw_children(&mut pending);
    }
    found
}

/// The only statement in `text`, which must be a `SELECT`.
pub struct Statement<'tree> {
    arena: &'tree Arena,
    pub(super) text: &'tree CStr,
    pub(super) raw: RawStatement<'tree>,
}

impl<'tree> Statement<'tree> {
    pub fn parse(arena: &'tree Arena, text: &'tree CStr) -> Self {
        let [raw] = parser::parse(arena, text)[..] else { Fault::NotOneSelect.raise() };
        let how: &[u8] = match raw.statement().map(Node::tag) {
            Some(sys::NodeTag::T_SelectStmt) => return Self { arena, text, raw },
            Some(sys::NodeTag::T_InsertStmt) => b"an INSERT",
            Some(sys::NodeTag::T_UpdateStmt) => b"an UPDATE",
            Some(sys::NodeTag::T_DeleteStmt) => b"a DELETE",
            Some(sys::NodeTag::T_MergeStmt) => b"a MERGE",
            _ => Fault::NotOneSelect.raise(),
        };
        Fault::SideEffect { does: MODIFIES_DATA, how: how.into() }.raise()
    }

    /// Resolves names, and applies views and policies. Each of `param_types` that is `unknown`
    /// becomes the type that the query implies.
    pub fn rewrite(&self, param_types: &mut [Oid]) -> Node<'tree> {
        match parser::analyze(self.arena, self.raw, self.text, param_types)[..] {
            [query] if query.get::<sys::Query>().is_some_and(|query| query.utility().is_none()) => query,
            _ => Fault::SideEffect { does: MODIFIES_DATA, how: b"SELECT INTO"[..].into() }.raise(),
        }
    }
}
