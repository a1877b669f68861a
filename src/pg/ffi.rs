//! Server functions whose errors must arrive whole, or that every hit calls.
#![allow(non_snake_case, clippy::too_many_arguments)]

use std::ffi::{c_char, c_int, c_void};

use super::private::raw;
use super::sys::{
    Datum, FmgrInfo, FunctionCallInfo, HeapTuple, List, Node, Oid, ParamListInfo, ParserSetupHook, PlannedStmt, Query,
    QueryDesc, QueryEnvironment, RawStmt, TupleTableSlot, Tuplestorestate, dsa_area,
};

/// Wraps C functions in [`guard`](super::error::guard). The compiler checks each against the server's header.
macro_rules! guarded {
    ($($(#[$attribute:meta])* fn $name:ident($($argument:ident: $kind:ty),* $(,)?) $(-> $result:ty)?;)*) => {$(
        $(#[$attribute])*
        #[allow(non_snake_case)]
        #[inline]
        pub unsafe fn $name($($argument: $kind),*) $(-> $result)? {
            // SAFETY: the closure is one C call; the caller answers for its arguments.
            unsafe { $crate::pg::error::guard(move || $crate::pg::private::raw::$name($($argument),*)) }
        }
    )*};
}
pub(super) use guarded;

guarded! {
    fn ProcessInterrupts();
    fn AcceptInvalidationMessages();
    fn fetch_search_path_array(schemas: *mut Oid, room: c_int) -> c_int;
    fn dsa_get_address(area: *mut dsa_area, pointer: u64) -> *mut c_void;
    fn pg_parse_query(text: *const c_char) -> *mut List;
    fn pg_analyze_and_rewrite_varparams(
        statement: *mut RawStmt, text: *const c_char, types: *mut *mut Oid, count: *mut c_int,
        environment: *mut QueryEnvironment,
    ) -> *mut List;
    fn pg_analyze_and_rewrite_withcb(
        statement: *mut RawStmt, text: *const c_char, setup: ParserSetupHook, info: *mut c_void,
        environment: *mut QueryEnvironment,
    ) -> *mut List;
    fn prepare_sql_fn_parse_info(function: HeapTuple, call: *mut Node, collation: Oid) -> raw::SQLFunctionParseInfoPtr;
    fn QueryRewrite(query: *mut Query) -> *mut List;
    fn pg_plan_query(query: *mut Query, text: *const c_char, options: c_int, params: ParamListInfo) -> *mut PlannedStmt;
    fn ExecutorStart(query: *mut QueryDesc, flags: c_int);
    fn ExecutorFinish(query: *mut QueryDesc);
    fn ExecutorEnd(query: *mut QueryDesc);
    fn tuplestore_puttupleslot(store: *mut Tuplestorestate, slot: *mut TupleTableSlot);
    fn FunctionCall1Coll(function: *mut FmgrInfo, collation: Oid, argument: Datum) -> Datum;
    fn OidInputFunctionCall(function: Oid, text: *mut c_char, io_param: Oid, typmod: i32) -> Datum;
    fn to_json(call: FunctionCallInfo) -> Datum;
    fn get_partition_ancestors(partition: Oid) -> *mut List;
    fn find_inheritance_children(parent: Oid, lock: c_int) -> *mut List;
    fn enable_timeout_after(id: raw::TimeoutId, delay_ms: c_int);
}
