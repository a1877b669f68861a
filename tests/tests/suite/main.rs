//! Tests that need several connections or a cluster of their own. One binary, so `initdb` runs once.

mod fixtures;
mod preloaded;

mod analysis;
mod api;
mod changes;
mod docs;
mod engine;
mod harness;
mod plain;
mod result;
mod server;
mod store;
mod validity;
mod warm;
