//! Whether a caller may have an entry. Everything here is a pure function, tested without a server.
#![forbid(unsafe_code)]

mod basis;
mod judge;
mod reason;
pub mod slices;
#[cfg(test)]
mod tests;
mod traits;

pub use basis::{Basis, Details, Encoded, Position, Read, Rows};
pub use judge::{Changes, Isolation, Reader, Verdict, check_shareable, judge};
pub use reason::Reason;
pub use traits::Traits;
