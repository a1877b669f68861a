//! The server's table of settings. No interface lists the undeclared ones, or says who set a value.
//!
//! This relies on the records in `guc_tables.h`.

use std::ffi::{CStr, c_char};
use std::slice;

use crate::pg::guc::{Assignment, with_value};
use crate::pg::{datum, sys};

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
    for_each_setting(|setting| settings.push(Setting(setting)));
    settings
}

/// Those that something has set, in no particular order.
pub fn for_each_changed(mut visit: impl FnMut(Setting)) {
    for_each_changed_setting(|setting| visit(Setting(setting)));
}

/// Has `hook` called with each new value of a built-in boolean setting that has no hook of its own.
pub fn on_assign_flag(name: &CStr, hook: extern "C-unwind" fn(bool, *mut std::ffi::c_void)) {
    let setting = all().into_iter().find(|setting| setting.name() == name).expect("a built-in setting");
    assert_eq!(setting.record().vartype, sys::config_type::PGC_BOOL);
    // SAFETY: the record's type was checked.
    unsafe { (*setting.0.cast::<sys::config_bool>()).assign_hook.get_or_insert(hook) };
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
        let value = with_value(self.name(), |value| value.map(datum::c_string)).filter(|_| settable)?;
        Some(Assignment { name: self.name().into(), value, context: record.scontext, role: record.srole })
    }

    /// Whether a role, a database, the client or `SET` gave the value, rather than the server's files.
    pub fn is_set_for_session(self) -> bool {
        let source = self.record().source;
        source >= sys::GucSource::PGC_S_GLOBAL && source != sys::GucSource::PGC_S_OVERRIDE
    }
}

/// Calls `visit` for every setting, undeclared custom ones included.
fn for_each_setting(mut visit: impl FnMut(*mut sys::config_generic)) {
    // SAFETY: the array holds `count` pointers, and `visit` defines no setting.
    unsafe {
        #[cfg(feature = "pg15")]
        let (all, count) = (sys::get_guc_variables(), sys::GetNumConfigOptions());
        #[cfg(not(feature = "pg15"))]
        let (all, count) = {
            let mut count = 0;
            (sys::get_guc_variables(&mut count), count)
        };
        slice::from_raw_parts(all, count as usize).iter().for_each(|setting| visit(*setting));
        #[cfg(not(feature = "pg15"))]
        sys::pfree(all.cast());
    }
}

/// Calls `visit` for every setting that has been set, in no particular order.
#[cfg(feature = "pg15")]
fn for_each_changed_setting(mut visit: impl FnMut(*mut sys::config_generic)) {
    for_each_setting(|setting| {
        // SAFETY: a live setting.
        if unsafe { (*setting).source } != sys::GucSource::PGC_S_DEFAULT {
            visit(setting);
        }
    });
}

/// Calls `visit` for every setting that has been set, in no particular order.
///
/// From 16 on, listing all settings sorts them, which costs a hundred hits. The changed ones form
/// a ring, whose head is the one link that belongs to no setting.
#[cfg(not(feature = "pg15"))]
fn for_each_changed_setting(mut visit: impl FnMut(*mut sys::config_generic)) {
    static HEAD: once_cell::sync::OnceCell<usize> = once_cell::sync::OnceCell::new();
    // SAFETY: each link but the head lies in a live setting, and `visit` changes none.
    unsafe {
        let head = *HEAD.get_or_init(|| {
            let mut links = Vec::new();
            for_each_setting(|setting| {
                if (*setting).source != sys::GucSource::PGC_S_DEFAULT {
                    links.push(&raw mut (*setting).nondef_link);
                }
            });
            let head = links.iter().map(|link| (**link).next).find(|next| !links.contains(next));
            head.expect("data_directory is always set") as usize
        }) as *mut sys::dlist_node;
        let mut link = (*head).next;
        while link != head {
            visit(link.byte_sub(std::mem::offset_of!(sys::config_generic, nondef_link)).cast());
            link = (*link).next;
        }
    }
}
