//! Tests that need several connections or a cluster of their own. One binary, so `initdb` runs once.

mod fixtures;

mod access;
mod age;
mod capacity;
mod coalescing;
mod deadlocks;
mod durations;
mod errors;
mod harness;
mod identity;
mod installation;
mod monitoring;
mod nesting;
mod operations;
mod private_memory;
mod privileges;
mod read_only;
mod refresh;
mod results;
mod schema_changes;
mod tenants;
mod transactions;
