//! This process, and starting and running background workers.

use std::ffi::{CStr, c_char};
use std::ptr;

use super::private::raw;
use super::{Datum, Oid, ffi, sys};

pub const LIBRARY: &CStr = c"pg_stampede";

#[inline]
pub fn database() -> Oid {
    // SAFETY: a backend has one thread.
    unsafe { sys::MyDatabaseId }
}

pub fn pid() -> i32 {
    // SAFETY: a backend has one thread.
    unsafe { sys::MyProcPid }
}

/// Whether this is a background worker, of this extension or another.
pub fn is_worker() -> bool {
    // SAFETY: a backend has one thread.
    unsafe { !sys::MyBgworkerEntry.is_null() }
}

/// The text that the client sent, which may hold several statements. Not to be kept.
pub fn client_statement<'a>() -> Option<&'a CStr> {
    // SAFETY: null, or valid while the statement runs.
    unsafe { sys::debug_query_string.as_ref().map(|text| CStr::from_ptr(text)) }
}

/// Unique among live backends, and below [`backend_limit`].
#[inline]
pub fn number() -> usize {
    // SAFETY: every backend's PGPROC is in this array.
    unsafe { sys::MyProc.offset_from((*sys::ProcGlobal).allProcs) as usize }
}

pub fn backend_limit() -> usize {
    // SAFETY: fixed at server start.
    unsafe { sys::MaxBackends as usize }
}

/// The role that logged in, and the one that `session_user` names.
pub fn login_and_session_roles() -> (Oid, Oid) {
    // SAFETY: both are set once the backend is connected.
    unsafe { (sys::GetAuthenticatedUserId(), sys::GetSessionUserId()) }
}

/// Runs `cleanup` when the process ends, also by a FATAL error, which runs no destructor.
pub fn on_exit(cleanup: fn()) {
    unsafe extern "C-unwind" fn run(_: i32, cleanup: Datum) {
        // SAFETY: the argument registered below; this frame has nothing to drop.
        unsafe { super::error::boundary(std::mem::transmute::<usize, fn()>(cleanup.value())) }
    }
    // SAFETY: the library is never unloaded.
    unsafe { sys::before_shmem_exit(Some(run), (cleanup as usize).into()) }
}

/// A kind of background worker.
pub struct WorkerKind {
    /// Its `backend_type` in `pg_stat_activity`.
    pub name: &'static CStr,
    /// The exported function that it runs.
    pub main: &'static CStr,
}

impl WorkerKind {
    fn describe(&self, argument: u64, restart_after_s: i32) -> sys::BackgroundWorker {
        let fill = |field: &mut [c_char], text: &CStr| {
            field.iter_mut().zip(text.to_bytes()).for_each(|(place, byte)| *place = *byte as c_char);
        };
        let mut worker = sys::BackgroundWorker {
            bgw_flags: (sys::BGWORKER_SHMEM_ACCESS | sys::BGWORKER_BACKEND_DATABASE_CONNECTION) as i32,
            bgw_start_time: sys::BgWorkerStartTime::BgWorkerStart_ConsistentState,
            bgw_restart_time: restart_after_s,
            bgw_main_arg: argument.into(),
            ..Default::default()
        };
        fill(&mut worker.bgw_name, self.name);
        fill(&mut worker.bgw_type, self.name);
        fill(&mut worker.bgw_library_name, LIBRARY);
        fill(&mut worker.bgw_function_name, self.main);
        worker
    }

    /// Has the postmaster run one worker for as long as the server runs. Needs preloading.
    pub fn register(&self) {
        const RESTART_AFTER_S: i32 = 5;
        // SAFETY: a complete description.
        unsafe { sys::RegisterBackgroundWorker(&mut self.describe(0, RESTART_AFTER_S)) }
    }

    /// Runs a worker and waits for its end. False if the postmaster has no slot free.
    pub fn run(&self, argument: u64) -> bool {
        let mut worker =
            sys::BackgroundWorker { bgw_notify_pid: pid(), ..self.describe(argument, sys::BGW_NEVER_RESTART) };
        let mut handle = ptr::null_mut();
        // SAFETY: a complete description, and the handle that registering gave.
        unsafe {
            let is_registered = sys::RegisterDynamicBackgroundWorker(&mut worker, &mut handle);
            if is_registered {
                sys::WaitForBackgroundWorkerShutdown(handle);
                sys::pfree(handle.cast());
            }
            is_registered
        }
    }

