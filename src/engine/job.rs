//! Work on its way to a background worker.

use serde::{Deserialize, Serialize};

use super::call::{Call, Target};
use super::caller::Caller;
use super::request::Request;
use crate::pg::process::{self, WorkerKind};
use crate::pg::{Oid, memory};
use crate::store::Store;

/// One for each job: a worker that was used again would carry state from tenant to tenant.
const WORKER: WorkerKind = WorkerKind { name: c"pg_stampede refresh", main: c"pg_stampede_refresh_main" };

#[derive(Serialize, Deserialize)]
pub enum Errand {
    /// There is nothing to do if a computation has begun after `moment`.
    Refresh { moment: i64, is_early: bool },
    /// For a row of the warm list. Its parameters are text, which only its own role may convert.
    Warm { id: Vec<u8>, params: Vec<(Oid, Option<Vec<u8>>)> },
}

#[derive(Serialize, Deserialize)]
pub struct Job<R> {
    pub database: Oid,
    pub caller: Caller,
    pub request: R,
    /// For a plain statement, its comments.
    pub comments: Option<Vec<u8>>,
    pub errand: Errand,
}

impl<'a> Job<Request<'a>> {
    pub fn decode(encoded: &'a [u8]) -> Option<Self> {
        postcard::from_bytes(encoded).ok()
    }
}

/// Jobs with the same `subject` are the same work. False if no worker can be had.
pub fn post(store: &Store, subject: u64, caller: Caller, request: &Request, errand: Errand) -> bool {
    let job = Job {
        database: process::database(),
        caller,
        request,
        comments: request.parsed.map(|parsed| memory::to_vec(parsed.comments)),
        errand,
    };
    store.post_job(subject, &memory::encode(&job), |ticket| WORKER.start(ticket))
}

pub fn post_refresh(call: &Call, target: &Target, moment: i64, is_early: bool) -> bool {
    post(target.cache.store, target.name.hash, Caller::current(), call.request, Errand::Refresh { moment, is_early })
}
