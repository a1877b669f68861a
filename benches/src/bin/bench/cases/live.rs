//! Exact results on a database that is being written to.

mod orders;
pub mod replay;
pub mod shop;
pub mod tenants;
pub mod writers;

/// Where the reads go. Writes always go to the primary.
#[derive(Clone, Copy, PartialEq)]
pub enum Reads {
    OnPrimary,
    OnStandby,
}
