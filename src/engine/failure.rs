//! What a failed computation means for other callers, for old results and for the operator.

use std::sync::atomic::Ordering::Relaxed;

use pgrx::PgSqlErrorCode::*;

use super::report::Reason;
use crate::fault::{self, Text};
use crate::pg::error::Report;
use crate::pg::{Error, clock, sys};
use crate::query::Traits;
use crate::store::{Cache, Counter, Entry};

const COMPLAINT_INTERVAL_US: i64 = 10_000_000;

pub fn encode(error: &Report) -> Vec<u8> {
    postcard::to_stdvec(error).expect("plain data")
}

pub fn decode(failure: &Entry) -> Option<Error> {
    postcard::from_bytes(failure.body()).ok()
}

/// Whether any caller would have got this error. Depth is a matter of who called.
pub fn is_shareable(error: &Report) -> bool {
    !error.is_circumstantial() && !error.is(ERRCODE_INVALID_RECURSION) && !error.is(ERRCODE_STATEMENT_TOO_COMPLEX)
}

/// Why a plain statement must run by itself, if this error may be due to running it in the cache.
pub fn refusal(error: &Report) -> Option<Reason> {
    match &error.code() {
        b"25006" | b"42501" => Some(Reason::SideEffect),
        b"0A000" => Some(Reason::Connection),
        b"54000" => Some(Reason::TooLarge),
        _ => None,
    }
}

/// Whether the error may mean "not for you" or "not through the cache", which an old result must not cover up.
pub fn may_be_denial(error: &Report, traits: Traits) -> bool {
    // A function can raise with any SQLSTATE, but its language's handler is always the source.
    let is_raised =
        error.code().starts_with(b"P0") || error.file.as_ref().is_some_and(|file| file.to_bytes().starts_with(b"pl"));
    refusal(error).is_some() || error.code().starts_with(b"28") || (is_raised && traits.contains(Traits::ROW_SECURITY))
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
