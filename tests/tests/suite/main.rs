//! Tests that need several connections or a cluster of their own. One binary, so `initdb` runs once.

mod fixtures;

mod access;
mod advice;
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
mod prometheus;
mod read_only;
mod refresh;
mod results;
mod schema_changes;
mod schemas;
mod surface;
mod tenants;
mod transactions;
mod upgrade;
