//! What a query depends on, and whether it may be cached.

mod connection_state;
mod generated_catalogs;
mod hidden_uses;
mod implicit_uses;
mod name_resolution;
mod read_only;
mod schema_changes;
