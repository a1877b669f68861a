//! Background workers.

mod launcher;
mod refresh;

pub use launcher::register as register_launcher;
