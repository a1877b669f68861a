//! Rows as a JSON array of objects. PostgreSQL converts each value, so all types come out as
//! `to_json` gives them.

use std::collections::HashSet;

use super::rows::Rows;
use crate::fault::Fault;
use crate::pg::datum::LARGEST_CONTENTS_BYTES;
use crate::pg::json::{self, Converter};
use crate::pg::memory::{self, Arena, Scratch};
use crate::pg::tuple::Column;

/// One of two values under the same name would be lost.
pub fn require_distinct_names(columns: &[Column]) {
    let mut seen = HashSet::with_capacity(columns.len());
    if let Some(column) = columns.iter().find(|column| !seen.insert(&column.name)) {
        Fault::DuplicateColumn(column.name.to_bytes().into()).raise();
    }
}

/// Each object has its keys in column order.
pub(super) fn to_json(rows: &mut Rows) -> Vec<u8> {
    require_distinct_names(&rows.columns);
    let (arena, mut per_row, mut text) = (Arena::new(), Scratch::new(), vec![b'[']);
    let prepare = |(index, column): (usize, &Column)| {
        let key = [if index == 0 { &b""[..] } else { b"," }, &json::quote(column.name.to_bytes()), b":"].concat();
        (key, Converter::new(&arena, column.type_id))
    };
    let mut columns: Vec<_> = rows.columns.iter().enumerate().map(prepare).collect();
    rows.for_each(|row| {
        let opening = if text.len() == 1 { &b"{"[..] } else { b",{" };
        memory::extend(&mut text, opening);
        per_row.run(|| {
            for ((key, converter), value) in columns.iter_mut().zip(row.fields()) {
                memory::extend(&mut text, key);
                converter.append(value, &mut text);
            }
        });
        memory::extend(&mut text, b"}");
        if text.len() >= LARGEST_CONTENTS_BYTES {
            Fault::TooLong { what: "JSON result", bytes: text.len(), limit: LARGEST_CONTENTS_BYTES }.raise();
        }
    });
    memory::extend(&mut text, b"]");
    text
}
