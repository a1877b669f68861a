//! The SQL functions. Each reads its arguments, calls the engine, and shapes what comes back.

mod arguments;
mod duration;
mod manage;
mod plain;
mod read;
mod rows;
mod views;

pub use plain::install_hooks as install_plain_select_hooks;
