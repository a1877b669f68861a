//! From text to trees. Each tree lives in the arena that it was made in.

use std::ffi::CStr;
use std::ptr;

use super::memory::Arena;
use super::node::{self, Node, Typed};
use super::{Oid, ffi, sys};

pub type RawStatement<'tree> = Typed<'tree, sys::RawStmt>;

/// # Safety
/// `list` is empty or a list of nodes in the arena.
pub(super) unsafe fn nodes<'tree>(_: &'tree Arena, list: *mut sys::List) -> Vec<Node<'tree>> {
    // SAFETY: the caller's promise.
    node::items(unsafe { Node::new(list) }).collect()
}

pub fn parse<'tree>(arena: &'tree Arena, text: &CStr) -> Vec<RawStatement<'tree>> {
    // SAFETY: the parser returns a list of raw statements.
    let statements = arena.enter(|| unsafe { nodes(arena, ffi::pg_parse_query(text.as_ptr())) });
    statements.into_iter().filter_map(Node::get).collect()
}

/// Resolves names, and applies views and policies. Each of `param_types` that is `unknown` becomes
/// the type that the statement implies, as far as the parser gets.
pub fn analyze<'tree>(
    arena: &'tree Arena,
    statement: RawStatement,
    text: &CStr,
    param_types: &mut [Oid],
) -> Vec<Node<'tree>> {
    let mut count = param_types.len() as i32;
    // SAFETY: the array is palloc'd, as the parser may enlarge it, and keeps its first places.
    arena.enter(|| unsafe {
        let mut types = sys::palloc(size_of_val(param_types)).cast::<Oid>();
        types.copy_from_nonoverlapping(param_types.as_ptr(), param_types.len());
        let raw = sys::copyObjectImpl(ptr::from_ref(&*statement).cast()).cast();
        let analyze =
            || ffi::pg_analyze_and_rewrite_varparams(raw, text.as_ptr(), &mut types, &mut count, ptr::null_mut());
        let queries = super::error::catch(analyze);
        types.copy_to_nonoverlapping(param_types.as_mut_ptr(), param_types.len());
        nodes(arena, queries.unwrap_or_else(|error| error.raise()))
    })
}

/// Applies views and policies to a copy of an analyzed query.
pub fn rewrite<'tree>(arena: &'tree Arena, query: Node) -> Vec<Node<'tree>> {
    assert_eq!(query.tag(), sys::NodeTag::T_Query);
    // SAFETY: a copy of a query, whose tables the first call locks.
    arena.enter(|| unsafe {
        let copy = query.copy();
        sys::AcquireRewriteLocks(copy, true, false);
        nodes(arena, ffi::QueryRewrite(copy))
    })
}

/// The expression that assigns `value` to something of type `target`, if there is such a cast.
pub fn assignment_cast<'tree>(arena: &'tree Arena, value: Node<'tree>, target: Oid) -> Option<Node<'tree>> {
    let (context, form) = (sys::CoercionContext::COERCION_ASSIGNMENT, sys::CoercionForm::COERCE_IMPLICIT_CAST);
    let source = value.expression_type();
    // SAFETY: a copy of an expression of that type.
    arena.enter(|| unsafe {
        Node::new(sys::coerce_to_target_type(ptr::null_mut(), value.copy(), source, target, -1, context, form, -1))
    })
}

/// The type that a name, or a schema and a name, would mean here. Checks no privileges.
pub fn find_type(schema: Option<&CStr>, name: &CStr) -> Option<Oid> {
    use super::catalog::{self, cache};
    // SAFETY: valid C strings; both lookups give an invalid id for a name that means nothing.
    let id = unsafe {
        match schema {
            Some(schema) => {
                catalog::find_by_name(cache::TYPENAMENSP, name, sys::get_namespace_oid(schema.as_ptr(), true)).0
            }
            None => sys::TypenameGetTypid(name.as_ptr()),
        }
    };
    (id != Oid::INVALID).then_some(id)
}
