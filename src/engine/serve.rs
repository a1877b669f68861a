//! The three ways in which a call gets its answer: stored, just computed, or run uncached.

use super::call::{Call, Target};
use super::compute::{self, Output, Purpose};
use super::lookup::Found;
use super::publish::{Computed, Outcome};
use super::report::{Status, fail};
use crate::config;
use crate::pg::{datum, guc, permissions};
use crate::result::{self, Answer, Delivery, Forms, Rows};
use crate::store::{Counter, Form, Labels};
use crate::validity::{Reason, Traits};

#[inline(always)]
pub fn stored(
    call: &Call,
    target: &Target,
    found: &Found,
    form: Form,
    delivery: Option<Delivery>,
    status: Status,
    reason: Option<Reason>,
) -> Answer {
    let (entries, entry, timing) = (target.cache.entries(), &found.entry, found.timing());
    if permissions::are_hooked() {
        show_to_permission_hooks(call, found);
    }
    let hits = entries.count_hit(&target.name, entry, call.began_at);
    target.cache.count(Counter::TimeSavedUs, timing.delta_us as u64);
    found.pass_outward(call);
    call.report(status, reason, timing.as_of);
    let Some(delivery) = delivery else { return in_form(call, target, found, form) };
    if let Some(sent) = delivery.send(entry) {
        return sent;
    }
    let layout = delivery.due_layout(entry, hits).filter(|_| form == Form::Rows || shares_json(found));
    let answer = in_form(call, target, found, form);
    let Some(layout) = layout else { return answer };
    if let Some(messages) = delivery.record(answer, layout, entry.metadata().rows) {
        entries.add_messages(&target.name, entry.metadata(), layout, &messages, config::max_entry_bytes());
    }
    Answer::Sent
}

/// To other extensions, a hit is a read of the tables that the computation read.
#[cold]
fn show_to_permission_hooks(call: &Call, found: &Found) {
    let reads = found.permissions();
    let text = datum::c_string(call.request.query);
    permissions::show_to_hooks(&reads, &text, call.params.to_list(), found.entry.metadata().rows);
}

fn shares_json(found: &Found) -> bool {
    !found.entry.metadata().basis.traits.contains(Traits::OWN_JSON)
}

/// The entry gets `form` if it lacks it.
#[inline(always)]
fn in_form(call: &Call, target: &Target, found: &Found, form: Form) -> Answer {
    if found.entry.header.form != Form::Rows {
        return Answer::Value(found.entry.shared_body());
    }
    let mut forms = Forms::new(Rows::from_packed(call.analysis.columns.clone(), found.entry.shared_body()));
    if form != Form::Rows && shares_json(found) {
        forms.make(form);
        let limit = config::max_entry_bytes();
        target.cache.entries().add_form(&target.name, found.entry.metadata(), form, forms.bytes(form), limit);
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
    let (output, provenance) =
        compute::run(call, Purpose { name: None, memory_bytes: guc::work_mem_bytes(), has_fallback: false });
    let nested_labels = provenance.nested_labels.iter().flat_map(|label| Labels::new(label).iter());
    provenance.pass_outward(nested_labels.chain(call.own_labels()));
    let Output::Whole(rows) = output.unwrap_or_else(|error| fail(error)) else { unreachable!("the rows may spill") };
    let (result, as_of) = (Outcome::Forms(Forms::new(rows)), provenance.basis.timing.as_of);
    computed(call, Computed { result, as_of, unkept: Some(reason) }, form, reason)
}
