//! What gives any query's text its meaning: the database, the role, the path, the libraries that can
//! rewrite it, and the settings that the parser and the built-in types read.

use std::ffi::CStr;

use crate::pg::hooks::Rewriters;
use crate::pg::setting_values::SettingValues;
use crate::pg::{Local, Oid, catalog, process, reports, watch, xact};

/// Any that this server does not have is left out. `search_path` comes last.
pub const SETTINGS: [&CStr; 22] = [
    c"array_nulls",
    c"backslash_quote",
    c"bytea_output",
    c"DateStyle",
    c"default_text_search_config",
    c"extra_float_digits",
    c"gin_fuzzy_search_limit",
    c"IntervalStyle",
    c"lc_monetary",
    c"lc_numeric",
    c"lc_time",
    c"lo_compat_privileges",
    c"quote_all_identifiers",
    c"restrict_nonsystem_relation_kind",
    c"row_security",
    c"standard_conforming_strings",
    c"TimeZone",
    c"timezone_abbreviations",
    c"transform_null_equals",
    c"xmlbinary",
    c"xmloption",
    c"search_path",
];

#[derive(Clone, Copy, Default, PartialEq)]
pub struct Context {
    /// The same in all backends that may share results.
    pub shared: [u8; 32],
    /// Also covers what matters only to this backend's temporary tables.
    pub local: u128,
}

#[derive(Default)]
struct Last {
    settings: SettingValues,
    rewriters: Rewriters,
    /// A computation cannot tell then whether its query sends warnings, which other callers may want.
    drops_warnings: bool,
    role: Oid,
    path: Vec<Oid>,
    temporary_schema: Oid,
    context: Context,
}

static LAST: Local<Option<Last>> = Local::new(None);

#[inline(always)]
pub fn current() -> Context {
    let (role, temporary_schema) = (xact::user().0, catalog::temporary_schema());
    let mut last = LAST.borrow();
    let last = last.get_or_insert_with(Last::new);
    let is_same = last.role == role
        && last.temporary_schema == temporary_schema
        && catalog::search_path_is(&last.path)
        && last.rewriters == Rewriters::current()
        && last.drops_warnings == reports::are_warnings_dropped()
        && last.settings.is_current();
    if !is_same {
        last.update(role, &catalog::search_path(), temporary_schema);
    }
    last.context
}

impl Last {
    fn new() -> Self {
        Self { settings: SettingValues::of(&SETTINGS), ..Self::default() }
    }

    #[cold]
    fn update(&mut self, role: Oid, path: &[Oid], temporary_schema: Oid) {
        if std::mem::replace(&mut self.temporary_schema, temporary_schema) != temporary_schema {
            // Nothing was watching for names in a schema that did not exist.
            watch::wake_all();
        }
        (self.role, self.path, self.rewriters) = (role, path.to_vec(), Rewriters::current());
        self.drops_warnings = reports::are_warnings_dropped();
        self.settings.update();
        let (search_path, others) = self.settings.texts().split_last().expect("every server has these");
        let mut hasher = blake3::Hasher::new();
        let ids = [process::database(), role]
            .into_iter()
            .chain(path.iter().copied())
            .flat_map(|id| id.to_u32().to_ne_bytes());
        hasher.update(&others.iter().flatten().copied().chain(self.settings.numbers()).chain(ids).collect::<Vec<u8>>());
        hasher.update(&self.rewriters.libraries()).update(&[self.drops_warnings.into()]);
        self.context.shared = hasher.finalize().into();
        let local = hasher.update(search_path).finalize();
        self.context.local = u128::from_ne_bytes(*local.as_bytes().first_chunk().expect("32 bytes"));
    }
}
