//! This transaction's own invalidations, which it must see before anyone else does.

use std::collections::BTreeMap;

use crate::pg::sys::TransactionId;
use crate::pg::{Local, xact};
use crate::store::{Label, Labels};

/// Each selector is kept with the subtransaction that gave it, and counts while that one does.
struct Pending {
    transaction: u64,
    last_subtransaction: Option<TransactionId>,
    exact: BTreeMap<Vec<u8>, TransactionId>,
    prefixes: BTreeMap<Vec<u8>, TransactionId>,
}

impl Pending {
    const fn new(transaction: u64) -> Self {
        Self { transaction, last_subtransaction: None, exact: BTreeMap::new(), prefixes: BTreeMap::new() }
    }
}

static PENDING: Local<Pending> = Local::new(Pending::new(0));

fn encode(label: Label) -> Vec<u8> {
    let mut bytes = Vec::new();
    label.append_to(&mut bytes);
    bytes
}

/// True if these are the subtransaction's first in a row, so that it has yet to announce them.
pub fn add(subtransaction: TransactionId, transaction: u64, selectors: &[Label]) -> bool {
    let mut pending = PENDING.borrow();
    if pending.transaction != transaction {
        *pending = Pending::new(transaction);
    }
    for selector in selectors {
        let kept = if matches!(selector, Label::Prefix(_)) { &mut pending.prefixes } else { &mut pending.exact };
        let giver = kept.entry(encode(*selector)).or_insert(subtransaction);
        if !xact::is_current(*giver) {
            *giver = subtransaction;
        }
    }
    pending.last_subtransaction.replace(subtransaction) != Some(subtransaction)
}

/// Whether this transaction has invalidated something with one of `labels`.
pub fn selects<'a>(mut labels: impl Iterator<Item = Label<'a>>) -> bool {
    let mut pending = PENDING.borrow();
    if pending.transaction == 0 || pending.transaction != xact::id() {
        *pending = Pending::new(0);
        return false;
    }
    labels.any(|label| {
        let reaches = |(selector, giver): (&Vec<u8>, &TransactionId)| {
            Labels::new(selector).iter().any(|selector| selector.selects(label)) && xact::is_current(*giver)
        };
        match label {
            Label::Any => pending.exact.iter().chain(&pending.prefixes).any(reaches),
            _ => pending.exact.get_key_value(&encode(label)).into_iter().chain(&pending.prefixes).any(reaches),
        }
    })
}
