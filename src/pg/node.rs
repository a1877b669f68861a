//! Parse trees and their lists.

use std::ffi::{CStr, c_void};
use std::marker::PhantomData;
use std::ops::Deref;

use super::memory::Arena;
use super::{Datum, Oid, datum, sys};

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
pub(super) unsafe fn oids(list: *mut sys::List) -> Vec<Oid> {
    // SAFETY: the caller's promise.
    unsafe { cells(list).iter().map(|cell| cell.oid_value).collect() }
}

/// # Safety
/// `list` is empty or a list of integers.
pub(super) unsafe fn integers(list: *mut sys::List) -> Vec<i32> {
    // SAFETY: the caller's promise.
    unsafe { cells(list).iter().map(|cell| cell.int_value).collect() }
}

/// # Safety
/// `set` is null or valid, and does not change while the iterator is in use.
pub(super) unsafe fn members(set: *mut sys::Bitmapset) -> impl Iterator<Item = i32> {
    // SAFETY: the caller's promise.
    let next = move |member: &i32| Some(unsafe { sys::bms_next_member(set, *member) }).filter(|next| *next >= 0);
    std::iter::successors(next(&-1), next)
}

unsafe fn cells<'a>(list: *mut sys::List) -> &'a [sys::ListCell] {
    // SAFETY: a list that is not empty has `length` cells.
    unsafe { list.as_ref().map_or(&[], |list| std::slice::from_raw_parts(list.elements, list.length as usize)) }
}

/// A node of a tree that lives for `'tree`.
#[derive(Clone, Copy)]
pub struct Node<'tree>(*mut sys::Node, PhantomData<&'tree sys::Node>);

/// A node whose structure is known. Its pointers are followed through the methods that `nodes!` makes.
pub struct Typed<'tree, T>(&'tree T);

impl<T> Clone for Typed<'_, T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Typed<'_, T> {}

impl<T> Deref for Typed<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.0
    }
}

/// A node structure and the tag that it carries.
///
/// # Safety
/// Every node with `TAG` is a `Self`.
pub unsafe trait Tagged {
    const TAG: sys::NodeTag;
}

macro_rules! nodes {
    ($($kind:ident = $tag:ident { $($method:ident: $field:ident),* })*) => {$(
        // SAFETY: PostgreSQL names each tag after its structure.
        unsafe impl Tagged for sys::$kind {
            const TAG: sys::NodeTag = sys::NodeTag::$tag;
        }

        impl<'tree> Typed<'tree, sys::$kind> {$(
            pub fn $method(self) -> Option<Node<'tree>> {
                // SAFETY: the field is null or a node of the same tree.
                unsafe { Node::new(self.0.$field) }
            }
        )*}
    )*};
}

nodes! {
    A_Const = T_A_Const {}
    BoolExpr = T_BoolExpr { arguments: args }
    CallStmt = T_CallStmt { call: funcexpr }
    CollateExpr = T_CollateExpr {}
    Const = T_Const {}
    ExplainStmt = T_ExplainStmt { query: query }
    FieldSelect = T_FieldSelect {}
    FuncExpr = T_FuncExpr { arguments: args }
    NamedArgExpr = T_NamedArgExpr {}
    NullTest = T_NullTest { argument: arg }
    OpExpr = T_OpExpr { arguments: args }
    Param = T_Param {}
    ParamRef = T_ParamRef {}
    Query = T_Query { utility: utilityStmt, targets: targetList, constraints: constraintDeps }
    RangeTblEntry = T_RangeTblEntry { policies: securityQuals }
    RangeTblFunction = T_RangeTblFunction { call: funcexpr, column_types: funccoltypes }
    RawStmt = T_RawStmt { statement: stmt }
    RelabelType = T_RelabelType { argument: arg }
    RowCompareExpr = T_RowCompareExpr { operators: opnos }
    ScalarArrayOpExpr = T_ScalarArrayOpExpr { arguments: args }
    SortGroupClause = T_SortGroupClause {}
    SQLValueFunction = T_SQLValueFunction {}
    TableFunc = T_TableFunc { column_types: coltypes }
    TableSampleClause = T_TableSampleClause {}
    TargetEntry = T_TargetEntry { expression: expr }
    Var = T_Var {}
    VariableShowStmt = T_VariableShowStmt {}
}

/// The items of a list of nodes. PostgreSQL's empty list is a null pointer.
pub fn items<'tree>(list: Option<Node<'tree>>) -> impl Iterator<Item = Node<'tree>> {
    let list = list.filter(|list| list.tag() == sys::NodeTag::T_List).map_or(std::ptr::null_mut(), Node::as_ptr);
    // SAFETY: a list in a tree holds nodes of that tree.
    unsafe { pointers::<sys::Node>(list).filter_map(|item| Node::new(item)) }
}

/// The items of a list of oids.
pub fn oid_items(list: Option<Node>) -> Vec<Oid> {
    // SAFETY: the tag is checked.
    list.filter(|list| list.tag() == sys::NodeTag::T_OidList).map_or(Vec::new(), |list| unsafe { oids(list.as_ptr()) })
}

impl<'tree> Node<'tree> {
    /// # Safety
    /// `node` is null or a node that lives for `'tree`.
    pub unsafe fn new<T>(node: *mut T) -> Option<Self> {
        (!node.is_null()).then_some(Self(node.cast(), PhantomData))
    }

    /// Reads a tree from a catalog.
    ///
    /// # Safety
    /// `stored` is a `pg_node_tree`.
    pub(super) unsafe fn read(arena: &'tree Arena, stored: Datum) -> Option<Self> {
        // SAFETY: the caller's promise, and the tree is made in the arena.
        arena.enter(|| unsafe { Self::new(sys::stringToNode(sys::text_to_cstring(stored.cast_mut_ptr()))) })
    }

