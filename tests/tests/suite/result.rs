//! The values that a call returns, and how they reach the client.

mod contents;
pub mod delivery;
pub mod exact_types;
mod generated_values;
mod shapes;
