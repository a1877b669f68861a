//! The way to the client, for a plan node or function whose result is its statement's whole result.
//!
//! Whoever has a [`ClientOutput`] may send the rows itself, past the executor and the types' output functions.
//! This relies on a portal's fields, and on `es_processed` being the count that the client is told.

use std::ptr;

use once_cell::sync::OnceCell;

use super::client;
use crate::pg::events::{self, Event};
use crate::pg::executor::Plan;
use crate::pg::tuple::{Descriptor, Slot};
use crate::pg::{Local, compat, error, memory, node, sys};

/// The last query that ran for the client, and the most rows that it was asked for.
static RUNNING: Local<(*mut sys::QueryDesc, u64)> = Local::new((ptr::null_mut(), 0));

/// Call it as the library is loaded.
pub fn install_hook() {
    compat::around_executor_runs!(note_row_limit, note_return);
}

/// # Safety
/// `query` has just run, and the calling frame has nothing to drop.
#[inline(always)]
unsafe fn note_return(query: *mut sys::QueryDesc) {
    // SAFETY: the caller's promise.
    unsafe { events::tell(|| Some(Event::Executed(super::scans::Run(&*query)))) }
}

/// # Safety
/// `query` is about to run, and the calling frame has nothing to drop.
#[inline(always)]
unsafe fn note_row_limit(query: *mut sys::QueryDesc, limit: u64) {
    // SAFETY: the caller's promise.
    let destination = unsafe {
        events::tell(|| Some(Event::Executing(Plan::borrowed((*query).plannedstmt))));
        (*(*query).dest).mydest
    };
    if matches!(destination, sys::CommandDest::DestRemote | sys::CommandDest::DestRemoteExecute) {
        RUNNING.set((query, limit));
    }
}

/// Lasts for one call of the node or function.
#[derive(Clone, Copy)]
pub struct ClientOutput<'call> {
    portal: &'call sys::PortalData,
    /// Otherwise the executor makes one row of whatever is returned, and counts it.
    is_set: bool,
}

impl<'call> ClientOutput<'call> {
    /// For the top of a plan.
    #[inline]
    pub fn of_node(node: &'call sys::PlanState) -> Option<Self> {
        Self::if_top(true, |top| ptr::eq(top, node))
    }

    /// For `SELECT function(...)` and `SELECT * FROM function(...)`.
    #[inline]
    pub(in crate::pg) fn of_function(function: &'call sys::FmgrInfo) -> Option<Self> {
        // SAFETY: the tags name the structures, and the lists hold what the planner puts there.
        Self::if_top(function.fn_retset, |top| unsafe {
            let plan = &*top.plan;
            let call = match plan.type_ {
                sys::NodeTag::T_Result if plan.lefttree.is_null() => {
                    only::<sys::TargetEntry>(plan.targetlist).map(|target| target.expr.cast())
                }
                sys::NodeTag::T_FunctionScan if top.ps_ProjInfo.is_null() => {
                    let scan = &*top.plan.cast::<sys::FunctionScan>();
                    only::<sys::RangeTblFunction>(scan.functions)
                        .filter(|_| !scan.funcordinality)
                        .map(|from| from.funcexpr)
                }
                _ => None,
            };
            // Executions share a plan, but not their memory.
            call == Some(function.fn_expr) && plan.qual.is_null() && function.fn_mcxt == (*top.state).es_query_cxt
        })
    }

    #[inline]
    fn if_top(is_set: bool, is_source: impl FnOnce(&sys::PlanState) -> bool) -> Option<Self> {
        // SAFETY: the active portal and its query outlive the call that asks.
        unsafe {
            let portal = sys::ActivePortal.as_ref()?;
            let query = portal.queryDesc.as_ref()?;
            let top = query.planstate.as_ref()?;
            let is_open = is_source(top)
                && RUNNING.get().0 == portal.queryDesc
                // A cursor may be read again, and a node that is being measured must give its rows.
                && portal.cursorOptions == sys::CURSOR_OPT_NO_SCROLL as i32
                && top.instrument.is_null()
                && (*query.estate).es_junkFilter.is_null()
                && client::is_direct()
                && prints_for_client(query.dest);
            let this = Self { portal, is_set };
            // Any other format is an error, which is PostgreSQL's to raise.
            (is_open && this.formats().iter().all(|format| matches!(format, 0 | 1))).then_some(this)
        }
    }

