//! The PostgreSQL installation under test, and the account that runs its server.

use std::env;
use std::fs::Permissions;
use std::os::unix::fs::{PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use nix::unistd::{Uid, User};
use tempfile::TempDir;

/// The programs of one PostgreSQL version.
pub struct Installation {
    bindir: PathBuf,
    major_version: u32,
    /// Set when we are root, as whom the server refuses to run.
    server_account: Option<User>,
}

impl Installation {
    /// The installation that `PG_CONFIG` names.
    pub fn get() -> &'static Self {
        static INSTALLATION: LazyLock<Installation> = LazyLock::new(Installation::discover);
        &INSTALLATION
    }

    fn discover() -> Self {
        let pg_config = env::var_os("PG_CONFIG").unwrap_or_else(|| "pg_config".into());
        let ask = |flag| stdout_of(Command::new(&pg_config).arg(flag));
        let major_version = ask("--version")
            .split(|character: char| !character.is_ascii_digit())
            .find_map(|digits| digits.parse().ok())
            .expect("pg_config prints a version");
        let server_account = Uid::effective().is_root().then(|| {
            User::from_name("postgres")
                .expect("look up the postgres account")
                .expect("root needs an account named postgres to run the server as")
        });
        Self { bindir: ask("--bindir").trim_end().into(), major_version, server_account }
    }

    pub fn bindir(&self) -> &Path {
        &self.bindir
    }

    pub fn major_version(&self) -> u32 {
        self.major_version
    }

    /// One of the installation's programs, blind to any `PG*` variable that names a real server.
    pub fn command(&self, program: &str) -> Command {
        let mut command = Command::new(self.bindir.join(program));
        for (name, _) in env::vars_os() {
            if name.as_encoded_bytes().starts_with(b"PG") {
                command.env_remove(name);
            }
        }
        command
    }

    /// A program that reads or writes a data directory, run in `directory` by its owner.
    pub fn server_command(&self, program: &str, directory: &Path) -> Command {
        let mut command = self.command(program);
        command.current_dir(directory).env("LC_ALL", "C");
        if let Some(account) = &self.server_account {
            command.uid(account.uid.as_raw()).gid(account.gid.as_raw());
        }
        command
    }

    /// A temporary directory that only the server's account can enter.
    pub fn private_directory(&self) -> TempDir {
        let directory = tempfile::Builder::new()
            .prefix("pg_stampede-")
            .permissions(Permissions::from_mode(0o700))
            .tempdir()
            .expect("create a temporary directory");
        self.give_to_server(directory.path());
        directory
    }

    /// Makes the server's account the owner of `path`.
    pub fn give_to_server(&self, path: &Path) {
        if let Some(account) = &self.server_account {
            chown(path, Some(account.uid.as_raw()), Some(account.gid.as_raw()))
                .expect("hand a file to the server's account");
        }
    }
}

/// Runs a program that must succeed, and returns what it printed.
#[track_caller]
pub fn stdout_of(command: &mut Command) -> String {
    let output = match command.output() {
        Ok(output) => output,
        Err(error) => panic!("could not run {command:?}: {error}"),
    };
    assert!(
        output.status.success(),
        "{command:?} ended with {}:\n{}",
        output.status,
        String::from_utf8_lossy(&output.stderr)
    );
    String::from_utf8_lossy(&output.stdout).into_owned()
}
