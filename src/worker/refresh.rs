//! The worker that runs one job as its caller, and ends.

use crate::config;
use crate::engine::{self, Errand, Job, Request, Session};
use crate::pg::process::{self, export_worker};
use crate::pg::{datum, xact};
use crate::query::Param;
use crate::store::{Counter, Store};

export_worker!(pg_stampede_refresh_main);

fn pg_stampede_refresh_main(ticket: u64) {
    let Some(encoded) = Store::get_or_raise().take_job(ticket) else { return };
    let job = Job::decode(&encoded).expect("a job is well formed");
    process::connect(job.database, job.caller.login);
    if xact::committed(|| process::give_way_to_clients() && job.caller.apply_settings()) {
        xact::committed(|| run(job));
    }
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
    let key = job.request.key;
    let outcome = xact::rolled_back(|| {
        xact::become_user(job.caller.effective, job.caller.security_flags);
        match job.errand {
            Errand::Refresh { moment, is_early } => {
                let has_computed = engine::refresh_after(&job.request, moment) == Ok(true);
                cache.database.count(Counter::EarlyRefreshes, u64::from(is_early && has_computed));
            }
            Errand::Warm { id, params } => {
                let params = params.iter().map(|(type_id, text)| Param::from_text(*type_id, text.as_deref()));
                engine::warm(&Request { params: params.collect(), ..job.request }, &id);
            }
        }
    });
    if let Err(error) = outcome {
        engine::complain(cache, key, &error);
    }
}
