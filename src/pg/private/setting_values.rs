//! The values of some built-in settings, kept so that a change is quick to notice.
//!
//! This relies on the variables of built-in settings being static.

use std::ffi::{CStr, c_char};

use super::settings::{self, Variable};

#[derive(Default)]
pub struct SettingValues {
    flags: Vec<(*const bool, bool)>,
    numbers: Vec<(*const i32, i32)>,
    text_variables: Vec<*const *const c_char>,
    /// Each with its final zero byte.
    texts: Vec<Vec<u8>>,
}

impl SettingValues {
    /// Leaves out the settings that this server does not have.
    pub fn of(names: &[&CStr]) -> Self {
        let (all, mut this) = (settings::all(), Self::default());
        for variable in names.iter().filter_map(|name| all.iter().find(|setting| setting.name() == *name)?.variable()) {
            match variable {
                Variable::Flag(flag) => this.flags.push((flag, false)),
                Variable::Number(number) => this.numbers.push((number, 0)),
                Variable::Text(text) => this.text_variables.push(text),
            }
        }
        this.texts.resize(this.text_variables.len(), Vec::new());
        this.update();
        this
    }

    pub fn update(&mut self) {
        // SAFETY: the variables are static.
        unsafe {
            self.flags.iter_mut().for_each(|(variable, value)| *value = **variable);
            self.numbers.iter_mut().for_each(|(variable, value)| *value = **variable);
            for (variable, value) in self.text_variables.iter().zip(&mut self.texts) {
                CStr::from_ptr(text_of(*variable)).to_bytes_with_nul().clone_into(value);
            }
        }
    }

    #[inline]
    pub fn is_current(&self) -> bool {
        // SAFETY: the variables are static; both texts end in a zero byte.
        unsafe {
            let is_same =
                |(variable, value): (&_, &Vec<u8>)| libc::strcmp(text_of(*variable), value.as_ptr().cast()) == 0;
            self.flags.iter().all(|(variable, value)| **variable == *value)
                && self.numbers.iter().all(|(variable, value)| **variable == *value)
                && self.text_variables.iter().zip(&self.texts).all(is_same)
        }
    }

    /// In the order of the names.
    pub fn texts(&self) -> &[Vec<u8>] {
        &self.texts
    }

    /// The other values, as bytes.
    pub fn numbers(&self) -> impl Iterator<Item = u8> {
        let flags = self.flags.iter().map(|(_, value)| u8::from(*value));
        flags.chain(self.numbers.iter().flat_map(|(_, value)| value.to_ne_bytes()))
    }
}

/// # Safety
/// `variable` is a setting's.
#[inline]
unsafe fn text_of(variable: *const *const c_char) -> *const c_char {
    // SAFETY: the caller's promise.
    let text = unsafe { *variable };
    if text.is_null() { c"".as_ptr() } else { text }
}
