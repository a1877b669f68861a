//! Tracked columns. Writers and readers give the same key to the same value or span of time.

use super::dependency::hash;
use crate::pg::comparison::{self, Hasher};
use crate::pg::trigger::OpenRelation;
use crate::pg::value::Field;
use crate::pg::{Oid, catalog};
use crate::validity::slices::{self, Span};

#[derive(Clone, Copy)]
pub struct TrackedColumn {
    pub number: i16,
    pub(super) method: Method,
}

#[derive(Clone, Copy)]
pub(super) enum Method {
    Values(Hasher),
    Slices { base_type: Oid, grain_us: i64 },
}

pub(super) fn is_tracking_function(id: Oid) -> bool {
    !catalog::is_built_in(id)
        && catalog::function(id).is_some_and(|function| function.is_ours() && function.source() == b"cache_note_write")
}

impl TrackedColumn {
    /// From the arguments of its trigger. `None` if the column is gone, or its type can no longer be tracked.
    pub fn new<'a>(table: OpenRelation, mut arguments: impl Iterator<Item = &'a [u8]>) -> Option<Self> {
        let column = table.column(arguments.next()?)?;
        let grain_us = arguments.next().and_then(|grain| str::from_utf8(grain).ok()?.parse().ok());
        let slicing = grain_us
            .filter(|grain_us| *grain_us > 0)
            .map(|grain_us| (comparison::base_type(column.atttypid), grain_us));
        let method = match slicing.filter(|(base_type, _)| comparison::is_moment(*base_type)) {
            Some((base_type, grain_us)) => Method::Slices { base_type, grain_us },
            None => Method::Values(Hasher::new(column.atttypid, column.attcollation)?),
        };
        Some(Self { number: column.attnum, method })
    }

    pub(super) fn all_of(table: OpenRelation) -> Vec<Self> {
        let triggers = table.user_triggers().into_iter().filter(|(function, _)| is_tracking_function(*function));
        triggers.filter_map(|(_, arguments)| Self::new(table, arguments.iter().map(Vec::as_slice))).collect()
    }

    /// `None` stands for a null.
    #[inline]
    pub(super) fn value_key(self, value_hash: Option<u32>) -> u32 {
        hash((self.number, value_hash)) as u32
    }

    #[inline]
    pub(super) fn span_key(self, grain_us: i64, span: Span) -> u32 {
        hash((self.number, grain_us, span)) as u32
    }

    /// Shows `add` each key that a written row with this value has.
    #[inline]
    pub fn for_each_key(self, value: Option<Field>, mut add: impl FnMut(u32)) {
        match (value, self.method) {
            (None, _) => add(self.value_key(None)),
            (Some(value), Method::Values(hasher)) => add(self.value_key(Some(hasher.hash(value)))),
            (Some(value), Method::Slices { base_type, grain_us }) => {
                let slice = slices::slice_of(comparison::microseconds(value, base_type), grain_us);
                slices::spans_holding(slice).for_each(|span| add(self.span_key(grain_us, span)));
            }
        }
    }
}
