//! The daemon's hold on the repository lock, and its watch on whoever else has it.

use std::os::fd::AsFd;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use crate::base::{Environment, Result, Umask};
use crate::platform::process::ProcessExitWatch;
use crate::protocol::{LockHolder, LockStatus};
use crate::reactor::{EventSource, Reactor};
use crate::store::{Lease, LeaseError, LeaseHolder, LeaseHolderKind};

/// A holder can let go without exiting, as our other daemons do.
pub const RETRY_INTERVAL: Duration = Duration::from_millis(100);

pub struct Lock {
    pub temp_folder: PathBuf,
    /// Set for a command that is safe beside others, whose engine takes nothing and writes no journal.
    pub is_waived: bool,
    pub lease: Option<Lease>,
    rival: Option<Rival>,
}

struct Rival {
    holder: LeaseHolder,
    _exit: Option<ProcessExitWatch>,
    retry_at: Instant,
}

impl Lock {
    pub fn new(temp_folder: PathBuf) -> Self {
        Self {
            temp_folder,
            is_waived: false,
            lease: None,
            rival: None,
        }
    }

    /// Returns whether the lock is ours.
    pub fn take(&mut self, environment: &Environment, umask: Umask, reactor: &Reactor) -> Result<bool> {
        if self.is_waived {
            return Ok(true);
        }
        self.rival = None;
        match Lease::acquire(&self.temp_folder, environment, umask) {
            Ok(lease) => self.lease = Some(lease),
            Err(LeaseError::Busy(holder)) => self.await_rival(holder, reactor),
            Err(LeaseError::Failed(error)) => return Err(error),
        }
        Ok(self.lease.is_some())
    }

    /// Returns whether the lock is free.
    pub fn probe(&mut self, reactor: &Reactor) -> bool {
        self.rival = None;
        Lease::holder(&self.temp_folder)
            .map(|holder| self.await_rival(holder, reactor))
            .is_none()
    }

    fn await_rival(&mut self, holder: LeaseHolder, reactor: &Reactor) {
        let exit = holder.pid.and_then(|pid| ProcessExitWatch::open(pid).ok());
        let exit = exit.filter(|exit| reactor.register(exit.as_fd(), EventSource::ForeignExit).is_ok());
        self.rival = Some(Rival {
            holder,
            _exit: exit,
            retry_at: Instant::now() + RETRY_INTERVAL,
        });
    }

    pub fn rival(&self) -> Option<&LeaseHolder> {
        self.rival.as_ref().map(|rival| &rival.holder)
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.rival.as_ref().map(|rival| rival.retry_at)
    }

    /// Returns whether it is time for another attempt.
    pub fn forget_rival(&mut self, now: Instant, has_exited: bool) -> bool {
        self.rival
            .take_if(|rival| has_exited || rival.retry_at <= now)
            .is_some()
    }

    pub fn status(&self) -> LockStatus {
        if self.lease.is_some() {
            let pid = Some(std::process::id());
            return LockStatus {
                held: true,
                holder: Some(LockHolder::Daemon),
                pid,
                command: None,
            };
        }
        Lease::holder(&self.temp_folder).map_or_else(LockStatus::default, |LeaseHolder { kind, pid, command }| {
            let holder = if kind == LeaseHolderKind::Native {
                LockHolder::Native
            } else {
                LockHolder::Daemon
            };
            LockStatus {
                held: true,
                holder: Some(holder),
                pid,
                command: Some(command.unwrap_or("unknown".into())),
            }
        })
    }
}
