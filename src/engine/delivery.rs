//! Sending a hit to the client as the messages that an earlier hit was sent as.
//!
//! Printing values costs many times what finding them does, so an entry keeps what was printed.

use super::answer::Answer;
use super::call::{Call, Target};
use crate::config;
use crate::pg::datum::Value;
use crate::pg::outlet::Outlet;
use crate::pg::tuple::{Column, Slot};
use crate::pg::{Oid, client, sys};
use crate::query::Traits;
use crate::store::{Facts, Form, Layout};

/// Messages take room, which an entry has not earned with its first hit.
const FIRST_RECORDED_HIT: u64 = 2;
/// An entry keeps one layout, and every so many hits another may take its place.
const HITS_BETWEEN_LAYOUTS: u64 = 16;

/// A client that can be sent a stored result as it is.
#[derive(Clone, Copy)]
pub struct Delivery {
    outlet: Outlet,
    pub layout: Layout,
}

impl Delivery {
    /// `None` unless the messages would be the same for all who share the entry.
    #[inline]
    pub fn new(call: &Call, form: Form, outlet: Outlet) -> Option<Self> {
        let analysis = &call.analysis;
        let is_alike = match form {
            Form::Rows => analysis.prints_alike && are_sent_unchanged(&analysis.columns, outlet),
            _ => !analysis.footprint.traits.contains(Traits::OWN_JSON),
        };
        let layout = Layout::new(form, outlet.formats().iter().map(|format| *format != 0)).filter(|_| is_alike)?;
        Some(Self { outlet, layout })
    }

    #[inline]
    pub fn replay(self, messages: &[u8], facts: &Facts) -> Answer {
        self.outlet.replay(messages);
        self.outlet.close(facts.rows);
        Answer::Sent
    }

    /// Whether an entry with so many hits, and no messages in this layout, is to get them now.
    pub fn is_due(hits: u64, has_other_layout: bool) -> bool {
        if has_other_layout { hits.is_multiple_of(HITS_BETWEEN_LAYOUTS) } else { hits >= FIRST_RECORDED_HIT }
    }

    /// Sends the answer, and keeps the messages with the entry that it came from.
    #[cold]
    pub fn record(self, mut answer: Answer, target: &Target, facts: &Facts) -> Answer {
        let (outlet, limit) = (self.outlet, config::max_entry_bytes());
        let messages = client::record_rows(limit, || match &mut answer {
            Answer::Rows(rows) => rows.for_each(|row| outlet.print(row)),
            Answer::Value(value) => outlet.print(Slot::of(outlet.descriptor(), &[Value(Some(value.as_ptr().into()))])),
            Answer::Sent => {}
        });
        outlet.close(facts.rows);
        if let Some(messages) = messages {
            target.cache.store.add_messages(&target.name, facts, self.layout, &messages, limit);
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
