//! A query's rows: collecting them, and turning them into each form.

mod builder;
mod json;
mod records;
mod rows;

pub use builder::{Builder, Overflow};
pub use json::{require_distinct_names, to_json, to_jsonb};
pub use rows::{Rows, Stream};
