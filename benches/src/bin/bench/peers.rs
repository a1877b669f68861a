//! The other ways to cache a result.

pub mod pgpool;
pub mod plpgsql;
pub mod redis;

use std::fs::{self, File};
use std::net::{TcpListener, TcpStream};
use std::path::PathBuf;
use std::process::Stdio;
use std::{env, thread};

use nix::sys::signal::Signal;
use stampede_tests::{Installation, Postmaster, wait_until};
use tempfile::TempDir;

use crate::server::LOOPBACK;

/// A server in a temporary directory and on a free port of loopback, stopped on drop.
struct Daemon {
    directory: TempDir,
    port: u16,
    process: Option<Postmaster>,
}

impl Daemon {
    fn prepare() -> Self {
        let address = TcpListener::bind((LOOPBACK, 0)).and_then(|listener| listener.local_addr());
        let port = address.expect("find a free port").port();
        Self { directory: Installation::get().private_directory(), port, process: None }
    }

    /// Returns the file's full path.
    fn write_file(&self, name: &str, contents: &str) -> String {
        let path = self.directory.path().join(name);
        fs::write(&path, contents).expect("write a peer's file");
        Installation::get().give_to_server(&path);
        path.display().to_string()
    }

    fn start(&mut self, program: &str, arguments: &[&str]) {
        let folders = env::var_os("PATH").unwrap_or_default();
        let found = env::split_paths(&folders).map(|folder| folder.join(program)).find(|path| path.is_file());
        let path = found.unwrap_or_else(|| panic!("{program} is not on PATH; scripts/bench puts it there"));
        let log = File::create(self.log_path()).expect("create a log");
        let mut command = Installation::get().server_command(&path.to_string_lossy(), self.directory.path());
        command.args(arguments).stdin(Stdio::null()).stdout(log.try_clone().expect("share the log")).stderr(log);

        let process = self.process.insert(Postmaster::spawn(command));
        wait_until(&format!("{program} takes connections"), || {
            assert!(!process.has_exited(), "{program} exited");
            TcpStream::connect((LOOPBACK, self.port)).is_ok()
        });
    }

    fn log_path(&self) -> PathBuf {
        self.directory.path().join("log")
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        if let Some(process) = self.process.take() {
            // Both peers take this for a fast shutdown; Redis would answer SIGQUIT with a core file.
            process.signal(Signal::SIGINT);
            wait_until("a peer stops", || process.has_exited());
            process.quit();
        }
        if thread::panicking() {
            eprintln!("---- a peer's log ----\n{}", fs::read_to_string(self.log_path()).unwrap_or_default());
        }
    }
}
