//! The entries of this database, as people see them.

use super::lookup::Extras;
use super::{call, failure};
use crate::pg::{Oid, clock, process};
use crate::store::{Cache, Form, Kind, Summary};

pub struct Described {
    pub summary: Summary,
    pub varies_on: Vec<Vec<u8>>,
    /// The SQLSTATE and message of the last refresh, if it failed.
    pub last_error: Option<Vec<u8>>,
}

/// Those of the roles for which `is_visible` holds.
pub fn entries(Cache { store, .. }: Cache, is_visible: impl Fn(Oid) -> bool) -> impl Iterator<Item = Described> {
    let now = clock::now_us();
    store.summaries(process::database(), now).into_iter().filter(move |summary| is_visible(summary.facts.role)).map(
        move |summary| {
            let setback = store.read(&call::setback_name(store, &summary.name), Form::Rows, None, now);
            let error = setback
                .filter(|setback| setback.facts().kind == Kind::Failure)
                .and_then(|setback| failure::decode(&setback));
            let last_error = error.map(|error| {
                [&error.code()[..], b": ", error.message.as_deref().unwrap_or_default().to_bytes()].concat()
            });
            let names =
                Extras::decode(&summary.extras).varies_on.split(|byte| *byte == 0).filter(|name| !name.is_empty());
            Described { varies_on: names.map(<[u8]>::to_vec).collect(), last_error, summary }
        },
    )
}
