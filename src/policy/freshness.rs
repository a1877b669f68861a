//! Whether a result is young enough. The reader's options decide, never those of whoever stored it.

use super::options::Options;

/// When a result was made and what has happened to it since.
#[derive(Clone, Copy, Default)]
// Unpadded, since every entry has one.
#[repr(C, packed(2))]
pub struct Timing {
    /// Just before the computation took its snapshot.
    pub began_at: i64,
    /// Age counts from here: `began_at`, or earlier if older results went into this one.
    pub as_of: i64,
    /// When a soft invalidation expired it, or zero.
    pub expired_at: i64,
    pub delta_us: i64,
    /// Uniform in [0, 1), drawn once, so that all readers agree on the jitter.
    pub jitter_draw: f32,
    /// Invalidated while it was being computed.
    pub is_void: bool,
    pub is_empty: bool,
    /// A nested call gave it a result that may lack commits from before `began_at`.
    pub has_older_parts: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Freshness {
    Fresh,
    /// Within `stale_while_revalidate`.
    Stale,
    /// Within `stale_if_error` only.
    Fallback,
    Expired,
    Void,
}

impl Timing {
    #[inline]
    pub fn lifetime_us(&self, options: &Options) -> i64 {
        let full = if self.is_empty { options.empty_ttl_us.min(options.ttl_us) } else { options.ttl_us };
        full - (full as f64 * options.jitter * f64::from(self.jitter_draw)) as i64
    }

    #[inline]
    pub fn expires_at(&self, options: &Options) -> i64 {
        let natural = self.as_of + self.lifetime_us(options);
        if self.expired_at == 0 { natural } else { natural.min(self.expired_at) }
    }

    /// Hard or soft.
    #[inline]
    pub fn is_invalidated(&self) -> bool {
        self.is_void || self.expired_at != 0
    }

    /// Of several soft invalidations the first counts, so that none lengthens a stale window.
    pub fn expire_at(&mut self, at: i64) {
        if self.expired_at == 0 || at < self.expired_at {
            self.expired_at = at.max(1);
        }
    }

    /// The last moment at which a reader with these options has a use for the result.
    pub fn useful_until(&self, options: &Options) -> i64 {
        self.expires_at(options) + options.stale_while_revalidate_us.max(options.stale_if_error_us)
    }

    #[inline]
    pub fn freshness(&self, options: &Options, call_began_at: i64) -> Freshness {
        let within_lifetime = call_began_at - self.as_of <= self.lifetime_us(options);
        // A computation that began after the call did saw every commit that the call must see.
        let undisturbed = self.began_at > call_began_at || !self.is_invalidated();
        if within_lifetime && undisturbed {
            return Freshness::Fresh;
        }
        let overdue_us = (call_began_at - self.expires_at(options)).max(1);
        match () {
            () if self.is_void => Freshness::Void,
            () if overdue_us <= options.stale_while_revalidate_us => Freshness::Stale,
            () if overdue_us <= options.stale_if_error_us => Freshness::Fallback,
            () => Freshness::Expired,
        }
    }
}

#[cfg(test)]
mod tests {
    use rand::{Rng, SeedableRng, rngs::SmallRng};

    use super::Freshness::*;
    use super::*;

    fn options() -> Options {
        Options {
            ttl_us: 100,
            empty_ttl_us: 10,
            stale_while_revalidate_us: 20,
            stale_if_error_us: 50,
            ..Options::default()
        }
    }

    fn made_at(began_at: i64) -> Timing {
        Timing { began_at, as_of: began_at, ..Timing::default() }
    }

    #[test]
    fn windows_follow_one_another() {
        let verdicts = [1100, 1101, 1120, 1121, 1150, 1151].map(|now| made_at(1000).freshness(&options(), now));
        assert_eq!(verdicts, [Fresh, Stale, Stale, Fallback, Fallback, Expired]);
    }

    #[test]
    fn an_invalidated_result_serves_only_calls_that_began_before_it() {
        let void = Timing { is_void: true, ..made_at(1000) };
        assert_eq!([999, 1000, 1001].map(|began| void.freshness(&options(), began)), [Fresh, Void, Void]);
    }

    #[test]
    fn a_soft_invalidation_counts_even_for_the_call_that_applied_it() {
        let expired = Timing { expired_at: 1010, ..made_at(1000) };
        assert_eq!([1005, 1030, 1031].map(|began| expired.freshness(&options(), began)), [Stale, Stale, Fallback]);
        assert_eq!(expired.freshness(&Options { ttl_us: 100, ..Options::default() }, 1005), Expired);
    }

    #[test]
    fn nothing_older_than_allowed_is_usable() {
        let mut random = SmallRng::seed_from_u64(1);
        for _ in 0..100_000 {
            let [ttl_us, empty_ttl_us, window_us, age_us] = [(); 4].map(|()| random.random_range(0..200));
            let options = Options {
                ttl_us,
                empty_ttl_us,
                stale_if_error_us: window_us,
                jitter: random.random(),
                ..Options::default()
            };
            let timing = Timing {
                began_at: 1000 + random.random_range(0..300),
                expired_at: if random.random() { random.random_range(1000..1400) } else { 0 },
                jitter_draw: random.random(),
                is_empty: random.random(),
                ..made_at(1000)
            };
            match timing.freshness(&options, 1000 + age_us) {
                Fresh => assert!(age_us <= ttl_us),
                Stale | Fallback => assert!(age_us <= ttl_us + window_us),
                Expired | Void => {}
            }
        }
    }
}
