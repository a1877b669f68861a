//! What a query uses: found by walking its tree and, for functions that cannot be read, by watching it run.

mod builtins;
mod cache;
mod catalogs;
mod collector;
mod conditions;
mod context;
mod dependency;
mod fingerprint;
mod footprint;
mod functions;
mod observation;
mod observer;
mod operators;
mod params;
mod printing;
mod query;
mod relations;
mod scanned;
mod settings;
mod statement;
mod tracked;
mod types;
mod walk;

#[cfg(any(test, feature = "pg_test"))]
pub use builtins::is_listed;
pub use cache::{Analyzed, analyze};
#[cfg(any(test, feature = "pg_test"))]
pub use catalogs::ALL as CATALOGS;
pub use context::SETTINGS as CONTEXT_SETTINGS;
pub use dependency::{hash, unfollowed_stamp};
pub use footprint::Footprint;
pub use functions::has_hidden_state;
pub use observation::Observation;
pub use observer::{Findings, Observer, SideEffects};
pub use params::Params;
pub use query::Analysis;
pub use scanned::rows_read;
pub use settings::{append_field, append_settings, describe_settings};
pub use statement::{Parsed, Statement, tree_hash};
pub use tracked::TrackedColumn;
