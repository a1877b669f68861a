//! One clock for every process, in microseconds, which never steps back.

use super::sys;

/// Unlike Linux's monotonic clock, its boot clock runs on while the machine is suspended.
#[cfg(target_os = "linux")]
const SOURCE: libc::clockid_t = libc::CLOCK_BOOTTIME;
#[cfg(not(target_os = "linux"))]
const SOURCE: libc::clockid_t = libc::CLOCK_MONOTONIC;

#[inline]
pub fn now_us() -> i64 {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: `time` is writable.
    unsafe { libc::clock_gettime(SOURCE, &mut time) };
    time.tv_sec * 1_000_000 + time.tv_nsec / 1000
}

/// Waits for the clock to tick, so that all that has been timed so far is strictly earlier.
pub fn next_us() -> i64 {
    let start = now_us();
    std::iter::repeat_with(now_us).find(|now| *now > start).unwrap_or(start)
}

pub fn timestamp() -> sys::TimestampTz {
    // SAFETY: no preconditions.
    unsafe { sys::GetCurrentTimestamp() }
}

/// What turns a time on our clock into a timestamp.
pub fn timestamp_offset_us() -> i64 {
    let measure = || {
        let (before, timestamp, after) = (now_us(), timestamp(), now_us());
        (after - before, timestamp - before)
    };
    // The quickest of a few readings was not interrupted.
    [measure(), measure(), measure()].into_iter().min().unwrap_or_default().1
}

/// A past timestamp on our clock; one in the future counts as now.
pub fn from_timestamp(past: sys::TimestampTz) -> i64 {
    now_us() - timestamp().saturating_sub(past).max(0)
}
