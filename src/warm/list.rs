//! The rows of `cache_warm_list`. They hold names and text only, so that a dump restores anywhere.

use std::ffi::CStr;

use crate::analysis::{CONTEXT_SETTINGS, Params, hash};
use crate::engine::Call;
use crate::job::{Caller, ROLE_SETTINGS};
use crate::pg::guc::{self, Assignment};
use crate::pg::table::{Row, SnapshotKind, Table};
use crate::pg::value::Field;
use crate::pg::{Oid, Value, catalog, datum, memory, process, sys, xact};
use crate::policy::options::PartialOptions;
use crate::request::Request;
use crate::rules;
use crate::validity::Traits;

pub struct Item {
    id: Vec<u8>,
    pub key: Vec<u8>,
    query: Vec<u8>,
    pub role: Oid,
    pub login: Oid,
    /// Each as `name=value`.
    settings: Vec<Vec<u8>>,
    pub params: Vec<(Oid, Option<Vec<u8>>)>,
    tags: Vec<Vec<u8>>,
    scope: Option<Vec<u8>>,
    pub options: PartialOptions,
}

impl Item {
    fn read(row: Row) -> Self {
        let bytes = |value: Option<Field>| value.map(|value| memory::to_vec(value.bytes()));
        let items = |column| row.get(column).into_iter().flat_map(Field::elements);
        let types = items(c"param_types").map(|id| id.map_or(Oid::INVALID, |id| id.word().oid()));
        Self {
            id: bytes(row.get(c"id")).unwrap_or_default(),
            key: bytes(row.get(c"key")).unwrap_or_default(),
            query: bytes(row.get(c"query")).unwrap_or_default(),
            role: row.oid(c"role"),
            login: row.oid(c"login"),
            settings: items(c"settings").filter_map(bytes).collect(),
            params: types.zip(items(c"params").map(bytes)).collect(),
            tags: items(c"tags").filter_map(bytes).collect(),
            scope: bytes(row.get(c"scope")),
            options: rules::options_in(row),
        }
    }

    /// Stands for the row in the schedule. It changes with all that a worker would be sent.
    pub fn row(&self) -> u64 {
        hash((process::database(), &self.id, &self.tags, memory::encode(&self.options)))
    }

    /// Without its parameters.
    pub fn request(&self) -> Request<'_> {
        Request {
            key: &self.key,
            query: &self.query,
            parsed: None,
            params: Params::default(),
            tags: self.tags.iter().map(Vec::as_slice).collect(),
            scope: self.scope.as_deref(),
            options: self.options,
        }
    }

    pub fn caller(&self) -> Caller {
        let assignment = |setting: &Vec<u8>| {
            let equals = setting.iter().position(|byte| *byte == b'=')?;
            let name = datum::c_string(&setting[..equals]);
            let authority = if ROLE_SETTINGS.contains(&name.as_c_str()) { self.login } else { self.role };
            Some(Assignment::by(authority, name, datum::c_string(&setting[equals + 1..])))
        };
        Caller {
            login: self.login,
            effective: self.role,
            security_flags: 0,
            libraries: Vec::new(),
            settings: self.settings.iter().filter_map(assignment).collect(),
        }
    }
}

pub fn load(table: Oid) -> Vec<Item> {
    let mut items = Vec::new();
    Table::read(table).scan_all(SnapshotKind::Catalog, |row| items.push(Item::read(row)));
    items
}

pub fn remove(table: Oid, is_unwanted: impl Fn(&Item) -> bool) -> i64 {
    remove_from(&Table::write_alone(table), is_unwanted)
}

fn remove_from(table: &Table, is_unwanted: impl Fn(&Item) -> bool) -> i64 {
    let mut count = 0;
    table.scan_all(SnapshotKind::Catalog, |row| {
        if is_unwanted(&Item::read(row)) {
            row.delete();
            count += 1;
        }
    });
    xact::see_own_changes();
    count
}

/// Replaces the row for the same entry, if there is one.
pub fn add(table: &Table, call: &Call) {
    let (request, footprint, caller) = (call.request, &call.analysis.footprint, Caller::current());
    let is_read = |name: &CStr| {
        footprint.settings.iter().any(|read| read.to_bytes().eq_ignore_ascii_case(name.to_bytes()))
            || (guc::is_custom(name) && footprint.traits.intersects(Traits::OPAQUE | Traits::ANY_CUSTOM_SETTING))
            || (guc::is_declared_by_extension(name) && footprint.traits.contains(Traits::EXTENSION_CODE))
    };
    let as_text = |setting: &Assignment| [setting.name.to_bytes(), setting.value.to_bytes()].join(&b'=');
    // Custom settings often hold tokens, which are not to be stored without need.
    let kept = || caller.settings.iter().filter(|setting| !guc::is_custom(&setting.name) || is_read(&setting.name));
    let identifies = |name: &CStr| {
        CONTEXT_SETTINGS.contains(&name) || (is_read(name) && !(call.is_scoped() && guc::is_custom(name)))
    };
    let identifying: Vec<_> = kept().filter(|setting| identifies(&setting.name)).map(as_text).collect();
    let params: Vec<_> = request.params.values.iter().map(|param| param.to_text()).collect();
    let role_name = catalog::role(caller.effective).map(|role| catalog::name(&role.rolname).to_owned());
    let identity = (request.key, request.query, role_name, &params, request.scope, identifying);
    let id = blake3::hash(&memory::encode(&identity));

    remove_from(table, |item| item.id == id.as_bytes());
    let fixed = [
        Value::bytes(&id.as_bytes()[..]),
        Value::bytes(request.key),
        Value::bytes(request.query),
        caller.effective.into(),
        caller.login.into(),
        Value::array(sys::TEXTOID, kept().map(|setting| Value::bytes(as_text(setting)))),
        Value::array(sys::TEXTOID, params.iter().map(|text| text.as_deref().map(Value::bytes).into())),
        Value::array(sys::REGTYPEOID, request.params.types().map(Value::from)),
        Value::array(sys::TEXTOID, request.tags.iter().map(|tag| Value::bytes(*tag))),
        request.scope.map(Value::bytes).into(),
    ];
    table.insert(fixed.into_iter().chain(rules::values_of(&request.options)));
    xact::see_own_changes();
}
