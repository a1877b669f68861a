//! Which calls an entry may be served to, and for how long.

mod access;
mod age;
mod clock_steps;
mod identity;
mod lifetimes;
pub mod stale;
mod tenants;
mod transactions;
