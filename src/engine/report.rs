//! What became of this connection's last call.

use crate::pg::{Error, Local, catalog};
use crate::store::Counter;
use crate::validity::Reason;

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

/// In the server's encoding, with the name of the function that it concerns.
pub fn describe(reason: Reason) -> Vec<u8> {
    let function = if let Reason::Stateful(id) = reason { catalog::function(id.into()) } else { None };
    let name = function.map(|function| [b": ", function.name().to_bytes(), b"()"].concat());
    [reason.to_string().into_bytes(), name.unwrap_or_default()].concat()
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
    LAST_CALL.get()
}

#[inline]
pub fn record(call: Option<LastCall>) {
    LAST_CALL.set(call);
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
