//! The rows of `cache_warm_list`. They hold names and text only, so that a dump restores anywhere.

use std::ffi::CStr;

use crate::analysis::{CONTEXT_SETTINGS, Params, Traits};
use crate::engine::call::Call;
use crate::engine::caller::{Caller, ROLE_SETTINGS};
use crate::engine::request::Request;
use crate::engine::rules;
use crate::pg::datum::{self, Value};
use crate::pg::guc::{self, Assignment};
use crate::pg::table::{Row, Sight, Table};
use crate::pg::{Oid, catalog, memory, sys, xact};
use crate::policy::options::Choices;

pub struct Item {
    pub id: Vec<u8>,
    pub key: Vec<u8>,
    query: Vec<u8>,
    pub role: Oid,
    pub login: Oid,
    /// Each as `name=value`.
    settings: Vec<Vec<u8>>,
    pub params: Vec<(Oid, Option<Vec<u8>>)>,
    tags: Vec<Vec<u8>>,
    scope: Option<Vec<u8>>,
    pub choices: Choices,
}

impl Item {
    fn read(row: Row) -> Self {
        let values = row.live_values();
        let [id, key, query, role, login, settings, params, param_types, tags, scope, options @ ..] = &values[..]
        else {
            panic!("cache_warm_list lacks columns")
        };
        // SAFETY: the install script gives the columns these types.
        let bytes = |value: &Value| value.0.map(|value| memory::to_vec(unsafe { datum::contents(value) }));
        // SAFETY: as above.
        let elements = |array: &Value| array.0.map(|array| unsafe { datum::elements(array) });
        let items = |array| elements(array).into_iter().flatten().map(Value);
        let oid = |value: &Value| value.0.map_or(Oid::INVALID, |id| Oid::from(id.value() as u32));
        let texts = |array| items(array).filter_map(|text| bytes(&text)).collect();
        Self {
            id: bytes(id).unwrap_or_default(),
            key: bytes(key).unwrap_or_default(),
            query: bytes(query).unwrap_or_default(),
            role: oid(role),
            login: oid(login),
            settings: texts(settings),
            params: items(param_types)
                .zip(items(params))
                .map(|(type_id, text)| (oid(&type_id), bytes(&text)))
                .collect(),
            tags: texts(tags),
            scope: bytes(scope),
            choices: rules::choices_from(|index| options[index].0),
        }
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
            choices: self.choices,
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
    Table::read(table).scan_all(Sight::Catalog, |row| items.push(Item::read(row)));
    items
}

pub fn remove(table: Oid, is_unwanted: impl Fn(&Item) -> bool) -> i64 {
    remove_from(&Table::write_alone(table), is_unwanted)
}

fn remove_from(table: &Table, is_unwanted: impl Fn(&Item) -> bool) -> i64 {
    let mut count = 0;
    table.scan_all(Sight::Catalog, |row| {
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
        Value::bytes(id.as_bytes()),
        Value::bytes(request.key),
        Value::bytes(request.query),
        caller.effective.into(),
        caller.login.into(),
        Value::array(sys::TEXTOID, kept().map(|setting| Value::bytes(&as_text(setting)))),
        Value::array(sys::TEXTOID, params.iter().map(|text| text.as_deref().map(Value::bytes).into())),
        Value::array(sys::REGTYPEOID, request.params.types().map(Value::from)),
        Value::array(sys::TEXTOID, request.tags.iter().map(|tag| Value::bytes(tag))),
        request.scope.map(Value::bytes).into(),
    ];
    table.insert(fixed.into_iter().chain(rules::values_of(&request.choices)));
    xact::see_own_changes();
}
