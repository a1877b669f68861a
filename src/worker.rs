//! Background workers.

mod refresh;
