//! Sending a hit to the client as the messages that an earlier hit was sent as.
//!
//! Printing values costs many times what finding them does, so an entry keeps what was printed.

use super::forms::Answer;
use crate::analysis::Analysis;
use crate::config;
use crate::pg::memory::Arena;
use crate::pg::output::ClientOutput;
use crate::pg::tuple::{Column, Slot};
use crate::pg::{Oid, Value, sys};
use crate::store::{Entry, Form, Header, Layout};
use crate::validity::Traits;

/// Messages take room, which an entry has not earned with its first hit.
const FIRST_RECORDED_HIT: u64 = 2;
/// For messages that may be too large to keep, or would take the place of another layout's.
const HITS_BETWEEN_ATTEMPTS: u64 = 16;

/// A client that can be sent a stored result as it is.
#[derive(Clone, Copy)]
pub struct Delivery<'call> {
    output: ClientOutput<'call>,
    /// `None` for `json`, which is stored as it is sent.
    pub layout: Option<Layout>,
}

impl<'call> Delivery<'call> {
    /// `None` unless the messages would be the same for all who share the entry.
    #[inline]
    pub fn new(analysis: &Analysis, form: Form, output: ClientOutput<'call>) -> Option<Self> {
        let is_alike = match form {
            Form::Rows => analysis.prints_alike && are_sent_unchanged(&analysis.columns, output),
            Form::Json => return Some(Self { output, layout: None }),
            Form::Jsonb => !analysis.footprint.traits.contains(Traits::OWN_JSON),
        };
        let layout = Layout::new(form, output.formats().iter().map(|format| *format != 0)).filter(|_| is_alike)?;
        Some(Self { output, layout: Some(layout) })
    }

    /// Whether the client wants the whole result now.
    #[inline]
    pub fn takes(self, entry: &Entry) -> bool {
        self.output.takes(entry.metadata().rows)
    }

    /// Sends the entry's body, if that is what the client is to get.
    #[inline]
    pub fn send(self, entry: &Entry) -> Option<Answer> {
        match *entry.header {
            Header { layout: Some(_), .. } => self.output.replay(entry.body()),
            Header { form: Form::Json, .. } => self.output.send_json(entry.body()),
            _ => return None,
        }
        self.output.close(entry.metadata().rows);
        Some(Answer::Sent)
    }

    /// The layout in which an entry with so many hits is to get its messages now, if it is.
    pub fn due_layout(self, entry: &Entry, hits: u64) -> Option<Layout> {
        let is_likely_to_fit = !entry.header.has_messages && entry.body().len() < config::max_entry_bytes() / 4;
        let is_due =
            if is_likely_to_fit { hits >= FIRST_RECORDED_HIT } else { hits.is_multiple_of(HITS_BETWEEN_ATTEMPTS) };
        self.layout.filter(|_| is_due && self.takes(entry))
    }

    /// Sends an answer of `row_count` rows, and returns its messages unless they are too many to keep.
    #[cold]
    pub fn record(self, mut answer: Answer, layout: Layout, row_count: u32) -> Option<Vec<u8>> {
        let (output, arena) = (self.output, Arena::new());
        let messages = output.record(layout.to_bytes().to_vec(), config::max_entry_bytes(), || match &mut answer {
            Answer::Rows(rows) => rows.for_each(|row| output.print(row)),
            Answer::Value(value) => output.print(Slot::of(&arena, output.descriptor(), [Value::bytes(&value[..])])),
            _ => {}
        });
        output.close(row_count);
        messages
    }
}

/// A function's caller may declare other types, which print in their own way or are an error.
#[inline]
fn are_sent_unchanged(columns: &[Column], output: ClientOutput) -> bool {
    let is_text = |type_id: Oid| matches!(type_id, sys::TEXTOID | sys::VARCHAROID);
    let declared = output.descriptor().attributes();
    declared.len() == columns.len()
        && declared.zip(columns).all(|(declared, column)| match declared.atttypid == column.type_id {
            true => declared.atttypmod < 0 || declared.atttypmod == column.typmod,
            false => declared.atttypmod < 0 && is_text(declared.atttypid) && is_text(column.type_id),
        })
}
