//! `cache_rules`: options for families of keys.

use std::collections::HashMap;

use foldhash::fast::RandomState;

use crate::pg::datum::Value;
use crate::pg::table::{Sight, Table};
use crate::pg::{Datum, Oid, datum};
use crate::policy::options::{Choices, Kind, OPTIONS};

/// The options start here, after `key_prefix` and `enabled`.
const FIRST_OPTION_COLUMN: usize = 2;

pub struct Rule {
    pub enabled: bool,
    pub choices: Choices,
}

#[derive(Default)]
pub struct Rules {
    by_prefix: HashMap<Vec<u8>, Rule, RandomState>,
    /// The lengths of the prefixes, longest first.
    lengths: Vec<usize>,
}

/// Reads options from SQL values, which `value` gives by their place in [`OPTIONS`].
#[inline]
pub fn choices_from(value: impl Fn(usize) -> Option<Datum>) -> Choices {
    Choices(std::array::from_fn(|index| {
        let word = value(index)?.value();
        Some(match OPTIONS[index].1 {
            Kind::Duration => word as i64 as f64,
            Kind::Count => f64::from(word as i32),
            Kind::Flag => f64::from(word != 0),
            Kind::Factor | Kind::Fraction => f64::from_bits(word as u64),
        })
    }))
}

/// The reverse of [`choices_from`].
pub fn values_of(choices: &Choices) -> impl Iterator<Item = Value> {
    let value = |(&(_, kind), choice): (&(&str, Kind), f64)| match kind {
        Kind::Duration => Value::from(choice as i64),
        Kind::Count => Value::from(choice as i32),
        Kind::Flag => Value::from(choice != 0.0),
        Kind::Factor | Kind::Fraction => Value::from(choice),
    };
    OPTIONS.iter().zip(choices.0).map(move |(option, choice)| choice.map(|choice| value((option, choice))).into())
}

impl Rules {
    pub fn load(table: Oid) -> Self {
        let mut rules = Self::default();
        Table::read(table).scan_all(Sight::Catalog, |row| {
            let values = row.values();
            // SAFETY: the first column is text.
            let prefix = values[0].0.map(|prefix| unsafe { datum::contents(prefix) }).unwrap_or_default();
            let enabled = values[1].0.is_none_or(|flag| flag.value() != 0);
            rules.by_prefix.insert(
                prefix.to_vec(),
                Rule { enabled, choices: choices_from(|index| values[FIRST_OPTION_COLUMN + index].0) },
            );
            rules.lengths.push(prefix.len());
        });
        rules.lengths.sort_unstable_by_key(|length| std::cmp::Reverse(*length));
        rules.lengths.dedup();
        rules
    }

    #[inline]
    pub fn find(&self, key: &[u8]) -> Option<&Rule> {
        self.lengths.iter().find_map(|length| self.by_prefix.get(key.get(..*length)?))
    }
}
