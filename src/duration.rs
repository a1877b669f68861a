//! Durations, written as seconds or as an interval. All are kept as microseconds.

use crate::fault::Fault;
use crate::pg::{sys, value};
use crate::policy::options::{FOREVER_US, Setting};

pub fn from_seconds(seconds: f64) -> i64 {
    // Infinity is a duration, though no factor.
    if let Err(problem) = Setting::Factor(seconds.clamp(f64::MIN, f64::MAX)).validate() {
        Fault::BadOption { option: c"duration", problem }.raise();
    }
    ((seconds * 1e6).round() as i64).min(FOREVER_US)
}

/// A month counts as 30 days, as when intervals are compared.
pub fn from_interval(sys::Interval { time, day, month }: sys::Interval) -> i64 {
    from_seconds((f64::from(month) * 30.0 + f64::from(day)) * 86_400.0 + time as f64 / 1e6)
}

/// Raises PostgreSQL's own error for text that is neither a number nor an interval.
pub fn parse(text: &[u8]) -> i64 {
    let text = text.trim_ascii();
    match std::str::from_utf8(text).ok().and_then(|text| text.parse().ok()) {
        Some(seconds) => from_seconds(seconds),
        // PostgreSQL knows ISO 8601 only in upper case, and everything else in any.
        None if matches!(text, [b'p', ..]) => from_interval(value::parse_interval(&text.to_ascii_uppercase())),
        None => from_interval(value::parse_interval(text)),
    }
}
