//! The one read path for every caller: look up, decide, coalesce, compute, publish.

mod admission;
mod answer;
mod call;
mod caller;
mod coalesce;
mod compute;
mod delivery;
mod failure;
mod invalidate;
mod job;
mod lead;
mod log;
mod lookup;
mod nesting;
mod pending;
mod policy_tables;
mod read;
mod refresh;
mod renewal;
mod report;
mod request;
mod rules;
mod serve;
mod session;
mod survey;
mod tracking;
mod wait;
mod warm;

pub use admission::{Admission, admit};
pub use answer::Answer;
#[cfg(any(test, feature = "pg_test"))]
pub use caller::Caller;
pub use failure::complain;
pub use invalidate::{clear, invalidate};
pub use job::{Errand, Job};

pub use nesting::{guard_worker, is_nested as is_computing};
pub use read::{peek, read};
pub use refresh::{refresh, refresh_after, refresh_in_background};
pub use report::{LastCall, Status, last_call};
pub use request::{Request, objection_to_handle};
pub use rules::choices_from;
pub use session::Session;
pub use survey::entries;
pub use warm::{keep_warm, stop_warming, tend_warm_list, warm};
