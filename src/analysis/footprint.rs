//! What a query uses.

use std::ffi::CString;

use serde::{Deserialize, Serialize};

use super::dependency::Dependency;
use crate::pg::Oid;

bitflags::bitflags! {
    #[derive(Clone, Copy, Default, PartialEq, Hash, Serialize, Deserialize)]
    pub struct Traits: u32 {
        /// Calls a function whose body cannot be read, so it is watched as it runs.
        const OPAQUE = 1;
        /// A row-security policy calls an opaque function.
        const OPAQUE_POLICY = 1 << 1;
        const ROW_SECURITY = 1 << 2;
        /// Reads a custom setting whose name it computes.
        const ANY_CUSTOM_SETTING = 1 << 3;
        const ANY_BUILT_IN_SETTING = 1 << 4;
        /// May give another result on the same data: the clock, chance, the server's state.
        const VARIES = 1 << 5;
        /// Reads what keeps one snapshot for the whole transaction: a foreign table, statistics.
        const TRANSACTION_SNAPSHOT = 1 << 6;
        const TEMPORARY = 1 << 7;
        /// Asks about its own connection.
        const CONNECTION = 1 << 8;
        /// Looks up objects or privileges by function, so what it depends on is unknown.
        const LOOKUP = 1 << 9;
        /// Reads something whose changes no commit reports.
        const UNTRACKED = 1 << 10;
        /// A row-security policy reads a table whose changes no commit reports.
        const UNTRACKED_POLICY = 1 << 11;
        /// Reads the time at which its transaction or statement began.
        const TRANSACTION_TIME = 1 << 12;
        /// Turning its values into JSON looks up names or runs a user's cast, so each caller does that itself.
        const OWN_JSON = 1 << 13;
        /// Runs an extension's compiled code, which may read the settings that extensions declare.
        const EXTENSION_CODE = 1 << 14;
        /// Reads or prints the names of relations or types, which a temporary one can hide.
        const OBJECT_NAMES = 1 << 15;
    }
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Footprint {
    pub traits: Traits,
    /// A function that it calls and that may use its connection's state.
    pub stateful_function: Option<Oid>,
    /// Tables and views, with their partitions and children, in ascending order.
    pub relations: Vec<Oid>,
    /// The relations that a row-security policy reads.
    pub policy_relations: Vec<Oid>,
    /// In lower case and sorted.
    pub settings: Vec<CString>,
    pub(super) dependencies: Vec<Dependency>,
}

impl Footprint {
    pub fn has_relation(&self, id: Oid) -> bool {
        self.relations.binary_search_by_key(&id.to_u32(), |known| known.to_u32()).is_ok()
    }
}
