//! What a failed computation means for other callers, for old results and for the operator.

use std::sync::atomic::Ordering::Relaxed;

use pgrx::PgSqlErrorCode::*;

use super::call::{self, Call, Target};
use super::lookup::{self, Found};
use crate::fault::{self, Text};
use crate::pg::error::{self, Report};
use crate::pg::{Error, clock, sys};
use crate::store::{Cache, Counter, Entry, Form, Kind};
use crate::validity::Traits;

const LOG_INTERVAL_US: i64 = 10_000_000;

/// A query that failed.
pub struct Failed {
    pub error: Error,
    pub may_be_denial: bool,
}

fn decode(entry: &Entry) -> Option<Error> {
    (entry.metadata().kind == Kind::Failure).then(|| postcard::from_bytes(entry.body()).ok())?
}

/// The error of the last computation of the target, if it is kept and concerns this caller.
pub fn last_failure(call: &Call, target: &Target) -> Option<(Found, Failed)> {
    let found = lookup::find_intact(call, target, &target.failure_name())?;
    let error = decode(&found.entry)?;
    let may_be_denial = may_be_denial(&error, found.entry.metadata().basis.traits);
    Some((found, Failed { error, may_be_denial }))
}

/// For the views: the error of the last computation of the entry with this name.
pub fn last_error(cache: Cache, name: &[u8]) -> Option<Error> {
    decode(&cache.entries().read(&call::failure_name(cache.store, name), Form::Rows, None, clock::now_us())?)
}

/// Whether any caller would have got this error. Depth is a matter of who called, and a worker may
/// have fewer rights than a session.
pub fn is_shareable(error: &Report) -> bool {
    let depends_on_caller = [ERRCODE_INVALID_RECURSION, ERRCODE_STATEMENT_TOO_COMPLEX, ERRCODE_INSUFFICIENT_PRIVILEGE];
    !error.is_circumstantial() && !depends_on_caller.into_iter().any(|code| error.is(code))
}

/// Whether the error may mean "not for you" or "not through the cache", which an old result must not cover up.
pub fn may_be_denial(error: &Report, traits: Traits) -> bool {
    matches!(&error.code(), b"25006" | b"42501" | b"0A000" | b"54000")
        || error.code().starts_with(b"28")
        || (traits.may_raise_denials() && !error.is_circumstantial())
}

/// Counts a failed refresh, and logs it unless this database has logged one lately.
pub fn log_failure(cache: Cache, key: &[u8], error: &Report) {
    cache.count(Counter::RefreshFailures, 1);
    let now = clock::now_us();
    let is_due = |last: i64| (last == 0 || now - last >= LOG_INTERVAL_US).then_some(now);
    // An error that has not been rolled back is about to be raised, which logs it.
    if !error::is_unrecovered() && cache.database.last_logged_failure_at.fetch_update(Relaxed, Relaxed, is_due).is_ok()
    {
        let mut line = error.clone();
        let cause = Text::from(error.message.as_deref().unwrap_or_default().to_bytes());
        line.message = fault::encode(&format!("pg_stampede could not refresh key \"{}\": {cause}", Text::from(key)));
        line.emit(sys::LOG_SERVER_ONLY);
    }
}
