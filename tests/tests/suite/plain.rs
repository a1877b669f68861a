//! Plain `SELECT`s that are cached by a hint or by `pg_stampede.auto_ttl`.

mod auto;
mod effects;
mod eligibility;
mod explain;
mod fallback;
mod hints;
mod protocol;
