//! What a caller asks for.

use serde::{Deserialize, Serialize};

use crate::analysis::{Params, Parsed};
use crate::fault::Fault;
use crate::policy::options::{OPTIONS, PartialOptions};

const HANDLE_BYTES: usize = 1024;
pub const TAG_LIMIT: usize = 256;
/// A function takes a request as this many arguments: key, query, params, tags, scope and the options.
pub const ARGUMENT_COUNT: usize = 5 + OPTIONS.len();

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
    pub options: PartialOptions,
}

/// For a key, prefix or tag.
#[inline]
pub fn validate_handle(what: &'static str, handle: &[u8]) -> Result<(), Fault> {
    if handle.len() > HANDLE_BYTES {
        Err(Fault::TooLong { what, bytes: handle.len(), limit: HANDLE_BYTES })
    } else {
        Ok(())
    }
}

impl Request<'_> {
    #[inline(always)]
    pub fn validate(&self) -> Result<(), Fault> {
        self.options.validate().map_err(|(option, problem)| Fault::BadOption { option, problem })?;
        if self.tags.len() > TAG_LIMIT {
            return Err(Fault::TooMany { what: "tags", limit: TAG_LIMIT });
        }
        validate_handle("key", self.key)?;
        self.tags.iter().try_for_each(|tag| validate_handle("tag", tag))
    }
}
