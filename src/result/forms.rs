//! A result in the form that its caller wants.

use super::json;
use super::rows::Rows;
use crate::pg::executor::Execution;
use crate::pg::json::to_jsonb;
use crate::pg::memory::SharedBytes;
use crate::store::Form;

pub enum Answer {
    Rows(Rows),
    /// The contents of a `json` or `jsonb` value.
    Value(SharedBytes),
    /// The client has it already.
    Sent,
    /// The first rows of a plain statement, and what gives the others.
    Begun(Rows, Execution),
    /// A plain statement is to run by itself.
    Declined,
}

/// Rows, and the JSON forms made from them so far.
pub struct Forms {
    pub rows: Rows,
    json: Option<Vec<u8>>,
    jsonb: Option<Vec<u8>>,
}

impl Forms {
    pub fn new(rows: Rows) -> Self {
        Self { rows, json: None, jsonb: None }
    }

    pub fn make(&mut self, form: Form) {
        if form == Form::Rows {
            return;
        }
        let json = self.json.get_or_insert_with(|| json::to_json(&mut self.rows));
        if form == Form::Jsonb {
            self.jsonb.get_or_insert_with(|| to_jsonb(json));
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
            (Form::Json, Some(value), _) | (Form::Jsonb, _, Some(value)) => Answer::Value(value.into()),
            _ => Answer::Rows(self.rows),
        }
    }
}
