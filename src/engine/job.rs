//! A refresh on its way to a background worker.

use serde::{Deserialize, Serialize};

use super::call::{Call, Target};
use super::caller::Caller;
use super::request::Request;
use crate::pg::Oid;
use crate::pg::process::{self, WorkerKind};

/// One for each job: a worker that was used again would carry state from tenant to tenant.
const WORKER: WorkerKind = WorkerKind { name: c"pg_stampede refresh", main: c"pg_stampede_refresh_main" };

#[derive(Serialize, Deserialize)]
pub struct Job<R> {
    pub database: Oid,
    pub caller: Caller,
    pub request: R,
    /// There is nothing to do if a computation has begun after this.
    pub moment: i64,
    /// XFetch drew it.
    pub is_early: bool,
}

impl<'a> Job<Request<'a>> {
    pub fn decode(encoded: &'a [u8]) -> Option<Self> {
        postcard::from_bytes(encoded).ok()
    }
}

/// False if no worker can be had.
pub fn post(call: &Call, target: &Target, moment: i64, is_early: bool) -> bool {
    let job = Job { database: process::database(), caller: Caller::current(), request: call.request, moment, is_early };
    let encoded = postcard::to_stdvec(&job).expect("plain data");
    target.cache.store.post_job(target.name.hash, &encoded, |ticket| WORKER.start(ticket))
}
