//! Parse trees and their lists.

use std::ffi::c_void;
use std::marker::PhantomData;

use super::{Oid, sys};

/// # Safety
/// `list` is empty or a list of pointers that does not change while the iterator is in use.
pub unsafe fn pointers<T>(list: *mut sys::List) -> impl ExactSizeIterator<Item = *mut T> {
    // SAFETY: the caller's promise.
    unsafe { cells(list).iter().map(|cell| cell.ptr_value.cast()) }
}

/// A new list in the current memory context.
pub fn list<T>(items: impl IntoIterator<Item = *mut T>) -> *mut sys::List {
    // SAFETY: the list is new, and only holds the pointers.
    items.into_iter().fold(std::ptr::null_mut(), |list, item| unsafe { sys::lappend(list, item.cast()) })
}

/// # Safety
/// `list` is empty or a list of oids.
pub unsafe fn oids(list: *mut sys::List) -> Vec<Oid> {
    // SAFETY: the caller's promise.
    unsafe { cells(list).iter().map(|cell| cell.oid_value).collect() }
}

unsafe fn cells<'a>(list: *mut sys::List) -> &'a [sys::ListCell] {
    // SAFETY: a list that is not empty has `length` cells.
    unsafe { list.as_ref().map_or(&[], |list| std::slice::from_raw_parts(list.elements, list.length as usize)) }
}

/// A node structure and the tag that it carries.
pub trait Tagged {
    const TAG: sys::NodeTag;
}

macro_rules! tagged {
    ($($kind:ident => $tag:ident),* $(,)?) => {$(
        impl Tagged for sys::$kind {
            const TAG: sys::NodeTag = sys::NodeTag::$tag;
        }
    )*};
}

tagged! {
    A_Const => T_A_Const, CallStmt => T_CallStmt, CoerceToDomain => T_CoerceToDomain, CollateExpr => T_CollateExpr,
    Const => T_Const, ExplainStmt => T_ExplainStmt, FuncExpr => T_FuncExpr, NamedArgExpr => T_NamedArgExpr,
    OpExpr => T_OpExpr, ParamRef => T_ParamRef, Query => T_Query, RangeTblEntry => T_RangeTblEntry,
    RawStmt => T_RawStmt, RelabelType => T_RelabelType, SQLValueFunction => T_SQLValueFunction,
    SelectStmt => T_SelectStmt, TargetEntry => T_TargetEntry, Var => T_Var, VariableShowStmt => T_VariableShowStmt,
}

/// A node of a tree that lives for `'tree`.
#[derive(Clone, Copy)]
pub struct Node<'tree>(*mut sys::Node, PhantomData<&'tree sys::Node>);

impl<'tree> Node<'tree> {
    /// # Safety
    /// `node` is null or a node that lives for `'tree`.
    pub unsafe fn new<T>(node: *mut T) -> Option<Self> {
        (!node.is_null()).then_some(Self(node.cast(), PhantomData))
    }

    /// Reads a tree from a catalog into the current memory context.
    ///
    /// # Safety
    /// `stored` is a `pg_node_tree`, and the context lives for `'tree`.
    pub unsafe fn read(stored: super::Datum) -> Option<Self> {
        // SAFETY: the caller's promise.
        unsafe { Self::new(sys::stringToNode(sys::text_to_cstring(stored.cast_mut_ptr()))) }
    }

    /// Follows a node or list pointer that was read from this node.
    pub fn field<T>(self, pointer: *mut T) -> Option<Self> {
        // SAFETY: it is part of the same tree.
        unsafe { Self::new(pointer) }
    }

    /// The items of a list that was read from this node.
    pub fn items(self, list: *mut sys::List) -> impl Iterator<Item = Self> {
        // SAFETY: it is part of the same tree.
        unsafe { pointers::<sys::Node>(list) }.filter_map(move |item| self.field(item))
    }

    pub fn as_ptr<T>(self) -> *mut T {
        self.0.cast()
    }

    pub fn tag(self) -> sys::NodeTag {
        // SAFETY: a live node.
        unsafe { (*self.0).type_ }
    }

    pub fn get<T: Tagged>(self) -> Option<&'tree T> {
        // SAFETY: the tag names the structure.
        (self.tag() == T::TAG).then(|| unsafe { &*self.0.cast() })
    }

    /// The text of a quoted literal that has not been analyzed.
    pub fn string_literal(self) -> Option<&'tree [u8]> {
        let literal = self.get::<sys::A_Const>().filter(|literal| !literal.isnull)?;
        // SAFETY: the value's own tag names the member of the union.
        unsafe {
            let is_string = literal.val.node.type_ == sys::NodeTag::T_String;
            is_string.then(|| std::ffi::CStr::from_ptr(literal.val.sval.sval).to_bytes())
        }
    }

    /// Raises unless this is an expression.
    pub fn expression_type(self) -> Oid {
        // SAFETY: a live node.
        unsafe { sys::exprType(self.0) }
    }

    /// The nodes directly below an analyzed node. A query's include its range table entries,
    /// and what they contain.
    pub fn children(self) -> Vec<Self> {
        let mut found = Vec::new();
        let context = (&raw mut found).cast();
        // SAFETY: `collect` gets the vector that it expects.
        unsafe {
            match self.tag() {
                sys::NodeTag::T_RangeTblEntry => false,
                sys::NodeTag::T_Query => {
                    sys::query_tree_walker(self.as_ptr(), Some(collect), context, sys::QTW_EXAMINE_RTES_BEFORE as i32)
                }
                _ => sys::expression_tree_walker(self.0, Some(collect), context),
            };
        }
        found
    }

    /// The nodes directly below a node of a `SELECT` that has not been analyzed.
    pub fn raw_children(self) -> Vec<Self> {
        let mut found = Vec::new();
        // SAFETY: `collect` gets the vector that it expects.
        unsafe { sys::raw_expression_tree_walker(self.0, Some(collect), (&raw mut found).cast()) };
        found
    }

    /// The functions that this node itself calls, as an operator, a cast or by name.
    pub fn functions(self) -> Vec<Oid> {
        unsafe extern "C-unwind" fn collect_function(function: Oid, found: *mut c_void) -> bool {
            // SAFETY: the vector passed below.
            unsafe { (*found.cast::<Vec<Oid>>()).push(function) };
            false
        }
        let mut found = Vec::new();
        // SAFETY: a live node.
        unsafe { sys::check_functions_in_node(self.0, Some(collect_function), (&raw mut found).cast()) };
        found
    }
}

/// Gathers nodes and never descends, so that no error has to cross PostgreSQL's walker.
unsafe extern "C-unwind" fn collect(node: *mut sys::Node, found: *mut c_void) -> bool {
    // SAFETY: the walkers above pass a vector of nodes of the same tree.
    unsafe { (*found.cast::<Vec<Node>>()).extend(Node::new(node)) };
    false
}
