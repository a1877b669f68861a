//! Reading as typed rows.

use super::arguments::request;
use crate::engine;
use crate::fault::{Fault, Text};
use crate::pg::catalog;
use crate::pg::fmgr::{Arguments, Returned, export};
use crate::pg::tuple::Column;
use crate::result::Answer;
use crate::store::Form;

export!(cache_rows, cache_rows_as);

fn cache_rows(arguments: Arguments) -> Returned {
    let mut rows = match engine::read(&request(arguments), Form::Rows, arguments.client_output()) {
        Answer::Rows(rows) => rows,
        Answer::Sent => return arguments.empty_set(),
        _ => unreachable!("rows were asked for"),
    };
    let expected = arguments.expected_columns();
    if let Some(expected) = &expected {
        check_fit(&rows.columns, &expected.iter().flatten().collect::<Vec<_>>());
    }
    let mut result = arguments.result_set(&rows.columns);
    rows.for_each(|row| result.push_slot(row));
    Returned::NULL
}

fn cache_rows_as(arguments: Arguments) -> Returned {
    let type_id = arguments.type_of(0);
    // The executor would take the rows without checking the domain's constraints.
    if catalog::is_domain_over_rows(type_id) {
        Fault::RowDomain(Text(Column { name: Default::default(), type_id, typmod: -1 }.type_name())).raise();
    }
    cache_rows(arguments.skip(1))
}

fn check_fit(returned: &[Column], expected: &[&Column]) {
    if returned.len() != expected.len() {
        Fault::ColumnCount { expected: expected.len(), returned: returned.len() }.raise();
    }
    if let Some(((returned, expected), position)) =
        returned.iter().zip(expected).zip(1..).find(|((own, wanted), _)| !own.fits(wanted))
    {
        // The one column of a scalar type has no name of its own.
        let name = if expected.name.is_empty() { &returned.name } else { &expected.name }.to_bytes().into();
        Fault::ColumnType {
            name,
            position,
            expected: Text(expected.type_name()),
            returned: Text(returned.type_name()),
        }
        .raise();
    }
}
