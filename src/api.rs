//! The SQL functions. Each reads its arguments, calls the engine, and shapes what comes back.

mod arguments;
mod duration;
mod manage;
mod read;
mod rows;
mod views;
