//! Reading and copying settings.

use std::ffi::{CStr, CString, c_char};

use serde::{Deserialize, Serialize};

use super::{Oid, compat, sys};

/// A setting's record. One for an undeclared custom setting is freed when a library declares it,
/// so only those of built-in settings may be kept.
#[derive(Clone, Copy)]
pub struct Setting(*mut sys::config_generic);

/// The C variable behind a built-in setting.
#[derive(Clone, Copy)]
pub enum Variable {
    Flag(*const bool),
    Number(*const i32),
    Text(*const *const c_char),
}

pub fn all() -> Vec<Setting> {
    let mut settings = Vec::new();
    compat::for_each_setting(|setting| settings.push(Setting(setting)));
    settings
}

/// Those that something has set, in no particular order.
pub fn for_each_changed(mut visit: impl FnMut(Setting)) {
    compat::for_each_changed_setting(|setting| visit(Setting(setting)));
}

pub fn is_custom(name: &CStr) -> bool {
    name.to_bytes().contains(&b'.')
}

pub fn is_declared_by_extension(name: &CStr) -> bool {
    // SAFETY: a valid C string.
    let flags = || unsafe { sys::GetConfigOptionFlags(name.as_ptr(), true) };
    is_custom(name) && flags() & sys::GUC_CUSTOM_PLACEHOLDER as i32 == 0
}

/// Shows `read` the value, or `None` if there is no such setting. Checks no privileges.
#[inline]
pub fn with_value<T>(name: &CStr, read: impl FnOnce(Option<&[u8]>) -> T) -> T {
    // SAFETY: the text is valid until the next call.
    unsafe {
        let value = sys::GetConfigOption(name.as_ptr(), true, false);
        read((!value.is_null()).then(|| CStr::from_ptr(value).to_bytes()))
    }
}

/// Sets a value until the current (sub)transaction ends.
pub fn set_local(name: &CStr, value: &CStr) {
    let (context, source) = (sys::GucContext::PGC_SUSET, sys::GucSource::PGC_S_SESSION);
    // SAFETY: valid C strings.
    unsafe {
        sys::set_config_option(
            name.as_ptr(),
            value.as_ptr(),
            context,
            source,
            sys::GucAction::GUC_ACTION_LOCAL,
            true,
            0,
            false,
        )
    };
}

pub fn work_mem_bytes() -> usize {
    // SAFETY: a backend has one thread.
    unsafe { sys::work_mem as usize * 1024 }
}

/// Has `hook` called with each new value of a built-in boolean setting that has no hook of its own.
pub fn on_assign_flag(name: &CStr, hook: extern "C-unwind" fn(bool, *mut std::ffi::c_void)) {
    let setting = all().into_iter().find(|setting| setting.name() == name).expect("a built-in setting");
    assert_eq!(setting.record().vartype, sys::config_type::PGC_BOOL);
    // SAFETY: the record's type was checked.
    unsafe { (*setting.0.cast::<sys::config_bool>()).assign_hook.get_or_insert(hook) };
}

/// A backend reads the configuration files only between statements.
pub fn is_reload_pending() -> bool {
    // SAFETY: a flag that a signal handler sets.
    unsafe { (&raw const sys::ConfigReloadPending).read_volatile() != 0 }
}

/// For a background worker's loop.
pub fn reload_if_pending() {
    if is_reload_pending() {
        // SAFETY: the usual steps, outside a transaction.
        unsafe {
            sys::ConfigReloadPending = 0;
            sys::ProcessConfigFile(sys::GucContext::PGC_SIGHUP);
        }
    }
}

impl Setting {
    fn record<'a>(self) -> &'a sys::config_generic {
        // SAFETY: a live record.
        unsafe { &*self.0 }
    }

    pub fn name<'a>(self) -> &'a CStr {
        // SAFETY: a live record.
        unsafe { CStr::from_ptr(self.record().name) }
    }

    #[inline]
    pub fn is_custom(self) -> bool {
        self.record().group == sys::config_group::CUSTOM_OPTIONS
    }

    /// Set at some time but declared by no library: it reads as empty rather than NULL.
    pub fn is_undeclared(self) -> bool {
        self.record().flags & sys::GUC_CUSTOM_PLACEHOLDER as i32 != 0
    }

    pub fn is_changed(self) -> bool {
        self.record().source != sys::GucSource::PGC_S_DEFAULT
    }

    pub fn variable(self) -> Option<Variable> {
        // SAFETY: the record's type names the structure that it begins.
        unsafe {
            match self.record().vartype {
                sys::config_type::PGC_BOOL => Some(Variable::Flag((*self.0.cast::<sys::config_bool>()).variable)),
                sys::config_type::PGC_INT => Some(Variable::Number((*self.0.cast::<sys::config_int>()).variable)),
                sys::config_type::PGC_ENUM => Some(Variable::Number((*self.0.cast::<sys::config_enum>()).variable)),
                sys::config_type::PGC_STRING => {
                    Some(Variable::Text((*self.0.cast::<sys::config_string>()).variable.cast()))
                }
                _ => None,
            }
        }
    }

    /// The assignment that gives another session this one's value, if sessions can differ in it.
    pub fn assignment(self) -> Option<Assignment> {
        let record = self.record();
        let settable = matches!(record.context, sys::GucContext::PGC_USERSET | sys::GucContext::PGC_SUSET);
        let value = with_value(self.name(), |value| value.map(super::datum::c_string)).filter(|_| settable)?;
        Some(Assignment { name: self.name().into(), value, context: record.scontext, role: record.srole })
    }

    /// Whether a role, a database, the client or `SET` gave the value, rather than the server's files.
    pub fn is_set_for_session(self) -> bool {
        let source = self.record().source;
        source >= sys::GucSource::PGC_S_GLOBAL && source != sys::GucSource::PGC_S_OVERRIDE
    }
}

/// A value, with the authority that set it.
#[derive(Serialize, Deserialize)]
pub struct Assignment {
    pub name: CString,
    pub value: CString,
    context: sys::GucContext::Type,
    role: Oid,
}

impl Assignment {
    /// As if `role` had run `SET`.
    pub fn by(role: Oid, name: CString, value: CString) -> Self {
        // SAFETY: a catalog lookup.
        let is_superuser = unsafe { sys::superuser_arg(role) };
        let context = if is_superuser { sys::GucContext::PGC_SUSET } else { sys::GucContext::PGC_USERSET };
        Self { name, value, context, role }
    }

    /// Sets the value for the session. False if it is not allowed or not valid.
    pub fn apply(&self) -> bool {
        let (name, value) = (self.name.as_ptr(), self.value.as_ptr());
        let (source, action) = (sys::GucSource::PGC_S_SESSION, sys::GucAction::GUC_ACTION_SET);
        // SAFETY: valid C strings; below level ERROR the call reports failure by its result.
        unsafe {
            sys::set_config_option_ext(
                name,
                value,
                self.context,
                source,
                self.role,
                action,
                true,
                sys::DEBUG1 as i32,
                false,
            ) != 0
        }
    }
}
