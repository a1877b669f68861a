//! Who made a call and with what settings, so that a worker can be that caller and no more.

use std::ffi::CStr;

use serde::{Deserialize, Serialize};

use crate::pg::guc::{self, Assignment};
use crate::pg::settings::{self, Setting};
use crate::pg::{Oid, process, xact};

/// These describe the caller's own transaction, or would end a worker's.
const LEFT_BEHIND: [&CStr; 5] =
    [c"transaction_isolation", c"transaction_read_only", c"transaction_deferrable", c"transaction_timeout", c"seed"];
/// In the order in which they are set. A worker that may not set one does not run.
pub const ROLE_SETTINGS: [&CStr; 2] = [c"session_authorization", c"role"];

#[derive(Serialize, Deserialize)]
pub struct Caller {
    pub login: Oid,
    /// Differs from what `role` says inside a definer function.
    pub effective: Oid,
    pub security_flags: i32,
    pub settings: Vec<Assignment>,
    pub libraries: Vec<u8>,
}

impl Caller {
    pub fn current() -> Self {
        let ((login, session), (effective, security_flags)) = (process::login_and_session_roles(), xact::user());
        let is_carried = |setting: &Setting| match setting.name() {
            name if name == ROLE_SETTINGS[0] => session != login,
            name if name == ROLE_SETTINGS[1] => true,
            name => !LEFT_BEHIND.contains(&name) && (setting.is_set_for_session() || setting.is_undeclared()),
        };
        let settings = settings::all().into_iter().filter(is_carried).filter_map(Setting::assignment).collect();
        Self { login, effective, security_flags, settings, libraries: process::loaded_libraries() }
    }

    /// Gives a worker that has logged in as [`Self::login`] the caller's session. False if that
    /// role may no longer take the caller's.
    pub fn apply_settings(&self) -> bool {
        process::load_libraries(&self.libraries);
        let is_role = |setting: &&Assignment| ROLE_SETTINGS.contains(&setting.name.as_c_str());
        // One that the worker rejects can only make it publish under another name.
        self.settings.iter().filter(|setting| !is_role(setting)).for_each(|setting| _ = setting.apply());
        if guc::with_value(c"transaction_timeout", |value| value.is_some()) {
            Assignment::by(self.login, c"transaction_timeout".into(), c"0".into()).apply();
        }
        ROLE_SETTINGS
            .iter()
            .all(|name| self.settings.iter().filter(|setting| setting.name.as_c_str() == *name).all(Assignment::apply))
    }
}
