//! What a caller asks for.

use serde::{Deserialize, Serialize};

use crate::fault::Fault;
use crate::policy::options::{Choices, OPTIONS};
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

/// Refuses a key, prefix or tag that is too long.
#[inline]
pub fn check_handle(what: &'static str, handle: &[u8]) {
    if handle.len() > HANDLE_BYTES {
        Fault::TooLong { what, bytes: handle.len(), limit: HANDLE_BYTES }.raise();
    }
}

impl Request<'_> {
    #[inline]
    pub fn check(&self) {
        check_handle("key", self.key);
        if self.tags.len() > TAG_LIMIT {
            Fault::TooMany { what: "tags", limit: TAG_LIMIT }.raise();
        }
        self.tags.iter().for_each(|tag| check_handle("tag", tag));
        for (&(option, kind), value) in OPTIONS.iter().zip(&self.choices.0) {
            if let Some(objection) = value.and_then(|value| kind.objection(value)) {
                Fault::BadOption { option, objection }.raise();
            }
        }
    }
}