    /// Whether the client has asked for all of a result with so many rows.
    #[inline]
    pub fn takes(self, row_count: u32) -> bool {
        let limit = RUNNING.get().1;
        !self.is_set || limit == 0 || u64::from(row_count) <= limit
    }

    /// Of the rows that the client expects.
    #[inline]
    pub fn descriptor(self) -> Descriptor<'call> {
        // SAFETY: a portal that returns rows has a descriptor.
        unsafe { Descriptor::borrowed(self.portal.tupDesc) }
    }

    /// For each column, 0 for text or 1 for binary.
    #[inline]
    pub fn formats(self) -> &'call [i16] {
        match self.descriptor().attributes().len() {
            0 => &[],
            // SAFETY: a portal that prints for a client has a format for each column.
            count => unsafe { std::slice::from_raw_parts(self.portal.formats, count) },
        }
    }

    /// Has PostgreSQL print and send a row whose types are those of [`Self::descriptor`].
    pub fn print(self, row: Slot) {
        // SAFETY: what the executor does with each row, and in the same memory context.
        unsafe {
            let sys::QueryDesc { dest, estate, .. } = *self.portal.queryDesc;
            let receive = (*dest).receiveSlot.expect("every receiver takes rows");
            memory::in_context((*estate).es_query_cxt, || error::guard(|| receive(row.as_ptr(), dest)));
        }
    }

    /// Appends to `start` the messages that `body` has printed, unless they come to more than `limit` bytes.
    pub fn record(self, start: Vec<u8>, limit: usize, body: impl FnOnce()) -> Option<Vec<u8>> {
        client::record_rows(start, limit, body)
    }

    /// Sends what [`Self::record`] gave for rows of the same types and formats.
    #[inline]
    pub fn replay(self, rows: &[u8]) {
        client::send_rows(rows);
    }

    /// Sends a row of one `json` value, which is its own text in both formats.
    #[inline]
    pub fn send_json(self, text: &[u8]) {
        client::send_row_of(text);
    }

    /// Says that the whole result, of `row_count` rows if it is a set, has been sent. The node or
    /// function then returns nothing.
    #[inline]
    pub fn close(self, row_count: u32) {
        extern "C-unwind" fn discard(_: *mut sys::TupleTableSlot, _: *mut sys::DestReceiver) -> bool {
            true
        }
        // A timeout that came during the send must not be left for the next statement.
        error::check_for_interrupts();
        // SAFETY: the query is running, and its receiver serves this run alone.
        unsafe {
            let sys::QueryDesc { dest, estate, .. } = *self.portal.queryDesc;
            (*dest).receiveSlot = Some(discard);
            (*estate).es_processed += if self.is_set { u64::from(row_count) } else { 0 };
        }
    }
}

/// # Safety
/// `list` is null or holds pointers to `T`.
#[inline]
unsafe fn only<'a, T>(list: *mut sys::List) -> Option<&'a T> {
    // SAFETY: the caller's promise.
    unsafe { list.as_ref().filter(|list| list.length == 1).and_then(|_| node::pointers::<T>(list).next()?.as_ref()) }
}

/// Whether this is PostgreSQL's own receiver for clients, and not another extension's in front of it.
///
/// # Safety
/// `receiver` is valid.
#[inline]
unsafe fn prints_for_client(receiver: *mut sys::DestReceiver) -> bool {
    static PRINT: OnceCell<Option<usize>> = OnceCell::new();
    // SAFETY: the caller's promise; a new receiver is only memory.
    unsafe {
        let address = |receiver: *mut sys::DestReceiver| (*receiver).receiveSlot.map(|function| function as usize);
        address(receiver) == *PRINT.get_or_init(|| address(sys::CreateDestReceiver(sys::CommandDest::DestRemote)))
    }
}
