//! The three ways in which a call gets its answer: stored, just computed, or run uncached.

use super::answer::{Answer, Forms};
use super::call::{Call, Target};
use super::compute::{self, Output, Purpose, Run};
use super::delivery::Delivery;
use super::lead::{Computed, Outcome};
use super::lookup::Found;
use super::nesting;
use super::report::{Reason, Status, fail};
use crate::analysis::{Findings, Footprint, Traits};
use crate::config;
use crate::pg::{client, datum, guc, lock, permissions, xact};
use crate::result::{self, Rows};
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
    if permissions::are_hooked() {
        show_to_permission_hooks(call, found);
    }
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

/// To other extensions, a hit is a read of the tables that the computation read.
#[cold]
fn show_to_permission_hooks(call: &Call, found: &Found) {
    let reads = found.reads();
    reads.iter().for_each(|read| lock::hold_as_reader(read.relation));
    let text = datum::c_string(call.request.query);
    permissions::show_to_hooks(&reads, &text, call.params.to_list(), found.entry.facts().rows);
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
    match computed.result {
        Outcome::Forms(forms) => forms.into_answer(form),
        Outcome::Partial(answer) => answer,
    }
}

#[cold]
pub fn uncached(call: &Call, form: Form, reason: Reason) -> Answer {
    if call.request.parsed.is_some() {
        call.report(Status::Bypass, Some(reason), call.began_at);
        return Answer::Declined;
    }
    if form != Form::Rows {
        result::require_distinct_names(&call.analysis.columns);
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
    let purpose =
        Purpose { name: None, began_at: call.began_at, memory_bytes: guc::work_mem_bytes(), has_fallback: false };
    let Run { output, findings, inherited, .. } = compute::run(call, purpose);
    pass_findings_outward(&findings);
    let inner_labels = inherited.labels.iter().flat_map(|label| Labels::new(label).iter());
    nesting::pass_outward(inherited.as_of, inherited.current_at, inner_labels);
    nesting::pass_outward(call.began_at, call.began_at, call.own_labels());
    let Output::Whole(rows) = output.unwrap_or_else(|error| fail(error)) else { unreachable!("the rows may spill") };
    findings.observation.iter().for_each(|observation| hold_locks(&observation.footprint));
    let result = Outcome::Forms(Forms::new(rows));
    computed(call, Computed { result, as_of: inherited.as_of, unkept: Some(reason) }, form, reason)
}

/// Tells the computation that made this call, if one did, what the call's own computation found.
pub fn pass_findings_outward(findings: &Findings) {
    nesting::with_observer(|observer| observer.absorb_findings(findings));
}
