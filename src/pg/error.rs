//! PostgreSQL errors as Rust values.
//!
//! pgrx rebuilds an error that crosses it and loses its context, position, object names and any
//! SQLSTATE that it does not know. A cached query must raise exactly its own errors, so calls that
//! can run a user's code go through [`guard`], and every entry from C through [`boundary`].

use std::any::Any;
use std::collections::BTreeSet;
use std::ffi::{CStr, CString, c_char};
use std::mem::MaybeUninit;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::ptr;

use pgrx::PgSqlErrorCode;
use pgrx::pg_sys::panic::CaughtError;
use serde::{Deserialize, Serialize};

use super::private::raw::ThrowErrorData;
use super::{Local, datum, sys};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Report {
    pub sqlstate: i32,
    pub message: Option<CString>,
    pub detail: Option<CString>,
    pub hint: Option<CString>,
    file: Option<CString>,
    function: Option<CString>,
    line: i32,
    context: Option<CString>,
    /// Schema, table, column, data type and constraint.
    objects: [Option<CString>; 5],
    /// In characters, from 1. Zero if there is none.
    pub position: i32,
    internal_position: i32,
    internal_query: Option<CString>,
}

pub type Error = Box<Report>;

impl Report {
    /// Unwinds to the nearest [`catch`] or [`boundary`].
    pub fn raise(self: Box<Self>) -> ! {
        resume_unwind(self)
    }

    pub fn is(&self, code: PgSqlErrorCode) -> bool {
        self.sqlstate == code as i32
    }

    /// The five characters of the SQLSTATE.
    pub fn code(&self) -> [u8; 5] {
        spell(self.sqlstate)
    }

    /// A cancel request, a statement timeout or a shutdown: never to be swallowed.
    pub fn is_cancellation(&self) -> bool {
        self.code().starts_with(b"57")
    }

    /// Says something about this process's circumstances and nothing about the query.
    pub fn is_circumstantial(&self) -> bool {
        self.is_cancellation() || self.code().starts_with(b"40") || &self.code() == b"53200" || self.is_lock_timeout()
    }

    pub fn is_lock_timeout(&self) -> bool {
        self.is(PgSqlErrorCode::ERRCODE_LOCK_NOT_AVAILABLE)
    }

    /// Makes a position refer to `query`, which the client did not send as its statement.
    pub fn within(mut self: Box<Self>, query: &CStr) -> Error {
        if self.position > 0 {
            self.internal_position = std::mem::take(&mut self.position);
            self.internal_query = Some(datum::c_string(query.to_bytes()));
        }
        self
    }

    /// Reports at a level below ERROR.
    pub fn emit(&self, level: u32) {
        assert!(level < sys::PGERROR);
        let data = self.to_error_data(level);
        // SAFETY: `data` is complete, and the call returns below level ERROR.
        unsafe { guard(|| ThrowErrorData(data)) }
    }

    /// # Safety
    /// Each string in `data` is null or valid.
    unsafe fn from_error_data(data: &sys::ErrorData) -> Self {
        // SAFETY: the caller's promise.
        let copy = |text: *const c_char| datum::c_string(unsafe { CStr::from_ptr(text) }.to_bytes());
        let own = |text: *const c_char| (!text.is_null()).then(|| copy(text));
        Self {
            sqlstate: data.sqlerrcode,
            message: own(data.message),
            detail: own(data.detail),
            hint: own(data.hint),
            file: own(data.filename),
            function: own(data.funcname),
            line: data.lineno,
            context: own(data.context),
            objects: [data.schema_name, data.table_name, data.column_name, data.datatype_name, data.constraint_name]
                .map(|name| own(name)),
            position: data.cursorpos,
            internal_position: data.internalpos,
            internal_query: own(data.internalquery),
        }
    }

    fn to_error_data(&self, level: u32) -> *mut sys::ErrorData {
        let copy = |text: &Option<CString>| match text {
            // SAFETY: a valid C string.
            Some(text) => unsafe { sys::pstrdup(text.as_ptr()) },
            None => ptr::null_mut(),
        };
        let [schema_name, table_name, column_name, datatype_name, constraint_name] = self.objects.each_ref().map(copy);
        super::memory::boxed(sys::ErrorData {
            elevel: level as i32,
            sqlerrcode: self.sqlstate,
            message: copy(&self.message),
            detail: copy(&self.detail),
            hint: copy(&self.hint),
            filename: intern(&self.file),
            funcname: intern(&self.function),
            lineno: self.line,
            context: copy(&self.context),
            schema_name,
            table_name,
            column_name,
            datatype_name,
            constraint_name,
            cursorpos: self.position,
            internalpos: self.internal_position,
            internalquery: copy(&self.internal_query),
            ..Default::default()
        })
    }

    fn from_panic(payload: Box<dyn Any + Send>) -> Error {
        let payload = match payload.downcast::<Self>() {
            Ok(error) => return error,
            Err(other) => other,
        };
        let text = |text: &str| CString::new(text).ok();
        if let Some(CaughtError::PostgresError(report)) = payload.downcast_ref() {
            return Box::new(Self {
                sqlstate: report.sql_error_code() as i32,
                message: text(report.message()),
                detail: report.detail().and_then(text),
                hint: report.hint().and_then(text),
                file: text(report.file()),
                function: report.function_name().and_then(text),
                line: report.line_number() as i32,
                ..Self::default()
            });
        }
        let cause = payload.downcast_ref::<String>().map(String::as_str).or(payload.downcast_ref::<&str>().copied());
        Box::new(Self {
            sqlstate: PgSqlErrorCode::ERRCODE_INTERNAL_ERROR as i32,
            message: Some(c"internal error in pg_stampede".into()),
            detail: cause.and_then(text),
            ..Self::default()
        })
    }
}

