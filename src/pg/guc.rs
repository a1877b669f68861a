//! Reading and copying settings.

use std::ffi::{CStr, CString};

use serde::{Deserialize, Serialize};

use super::{Oid, sys};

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

/// A value, with the authority that set it.
#[derive(Serialize, Deserialize)]
pub struct Assignment {
    pub name: CString,
    pub value: CString,
    pub(super) context: sys::GucContext::Type,
    pub(super) role: Oid,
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
