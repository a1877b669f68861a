//! The options of a call, which come from its arguments, a rule or a hint.

use serde::{Deserialize, Serialize};

/// Longer durations mean the same as this one: a hundred years.
pub const FOREVER_US: i64 = 36_525 * 86_400 * 1_000_000;

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Duration,
    Factor,
    Count,
    Fraction,
    Flag,
}

impl Kind {
    /// What is wrong with `value`, if anything.
    pub fn objection(self, value: f64) -> Option<&'static str> {
        match self {
            _ if value.is_nan() => Some("must not be NaN"),
            _ if value < 0.0 => Some("must not be negative"),
            Self::Factor if value.is_infinite() => Some("must be finite"),
            Self::Fraction if value > 1.0 => Some("must not be greater than 1"),
            _ => None,
        }
    }
}

/// In the order of the columns of `cache_rules`, from which the SQL signatures are made.
pub const OPTIONS: [(&str, Kind); 9] = [
    ("ttl", Kind::Duration),
    ("beta", Kind::Factor),
    ("stale_while_revalidate", Kind::Duration),
    ("stale_if_error", Kind::Duration),
    ("wait_timeout", Kind::Duration),
    ("max_waiters", Kind::Count),
    ("empty_ttl", Kind::Duration),
    ("jitter", Kind::Fraction),
    ("invalidate_on_write", Kind::Flag),
];

/// What was said for each of [`OPTIONS`]. Durations are microseconds, and flags are 0 or 1.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Choices(pub [Option<f64>; OPTIONS.len()]);

impl Choices {
    pub fn of(ttl_us: Option<i64>, invalidate_on_write: Option<bool>) -> Self {
        let mut this = Self::default();
        let [ttl, .., on_write] = &mut this.0;
        (*ttl, *on_write) = (ttl_us.map(|ttl| ttl as f64), invalidate_on_write.map(f64::from));
        this
    }

    #[inline]
    pub fn or(self, fallback: &Self) -> Self {
        Self(std::array::from_fn(|i| self.0[i].or(fallback.0[i])))
    }

    /// Fills in the defaults. `ttl` has none.
    #[inline]
    pub fn resolve(&self) -> Option<Options> {
        let [ttl, beta, revalidate, if_error, wait_timeout, max_waiters, empty_ttl, jitter, on_write] = self.0;
        let duration = |value: f64| (value as i64).min(FOREVER_US);
        let ttl_us = duration(ttl?);
        Some(Options {
            ttl_us,
            beta: beta.unwrap_or(1.0),
            stale_while_revalidate_us: revalidate.map_or(0, duration),
            stale_if_error_us: if_error.map_or(0, duration),
            wait_timeout_us: wait_timeout.map(duration),
            max_waiters: max_waiters.map(|count| count as u32),
            empty_ttl_us: empty_ttl.map_or(ttl_us, duration),
            jitter: jitter.unwrap_or(0.0),
            invalidate_on_write: on_write.is_some_and(|flag| flag != 0.0),
        })
    }
}

#[derive(Clone, Copy, Default)]
pub struct Options {
    pub ttl_us: i64,
    pub beta: f64,
    pub stale_while_revalidate_us: i64,
    pub stale_if_error_us: i64,
    pub wait_timeout_us: Option<i64>,
    pub max_waiters: Option<u32>,
    pub empty_ttl_us: i64,
    pub jitter: f64,
    pub invalidate_on_write: bool,
}

impl Options {
    /// For a call made by `outer`'s query. Its result's age passes outward, so it may use up only
    /// half of the outer lifetime, and it must be as exact as the outer call.
    pub fn nested_in(self, outer: &Self) -> Self {
        Self {
            ttl_us: self.ttl_us.min((outer.ttl_us + 1) / 2),
            beta: 0.0,
            stale_while_revalidate_us: 0,
            stale_if_error_us: 0,
            invalidate_on_write: self.invalidate_on_write || outer.invalidate_on_write,
            ..self
        }
    }

    /// The longest wait for another's computation, given how long the last one took.
    pub fn patience_us(&self, delta_us: Option<i64>, refresh_timeout_us: i64) -> i64 {
        const AT_LEAST_US: i64 = 60_000_000;
        self.wait_timeout_us
            .unwrap_or_else(|| delta_us.map_or(refresh_timeout_us, |delta| (3 * delta).max(AT_LEAST_US)))
    }
}
