//! A cached call as a value, and what came of it.

use std::time::Duration;

use crate::{Failure, Pending, Session};

/// `text` as an SQL string literal.
pub fn quote(text: &str) -> String {
    format!("'{}'", text.replace('\'', "''"))
}

/// The arguments of a cached call. Its `ttl` is an hour unless changed, so that nothing expires unasked.
#[derive(Clone, Debug)]
#[must_use]
pub struct Call {
    pub key: String,
    pub query: String,
    ttl: String,
    named_arguments: String,
}

impl Call {
    pub fn new(key: &str, query: &str) -> Self {
        Self { key: key.into(), query: query.into(), ttl: "1 hour".into(), named_arguments: String::new() }
    }

    /// The same call with another lifetime, such as `"2 s"`.
    pub fn ttl(&self, ttl: &str) -> Self {
        Self { ttl: ttl.into(), ..self.clone() }
    }

    /// The same call with more named arguments, such as `"beta => 0"`.
    pub fn with(&self, named_arguments: &str) -> Self {
        Self { named_arguments: format!("{}, {named_arguments}", self.named_arguments), ..self.clone() }
    }

    /// The argument list that the cache's reading functions share.
    pub fn arguments(&self) -> String {
        let positional = [&self.key, &self.query, &self.ttl].map(|text| quote(text));
        positional.join(", ") + &self.named_arguments
    }

    pub fn expression(&self) -> String {
        format!("public.cache_get_or_compute({})", self.arguments())
    }

    pub fn statement(&self) -> String {
        format!("SELECT {}", self.expression())
    }

    /// A statement that gives the same JSON without the cache.
    pub fn direct_statement(&self) -> String {
        format!("SELECT coalesce(jsonb_agg(direct.*), '[]') FROM ({}\n) AS direct", self.query)
    }
}

/// The `status` of `cache_last_call()`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    Hit,
    Miss,
    Coalesced,
    Stale,
    StaleIfError,
    Bypass,
}

impl Status {
    fn parse(text: &str) -> Self {
        match text {
            "hit" => Self::Hit,
            "miss" => Self::Miss,
            "coalesced" => Self::Coalesced,
            "stale" => Self::Stale,
            "stale_if_error" => Self::StaleIfError,
            "bypass" => Self::Bypass,
            _ => panic!("unknown status {text:?}"),
        }
    }
}

/// A statement's value, and what `cache_last_call()` said after it.
#[derive(Clone, Debug)]
pub struct Answer {
    pub value: String,
    pub status: Status,
    /// Empty when there is none.
    pub reason: String,
    pub age: Duration,
}

impl Session {
    /// Runs any one-value statement that goes through the cache.
    pub fn try_answer(&mut self, statement: &str) -> Result<Answer, Failure> {
        let value = self.try_value(statement)?;
        let last_call = self.try_rows(
            "SELECT status, coalesce(reason, ''), coalesce(extract(epoch FROM age), 0)
             FROM public.cache_last_call()",
        )?;
        let [status, reason, age] = &last_call.concat()[..] else {
            panic!("cache_last_call() returned {last_call:?}");
        };
        Ok(Answer {
            value,
            status: Status::parse(status),
            reason: reason.clone(),
            age: Duration::from_secs_f64(age.parse().expect("an age in seconds")),
        })
    }

    #[track_caller]
    pub fn answer(&mut self, statement: &str) -> Answer {
        Failure::unwrap(self.try_answer(statement), statement)
    }

    #[track_caller]
    pub fn call(&mut self, call: &Call) -> Answer {
        self.answer(&call.statement())
    }

    /// Makes the call on another thread.
    pub fn start_call(self, call: &Call) -> Pending<Answer> {
        let statement = call.statement();
        Pending::spawn(self, move |session| session.try_answer(&statement))
    }

    /// The oracle: the call's query, run by this connection without the cache.
    #[track_caller]
    pub fn direct(&mut self, call: &Call) -> String {
        self.value(&call.direct_statement())
    }

    /// Makes the call, checks its status and returns its value.
    #[track_caller]
    pub fn expect(&mut self, call: &Call, status: Status) -> String {
        let answer = self.call(call);
        assert_eq!(answer.status, status, "{call:?} gave {answer:?}");
        answer.value
    }

    /// Like [`expect`](Self::expect), and the value must be the direct query's.
    #[track_caller]
    pub fn expect_correct(&mut self, call: &Call, status: Status) -> String {
        let value = self.expect(call, status);
        assert_eq!(value, self.direct(call), "cached and direct {call:?}");
        value
    }

    /// Makes the call, whose value must be the direct query's however it was served.
    #[track_caller]
    pub fn call_correct(&mut self, call: &Call) -> Answer {
        let answer = self.call(call);
        assert_eq!(answer.value, self.direct(call), "{call:?} gave {answer:?}");
        answer
    }

    /// A miss and then a hit with the same value, which proves that the entry is there to disturb.
    #[track_caller]
    pub fn fill(&mut self, call: &Call) -> String {
        let value = self.expect(call, Status::Miss);
        assert_eq!(self.expect(call, Status::Hit), value, "{call:?}");
        value
    }

    /// Like [`fill`](Self::fill), and the value must be the direct query's.
    #[track_caller]
    pub fn fill_correct(&mut self, call: &Call) -> String {
        let value = self.fill(call);
        assert_eq!(value, self.direct(call), "cached and direct {call:?}");
        value
    }

    #[track_caller]
    pub fn call_fails(&mut self, call: &Call, sqlstate: &str) -> Failure {
        self.fails(&call.statement(), sqlstate)
    }
}
