//! Every error that the extension itself raises.

use std::ffi::{CStr, CString};
use std::fmt;

use pgrx::PgSqlErrorCode::{self, *};

use crate::pg::error::Report;
use crate::pg::{Error, sys};

/// Text in the server's encoding. Each byte travels through a message as the character with its
/// number, and comes out unchanged.
#[derive(Clone, Debug)]
pub struct Text(pub Vec<u8>);

impl fmt::Display for Text {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        self.0.iter().try_for_each(|byte| fmt::Write::write_char(out, char::from(*byte)))
    }
}

impl From<&[u8]> for Text {
    fn from(bytes: &[u8]) -> Self {
        Self(bytes.to_vec())
    }
}

pub fn encode(message: &str) -> Option<CString> {
    CString::new(message.chars().map(|character| character as u8).collect::<Vec<_>>()).ok()
}

#[derive(Clone, Debug, thiserror::Error)]
pub enum Fault {
    #[error("{0} must not be null")]
    Null(&'static str),
    #[error("no ttl for key \"{0}\"")]
    NoTtl(Text),
    #[error("{} {problem}", option.to_string_lossy())]
    BadOption { option: &'static CStr, problem: &'static str },
    #[error("{what} is too long")]
    TooLong { what: &'static str, bytes: usize, limit: usize },
    #[error("too many {what}")]
    TooMany { what: &'static str, limit: usize },
    #[error("cached query must be one SELECT, VALUES, TABLE or WITH statement")]
    NotOneSelect,
    #[error("cannot cache a query that {does}")]
    SideEffect { does: &'static str, how: Text },
    #[error("cannot call a function that may use its connection in a background worker")]
    TiedToConnection,
    #[error("cached query for key \"{0}\" needs its own result")]
    NeedsItself(Text),
    #[error("wrong number of parameters for cached query")]
    ParameterCount { expected: usize, given: usize },
    #[error("column name \"{0}\" appears more than once in cached query")]
    DuplicateColumn(Text),
    #[error("column list does not match cached query")]
    ColumnCount { expected: usize, returned: usize },
    #[error("column \"{name}\" is declared as type {expected}, but cached query returns type {returned}")]
    ColumnType { name: Text, position: usize, expected: Text, returned: Text },
    #[error("cannot return rows as domain {0}")]
    RowDomain(Text),
    #[error("timed out waiting for the computation of key \"{0}\"")]
    WaitTimeout(Text),
    #[error("too many calls are waiting for the computation of key \"{0}\"")]
    TooManyWaiters(Text),
    #[error("cache_invalidate takes exactly one of key, prefix, tag and relation")]
    NotOneSelector,
    #[error("relation with OID {0} does not exist")]
    NoRelation(u32),
    #[error("cannot keep key \"{0}\" warm")]
    NotWarmable(Text, Text),
    #[error("malformed cache hint at \"{0}\"")]
    MalformedHint(Text),
    #[error("{0} requires pg_stampede in shared_preload_libraries")]
    NotPreloaded(&'static str),
    #[error("extension \"pg_stampede\" is not installed in this database")]
    NotInstalled,
    #[error("function must be called by an AFTER ROW trigger")]
    NotRowTrigger,
    #[error("could not attach to the cache's shared memory")]
    Unreachable,
}

impl Fault {
    fn sqlstate(&self) -> PgSqlErrorCode {
        match self {
            Self::Null(_) | Self::NoTtl(_) => ERRCODE_NULL_VALUE_NOT_ALLOWED,
            Self::BadOption { .. } | Self::NotOneSelector | Self::MalformedHint(_) => ERRCODE_INVALID_PARAMETER_VALUE,
            Self::TooLong { .. } | Self::TooMany { .. } => ERRCODE_PROGRAM_LIMIT_EXCEEDED,
            Self::NotOneSelect | Self::TiedToConnection | Self::RowDomain(_) | Self::NotWarmable(..) => {
                ERRCODE_FEATURE_NOT_SUPPORTED
            }
            Self::SideEffect { .. } => ERRCODE_READ_ONLY_SQL_TRANSACTION,
            Self::NeedsItself(_) => ERRCODE_INVALID_RECURSION,
            Self::ParameterCount { .. } => ERRCODE_SYNTAX_ERROR,
            Self::DuplicateColumn(_) => ERRCODE_DUPLICATE_COLUMN,
            Self::ColumnCount { .. } | Self::ColumnType { .. } => ERRCODE_DATATYPE_MISMATCH,
            Self::WaitTimeout(_) | Self::TooManyWaiters(_) => ERRCODE_LOCK_NOT_AVAILABLE,
            Self::NotRowTrigger => ERRCODE_E_R_I_E_TRIGGER_PROTOCOL_VIOLATED,
            Self::NoRelation(_) => ERRCODE_UNDEFINED_TABLE,
            Self::Unreachable => ERRCODE_OUT_OF_MEMORY,
            Self::NotPreloaded(_) | Self::NotInstalled => ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE,
        }
    }

    fn detail(&self) -> Option<String> {
        Some(match self {
            Self::TooLong { bytes, limit, .. } => format!("It has {bytes} bytes, and the limit is {limit}."),
            Self::NotWarmable(_, reason) => format!("It is never cached, because {reason}."),
            Self::TooMany { limit, .. } => format!("The limit is {limit}."),
            Self::SideEffect { how, .. } => format!("The query, or a view or function that it uses, contains {how}."),
            Self::ParameterCount { expected, given } => format!("The query takes {expected}, and params has {given}."),
            Self::ColumnCount { expected, returned } => {
                format!("The number of columns is {expected} in the list and {returned} in the query.")
            }
            Self::ColumnType { position, .. } => {
                format!("Columns are matched by position, and this is column {position}.")
            }
            _ => return None,
        })
    }

    fn hint(&self) -> Option<&'static str> {
        Some(match self {
            Self::NoTtl(_) => "Pass a ttl, or give the key's prefix one in cache_rules.",
            Self::SideEffect { .. } => "Run that part directly, and cache a query that only reads.",
            Self::ParameterCount { .. } => "Pass one value as params => 42, and several as params => ROW(42, 'eu').",
            Self::DuplicateColumn(_) => "Give each column a name of its own with AS.",
            Self::ColumnType { .. } => "Change the declared type, or cast the column in the query.",
            Self::MalformedHint(_) => "Write it as /* cache: ttl=5min key=sales tags=a,b */ or /* cache: off */.",
            Self::RowDomain(_) => "Use the domain's base type.",
            Self::WaitTimeout(_) => "Raise wait_timeout, or allow an older result with stale_if_error.",
            Self::TooManyWaiters(_) => "Raise max_waiters, or allow an older result with stale_if_error.",
            Self::NotPreloaded(_) => "Add pg_stampede to shared_preload_libraries and restart the server.",
            _ => return None,
        })
    }

    pub fn into_error(self) -> Error {
        let mut report = Box::<Report>::default();
        report.sqlstate = self.sqlstate() as i32;
        report.message = encode(&self.to_string());
        report.detail = self.detail().as_deref().and_then(encode);
        report.hint = self.hint().and_then(encode);
        report
    }

    /// For a plain statement, which runs uncached instead of failing.
    pub fn warn(self) {
        let mut warning = self.into_error();
        warning.detail = Some(c"The statement runs uncached.".into());
        warning.emit(sys::WARNING);
    }

    #[cold]
    pub fn raise(self) -> ! {
        self.into_error().raise()
    }
}
