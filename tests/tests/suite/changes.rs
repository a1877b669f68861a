//! Invalidation and write tracking, on a primary and on its standbys.

mod generated_tracking;
mod generated_writes;
pub mod invalidation;
mod invalidation_commits;
mod invalidation_log;
pub mod invalidation_races;
pub mod orders;
mod policy_tables;
mod pruned_partitions;
mod renewal;
mod repeatable_read;
mod repetition;
mod replicated_writes;
mod standbys;
mod tracked_columns;
mod tracked_types;
mod tracked_values;
mod unscanned_tables;
mod write_commits;
mod write_tracking;
