//! What a query does besides reading tables, and what each such trait rules out.

use serde::{Deserialize, Serialize};

use super::reason::Reason;

bitflags::bitflags! {
    #[derive(Clone, Copy, Debug, Default, PartialEq, Hash, Serialize, Deserialize)]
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
        /// Writes, locks rows or has another effect that a hit would leave out.
        const SIDE_EFFECT = 1 << 16;
        const WARNING = 1 << 17;
        /// Reads a table whose changes no commit reports.
        const UNTRACKED_TABLE = 1 << 18;
        /// Checks a domain's constraints, which a backend keeps with their functions inlined.
        const DOMAIN_CHECK = 1 << 19;
        /// Reads a system catalog as a table.
        const CATALOG = 1 << 20;
        const SQL_FUNCTION = 1 << 21;
    }
}

impl Traits {
    /// Why a result must stay with the caller that computed it, if it must.
    #[inline]
    pub(super) fn forbid_sharing(self, has_temporary_schema: bool) -> Option<Reason> {
        let temporary = if has_temporary_schema { Self::TEMPORARY | Self::OBJECT_NAMES } else { Self::TEMPORARY };
        self.intersects(temporary | Self::SIDE_EFFECT | Self::WARNING | Self::CONNECTION | Self::LOOKUP)
            .then_some(())?;
        let forbidding = [
            (Self::SIDE_EFFECT, Reason::SideEffect),
            (Self::WARNING, Reason::Warned),
            (temporary, Reason::Temporary),
            (Self::CONNECTION, Reason::Connection),
            (Self::LOOKUP, Reason::Lookup),
        ];
        forbidding.into_iter().find(|(traits, _)| self.intersects(*traits)).map(|(_, reason)| reason)
    }

    /// Whether running the query again on the same data is certain to give the same result. Renewal
    /// and `auto_ttl` need that.
    #[inline]
    pub fn is_deterministic(self) -> bool {
        !self.intersects(Self::OPAQUE | Self::VARIES | Self::UNTRACKED) && self.forbid_sharing(false).is_none()
    }

    /// Whether the query's transaction can have changed what it reads without being given an id, as
    /// with a foreign table or a sequence.
    #[inline]
    pub fn may_see_unmarked_writes(self) -> bool {
        self.contains(Self::UNTRACKED)
    }

    /// Whether what it read may be as old as its transaction.
    pub fn is_as_old_as_transaction(self) -> bool {
        self.intersects(Self::TRANSACTION_SNAPSHOT | Self::TRANSACTION_TIME)
    }

    /// Whether an error may be a policy's way of refusing the caller.
    pub fn may_raise_denials(self) -> bool {
        self.contains(Self::ROW_SECURITY | Self::OPAQUE)
    }
}
