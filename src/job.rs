//! Work on its way to a background worker.

mod caller;

use serde::{Deserialize, Serialize};

pub use caller::{Caller, ROLE_SETTINGS};

use crate::pg::process::{self, WorkerKind};
use crate::pg::{Oid, memory};
use crate::request::Request;
use crate::store::Jobs;

/// One for each job: a worker that was used again would carry state from tenant to tenant.
const WORKER: WorkerKind = WorkerKind { name: c"pg_stampede refresh", main: c"pg_stampede_refresh_main" };
const SUPERVISOR: WorkerKind = WorkerKind { name: c"pg_stampede supervisor", main: c"pg_stampede_supervisor_main" };

#[derive(Serialize, Deserialize)]
pub enum JobKind {
    /// There is nothing to do if a computation has begun after `moment`.
    Refresh { moment: i64, is_early: bool },
    /// For a row of the warm list. Its parameters are text, which only its own role may convert.
    Warm { row: u64, params: Vec<(Oid, Option<Vec<u8>>)> },
}

#[derive(Serialize, Deserialize)]
pub struct Job<R> {
    pub database: Oid,
    pub caller: Caller,
    pub request: R,
    /// For a plain statement, its comments.
    pub comments: Option<Vec<u8>>,
    pub kind: JobKind,
}

impl<'a> Job<Request<'a>> {
    pub fn decode(encoded: &'a [u8]) -> Option<Self> {
        postcard::from_bytes(encoded).ok()
    }
}

/// Jobs with the same `subject` are the same work. False if no worker can be had.
pub fn post(jobs: Jobs, subject: u64, caller: Caller, request: &Request, kind: JobKind) -> bool {
    let comments = request.parsed.map(|parsed| memory::to_vec(parsed.comments));
    let job = Job { database: process::database(), caller, request, comments, kind };
    let is_posted = jobs.post(subject, &memory::encode(&job), |ticket| WORKER.start(ticket));
    if is_posted {
        jobs.ensure_supervisor(|| SUPERVISOR.start(0));
    }
    is_posted
}
