//! What became of this connection's last call.

use serde::{Deserialize, Serialize};

use crate::pg::{Error, Local, Oid, catalog};
use crate::store::Counter;

#[derive(Clone, Copy, PartialEq)]
pub enum Status {
    Hit,
    Miss,
    Coalesced,
    Stale,
    StaleIfError,
    Bypass,
}

impl Status {
    pub fn name(self) -> &'static str {
        match self {
            Self::Hit => "hit",
            Self::Miss => "miss",
            Self::Coalesced => "coalesced",
            Self::Stale => "stale",
            Self::StaleIfError => "stale_if_error",
            Self::Bypass => "bypass",
        }
    }

    #[inline]
    pub(super) fn counter(self) -> Counter {
        match self {
            Self::Hit => Counter::Hits,
            Self::Miss => Counter::Misses,
            Self::Coalesced => Counter::Coalesced,
            Self::Stale | Self::StaleIfError => Counter::StaleHits,
            Self::Bypass => Counter::Bypasses,
        }
    }
}

/// Why a call was not a plain hit.
#[derive(Clone, Copy, PartialEq, Debug, Serialize, Deserialize, thiserror::Error)]
pub enum Reason {
    #[error("no entry")]
    Absent,
    #[error("the entry has expired")]
    Expired,
    #[error("the entry was invalidated")]
    Invalidated,
    #[error("an object or role that the query uses has changed")]
    SchemaChanged,
    #[error("a table that the query or one of its policies reads has been written to")]
    Written,
    #[error("this standby has replayed a commit, and cannot tell which tables it wrote to")]
    Replayed,
    #[error(
        "writes cannot be tracked for a foreign table, sequence, statistics view, access method or C function that the query uses"
    )]
    Untracked,
    #[error("the entry was renewed, since nothing that it read has changed")]
    Renewed,
    #[error("the entry lacks one of the call's tags")]
    MissingTag,
    #[error("this call refreshed the entry")]
    Refreshed,
    #[error("a background worker is computing the result")]
    InBackground,
    #[error("the query failed")]
    Failed,
    #[error("the wait for another computation timed out")]
    TimedOut,
    #[error("a table that the query reads is locked")]
    Locked,
    #[error("pg_stampede.enabled is off")]
    Disabled,
    #[error("a row of cache_rules disables the key")]
    DisabledByRule,
    #[error("ttl is zero")]
    ZeroTtl,
    #[error("the transaction's isolation level is repeatable read or serializable")]
    Isolation,
    #[error("the call is part of a foreign key check")]
    ForeignKeyCheck,
    #[error("the statement has side effects")]
    SideEffect,
    #[error("the query uses a temporary object")]
    Temporary,
    #[error("the query depends on its connection")]
    Connection,
    #[error("the query calls a function that is neither IMMUTABLE nor PARALLEL SAFE, and so may use its connection")]
    Stateful(Oid),
    #[error("the query sent a warning")]
    Warned,
    #[error("the query calls a function that looks up objects, privileges or server state")]
    Lookup,
    #[error("this transaction has written to or locked a table that the query reads")]
    OwnWrite,
    #[error("this transaction has changed an object or role that the query uses")]
    OwnSchemaChange,
    #[error("this transaction has invalidated the entry")]
    OwnInvalidation,
    #[error("the result is larger than pg_stampede.max_entry_size")]
    TooLarge,
    #[error("there is no room in shared memory")]
    NoRoom,
    #[error("the server's lock table is full")]
    NoLock,
}

impl Reason {
    /// In the server's encoding.
    pub fn describe(self) -> Vec<u8> {
        let function = if let Self::Stateful(id) = self { catalog::function(id) } else { None };
        let name = function.map(|function| [b": ", function.name().to_bytes(), b"()"].concat());
        [self.to_string().into_bytes(), name.unwrap_or_default()].concat()
    }
}

#[derive(Clone, Copy)]
pub struct LastCall {
    pub status: Status,
    pub reason: Option<Reason>,
    pub age_us: i64,
}

static LAST_CALL: Local<Option<LastCall>> = Local::new(None);

/// `None` before the first call, and after one that raised an error.
pub fn last_call() -> Option<LastCall> {
    *LAST_CALL.borrow()
}

#[inline]
pub fn record(call: Option<LastCall>) {
    *LAST_CALL.borrow() = call;
}

/// Raises `error` as the end of a call.
#[cold]
pub fn fail(error: Error) -> ! {
    record(None);
    error.raise()
}

pub fn without_result(status: Status, reason: Reason) {
    record(Some(LastCall { status, reason: Some(reason), age_us: 0 }));
}
