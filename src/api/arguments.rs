//! The arguments that all calls with a query share.

use crate::analysis::Params;
use crate::fault::Fault;
use crate::pg::fmgr::Arguments;
use crate::request::{Request, TAG_LIMIT};
use crate::rules;

const KEY: usize = 0;
const QUERY: usize = 1;
const TTL: usize = 2;
const PARAMS: usize = 3;
const TAGS: usize = 4;
const SCOPE: usize = 5;

#[inline]
pub fn required<T>(name: &'static str, value: Option<T>) -> T {
    value.unwrap_or_else(|| Fault::Null(name).raise())
}

#[inline(always)]
pub fn request(arguments: Arguments<'_>) -> Request<'_> {
    Request {
        key: required("key", arguments.text(KEY)),
        query: required("query", arguments.text(QUERY)),
        parsed: None,
        params: Params { values: arguments.params(PARAMS) },
        tags: if arguments.word(TAGS).is_some() { tags(arguments) } else { Vec::new() },
        scope: arguments.text(SCOPE),
        // The options after `ttl` follow `scope`.
        options: rules::read_options(|place| arguments.word(if place == 0 { TTL } else { SCOPE + place })),
    }
}

fn tags(arguments: Arguments<'_>) -> Vec<&[u8]> {
    // One more than the limit is enough to be refused.
    arguments.texts(TAGS).into_iter().flatten().take(TAG_LIMIT + 1).map(|tag| required("tag", tag)).collect()
}
