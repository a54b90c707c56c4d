//! Reaps the children that we did not start, but that one of our children has made ours.

use std::os::fd::{AsFd, AsRawFd};

use mio::unix::SourceFd;
use mio::{Interest, Registry};
use nix::sys::signal::{Signal, kill};
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::Pid;

use super::event_source::EventSource;
use crate::platform::process::ProcessExitWatch;

/// The daemon does not wait for it, and it may outlive the daemon.
pub struct AdoptedChild {
    pub pid: u32,
    /// It wakes the loop as SIGCHLD does, which is needed where this is `None`.
    exit_watch: Option<ProcessExitWatch>,
}

impl AdoptedChild {
    pub fn new(pid: u32, registry: &Registry) -> Self {
        let mut exit_watch = ProcessExitWatch::open(pid).ok();
        if let Some(watch) = &exit_watch {
            let number = watch.as_fd().as_raw_fd();
            let token = EventSource::ChildSignal.into();
            if registry
                .register(&mut SourceFd(&number), token, Interest::READABLE)
                .is_err()
            {
                exit_watch = None;
            }
        }
        Self { pid, exit_watch }
    }

    pub fn needs_child_signal(&self) -> bool {
        self.exit_watch.is_none()
    }

    /// Returns whether it is gone.
    pub fn try_reap(&self) -> bool {
        waitpid(Pid::from_raw(self.pid as i32), Some(WaitPidFlag::WNOHANG)) != Ok(WaitStatus::StillAlive)
    }

    pub fn kill(&self) {
        let _ = kill(Pid::from_raw(self.pid as i32), Signal::SIGKILL);
    }
}
