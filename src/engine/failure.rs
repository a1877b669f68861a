//! What a failed computation means for other callers, for old results and for the operator.

use std::sync::atomic::Ordering::Relaxed;

use pgrx::PgSqlErrorCode::*;

use crate::analysis::Traits;
use crate::fault::{self, Text};
use crate::pg::error::Report;
use crate::pg::{Error, clock, memory, sys};
use crate::store::{Cache, Counter, Entry};

const COMPLAINT_INTERVAL_US: i64 = 10_000_000;

pub fn encode(error: &Report) -> Vec<u8> {
    memory::encode(error)
}

pub fn decode(failure: &Entry) -> Option<Error> {
    postcard::from_bytes(failure.body()).ok()
}

/// Whether any caller would have got this error. Depth is a matter of who called, and a worker may
/// have fewer rights than a session.
pub fn is_shareable(error: &Report) -> bool {
    let depends_on_caller = [ERRCODE_INVALID_RECURSION, ERRCODE_STATEMENT_TOO_COMPLEX, ERRCODE_INSUFFICIENT_PRIVILEGE];
    !error.is_circumstantial() && !depends_on_caller.into_iter().any(|code| error.is(code))
}

/// Whether the error may mean "not for you" or "not through the cache", which an old result must not cover up.
pub fn may_be_denial(error: &Report, traits: Traits) -> bool {
    // A function can raise with any SQLSTATE, but its language's handler is always the source.
    let is_raised =
        error.code().starts_with(b"P0") || error.file.as_ref().is_some_and(|file| file.to_bytes().starts_with(b"pl"));
    matches!(&error.code(), b"25006" | b"42501" | b"0A000" | b"54000")
        || error.code().starts_with(b"28")
        || (is_raised && traits.contains(Traits::ROW_SECURITY))
}

/// Counts a failed refresh, and logs it unless this database has logged one lately.
pub fn complain(Cache { database, .. }: Cache, key: &[u8], error: &Report) {
    database.count(Counter::RefreshFailures, 1);
    let now = clock::now_us();
    let is_due = |last: i64| (last == 0 || now - last >= COMPLAINT_INTERVAL_US).then_some(now);
    if database.last_complaint_at.fetch_update(Relaxed, Relaxed, is_due).is_ok() {
        let mut line = error.clone();
        let cause = Text::from(error.message.as_deref().unwrap_or_default().to_bytes());
        line.message = fault::encode(&format!("pg_stampede could not refresh key \"{}\": {cause}", Text::from(key)));
        line.emit(sys::LOG_SERVER_ONLY);
    }
}