    /// Asks the postmaster for a worker that runs once. False if it has no slot free.
    pub fn start(&self, argument: u64) -> bool {
        // SAFETY: a complete description.
        unsafe {
            sys::RegisterDynamicBackgroundWorker(&mut self.describe(argument, sys::BGW_NEVER_RESTART), ptr::null_mut())
        }
    }
}

/// Exports `fn(u64)` as the main function of a background worker.
macro_rules! export_worker {
    ($name:ident) => {
        const _: () = {
            #[unsafe(export_name = stringify!($name))]
            unsafe extern "C-unwind" fn entry(argument: $crate::pg::Datum) {
                // SAFETY: this frame has nothing to drop.
                unsafe {
                    $crate::pg::error::boundary(|| {
                        $crate::pg::process::handle_signals();
                        $name(argument.value() as u64);
                    })
                }
            }
        };
    };
}
pub(crate) use export_worker;

/// Makes SIGTERM end a worker at a safe point, as it does a client's backend.
pub fn handle_signals() {
    // SAFETY: PostgreSQL's own handlers.
    unsafe {
        super::compat::set_signal_handler(libc::SIGTERM, raw::die);
        super::compat::set_signal_handler(libc::SIGHUP, raw::SignalHandlerForConfigReload);
        sys::BackgroundWorkerUnblockSignals();
    }
}

/// Connects a worker. An invalid database means none, and an invalid role the bootstrap superuser.
pub fn connect(database: Oid, role: Oid) {
    // SAFETY: called once, in a worker.
    unsafe { sys::BackgroundWorkerInitializeConnectionByOid(database, role, 0) }
}

/// The libraries that this process has loaded, for [`load_libraries`].
pub fn loaded_libraries() -> Vec<u8> {
    // SAFETY: the second call fills as many bytes as the first asks for.
    unsafe {
        let mut paths = vec![0u8; sys::EstimateLibraryStateSpace()];
        sys::SerializeLibraryState(paths.len(), paths.as_mut_ptr().cast());
        paths
    }
}

/// Loads in a worker what a client's session would load as it starts, and then `paths`.
pub fn load_libraries(paths: &[u8]) {
    let mut paths = [paths, &[0, 0]].concat();
    // SAFETY: the worker is connected, and the list of paths ends with an empty one.
    unsafe {
        sys::process_session_preload_libraries();
        sys::RestoreLibraryState(paths.as_mut_ptr().cast());
    }
}

/// The role that `SET ROLE` chose, or else the session's.
pub fn outer_role() -> Oid {
    // SAFETY: set once the backend is connected.
    unsafe { sys::GetOuterUserId() }
}

/// Shows `text` as the worker's query in `pg_stat_activity`.
pub fn report_activity(text: &CStr) {
    // SAFETY: a valid C string.
    unsafe { sys::pgstat_report_activity(sys::BackendState::STATE_RUNNING, text.as_ptr()) }
}

/// Shows `name` as the `application_name` in `pg_stat_activity`, without changing the setting.
#[cfg(feature = "test_hooks")]
pub fn report_name(name: &CStr) {
    // SAFETY: a valid C string.
    unsafe { sys::pgstat_report_appname(name.as_ptr()) }
}

/// Cancels a worker's query after `duration_ms`, as `statement_timeout` would a client's.
pub fn cancel_after(duration_ms: i32) {
    // SAFETY: connecting registered this timeout.
    unsafe { ffi::enable_timeout_after(raw::STATEMENT_TIMEOUT, duration_ms) }
}

/// Ends a worker at its next safe point.
pub fn terminate(pid: i32) {
    // SAFETY: as in `pg_terminate_backend`, the process is known to be a backend just before the signal.
    unsafe {
        if !sys::BackendPidGetProc(pid).is_null() {
            libc::kill(pid, libc::SIGTERM);
        }
    }
}

/// Has a worker look for a deadlock as soon as it waits, and so before a client that is part of it does.
pub fn detect_deadlocks_at_once() {
    for (name, value) in [(c"deadlock_timeout", c"1ms"), (c"log_lock_waits", c"off")] {
        // SAFETY: valid C strings.
        unsafe {
            sys::SetConfigOption(
                name.as_ptr(),
                value.as_ptr(),
                sys::GucContext::PGC_SUSET,
                sys::GucSource::PGC_S_SESSION,
            )
        }
    }
}
