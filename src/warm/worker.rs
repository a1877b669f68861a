//! The worker that runs one job as its caller, and ends.

use crate::analysis::{self, Params, Parsed, Statement};
use crate::config;
use crate::engine::{self, Session};
use crate::job::{Job, JobKind};
use crate::pg::memory::Arena;
use crate::pg::param::Param;
use crate::pg::process::{self, export_worker};
use crate::pg::{datum, lock, reports, subxact, sys, xact};
use crate::request::Request;
use crate::store::{Counter, Store};

export_worker!(pg_stampede_refresh_main);

fn pg_stampede_refresh_main(ticket: u64) {
    let Some(encoded) = Store::get_or_raise().jobs().take(ticket) else { return };
    let job = Job::decode(&encoded).expect("a job is well formed");
    process::connect(job.database, job.caller.login);
    if xact::committed(|| job.caller.apply_settings() && give_way_to_clients()) {
        xact::committed(|| run(job));
    }
}

/// Makes this worker the one that loses a deadlock, and lets `DROP DATABASE` and its like find it in the
/// lock table. False if one of those is under way.
pub(super) fn give_way_to_clients() -> bool {
    process::detect_deadlocks_at_once();
    lock::occupy_database()
}

fn run(job: Job<Request>) {
    let Some(cache) = Session::if_installed().and_then(|session| session.cache()) else { return };
    // The login role can see this in pg_stat_activity, and may not know a definer's queries.
    let is_own_query = job.caller.effective == job.caller.login;
    process::report_activity(&datum::c_string(if is_own_query {
        job.request.query
    } else {
        b"(cached query of another role)"
    }));
    if let Some(timeout_ms) = config::refresh_timeout_ms() {
        process::cancel_after(timeout_ms);
    }
    engine::guard_worker();
    reports::log_clients_warnings();
    let key = job.request.key;
    let outcome = subxact::within(subxact::Effects::Undone, || {
        // Without this flag, a function could go back to the login role. The session that added a row to the
        // warm list may have been allowed to, but the function's owner can have replaced it since.
        let lender = if matches!(job.kind, JobKind::Warm { .. }) { job.caller.login } else { xact::user().0 };
        let is_borrowed = job.caller.effective != lender;
        let flags = if is_borrowed { sys::SECURITY_LOCAL_USERID_CHANGE as i32 } else { 0 };
        xact::become_user(job.caller.effective, job.caller.security_flags | flags);
        match job.kind {
            JobKind::Refresh { moment, is_early } => {
                let arena = Arena::new();
                let source =
                    job.comments.as_ref().map(|comments| datum::c_string(&[comments, job.request.query].concat()));
                let parsed = source.as_deref().map(|source| {
                    let mut types: Vec<_> = job.request.params.types().collect();
                    let query = Statement::parse(&arena, source).rewrite(&mut types);
                    let cursor_options = sys::CURSOR_OPT_PARALLEL_OK as i32;
                    Parsed { query, hash: analysis::tree_hash(query), source, comments: &[], cursor_options }
                });
                let has_computed = engine::refresh_after(&Request { parsed, ..job.request }, moment) == Ok(true);
                cache.count(Counter::EarlyRefreshes, u64::from(is_early && has_computed));
            }
            JobKind::Warm { row, params } => {
                let params = params.iter().map(|(type_id, text)| Param::from_text(*type_id, text.as_deref()));
                super::warm(&Request { params: Params { values: params.collect() }, ..job.request }, row);
            }
        }
    });
    if let Err(error) = outcome {
        engine::log_failure(cache, key, &error);
    }
}
