//! The arguments that all calls with a query share.

use crate::analysis::Params;
use crate::engine::{self, Request};
use crate::fault::Fault;
use crate::pg::fmgr::Arguments;
use crate::policy::options::OPTIONS;

const KEY: usize = 0;
const QUERY: usize = 1;
const TTL: usize = 2;
const PARAMS: usize = 3;
const TAGS: usize = 4;
const SCOPE: usize = 5;
/// The options after `ttl` follow, and then a function's own arguments.
pub const SHARED_COUNT: usize = SCOPE + OPTIONS.len();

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
        // SAFETY: the call's own expression gives the type.
        params: unsafe { Params::from_argument(arguments.remembered_type_of(PARAMS), arguments.datum(PARAMS)) },
        tags: if arguments.datum(TAGS).is_some() { tags(arguments) } else { Vec::new() },
        scope: arguments.text(SCOPE),
        choices: engine::choices_from(|index| arguments.datum(if index == 0 { TTL } else { SCOPE + index })),
    }
}

fn tags(arguments: Arguments<'_>) -> Vec<&[u8]> {
    arguments.texts(TAGS).map(|tag| required("tag", tag)).collect()
}
