//! How a change to each of PostgreSQL's catalogs is noticed. A test fails on a catalog that is not listed.

use crate::pg::Oid;
use crate::pg::catalog::{Cache, cache};

#[derive(Clone, Copy, PartialEq)]
pub enum Use {
    /// A query depends on the rows of the objects that it uses, or on all rows if it uses any.
    Followed,
    /// PostgreSQL chooses from it by itself, so every query depends on all that users have added.
    Implicit,
    /// Nothing is known to change a result through it, but no entry is renewed across a change.
    Unfollowed,
    /// Changes a result only for a query that reads it as a table.
    Harmless,
}

pub struct Catalog {
    pub id: Oid,
    pub usage: Use,
    /// The system cache that announces its changes. One that has none is read again at each use.
    pub announcer: Option<Cache>,
}

macro_rules! catalogs {
    ($($usage:ident: $($name:ident = $id:literal $(by $cache:ident)?),*;)*) => {
        $($(
            #[allow(dead_code, reason = "the list must be complete")]
            pub const $name: Oid = Oid::from_u32($id);
        )*)*

        pub const ALL: &[Catalog] = &[$($(
            Catalog { id: $name, usage: Use::$usage, announcer: catalogs!(@announcer $($cache)?) },
        )*)*];
    };
    (@announcer) => { None };
    (@announcer $cache:ident) => { Some(cache::$cache) };
}

catalogs! {
    Followed:
        PG_AGGREGATE = 2600, PG_ATTRDEF = 2604, PG_ATTRIBUTE = 1249, PG_AUTH_MEMBERS = 1261 by AUTHMEMROLEMEM,
        PG_AUTHID = 1260 by AUTHOID, PG_CLASS = 1259 by RELNAMENSP, PG_CONSTRAINT = 2606 by CONSTROID,
        PG_DATABASE = 1262 by DATABASEOID, PG_ENUM = 3501 by ENUMOID, PG_FOREIGN_DATA_WRAPPER = 2328,
        PG_FOREIGN_SERVER = 1417, PG_FOREIGN_TABLE = 3118, PG_INHERITS = 2611, PG_NAMESPACE = 2615 by NAMESPACEOID,
        PG_PARTITIONED_TABLE = 3350, PG_POLICY = 3256, PG_RANGE = 3541, PG_REWRITE = 2618,
        PG_INDEX = 2610, PG_TRIGGER = 2620,
        PG_TS_CONFIG = 3602 by TSCONFIGOID, PG_TS_CONFIG_MAP = 3603 by TSCONFIGMAP, PG_TS_DICT = 3600 by TSDICTOID,
        PG_TYPE = 1247 by TYPEOID, PG_USER_MAPPING = 1418;
    Implicit:
        PG_AMOP = 2602 by AMOPOPID, PG_AMPROC = 2603 by AMPROCNUM, PG_CAST = 2605 by CASTSOURCETARGET,
        PG_COLLATION = 3456 by COLLOID, PG_OPCLASS = 2616 by CLAOID, PG_OPERATOR = 2617 by OPEROID,
        PG_PARAMETER_ACL = 6243 by PARAMETERACLOID;
    // Functions are followed as well, but the server can come to call one in many ways.
    Unfollowed:
        PG_AM = 2601, PG_CONVERSION = 2607, PG_EXTENSION = 3079, PG_LANGUAGE = 2612, PG_OPFAMILY = 2753,
        PG_PROC = 1255 by PROCOID, PG_SECLABEL = 3596, PG_SHSECLABEL = 3592,
        PG_TRANSFORM = 3576, PG_TS_PARSER = 3601, PG_TS_TEMPLATE = 3764;
    Harmless:
        PG_DB_ROLE_SETTING = 2964, PG_DEFAULT_ACL = 826, PG_DEPEND = 2608, PG_DESCRIPTION = 2609,
        PG_EVENT_TRIGGER = 3466, PG_INIT_PRIVS = 3394, PG_LARGEOBJECT = 2613,
        PG_LARGEOBJECT_METADATA = 2995, PG_PUBLICATION = 6104, PG_PUBLICATION_NAMESPACE = 6237,
        PG_PUBLICATION_REL = 6106, PG_REPLICATION_ORIGIN = 6000, PG_SEQUENCE = 2224, PG_SHDEPEND = 1214,
        PG_SHDESCRIPTION = 2396, PG_STATISTIC = 2619, PG_STATISTIC_EXT = 3381, PG_STATISTIC_EXT_DATA = 3429,
        PG_SUBSCRIPTION = 6100, PG_SUBSCRIPTION_REL = 6102, PG_TABLESPACE = 1213;
}

pub fn with_use(usage: Use) -> impl Iterator<Item = Oid> {
    ALL.iter().filter(move |catalog| catalog.usage == usage).map(|catalog| catalog.id)
}

pub fn announcer(id: Oid) -> Option<Cache> {
    ALL.iter().find(|catalog| catalog.id == id)?.announcer
}

/// VACUUM, ANALYZE and others overwrite some of its columns in place, which no commit reports.
pub fn is_updated_in_place(id: Oid) -> bool {
    matches!(id, PG_CLASS | PG_DATABASE)
}
