//! What a caller asks for.

use serde::{Deserialize, Serialize};

use crate::analysis::{Params, Parsed};
use crate::fault::Fault;
use crate::policy::options::{Choices, OPTIONS};

const HANDLE_BYTES: usize = 1024;
const TAG_LIMIT: usize = 256;

#[derive(Serialize, Deserialize)]
pub struct Request<'a> {
    pub key: &'a [u8],
    pub query: &'a [u8],
    /// For a plain statement.
    #[serde(skip)]
    pub parsed: Option<Parsed<'a>>,
    pub params: Params,
    #[serde(borrow)]
    pub tags: Vec<&'a [u8]>,
    pub scope: Option<&'a [u8]>,
    pub choices: Choices,
}

/// What is wrong with a key, prefix or tag.
#[inline]
pub fn objection_to_handle(what: &'static str, handle: &[u8]) -> Option<Fault> {
    (handle.len() > HANDLE_BYTES).then_some(Fault::TooLong { what, bytes: handle.len(), limit: HANDLE_BYTES })
}

impl Request<'_> {
    #[inline(always)]
    pub fn objection(&self) -> Option<Fault> {
        for (&(option, kind), value) in OPTIONS.iter().zip(&self.choices.0) {
            if let Some(objection) = value.and_then(|value| kind.objection(value)) {
                return Some(Fault::BadOption { option, objection });
            }
        }
        if self.tags.len() > TAG_LIMIT {
            return Some(Fault::TooMany { what: "tags", limit: TAG_LIMIT });
        }
        let mut handles = [("key", self.key)].into_iter().chain(self.tags.iter().map(|tag| ("tag", *tag)));
        handles.find_map(|(what, handle)| objection_to_handle(what, handle))
    }

    #[inline(always)]
    pub fn check(&self) {
        if let Some(fault) = self.objection() {
            fault.raise();
        }
    }
}
