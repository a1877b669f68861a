//! Misses, waits, refreshes and failures.

mod classic_cases;
mod coalescing;
mod crowds;
mod deadlocks;
mod early_refresh;
mod nesting;
mod outages;
pub mod refresh_on_request;
mod scheduler;
mod simulation;
