//! The one read path for every caller: look up, judge, coalesce, compute, publish.
#![forbid(unsafe_code)]

mod call;
mod compute;
mod failure;
mod lookup;
mod miss;
mod nesting;
mod publish;
mod read;
mod refresh;
mod report;
mod serve;
mod session;

pub use call::{Call, Target};
pub use failure::{last_error, log_failure};
pub use lookup::{Appendix, Found, locate};
pub use miss::unkeepable;
pub use nesting::{guard_worker, is_nested as is_computing};
pub use read::{peek, read};
pub use refresh::{refresh, refresh_after, refresh_in_background};
pub use report::{LastCall, Status, describe, last_call};
pub use session::Session;
