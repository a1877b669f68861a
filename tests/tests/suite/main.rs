//! Tests that need several connections or a cluster of their own. One binary, so `initdb` runs once.

mod harness;
