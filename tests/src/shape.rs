//! The functions besides `cache_get_or_compute` that take a [`Call`]'s arguments.

use crate::{Call, Session, Status};

/// A way to read a result.
#[derive(Clone, Copy, Debug)]
pub enum Shape<'a> {
    Jsonb,
    Json,
    Peek,
    /// With a column list, such as `"a int, b text"`.
    Rows(&'a str),
    /// With the name of a type.
    RowsAs(&'a str),
}

impl Shape<'_> {
    pub fn statement(self, call: &Call) -> String {
        let arguments = call.arguments();
        match self {
            Self::Jsonb => call.statement(),
            // An element keeps its text, and so its column order, but not the spacing around it.
            Self::Json => format!("SELECT json_array_elements(public.cache_json({arguments}))"),
            Self::Peek => format!("SELECT public.cache_peek({arguments})"),
            Self::Rows(columns) => format!("SELECT * FROM public.cache_rows({arguments}) AS result ({columns})"),
            Self::RowsAs(name) => format!("SELECT * FROM public.cache_rows_as(NULL::{name}, {arguments})"),
        }
    }

    /// A statement that prints the same without the cache.
    pub fn direct_statement(self, call: &Call) -> String {
        match self {
            Self::Jsonb | Self::Peek => call.direct_statement(),
            Self::Json => format!("SELECT row_to_json(direct.*) FROM ({}\n) AS direct", call.query),
            Self::Rows(_) | Self::RowsAs(_) => call.query.clone(),
        }
    }
}

impl Call {
    /// `cache_refresh` with these arguments.
    pub fn refresh_statement(&self) -> String {
        format!("SELECT public.cache_refresh({})", self.arguments())
    }
}

impl Session {
    /// Reads in this shape, which must have this status and print what the direct query prints.
    #[track_caller]
    pub fn expect_shape(&mut self, shape: Shape, call: &Call, status: Status) {
        let answer = self.answer(&shape.statement(call));
        assert_eq!(answer.status, status, "{shape:?} of {call:?}: {}", answer.reason);
        assert_eq!(answer.value, self.value(&shape.direct_statement(call)), "{shape:?} of {call:?}");
    }

    #[track_caller]
    pub fn peek(&mut self, call: &Call) -> Option<String> {
        Some(self.value(&Shape::Peek.statement(call))).filter(|value| value != "NULL")
    }

    /// `arguments` are those of `cache_invalidate`, such as `"tag => 'a', soft => true"`.
    #[track_caller]
    pub fn invalidate(&mut self, arguments: &str) {
        self.run(&format!("SELECT public.cache_invalidate({arguments})"));
    }
}
