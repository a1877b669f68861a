//! Tests that run inside one backend, each in a transaction that is rolled back.
//! What needs commits or several connections is in `tests/`.

mod calls;
mod decoding;
mod store_model;
