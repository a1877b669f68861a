//! The warm list and the workers that keep its entries fresh.

mod membership;
pub mod upkeep;
