//! Why a call was not a plain hit.

use serde::{Deserialize, Serialize};

/// A number is the oid of the table or function concerned, or zero.
#[derive(Clone, Copy, PartialEq, Debug, Serialize, Deserialize, thiserror::Error)]
pub enum Reason {
    #[error("no entry")]
    Absent,
    #[error("the entry has expired")]
    Expired,
    #[error("the entry was invalidated")]
    Invalidated,
    #[error("an object or role that the query uses has changed")]
    SchemaChanged,
    #[error("a table that the query or one of its policies reads has been written to")]
    Written(u32),
    #[error("this standby has replayed a commit whose records it could not read")]
    Replayed,
    #[error(
        "writes cannot be tracked for a foreign table, sequence, statistics view, access method or C function that the query uses"
    )]
    Untracked,
    #[error("the entry was renewed, since nothing that it read has changed")]
    Renewed,
    #[error("the entry lacks one of the call's tags")]
    MissingTag,
    #[error("this call refreshed the entry")]
    Refreshed,
    #[error("a background worker is computing the result")]
    InBackground,
    #[error("the query failed")]
    Failed,
    #[error("the wait for another computation timed out")]
    TimedOut,
    #[error("a table that the query reads is locked")]
    Locked,
    #[error("pg_stampede.enabled is off")]
    Disabled,
    #[error("a row of cache_rules disables the key")]
    DisabledByRule,
    #[error("ttl is zero")]
    ZeroTtl,
    #[error(
        "the transaction's isolation level is serializable, or is repeatable read and the query's writes are not tracked"
    )]
    Isolation,
    #[error("the transaction's snapshot is older than a change to what the query reads")]
    OlderSnapshot,
    #[error("the call is part of a foreign key check")]
    ForeignKeyCheck,
    #[error("the statement has side effects")]
    SideEffect,
    #[error("the query uses a temporary object")]
    Temporary,
    #[error("the query depends on its connection")]
    Connection,
    #[error("the query calls a function that is neither IMMUTABLE nor PARALLEL SAFE, and so may use its connection")]
    Stateful(u32),
    #[error("the query sent a warning")]
    Warned,
    #[error("the query calls a function that looks up objects, privileges or server state")]
    Lookup,
    #[error("this transaction has written to or locked a table that the query reads")]
    OwnWrite,
    #[error("this transaction has changed an object or role that the query uses")]
    OwnSchemaChange,
    #[error("this transaction has invalidated the entry")]
    OwnInvalidation,
    #[error("the result is larger than pg_stampede.max_entry_size")]
    TooLarge,
    #[error("there is no room in shared memory")]
    NoRoom,
    #[error("the server's lock table is full")]
    NoLock,
}

impl Reason {
    /// Whether another transaction could keep the result of the same computation.
    pub fn is_personal(self) -> bool {
        matches!(
            self,
            Self::Temporary
                | Self::OwnWrite
                | Self::OwnSchemaChange
                | Self::OwnInvalidation
                | Self::OlderSnapshot
                | Self::Isolation
        )
    }

    /// Whether it will hold for as long as the query and its options stay the same.
    pub fn is_lasting(self) -> bool {
        matches!(self, Self::ZeroTtl | Self::Temporary | Self::Connection | Self::Lookup | Self::Stateful(_))
    }
}
