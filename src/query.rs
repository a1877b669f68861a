//! Queries: what one depends on, running it read-only, and its rows in each form.

mod analyses;
mod analysis;
mod builtins;
mod collector;
mod context;
mod dependency;
mod execute;
mod footprint;
mod functions;
mod json;
mod objects;
mod observe;
mod params;
mod printing;
mod records;
mod rows;
mod seal;
mod statement;
mod vary;
mod walk;

pub use analyses::{Analyzed, analyze};
pub use analysis::Analysis;
pub use context::SETTINGS as CONTEXT_SETTINGS;
pub use execute::{Run, run};
pub use footprint::{Footprint, Traits};
pub use json::{require_distinct_names, to_json, to_jsonb};
pub use observe::{Observation, install_hooks, pass_outward};
pub use params::{Param, Params};
pub use rows::{Rows, Stream};
pub use vary::{append_field, append_settings, describe_settings};
