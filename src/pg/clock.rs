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

pub fn timestamp() -> sys::TimestampTz {
    // SAFETY: no preconditions.
    unsafe { sys::GetCurrentTimestamp() }
}

pub fn to_timestamp(at_us: i64) -> sys::TimestampTz {
    timestamp() + (at_us - now_us())
}

/// A past timestamp on our clock; one in the future counts as now.
pub fn from_timestamp(past: sys::TimestampTz) -> i64 {
    now_us() - timestamp().saturating_sub(past).max(0)
}