    pub fn as_ptr<T>(self) -> *mut T {
        self.0.cast()
    }

    /// A copy in the current memory context, for PostgreSQL to change.
    pub(super) fn copy<T>(self) -> *mut T {
        // SAFETY: a live node.
        unsafe { sys::copyObjectImpl(self.0.cast()).cast() }
    }

    pub fn tag(self) -> sys::NodeTag {
        // SAFETY: a live node.
        unsafe { (*self.0).type_ }
    }

    pub fn get<T: Tagged>(self) -> Option<Typed<'tree, T>> {
        // SAFETY: the tag names the structure.
        (self.tag() == T::TAG).then(|| Typed(unsafe { &*self.0.cast() }))
    }

    /// The expression below the casts that leave its bytes as they are.
    pub fn without_relabelling(self) -> Self {
        std::iter::successors(Some(self), |node| node.get::<sys::RelabelType>()?.argument()).last().unwrap_or(self)
    }

    /// The text of a quoted literal that has not been analyzed.
    pub fn string_literal(self) -> Option<&'tree [u8]> {
        let literal = self.get::<sys::A_Const>().filter(|literal| !literal.isnull)?.0;
        // SAFETY: the value's own tag names the member of the union.
        unsafe {
            let is_string = literal.val.node.type_ == sys::NodeTag::T_String;
            is_string.then(|| CStr::from_ptr(literal.val.sval.sval).to_bytes())
        }
    }

    /// Raises unless this is an expression.
    pub fn expression_type(self) -> Oid {
        // SAFETY: a live node.
        unsafe { sys::exprType(self.0) }
    }

    /// Raises unless this is an expression.
    pub fn expression_typmod(self) -> i32 {
        // SAFETY: a live node.
        unsafe { sys::exprTypmod(self.0) }
    }

    /// The operators that this node itself applies.
    pub fn operators(self) -> impl Iterator<Item = Oid> {
        use sys::NodeTag::*;
        // SAFETY: PostgreSQL defines the three as one structure.
        let plain = matches!(self.tag(), T_OpExpr | T_DistinctExpr | T_NullIfExpr)
            .then(|| unsafe { (*self.as_ptr::<sys::OpExpr>()).opno });
        let sorting = self.get::<sys::SortGroupClause>().into_iter().flat_map(|clause| [clause.eqop, clause.sortop]);
        let row = oid_items(self.get::<sys::RowCompareExpr>().and_then(|comparison| comparison.operators()));
        plain.or(self.get::<sys::ScalarArrayOpExpr>().map(|any| any.opno)).into_iter().chain(sorting).chain(row)
    }

    /// Appends the nodes directly below an analyzed node. A query's include its range table entries,
    /// and what they contain.
    pub fn append_children(self, found: &mut Vec<Self>) {
        let context = std::ptr::from_mut(found).cast();
        let flags = (sys::QTW_EXAMINE_RTES_BEFORE | sys::QTW_EXAMINE_SORTGROUP) as i32;
        // SAFETY: `collect` gets the vector that it expects.
        unsafe {
            match self.tag() {
                sys::NodeTag::T_RangeTblEntry | sys::NodeTag::T_Var | sys::NodeTag::T_Const => false,
                sys::NodeTag::T_Query => sys::query_tree_walker(self.as_ptr(), Some(collect), context, flags),
                _ => sys::expression_tree_walker(self.0, Some(collect), context),
            };
        }
    }

    /// Appends the nodes directly below a node of a `SELECT` that has not been analyzed.
    pub fn append_raw_children(self, found: &mut Vec<Self>) {
        // SAFETY: `collect` gets the vector that it expects.
        unsafe { sys::raw_expression_tree_walker(self.0, Some(collect), std::ptr::from_mut(found).cast()) };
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

impl<'tree> Typed<'tree, sys::Const> {
    /// The value without its header, or `None` for a null.
    pub fn bytes(self) -> Option<&'tree [u8]> {
        let constant = self.0;
        // SAFETY: the node describes its value, and `makeConst` has detoasted it.
        (!constant.constisnull).then(|| unsafe {
            match (constant.constbyval, constant.constlen) {
                (true, _) => std::slice::from_raw_parts((&raw const constant.constvalue).cast(), size_of::<Datum>()),
                (false, -1) => datum::contents(constant.constvalue),
                (false, -2) => CStr::from_ptr(constant.constvalue.cast_mut_ptr()).to_bytes(),
                (false, len) => std::slice::from_raw_parts(constant.constvalue.cast_mut_ptr(), len as usize),
            }
        })
    }
}

impl<'tree> Typed<'tree, sys::TargetEntry> {
    pub fn name(self) -> &'tree CStr {
        // SAFETY: null or a string in the tree.
        unsafe { self.0.resname.as_ref().map_or(c"", |name| CStr::from_ptr(name)) }
    }
}

impl<'tree> Typed<'tree, sys::VariableShowStmt> {
    pub fn name(self) -> &'tree CStr {
        // SAFETY: the statement always has a name.
        unsafe { CStr::from_ptr(self.0.name) }
    }
}

/// Gathers nodes and never descends, so that no error has to cross PostgreSQL's walker.
unsafe extern "C-unwind" fn collect(node: *mut sys::Node, found: *mut c_void) -> bool {
    // SAFETY: the walkers above pass a vector of nodes of the same tree.
    unsafe { (*found.cast::<Vec<Node>>()).extend(Node::new(node)) };
    false
}
