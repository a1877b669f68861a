//! Throwaway clusters for the tests, the demo and the benchmarks.
//!
//! Nothing is built here. The server is the one that the `PG_CONFIG` environment variable names
//! (or `pg_config` on the path), with the extension already installed.
//!
//! ```no_run
//! use stampede_tests::{Call, Cluster, Status};
//!
//! let cluster = Cluster::builder().setting("pg_stampede.max_memory", "4MB").start();
//! let call = Call::new("answer", "SELECT 42 AS answer");
//! cluster.connect().expect(&call, Status::Miss);
//! cluster.connect().expect(&call, Status::Hit);
//! ```
//!
//! Helpers panic when a step fails; those named `try_*` return the server's error.

mod call;
mod cluster;
mod installation;
mod pending;
mod pooler;
mod postmaster;
mod probe;
mod session;
mod shape;
pub mod soak;
mod template;
mod wait;
mod wire;

pub use call::{Answer, Call, Status, quote};
pub use cluster::{Cluster, ClusterBuilder, DATABASE, SUPERUSER};
pub use installation::{Installation, stdout_of};
pub use pending::Pending;
pub use pooler::Pooler;
pub use postmaster::Postmaster;
pub use probe::{ClosedGate, Probe};
pub use session::{Failure, Session};
pub use shape::Shape;
pub use wait::{PATIENCE, wait_for, wait_until};
pub use wire::{Format, Transcript, Wire};
