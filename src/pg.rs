//! Wrappers for PostgreSQL's C interface. Nothing here knows about the cache.

pub mod catalog;
pub mod client;
pub mod clock;
pub mod commit;
pub mod compat;
pub mod datum;
pub mod dsa;
pub mod error;
pub mod executor;
pub mod ffi;
pub mod fmgr;
pub mod guc;
pub mod guc_snapshot;
pub mod latch;
pub mod local;
pub mod lock;
pub mod lwlock;
pub mod memory;
pub mod node;
pub mod outlet;
pub mod planner;
pub mod preload;
pub mod process;
pub mod random;
pub mod scanner;
pub mod table;
pub mod tuple;
pub mod utility;
pub mod watch;
pub mod xact;

pub use error::Error;
pub use local::{Bounded, Local};
pub use memory::Buffer;
pub use pgrx::pg_sys::{self as sys, Datum, Oid};