pub(super) fn spell(sqlstate: i32) -> [u8; 5] {
    std::array::from_fn(|i| b'0' + ((sqlstate >> (6 * i)) & 0x3f) as u8)
}

pub(super) static IS_UNRECOVERED: Local<bool> = Local::new(false);

/// Whether an error has been caught that no rollback has cleaned up after. Until it is raised again,
/// only memory may be touched.
pub fn is_unrecovered() -> bool {
    IS_UNRECOVERED.get()
}

/// PostgreSQL takes source locations for constants and does not copy them.
fn intern(name: &Option<CString>) -> *const c_char {
    static NAMES: Local<BTreeSet<CString>> = Local::new(BTreeSet::new());
    name.as_ref().map_or(ptr::null(), |name| {
        let mut names = NAMES.borrow();
        names.insert(name.clone());
        names.get(name).map_or(ptr::null(), |kept| kept.as_ptr())
    })
}

/// Calls into C, turning an error into an unwind that carries all of it.
///
/// # Safety
/// `call` holds no value with a destructor and does not unwind: an error jumps over its frame.
#[inline]
pub unsafe fn guard<T>(call: impl FnOnce() -> T) -> T {
    // SAFETY: this is PG_TRY and PG_CATCH; `result` is read only where `call` returned.
    unsafe {
        let context = sys::CurrentMemoryContext;
        let (handlers, callbacks) = (sys::PG_exception_stack, sys::error_context_stack);
        let mut result = MaybeUninit::uninit();
        let jumped = cee_scape::call_with_sigsetjmp(false, |target| {
            sys::PG_exception_stack = ptr::from_ref(target).cast_mut().cast();
            result.write(call());
            0
        });
        (sys::PG_exception_stack, sys::error_context_stack) = (handlers, callbacks);
        if jumped != 0 {
            raise_current(context)
        }
        result.assume_init()
    }
}

/// Where an error is copied to. The error may be that no other memory context has room.
static RESERVE: Local<sys::MemoryContext> = Local::new(ptr::null_mut());

/// Call it as the library is loaded.
pub fn set_memory_aside() {
    const BYTES: usize = 8 << 10;
    // SAFETY: a context that is never deleted, and keeps its first block.
    RESERVE.set(unsafe {
        sys::AllocSetContextCreateInternal(sys::TopMemoryContext, c"pg_stampede errors".as_ptr(), BYTES, BYTES, BYTES)
    });
}

/// # Safety
/// An error has just jumped here.
#[cold]
unsafe fn raise_current(context: sys::MemoryContext) -> ! {
    // SAFETY: the error is on top of PostgreSQL's error stack.
    unsafe {
        sys::CurrentMemoryContext = RESERVE.get();
        let data = sys::CopyErrorData();
        sys::CurrentMemoryContext = context;
        sys::FlushErrorState();
        let error = Box::new(Report::from_error_data(&*data));
        sys::MemoryContextReset(RESERVE.get());
        error.raise()
    }
}

/// Stops an unwind. After an error from PostgreSQL, the caller raises it again or rolls back.
#[inline]
pub fn catch<T>(body: impl FnOnce() -> T) -> Result<T, Error> {
    catch_unwind(AssertUnwindSafe(body)).map_err(Report::from_panic)
}

/// Wraps a function that C calls: an unwind leaves it as a PostgreSQL error.
///
/// # Safety
/// The calling Rust frame holds no value with a destructor.
#[inline]
pub unsafe fn boundary<T>(body: impl FnOnce() -> T) -> T {
    // SAFETY: the error is dropped before the jump, and the caller has nothing to drop.
    unsafe {
        // Outer context lines are added at the throw: an error that is handed to another
        // connection must not carry this one's.
        let callbacks = sys::error_context_stack;
        sys::error_context_stack = ptr::null_mut();
        let outcome = catch(body);
        sys::error_context_stack = callbacks;
        match outcome {
            Ok(value) => value,
            Err(error) => {
                IS_UNRECOVERED.set(false);
                let data = sys::panic::pgrx_extern_c_guard(move || error.to_error_data(sys::PGERROR));
                ThrowErrorData(data);
                unreachable!("an ERROR does not return")
            }
        }
    }
}

/// [`boundary`] for the rare case in a hook that every statement passes.
///
/// What such a hook costs is mostly the pages of code that it touches. So they all lie in one section,
/// `.text.hooks`, and this keeps the rest out of it.
///
/// # Safety
/// As for [`boundary`].
#[inline(never)]
pub unsafe fn boundary_aside<T>(body: impl FnOnce() -> T) -> T {
    // SAFETY: the caller's promise.
    unsafe { boundary(body) }
}

#[cold]
pub fn out_of_memory() -> ! {
    let sqlstate = PgSqlErrorCode::ERRCODE_OUT_OF_MEMORY as i32;
    Box::new(Report { sqlstate, message: Some(c"out of memory".into()), ..Report::default() }).raise()
}

/// Raises a pending cancel request or timeout.
pub fn check_for_interrupts() {
    // SAFETY: this is CHECK_FOR_INTERRUPTS.
    unsafe {
        if (&raw const sys::InterruptPending).read_volatile() != 0 {
            super::ffi::ProcessInterrupts();
        }
    }
}

/// Raises 54001 where the stack is nearly used up.
pub fn check_stack_depth() {
    // SAFETY: no preconditions.
    unsafe { sys::check_stack_depth() }
}
