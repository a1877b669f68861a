//! The three ways in which a call gets its answer: stored, just computed, or run uncached.

use super::answer::{Answer, Forms};
use super::call::{Call, Target};
use super::delivery::Delivery;
use super::lead::Computed;
use super::lookup::Found;
use super::nesting;
use super::report::{Reason, Status, fail};
use crate::config;
use crate::pg::{client, guc, lock, xact};
use crate::query::{self, Footprint, Rows, Traits};
use crate::store::{Counter, Form, Labels};

#[inline(always)]
pub fn stored(
    call: &Call,
    target: &Target,
    found: &mut Found,
    form: Form,
    delivery: Option<Delivery>,
    status: Status,
    reason: Option<Reason>,
) -> Answer {
    let (store, facts) = (target.cache.store, *found.entry.facts());
    let hits = store.count_hit(&target.name, &found.entry, call.began_at);
    target.cache.database.count(Counter::TimeSavedUs, facts.timing.delta_us as u64);
    found.pass_outward(call);
    call.report(status, reason, facts.timing.as_of);
    client::expect(found.entry.body().len());
    let Some(delivery) = delivery else { return in_form(call, target, found, form) };
    if let Some(sent) = delivery.send(&found.entry) {
        return sent;
    }
    let layout = delivery.due_layout(&found.entry, hits).filter(|_| form == Form::Rows || shares_json(call, found));
    let answer = in_form(call, target, found, form);
    match layout {
        Some(layout) => delivery.record(answer, layout, target, &facts),
        None => answer,
    }
}

fn shares_json(call: &Call, found: &Found) -> bool {
    !found.traits(call).contains(Traits::OWN_JSON)
}

/// The entry gets `form` if it lacks it.
#[inline(always)]
fn in_form(call: &Call, target: &Target, found: &mut Found, form: Form) -> Answer {
    if found.entry.header.form != Form::Rows {
        return Answer::Value(found.entry.take_body());
    }
    let mut forms = Forms::new(Rows::from_packed(call.analysis.columns.clone(), found.entry.take_body()));
    if form != Form::Rows && shares_json(call, found) {
        forms.make(form);
        let limit = config::max_entry_bytes();
        target.cache.store.add_form(&target.name, found.entry.facts(), form, forms.bytes(form), limit);
    }
    forms.into_answer(form)
}

pub fn computed(call: &Call, computed: Computed, form: Form, reason: Reason) -> Answer {
    let status = if computed.unkept.is_some() { Status::Bypass } else { Status::Miss };
    call.report(status, Some(computed.unkept.unwrap_or(reason)), computed.as_of);
    computed.forms.into_answer(form)
}

#[cold]
pub fn uncached(call: &Call, form: Form, reason: Reason) -> Answer {
    if form != Form::Rows {
        query::require_distinct_names(&call.analysis.columns);
    }
    // The rollback releases the query's locks, and a TRUNCATE would then change a repeatable read.
    let hold_locks = |footprint: &Footprint| {
        footprint
            .relations
            .iter()
            .filter(|_| xact::has_fixed_snapshot())
            .for_each(|relation| lock::hold_as_reader(*relation));
    };
    hold_locks(&call.analysis.footprint);
    let compute = || query::run(call.request.query, &call.analysis, &call.params, guc::work_mem_bytes());
    let (run, inherited) = nesting::enter(None, call.options, call.began_at, compute);
    if let Some(observation) = &run.observation {
        hold_locks(&observation.footprint);
        query::pass_outward(&observation.footprint);
    }
    let inner_labels = inherited.labels.iter().flat_map(|label| Labels::new(label).iter());
    nesting::pass_outward(inherited.as_of, inherited.current_at, inner_labels);
    nesting::pass_outward(call.began_at, call.began_at, call.own_labels());
    let rows = run.rows.unwrap_or_else(|error| fail(error));
    computed(call, Computed { forms: Forms::new(rows), as_of: inherited.as_of, unkept: Some(reason) }, form, reason)
}
