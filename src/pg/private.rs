//! Every use of what PostgreSQL does not offer as an interface.
//!
//! Each structure, constant and signature comes from the server's headers, by pgrx or by `build.rs`,
//! so one that has changed fails to compile. Each file says what behaviour it relies on.

pub mod client;
pub mod output;
pub mod scans;
pub mod server_state;
pub mod setting_values;
pub mod settings;
pub mod table_stats;
pub mod wal;

/// The declarations that `build.rs` makes from `server.h`. Errors jump out of these calls unguarded.
#[allow(
    non_camel_case_types,
    non_snake_case,
    non_upper_case_globals,
    dead_code,
    improper_ctypes,
    clippy::all,
    clippy::undocumented_unsafe_blocks
)]
pub mod raw {
    pub use libc::sigset_t;
    use pgrx::pg_sys::*;

    type CommandDest = pgrx::pg_sys::CommandDest::Type;
    type LWLockMode = pgrx::pg_sys::LWLockMode::Type;
    type ProcessUtilityContext = pgrx::pg_sys::ProcessUtilityContext::Type;
    type ScanDirection = pgrx::pg_sys::ScanDirection::Type;

    include!(concat!(env!("OUT_DIR"), "/server.rs"));
}
