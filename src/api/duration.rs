//! `cache_duration`: microseconds, written as seconds or as an interval.
//!
//! One type with implicit casts takes all spellings. Overloads would make `'5 min'` ambiguous.

use crate::fault::Fault;
use crate::pg::datum::{self, Value};
use crate::pg::fmgr::{Arguments, export};
use crate::pg::{Buffer, Datum, sys};
use crate::policy::options::{FOREVER_US, Kind};

export!(
    cache_duration_in,
    cache_duration_out,
    cache_duration_from_seconds,
    cache_duration_from_text,
    cache_duration_from_interval,
    cache_duration_to_interval
);

fn from_seconds(seconds: f64) -> i64 {
    if let Some(objection) = Kind::Duration.objection(seconds) {
        Fault::BadOption { option: "duration", objection }.raise();
    }
    ((seconds * 1e6).round() as i64).min(FOREVER_US)
}

/// A month counts as 30 days, as when intervals are compared.
fn from_interval(interval: Datum) -> i64 {
    // SAFETY: both callers have an interval.
    let sys::Interval { time, day, month } = unsafe { *interval.cast_mut_ptr() };
    from_seconds((f64::from(month) * 30.0 + f64::from(day)) * 86_400.0 + time as f64 / 1e6)
}

/// Raises PostgreSQL's own error for text that is neither a number nor an interval.
pub fn parse(text: &[u8]) -> i64 {
    let text = text.trim_ascii();
    match std::str::from_utf8(text).ok().and_then(|text| text.parse().ok()) {
        Some(seconds) => from_seconds(seconds),
        // PostgreSQL knows ISO 8601 only in upper case, and everything else in any.
        None if matches!(text, [b'p', ..]) => from_interval(datum::parse(sys::INTERVALOID, &text.to_ascii_uppercase())),
        None => from_interval(datum::parse(sys::INTERVALOID, text)),
    }
}

fn only(arguments: Arguments) -> Datum {
    arguments.datum(0).expect("declared strict")
}

fn cache_duration_in(arguments: Arguments) -> Value {
    // SAFETY: declared as a C string.
    parse(unsafe { std::ffi::CStr::from_ptr(only(arguments).cast_mut_ptr()) }.to_bytes()).into()
}

/// Hours, minutes and seconds, which read back the same under every `IntervalStyle`.
fn cache_duration_out(arguments: Arguments) -> Value {
    let total_us = only(arguments).value() as i64;
    let (seconds, fraction) = (total_us / 1_000_000, total_us % 1_000_000);
    let text = format!("{:02}:{:02}:{:02}.{fraction:06}", seconds / 3600, seconds / 60 % 60, seconds % 60);
    let text = text.trim_end_matches('0').trim_end_matches('.');
    Buffer::concat(text.len() + 1, [text.as_bytes(), &[0]]).into()
}

fn cache_duration_from_seconds(arguments: Arguments) -> Value {
    from_seconds(f64::from_bits(only(arguments).value() as u64)).into()
}

fn cache_duration_from_text(arguments: Arguments) -> Value {
    arguments.text(0).map(parse).into()
}

fn cache_duration_from_interval(arguments: Arguments) -> Value {
    from_interval(only(arguments)).into()
}

fn cache_duration_to_interval(arguments: Arguments) -> Value {
    Value::interval(only(arguments).value() as i64)
}
