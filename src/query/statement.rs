//! From a query's text to its tree. Everything here allocates in the current memory context.

use std::ffi::CStr;

use super::builtins::MODIFIES_DATA;
use crate::fault::Fault;
use crate::pg::node::{self, Node};
use crate::pg::{Oid, ffi, sys};

/// As many as the protocol can bind.
const PARAM_LIMIT: usize = u16::MAX as usize;

/// What can be seen of a statement before its names are resolved.
#[derive(Default)]
pub struct Survey {
    /// How often each of `$1`, `$2` and so on occurs, up to the highest.
    pub param_uses: Vec<usize>,
    /// Has a literal such as `'today'`, which the parser may turn into a constant.
    pub names_a_moment: bool,
}

pub fn survey(statement: Node) -> Survey {
    const MOMENTS: [&[u8]; 4] = [b"now", b"today", b"tomorrow", b"yesterday"];
    let mut found = Survey::default();
    let mut pending: Vec<Node> =
        [statement].into_iter().filter(|node| node.tag() == sys::NodeTag::T_SelectStmt).collect();
    while let Some(node) = pending.pop() {
        if let Some(param) = node.get::<sys::ParamRef>() {
            let number = param.number as usize;
            if number > PARAM_LIMIT {
                Fault::TooMany { what: "parameters", limit: PARAM_LIMIT }.raise();
            }
            found.param_uses.resize(found.param_uses.len().max(number), 0);
            number.checked_sub(1).inspect(|index| found.param_uses[*index] += 1);
        } else if let Some(literal) = node.string_literal() {
            let mut words = literal.split(|byte| !byte.is_ascii_alphabetic());
            found.names_a_moment |= words.any(|word| MOMENTS.iter().any(|moment| word.eq_ignore_ascii_case(moment)));
        }
        pending.extend(node.raw_children());
    }
    found
}

/// The only statement in `text`, which must be a `SELECT`.
pub struct Statement<'tree> {
    text: &'tree CStr,
    raw: *mut sys::RawStmt,
    pub select: Node<'tree>,
}

impl<'tree> Statement<'tree> {
    pub fn parse(text: &'tree CStr) -> Self {
        // SAFETY: the parser returns a list of raw statements.
        let statements: Vec<*mut sys::RawStmt> =
            unsafe { node::pointers(ffi::pg_parse_query(text.as_ptr())) }.collect();
        let [raw] = statements[..] else { Fault::NotOneSelect.raise() };
        // SAFETY: as above.
        let select = unsafe { Node::new((*raw).stmt) }.expect("a raw statement has a body");
        let how: &[u8] = match select.tag() {
            sys::NodeTag::T_SelectStmt => return Self { text, raw, select },
            sys::NodeTag::T_InsertStmt => b"an INSERT",
            sys::NodeTag::T_UpdateStmt => b"an UPDATE",
            sys::NodeTag::T_DeleteStmt => b"a DELETE",
            sys::NodeTag::T_MergeStmt => b"a MERGE",
            _ => Fault::NotOneSelect.raise(),
        };
        Fault::SideEffect { does: MODIFIES_DATA, how: how.into() }.raise()
    }

    /// Resolves names, and applies views and policies. Each of `param_types` that is `unknown`
    /// becomes the type that the query implies.
    pub fn rewrite(&self, param_types: &mut [Oid]) -> Node<'tree> {
        let mut count = param_types.len() as i32;
        // SAFETY: the array is palloc'd, as the parser may enlarge it, and keeps its first places.
        let queries: Vec<*mut sys::Query> = unsafe {
            let mut types = sys::palloc(size_of_val(param_types)).cast::<Oid>();
            types.copy_from_nonoverlapping(param_types.as_ptr(), param_types.len());
            let raw = sys::copyObjectImpl(self.raw.cast()).cast();
            let queries = ffi::pg_analyze_and_rewrite_varparams(
                raw,
                self.text.as_ptr(),
                &mut types,
                &mut count,
                std::ptr::null_mut(),
            );
            types.copy_to_nonoverlapping(param_types.as_mut_ptr(), param_types.len());
            node::pointers(queries).collect()
        };
        match queries[..] {
            // SAFETY: the rewriter returns a list of queries.
            [query] if unsafe { (*query).utilityStmt.is_null() } => unsafe { Node::new(query) }.expect("a query"),
            _ => Fault::SideEffect { does: MODIFIES_DATA, how: b"SELECT INTO"[..].into() }.raise(),
        }
    }
}
