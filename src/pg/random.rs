//! Random numbers that leave the sequence of SQL's `random()` alone.

use rand::distr::{Distribution, StandardUniform};
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};

use super::Local;

/// Seeded at the first draw, which is after the fork: backends must not draw alike.
static GENERATOR: Local<Option<SmallRng>> = Local::new(None);

/// Any value of an integer type, or a float in [0, 1).
pub fn draw<T>() -> T
where
    StandardUniform: Distribution<T>,
{
    GENERATOR.borrow().get_or_insert_with(SmallRng::from_os_rng).random()
}
