//! Reading as JSON.

use super::arguments::request;
use crate::engine;
use crate::pg::Value;
use crate::pg::fmgr::{Arguments, Returned, export};
use crate::result::Answer;
use crate::store::Form;

export!(cache_get_or_compute, cache_json, cache_peek);

#[inline]
fn value(answer: Answer) -> Returned {
    match answer {
        Answer::Value(json) => Value::bytes(&json[..]).into(),
        Answer::Sent => Returned::NULL,
        _ => unreachable!("a JSON form was asked for"),
    }
}

fn cache_get_or_compute(arguments: Arguments) -> Returned {
    value(engine::read(&request(arguments), Form::Jsonb, arguments.client_output()))
}

fn cache_json(arguments: Arguments) -> Returned {
    value(engine::read(&request(arguments), Form::Json, arguments.client_output()))
}

fn cache_peek(arguments: Arguments) -> Returned {
    engine::peek(&request(arguments), Form::Jsonb).map_or(Returned::NULL, value)
}
