//! Stands in for `init` as the first process of a container, to which the kernel gives every orphan to reap.

use std::os::unix::process::CommandExt;
use std::process::Command;

use nix::errno::Errno;
use nix::sys::signal::{SigSet, Signal, kill};
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::Pid;

use crate::platform::this_process;
use crate::reactor::STOP_SIGNALS;

/// Runs the daemon as a child, passes signals on to it, and returns its exit code.
pub fn run_daemon_as_child() -> std::io::Result<u8> {
    let signals = SigSet::from_iter(STOP_SIGNALS.into_iter().chain([Signal::SIGCHLD]));
    signals.thread_block()?;
    // In a group of its own, a terminal's Ctrl+C reaches it once and not twice.
    let mut command = Command::new(this_process::executable());
    let daemon = command
        .arg0("rushd")
        .args(std::env::args_os().skip(1))
        .process_group(0)
        .spawn()?
        .id();
    let daemon = Pid::from_raw(daemon as i32);
    loop {
        match waitpid(None, Some(WaitPidFlag::WNOHANG)) {
            Ok(WaitStatus::Exited(pid, code)) if pid == daemon => return Ok(code as u8),
            Ok(WaitStatus::Signaled(pid, signal, _)) if pid == daemon => return Ok(128 + signal as u8),
            Ok(WaitStatus::StillAlive) => match signals.wait()? {
                Signal::SIGCHLD => {}
                signal => kill(daemon, signal)?,
            },
            // nix reaps a process that a real-time signal has killed, but cannot describe it.
            Ok(_) | Err(Errno::EINVAL) => {}
            Err(error) => return Err(error.into()),
        }
    }
}
