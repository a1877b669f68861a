//! Decisions as pure functions. They are handed the time, in microseconds, and random draws.
#![forbid(unsafe_code)]

pub mod eviction;
pub mod freshness;
pub mod hint;
pub mod options;
pub mod refresh;
