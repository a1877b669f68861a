//! A server process that cannot outlive ours.

use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::mpsc;
use std::thread::{self, JoinHandle};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

pub struct Postmaster {
    pid: Pid,
    reaper: JoinHandle<()>,
}

impl Postmaster {
    pub fn spawn(mut command: Command) -> Self {
        // In a group of its own, the server survives a Ctrl-C meant for psql.
        command.process_group(0);
        #[cfg(target_os = "linux")]
        // SAFETY: the closure makes one system call and does not allocate, as a forked child must not.
        unsafe {
            command.pre_exec(|| Ok(nix::sys::prctl::set_pdeathsig(Signal::SIGQUIT)?));
        }
        // The death signal fires when the spawning thread ends, so that thread stays to wait.
        let (sender, receiver) = mpsc::channel();
        let reaper = thread::spawn(move || {
            let mut child = command.spawn().expect("run postgres");
            sender.send(child.id()).expect("report the server's id");
            child.wait().expect("wait for postgres");
        });
        let pid = receiver.recv().expect("postgres could not be run");
        Self { pid: Pid::from_raw(pid.cast_signed()), reaper }
    }

    pub fn has_exited(&self) -> bool {
        self.reaper.is_finished()
    }

    pub fn signal(&self, signal: Signal) {
        if !self.has_exited() {
            // It can only fail because the server has just exited.
            let _ = kill(self.pid, signal);
        }
    }

    /// Immediate shutdown, which unlike SIGKILL still removes the server's shared memory.
    pub fn quit(self) {
        self.signal(Signal::SIGQUIT);
        let _ = self.reaper.join();
    }
}
