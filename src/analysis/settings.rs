//! The values of the settings that a query reads, as part of an identity.

use std::ffi::CStr;

use smallvec::{Array, SmallVec};

use super::builtins::SESSION_USER;
use super::footprint::Footprint;
use crate::pg::settings::{self, Setting};
use crate::pg::{catalog, guc, process};
use crate::validity::Traits;

const READS_UNNAMED: Traits = Traits::OPAQUE.union(Traits::ANY_CUSTOM_SETTING).union(Traits::ANY_BUILT_IN_SETTING);

/// Appends a value so that no two lists of values give the same bytes. A long one is hashed.
#[inline(always)]
pub fn append_field(out: &mut SmallVec<impl Array<Item = u8>>, field: Option<&[u8]>) {
    const HASHED: u8 = u8::MAX - 1;
    match field {
        None => out.push(u8::MAX),
        Some(field) if field.len() < HASHED.into() => {
            out.push(field.len() as u8);
            out.extend_from_slice(field);
        }
        Some(field) => {
            out.push(HASHED);
            out.extend_from_slice(blake3::hash(field).as_bytes());
        }
    }
}

/// With `is_scoped`, the caller's scope stands in for all custom settings.
#[inline(always)]
pub fn append_settings(
    out: &mut SmallVec<impl Array<Item = u8>>,
    names: &[std::ffi::CString],
    traits: Traits,
    is_scoped: bool,
) {
    for name in names.iter().filter(|name| !(is_scoped && guc::is_custom(name))) {
        if name.as_c_str() == SESSION_USER {
            let role = catalog::role(process::login_and_session_roles().1);
            append_field(out, role.as_ref().map(|role| catalog::name(&role.rolname).to_bytes()));
        } else {
            guc::with_value(name, |value| append_field(out, value));
        }
    }
    if traits.intersects(READS_UNNAMED | Traits::EXTENSION_CODE) {
        append_unnamed(out, traits, is_scoped);
    }
}

fn append_unnamed(out: &mut SmallVec<impl Array<Item = u8>>, traits: Traits, is_scoped: bool) {
    let mut names: SmallVec<[&CStr; 16]> = SmallVec::new();
    let is_theirs = |setting: Setting| setting.is_custom() && !setting.name().to_bytes().starts_with(b"pg_stampede.");
    if traits.contains(Traits::ANY_CUSTOM_SETTING) && !is_scoped {
        // Reading one that was once set gives '' and not NULL, so being there counts.
        let present = settings::all().into_iter().filter(|setting| setting.is_changed() || setting.is_undeclared());
        names.extend(present.filter(|setting| is_theirs(*setting)).map(Setting::name));
    } else if traits.contains(Traits::OPAQUE) && !is_scoped {
        settings::for_each_changed(|setting| {
            if is_theirs(setting)
                && guc::with_value(setting.name(), |value| value.is_some_and(|value| !value.is_empty()))
            {
                names.push(setting.name());
            }
        });
    }
    if traits.contains(Traits::EXTENSION_CODE) {
        settings::for_each_changed(|setting| {
            names.extend((is_theirs(setting) && !setting.is_undeclared()).then(|| setting.name()))
        });
    }
    if traits.contains(Traits::ANY_BUILT_IN_SETTING) {
        settings::for_each_changed(|setting| names.extend((!setting.is_custom()).then(|| setting.name())));
    }
    names.sort_unstable();
    names.dedup();
    for name in names {
        append_field(out, Some(name.to_bytes()));
        guc::with_value(name, |value| append_field(out, value));
    }
    append_field(out, None);
    if traits.intersects(READS_UNNAMED) {
        out.extend_from_slice(&process::login_and_session_roles().1.to_u32().to_ne_bytes());
    }
}

/// For `cache_entries.varies_on`: names only.
pub fn describe_settings<'a>(footprints: impl Iterator<Item = &'a Footprint>, is_scoped: bool) -> Vec<&'a [u8]> {
    let mut names: Vec<&[u8]> = is_scoped.then_some(&b"scope"[..]).into_iter().collect();
    for Footprint { settings, traits, .. } in footprints {
        names.extend(settings.iter().filter(|name| !(is_scoped && guc::is_custom(name))).map(|name| name.to_bytes()));
        if traits.intersects(Traits::OPAQUE | Traits::ANY_CUSTOM_SETTING) {
            names.push(SESSION_USER.to_bytes());
            names.extend((!is_scoped).then_some(&b"all custom settings"[..]));
        }
        names.extend(traits.contains(Traits::EXTENSION_CODE).then_some(&b"settings that extensions declare"[..]));
        names.extend(traits.contains(Traits::ANY_BUILT_IN_SETTING).then_some(&b"all built-in settings"[..]));
    }
    names.sort_unstable();
    names.dedup();
    names
}
