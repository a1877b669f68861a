//! `cache_duration`: microseconds, written as seconds or as an interval.
//!
//! One type with implicit casts takes all spellings. Overloads would make `'5 min'` ambiguous.

use crate::duration;
use crate::pg::Value;
use crate::pg::fmgr::{Arguments, Returned, export};

export!(
    cache_duration_in,
    cache_duration_out,
    cache_duration_from_seconds,
    cache_duration_from_text,
    cache_duration_from_interval,
    cache_duration_to_interval
);

fn cache_duration_in(arguments: Arguments) -> Returned {
    arguments.c_string(0).map(|text| duration::parse(text.to_bytes())).into()
}

/// Hours, minutes and seconds, which read back the same under every `IntervalStyle`.
fn cache_duration_out(arguments: Arguments) -> Returned {
    let total_us = arguments.word(0).expect("declared strict").int8();
    let (seconds, fraction) = (total_us / 1_000_000, total_us % 1_000_000);
    let text = format!("{:02}:{:02}:{:02}.{fraction:06}", seconds / 3600, seconds / 60 % 60, seconds % 60);
    Value::CString(text.trim_end_matches('0').trim_end_matches('.').as_bytes().into()).into()
}

fn cache_duration_from_seconds(arguments: Arguments) -> Returned {
    arguments.word(0).map(|seconds| duration::from_seconds(seconds.float8())).into()
}

fn cache_duration_from_text(arguments: Arguments) -> Returned {
    arguments.text(0).map(duration::parse).into()
}

fn cache_duration_from_interval(arguments: Arguments) -> Returned {
    arguments.interval(0).map(duration::from_interval).into()
}

fn cache_duration_to_interval(arguments: Arguments) -> Returned {
    arguments.word(0).map(|duration| Value::Interval(duration.int8())).into()
}
