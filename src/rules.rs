//! `cache_rules`, and options as SQL values.

use std::collections::HashMap;

use foldhash::fast::RandomState;

use crate::pg::table::{Row, SnapshotKind, Table};
use crate::pg::value::{Field, Word};
use crate::pg::{Oid, Value};
use crate::policy::options::{Kind, OPTIONS, PartialOptions, Setting};

/// `find` gives each option's value by its place in [`OPTIONS`].
#[inline(always)]
pub fn read_options(find: impl Fn(usize) -> Option<Word>) -> PartialOptions {
    PartialOptions::from_fn(|place, kind| {
        find(place).map(|word| match kind {
            Kind::Duration => Setting::Duration(word.int8()),
            Kind::Factor => Setting::Factor(word.float8()),
            Kind::Count => Setting::Count(word.int4()),
            Kind::Fraction => Setting::Fraction(word.float8()),
            Kind::Flag => Setting::Flag(word.bool()),
        })
    })
}

/// From the columns that are named after the options.
pub fn options_in(row: Row) -> PartialOptions {
    read_options(|place| row.get(OPTIONS[place].0).map(Field::word))
}

/// In the order of [`OPTIONS`].
pub fn values_of(options: &PartialOptions) -> [Value<'static>; OPTIONS.len()] {
    options.settings().map(|setting| match setting {
        Some(Setting::Duration(value)) => value.into(),
        Some(Setting::Factor(value) | Setting::Fraction(value)) => value.into(),
        Some(Setting::Count(value)) => value.into(),
        Some(Setting::Flag(value)) => value.into(),
        None => Value::Null,
    })
}

pub struct Rule {
    pub enabled: bool,
    pub options: PartialOptions,
}

#[derive(Default)]
pub struct Rules {
    by_prefix: HashMap<Vec<u8>, Rule, RandomState>,
    /// The lengths of the prefixes, longest first.
    lengths: Vec<usize>,
}

impl Rules {
    pub fn load(table: Oid) -> Self {
        let mut rules = Self::default();
        Table::read(table).scan_all(SnapshotKind::Catalog, |row| {
            let prefix = row.get(c"key_prefix").map(Field::bytes).unwrap_or_default();
            let enabled = row.get(c"enabled").is_none_or(|flag| flag.word().bool());
            rules.by_prefix.insert(prefix.to_vec(), Rule { enabled, options: options_in(row) });
            rules.lengths.push(prefix.len());
        });
        rules.lengths.sort_unstable_by_key(|length| std::cmp::Reverse(*length));
        rules.lengths.dedup();
        rules
    }

    #[inline]
    pub fn find(&self, key: &[u8]) -> Option<&Rule> {
        (!self.lengths.is_empty()).then_some(())?;
        self.lengths.iter().find_map(|length| self.by_prefix.get(key.get(..*length)?))
    }
}
