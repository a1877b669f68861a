//! A query's rows: collecting them, turning them into each form, and sending them.

mod builder;
mod delivery;
mod forms;
mod json;
mod rows;

pub use builder::{Builder, Overflow};
pub use delivery::Delivery;
pub use forms::{Answer, Forms};
pub use json::require_distinct_names;
pub use rows::{Rows, Stream};
