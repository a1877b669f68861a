//! Sending a hit to the client as the messages that an earlier hit was sent as.
//!
//! Printing values costs many times what finding them does, so an entry keeps what was printed.

use super::answer::Answer;
use super::call::{Call, Target};
use crate::analysis::Traits;
use crate::config;
use crate::pg::datum::{VARLENA_HEADER_BYTES, Value};
use crate::pg::outlet::Outlet;
use crate::pg::tuple::{Column, Slot};
use crate::pg::{Oid, client, sys};
use crate::store::{Entry, Facts, Form, Header, Layout};

/// Messages take room, which an entry has not earned with its first hit.
const FIRST_RECORDED_HIT: u64 = 2;
/// For messages that may be too large to keep, or would take the place of another layout's.
const HITS_BETWEEN_ATTEMPTS: u64 = 16;

/// A client that can be sent a stored result as it is.
#[derive(Clone, Copy)]
pub struct Delivery {
    outlet: Outlet,
    /// `None` for `json`, which is stored as it is sent.
    pub layout: Option<Layout>,
}

impl Delivery {
    /// `None` unless the messages would be the same for all who share the entry.
    #[inline]
    pub fn new(call: &Call, form: Form, outlet: Outlet) -> Option<Self> {
        let analysis = &call.analysis;
        let is_alike = match form {
            Form::Rows => analysis.prints_alike && are_sent_unchanged(&analysis.columns, outlet),
            Form::Json => return Some(Self { outlet, layout: None }),
            Form::Jsonb => !analysis.footprint.traits.contains(Traits::OWN_JSON),
        };
        let layout = Layout::new(form, outlet.formats().iter().map(|format| *format != 0)).filter(|_| is_alike)?;
        Some(Self { outlet, layout: Some(layout) })
    }

    /// Whether the client wants the whole result now.
    #[inline]
    pub fn takes(self, entry: &Entry) -> bool {
        self.outlet.takes(entry.facts().rows)
    }

    /// Sends the entry's body, if that is what the client is to get.
    #[inline]
    pub fn send(self, entry: &Entry) -> Option<Answer> {
        match entry.header {
            Header { layout: Some(_), .. } => self.outlet.replay(entry.body()),
            Header { form: Form::Json, .. } => self.outlet.send_json(&entry.body()[VARLENA_HEADER_BYTES..]),
            _ => return None,
        }
        self.outlet.close(entry.facts().rows);
        Some(Answer::Sent)
    }

    /// The layout in which an entry with so many hits is to get its messages now, if it is.
    pub fn due_layout(self, entry: &Entry, hits: u64) -> Option<Layout> {
        let is_likely_to_fit = !entry.header.has_messages && entry.body().len() < config::max_entry_bytes() / 4;
        let is_due =
            if is_likely_to_fit { hits >= FIRST_RECORDED_HIT } else { hits.is_multiple_of(HITS_BETWEEN_ATTEMPTS) };
        self.layout.filter(|_| is_due && self.takes(entry))
    }

    /// Sends the answer, and keeps the messages with the entry that it came from.
    #[cold]
    pub fn record(self, mut answer: Answer, layout: Layout, target: &Target, facts: &Facts) -> Answer {
        let (outlet, limit) = (self.outlet, config::max_entry_bytes());
        let messages = client::record_rows(layout.to_bytes().to_vec(), limit, || match &mut answer {
            Answer::Rows(rows) => rows.for_each(|row| outlet.print(row)),
            Answer::Value(value) => outlet.print(Slot::of(outlet.descriptor(), &[Value(Some(value.as_ptr().into()))])),
            _ => {}
        });
        outlet.close(facts.rows);
        if let Some(messages) = messages {
            target.cache.store.add_messages(&target.name, facts, layout, &messages, limit);
        }
        Answer::Sent
    }
}

/// A function's caller may declare other types, which print in their own way or are an error.
#[inline]
fn are_sent_unchanged(columns: &[Column], outlet: Outlet) -> bool {
    let is_text = |type_id: Oid| matches!(type_id, sys::TEXTOID | sys::VARCHAROID);
    let declared = outlet.descriptor().attributes();
    declared.len() == columns.len()
        && declared.zip(columns).all(|(declared, column)| match declared.atttypid == column.type_id {
            true => declared.atttypmod < 0 || declared.atttypmod == column.typmod,
            false => declared.atttypmod < 0 && is_text(declared.atttypid) && is_text(column.type_id),
        })
}
