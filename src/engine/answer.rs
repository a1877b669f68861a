//! A result in the form that its caller wants.

use crate::pg::Buffer;
use crate::pg::executor::Execution;
use crate::result::{self, Rows};
use crate::store::Form;

pub enum Answer {
    Rows(Rows),
    /// A whole `json` or `jsonb` value.
    Value(Buffer),
    /// The client has it already, through the outlet that the caller gave.
    Sent,
    /// The first rows of a plain statement, and what gives the others.
    Begun(Rows, Execution),
    /// A plain statement is to run by itself.
    Declined,
}

/// Rows, and the JSON forms made from them so far.
pub struct Forms {
    pub rows: Rows,
    json: Option<Buffer>,
    jsonb: Option<Buffer>,
}

impl Forms {
    pub fn new(rows: Rows) -> Self {
        Self { rows, json: None, jsonb: None }
    }

    pub fn make(&mut self, form: Form) {
        if form == Form::Rows {
            return;
        }
        let json = self.json.get_or_insert_with(|| result::to_json(&mut self.rows));
        if form == Form::Jsonb {
            self.jsonb.get_or_insert_with(|| result::to_jsonb(json));
        }
    }

    /// Empty unless it has been made and is in memory.
    pub fn bytes(&self, form: Form) -> &[u8] {
        let bytes = match form {
            Form::Rows => self.rows.packed().map(|(bytes, _)| bytes),
            Form::Json => self.json.as_deref(),
            Form::Jsonb => self.jsonb.as_deref(),
        };
        bytes.unwrap_or_default()
    }

    pub fn into_answer(mut self, form: Form) -> Answer {
        self.make(form);
        match (form, self.json, self.jsonb) {
            (Form::Json, Some(value), _) | (Form::Jsonb, _, Some(value)) => Answer::Value(value),
            _ => Answer::Rows(self.rows),
        }
    }
}
