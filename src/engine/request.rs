//! What a caller asks for.

use serde::{Deserialize, Serialize};

use crate::fault::Fault;
use crate::policy::options::{Choices, Kind, OPTIONS};
use crate::query::Params;

const HANDLE_BYTES: usize = 1024;
const TAG_LIMIT: usize = 256;

#[derive(Serialize, Deserialize)]
pub struct Request<'a> {
    pub key: &'a [u8],
    pub query: &'a [u8],
    pub params: Params,
    #[serde(borrow)]
    pub tags: Vec<&'a [u8]>,
    pub scope: Option<&'a [u8]>,
    pub choices: Choices,
}

/// What is wrong with a key, prefix or tag.
#[inline]
pub fn objection_to_handle(what: &'static str, handle: &[u8]) -> Option<Fault> {
    (handle.len() > HANDLE_BYTES).then(|| Fault::TooLong { what, bytes: handle.len(), limit: HANDLE_BYTES })
}

impl Request<'_> {
    #[inline]
    pub fn objection(&self) -> Option<Fault> {
        let bad_option = |(&(option, kind), value): (&(&'static str, Kind), &Option<f64>)| {
            Some(Fault::BadOption { option, objection: kind.objection((*value)?)? })
        };
        objection_to_handle("key", self.key)
            .or_else(|| (self.tags.len() > TAG_LIMIT).then(|| Fault::TooMany { what: "tags", limit: TAG_LIMIT }))
            .or_else(|| self.tags.iter().find_map(|tag| objection_to_handle("tag", tag)))
            .or_else(|| OPTIONS.iter().zip(&self.choices.0).find_map(bad_option))
    }

    #[inline]
    pub fn check(&self) {
        if let Some(fault) = self.objection() {
            fault.raise();
        }
    }
}
