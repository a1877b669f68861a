//! The options of a call, which come from its arguments, a rule or a hint.

use serde::{Deserialize, Serialize};

/// Longer durations mean the same as this one: a hundred years.
pub const FOREVER_US: i64 = 36_525 * 86_400 * 1_000_000;

/// An option's value in the form that SQL has it.
#[derive(Clone, Copy)]
pub enum Setting {
    /// Microseconds.
    Duration(i64),
    Factor(f64),
    Count(i32),
    Fraction(f64),
    Flag(bool),
}

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Duration,
    Factor,
    Count,
    Fraction,
    Flag,
}

impl Setting {
    /// The error completes "the option ...".
    #[inline]
    pub fn validate(self) -> Result<Self, &'static str> {
        match self {
            Self::Duration(..0) | Self::Count(..0) => Err("must not be negative"),
            Self::Factor(value) | Self::Fraction(value) if value.is_nan() => Err("must not be NaN"),
            Self::Factor(value) | Self::Fraction(value) if value < 0.0 => Err("must not be negative"),
            Self::Factor(value) if value.is_infinite() => Err("must be finite"),
            Self::Fraction(value) if value > 1.0 => Err("must not be greater than 1"),
            _ => Ok(self),
        }
    }
}

macro_rules! partial_options {
    ($($field:ident: $value:ty = $kind:ident $name:literal,)*) => {
        /// The options that one source gives.
        #[derive(Clone, Copy, Default, Serialize, Deserialize)]
        pub struct PartialOptions {
            $(pub $field: Option<$value>,)*
        }

        /// Their names in SQL, in the order of the functions' arguments.
        pub const OPTIONS: &[(&std::ffi::CStr, Kind)] = &[$(($name, Kind::$kind)),*];

        impl PartialOptions {
            /// `find` gets each option's place in [`OPTIONS`], and must give a setting of its kind.
            #[inline(always)]
            pub fn from_fn(mut find: impl FnMut(usize, Kind) -> Option<Setting>) -> Self {
                let mut places = 0..;
                Self {$(
                    $field: match find(places.next().unwrap_or_default(), Kind::$kind) {
                        Some(Setting::$kind(value)) => Some(value),
                        _ => None,
                    },
                )*}
            }

            /// In the order of [`OPTIONS`].
            #[inline(always)]
            pub fn settings(&self) -> [Option<Setting>; OPTIONS.len()] {
                [$(self.$field.map(Setting::$kind)),*]
            }

            /// The first option that is not valid, and what is wrong with it.
            #[inline(always)]
            pub fn validate(&self) -> Result<(), (&'static std::ffi::CStr, &'static str)> {
                $(self.$field.map(Setting::$kind).map(Setting::validate).transpose().map_err(|problem| ($name, problem))?;)*
                Ok(())
            }

            #[inline]
            pub fn or(self, fallback: &Self) -> Self {
                Self { $($field: self.$field.or(fallback.$field),)* }
            }
        }
    };
}

partial_options! {
    ttl_us: i64 = Duration c"ttl",
    beta: f64 = Factor c"beta",
    stale_while_revalidate_us: i64 = Duration c"stale_while_revalidate",
    stale_if_error_us: i64 = Duration c"stale_if_error",
    wait_timeout_us: i64 = Duration c"wait_timeout",
    max_waiters: i32 = Count c"max_waiters",
    empty_ttl_us: i64 = Duration c"empty_ttl",
    jitter: f64 = Fraction c"jitter",
    invalidate_on_write: bool = Flag c"invalidate_on_write",
}

impl PartialOptions {
    /// Fills in the defaults. `ttl` has none.
    #[inline]
    pub fn resolve(&self) -> Option<Options> {
        let ttl_us = self.ttl_us?;
        Some(Options {
            ttl_us,
            beta: self.beta.unwrap_or(1.0),
            stale_while_revalidate_us: self.stale_while_revalidate_us.unwrap_or(0),
            stale_if_error_us: self.stale_if_error_us.unwrap_or(0),
            wait_timeout_us: self.wait_timeout_us,
            max_waiters: self.max_waiters.map(|count| count as u32),
            empty_ttl_us: self.empty_ttl_us.unwrap_or(ttl_us),
            jitter: self.jitter.unwrap_or(0.0),
            invalidate_on_write: self.invalidate_on_write.unwrap_or(false),
        })
    }
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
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
