//! Reading as JSON.

use super::arguments::request;
use crate::engine::{self, Answer};
use crate::pg::datum::Value;
use crate::pg::fmgr::{Arguments, export};
use crate::store::Form;

export!(cache_get_or_compute, cache_json, cache_peek);

#[inline]
fn value(answer: Answer) -> Value {
    match answer {
        Answer::Value(json) => json.into(),
        Answer::Sent => Value::NULL,
        _ => unreachable!("a JSON form was asked for"),
    }
}

fn cache_get_or_compute(arguments: Arguments) -> Value {
    value(engine::read(&request(arguments), Form::Jsonb, arguments.outlet()))
}

fn cache_json(arguments: Arguments) -> Value {
    value(engine::read(&request(arguments), Form::Json, arguments.outlet()))
}

fn cache_peek(arguments: Arguments) -> Value {
    engine::peek(&request(arguments), Form::Jsonb).map_or(Value::NULL, value)
}
