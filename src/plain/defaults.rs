//! Filling in the arguments that a call leaves out.
//!
//! The planner would read a dozen defaults from their text in the catalog, which takes several times
//! as long as a hit. Here they are made directly, exactly as the planner would: it compares
//! calls that it has completed with those that were completed here.

use std::ffi::{c_char, c_int};

use once_cell::sync::OnceCell;

use crate::pg::hooks::{self, Planner};
use crate::pg::node::{self, Node};
use crate::pg::{Oid, catalog, error, sys};
use crate::request::ARGUMENT_COUNT;

static NEXT: OnceCell<Planner> = OnceCell::new();

/// Call it as the library is loaded.
pub fn install_hook() {
    NEXT.get_or_init(|| hooks::intercept_planner(on_plan));
}

#[cfg_attr(target_os = "linux", unsafe(link_section = ".text.hooks"))]
unsafe extern "C-unwind" fn on_plan(
    query: *mut sys::Query,
    text: *const c_char,
    options: c_int,
    params: sys::ParamListInfo,
) -> *mut sys::PlannedStmt {
    // SAFETY: PostgreSQL's own arguments, and a query that the planner may change. This frame has nothing to drop.
    unsafe {
        let targets = node::pointers::<sys::TargetEntry>((*query).targetList).map(|target| (*target).expr.cast());
        let sources = node::pointers::<sys::RangeTblEntry>((*query).rtable)
            .flat_map(|source| node::pointers::<sys::RangeTblFunction>((*source).functions))
            .map(|source| (*source).funcexpr);
        for expression in targets.chain(sources).filter_map(|expression| Node::new(expression)) {
            if expression.get::<sys::FuncExpr>().is_some_and(|call| !catalog::is_built_in(call.funcid)) {
                error::boundary_aside(|| complete(&mut *expression.as_ptr()));
            }
        }
        NEXT.get().expect("set with the hook")(query, text, options, params)
    }
}

/// Gives a call of a function that takes a query all its arguments, in order.
///
/// # Safety
/// `call` has been analyzed.
unsafe fn complete(call: &mut sys::FuncExpr) {
    // All but the key and the query default to NULL. A function with a default of its own is left alone.
    let takes_query = |function: &catalog::Row<sys::FormData_pg_proc>| {
        function.pronargdefaults as usize == ARGUMENT_COUNT - 2 && function.is_ours()
    };
    let Some(function) = catalog::function(call.funcid).filter(takes_query) else { return };
    // SAFETY: the caller's promise; the function has a type for each argument.
    unsafe {
        let types = function.proargtypes.values.as_slice(function.pronargs as usize);
        let mut given: Vec<Option<*mut sys::Expr>> = vec![None; types.len()];
        for (position, argument) in node::pointers::<sys::Expr>(call.args).enumerate() {
            match Node::new(argument).and_then(Node::get::<sys::NamedArgExpr>) {
                Some(named) => given[named.argnumber as usize] = Some(named.arg),
                None => given[position] = Some(argument),
            }
        }
        let null = |declared: Oid| {
            let type_id = if declared == sys::ANYCOMPATIBLEOID { sys::RECORDOID } else { declared };
            sys::makeNullConst(type_id, -1, sys::get_typcollation(type_id)).cast()
        };
        let arguments = given.into_iter().zip(types).map(|(given, declared)| given.unwrap_or_else(|| null(*declared)));
        call.args = node::list(arguments);
    }
}
