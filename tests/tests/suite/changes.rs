//! Invalidation and write tracking, on a primary and on its standbys.

mod generated_writes;
pub mod invalidation;
mod invalidation_commits;
mod invalidation_log;
pub mod invalidation_races;
mod policy_tables;
mod renewal;
mod repetition;
mod standbys;
mod write_commits;
mod write_tracking;
