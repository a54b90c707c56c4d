//! Takes and releases the repository lock, and waits for whoever else has it.

use std::os::fd::AsFd;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use crate::base::{Environment, Error, Result, Umask, error};
use crate::platform::process::ProcessExitWatch;
use crate::protocol::{LockHolder, LockStatus};
use crate::reactor::{EventSource, Reactor};
use crate::store::{Lease, LeaseError, LeaseHolder, LeaseHolderKind};

/// A holder can let go without exiting, as our other daemons do.
pub const RETRY_INTERVAL: Duration = Duration::from_millis(100);

/// How often a held lease is checked. Two of these are less than native Rush takes to start.
const CHECK_INTERVAL: Duration = Duration::from_millis(100);

pub struct RepositoryLock {
    /// Where the lock's files are.
    pub temp_folder: PathBuf,
    /// Set for a command that is `safeForSimultaneousRushProcesses`. Its private daemon takes no lease.
    pub is_waived: bool,
    /// Our hold on the lock.
    pub lease: Option<Lease>,
    lease_state: LeaseState,
    other_holder: Option<OtherHolder>,
}

enum LeaseState {
    NotHeld,
    Intact {
        check_at: Instant,
    },
    /// Its files are not put back at once, which would fail the `rm -r` that is deleting them.
    Deleted {
        restore_at: Instant,
    },
    /// Somebody else has taken the lock, so no work may go on.
    Lost(LeaseHolder),
}

struct OtherHolder {
    holder: LeaseHolder,
    /// Wakes the loop when the holder exits.
    _exit_watch: Option<ProcessExitWatch>,
    retry_at: Instant,
}

impl RepositoryLock {
    pub fn new(temp_folder: PathBuf) -> Self {
        Self {
            temp_folder,
            is_waived: false,
            lease: None,
            lease_state: LeaseState::NotHeld,
            other_holder: None,
        }
    }

    /// Returns whether work may begin.
    pub fn take(&mut self, environment: &Environment, umask: Umask, reactor: &Reactor) -> Result<bool> {
        if self.is_waived {
            return Ok(true);
        }
        self.other_holder = None;
        match Lease::acquire(&self.temp_folder, environment, umask) {
            Ok(lease) => {
                self.lease = Some(lease);
                let check_at = Instant::now() + CHECK_INTERVAL;
                self.lease_state = LeaseState::Intact { check_at };
            }
            Err(LeaseError::Busy(holder)) => self.wait_for(holder, reactor),
            Err(LeaseError::Failed(error)) => return Err(error),
        }
        Ok(self.lease.is_some())
    }

    pub fn release(&mut self) {
        self.lease = None;
        self.lease_state = LeaseState::NotHeld;
    }

    /// Puts the lease's files back if they were deleted. An error says, once, that this came too late.
    pub fn check_lease(&mut self, now: Instant) -> Result<()> {
        let is_due = self.lease_deadline().is_some_and(|time| time <= now);
        let Some(lease) = &mut self.lease else { return Ok(()) };
        if !is_due {
            return Ok(());
        }

        let next = now + CHECK_INTERVAL;
        if matches!(self.lease_state, LeaseState::Deleted { .. }) {
            self.lease_state = match lease.restore() {
                Ok(()) => LeaseState::Intact { check_at: next },
                Err(LeaseError::Busy(holder)) => LeaseState::Lost(holder),
                Err(LeaseError::Failed(error)) => {
                    log::debug!("{error}");
                    LeaseState::Deleted { restore_at: next }
                }
            };
        } else if lease.is_intact() {
            self.lease_state = LeaseState::Intact { check_at: next };
        } else {
            log::info!("the lock files in {} were deleted", self.temp_folder.display());
            self.lease_state = LeaseState::Deleted { restore_at: next };
        }
        match self.lost_error() {
            Some(error) => Err(error),
            None => Ok(()),
        }
    }

    /// Why no work may go on under the lease.
    pub fn lost_error(&self) -> Option<Error> {
        let LeaseState::Lost(holder) = &self.lease_state else {
            return None;
        };
        Some(error!(
            "The lock files in {} were deleted, and {holder} has taken the lock. Run the command again.",
            self.temp_folder.display()
        ))
    }

    fn lease_deadline(&self) -> Option<Instant> {
        match self.lease_state {
            LeaseState::Intact { check_at } => Some(check_at),
            LeaseState::Deleted { restore_at } => Some(restore_at),
            LeaseState::NotHeld | LeaseState::Lost(_) => None,
        }
    }

    /// Returns whether the lock is free, without taking it.
    pub fn probe(&mut self, reactor: &Reactor) -> bool {
        self.other_holder = None;
        if let Some(holder) = Lease::holder(&self.temp_folder) {
            self.wait_for(holder, reactor);
        }
        self.other_holder.is_none()
    }

    fn wait_for(&mut self, holder: LeaseHolder, reactor: &Reactor) {
        let mut exit_watch = None;
        if let Some(pid) = holder.pid
            && let Ok(watch) = ProcessExitWatch::open(pid)
            && reactor.register(watch.as_fd(), EventSource::ForeignExit).is_ok()
        {
            exit_watch = Some(watch);
        }
        self.other_holder = Some(OtherHolder {
            holder,
            _exit_watch: exit_watch,
            retry_at: Instant::now() + RETRY_INTERVAL,
        });
    }

    /// Who had the lock at the last attempt.
    pub fn other_holder(&self) -> Option<&LeaseHolder> {
        Some(&self.other_holder.as_ref()?.holder)
    }

    pub fn note_holder_exited(&mut self, now: Instant) {
        if let Some(other) = &mut self.other_holder {
            other.retry_at = now;
        }
    }

    /// Says once that it is time for another attempt.
    pub fn take_retry(&mut self, now: Instant) -> bool {
        let is_due = self.retry_at().is_some_and(|time| time <= now);
        if is_due {
            self.other_holder = None;
        }
        is_due
    }

    pub fn deadline(&self) -> Option<Instant> {
        [self.retry_at(), self.lease_deadline()].into_iter().flatten().min()
    }

    fn retry_at(&self) -> Option<Instant> {
        Some(self.other_holder.as_ref()?.retry_at)
    }

    pub fn status(&self) -> LockStatus {
        if self.lease.is_some() && self.lost_error().is_none() {
            return LockStatus {
                held: true,
                holder: Some(LockHolder::Daemon),
                pid: Some(std::process::id()),
                command: None,
            };
        }
        let other = match &self.lease_state {
            LeaseState::Lost(holder) => Some(holder.clone()),
            _ => Lease::holder(&self.temp_folder),
        };
        let Some(other) = other else {
            return LockStatus::default();
        };
        let holder = if other.kind == LeaseHolderKind::Native {
            LockHolder::Native
        } else {
            LockHolder::Daemon
        };
        LockStatus {
            held: true,
            holder: Some(holder),
            pid: other.pid,
            command: Some(other.command.unwrap_or("unknown".into())),
        }
    }
}
