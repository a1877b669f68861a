//! This transaction's own invalidations, which it must see before anyone else does.

use std::collections::BTreeMap;

use crate::pg::sys::TransactionId;
use crate::pg::{Local, xact};
use crate::store::{Label, Labels};

/// The subtransactions that gave a selector as hard and as soft. It counts while one of them does.
type Givers = [Option<TransactionId>; 2];

struct Pending {
    transaction: u64,
    exact: BTreeMap<Vec<u8>, Givers>,
    prefixes: BTreeMap<Vec<u8>, Givers>,
}

impl Pending {
    const fn new(transaction: u64) -> Self {
        Self { transaction, exact: BTreeMap::new(), prefixes: BTreeMap::new() }
    }
}

static PENDING: Local<Pending> = Local::new(Pending::new(0));

/// False if the transaction has said as much already, as a row trigger does for every row.
pub fn add(subtransaction: TransactionId, transaction: u64, selector: Label, is_soft: bool) -> bool {
    let mut pending = PENDING.borrow();
    if pending.transaction != transaction {
        *pending = Pending::new(transaction);
    }
    let kept = if matches!(selector, Label::Prefix(_)) { &mut pending.prefixes } else { &mut pending.exact };
    let givers = kept.entry(selector.encode()).or_default();
    let is_new = !givers[usize::from(is_soft)].is_some_and(xact::is_current);
    if is_new {
        givers[usize::from(is_soft)] = Some(subtransaction);
    }
    is_new
}

/// Whether this transaction has invalidated something with one of `labels`.
pub fn selects<'a>(mut labels: impl Iterator<Item = Label<'a>>) -> bool {
    let mut pending = PENDING.borrow();
    if pending.transaction == 0 || pending.transaction != xact::id() {
        *pending = Pending::new(0);
        return false;
    }
    labels.any(|label| {
        let reaches = |(selector, givers): (&Vec<u8>, &Givers)| {
            Labels::new(selector).iter().any(|selector| selector.selects(label))
                && givers.iter().flatten().any(|giver| xact::is_current(*giver))
        };
        match label {
            Label::Any => pending.exact.iter().chain(&pending.prefixes).any(reaches),
            _ => pending.exact.get_key_value(&label.encode()).into_iter().chain(&pending.prefixes).any(reaches),
        }
    })
}
