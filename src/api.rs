//! The SQL functions. Each reads its arguments, calls the engine, and shapes what comes back.

mod arguments;
mod defaults;
mod duration;
mod manage;
mod plain;
mod read;
mod rows;
mod views;

pub use defaults::install_hook as install_defaults_hook;
pub use plain::install_hooks as install_plain_select_hooks;
