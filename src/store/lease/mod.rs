//! The right to write to a repository: Rush's lock against native Rush, and an `flock` against our other daemons.

mod group_record;
mod lock_file;
#[cfg(test)]
mod tests;

use std::fs::{File, TryLockError};
use std::path::Path;
use std::{fmt, io};

use self::group_record::{GroupRecord, STARTING};
use self::lock_file::{ForeignLockFile, LockFiles};
use super::files;
use crate::base::{Context, Environment, Error, error};
use crate::platform::process_table;

/// Never unlinked, so that all contenders lock the same inode.
const LEASE_FILE: &str = "rushd/lease";

/// Dropping it releases it.
pub struct Lease {
    // Fields drop in this order, so whoever gets the `flock` next finds none of our lock files.
    lock_files: LockFiles,
    file: LockedFile,
    groups: GroupRecord,
}

#[derive(Debug, PartialEq, Eq)]
pub enum LeaseError {
    Busy(LeaseHolder),
    Failed(Error),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LeaseHolder {
    pub kind: LeaseHolderKind,
    /// Unknown for a daemon in another PID namespace.
    pub pid: Option<u32>,
    pub command: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LeaseHolderKind {
    Native,
    /// Another daemon, or an operation that has outlived its daemon and is being killed.
    OtherDaemon,
}

impl Lease {
    /// One attempt, with no waiting.
    pub fn acquire(temp_folder: &Path, environment: &Environment) -> Result<Self, LeaseError> {
        let path = temp_folder.join(LEASE_FILE);
        let attempt = || format!("cannot lock {}", path.display());
        let mut options = File::options();
        let file = files::open_below(
            files::base_of(temp_folder),
            &path,
            options.read(true).write(true).create(true),
        );
        let file = file.context(attempt)?;
        let file = match file.try_lock() {
            Ok(()) => LockedFile(file),
            Err(TryLockError::WouldBlock) => return Err(LeaseError::Busy(LeaseHolder::of_lease_file(temp_folder))),
            Err(TryLockError::Error(cause)) => return Err(error!("{}: {cause}", attempt()).into()),
        };
        if let Some(survivor) = group_record::end_abandoned(&file.0).context(attempt)? {
            return Err(LeaseError::Busy(LeaseHolder::new(
                LeaseHolderKind::OtherDaemon,
                Some(survivor),
            )));
        }

        // Both sides publish before they look, so at least one sees the other. We yield to any live file, and Rush to
        // any of ours that is no younger than its own.
        let lock_files = LockFiles::publish(temp_folder, environment)?;
        let mut stale = Vec::new();
        if let Some(rival) = lock_file::find_rival(temp_folder, |path| stale.push(path))? {
            return Err(LeaseError::Busy(rival.into()));
        }
        for path in stale {
            // One that stays is found stale again.
            let _ = files::remove_file(&path);
        }
        Ok(Self {
            lock_files,
            file,
            groups: GroupRecord::default(),
        })
    }

    /// Who has the repository, for a caller that does not. Nothing is created, deleted or signalled.
    pub fn holder(temp_folder: &Path) -> Option<LeaseHolder> {
        let file = File::open(temp_folder.join(LEASE_FILE)).map(LockedFile);
        if file.is_ok_and(|file| matches!(file.0.try_lock_shared(), Err(TryLockError::WouldBlock))) {
            return Some(LeaseHolder::of_lease_file(temp_folder));
        }
        lock_file::find_rival(temp_folder, drop).ok()?.map(LeaseHolder::from)
    }

    /// Also keeps out a native Rush that runs in this environment's time zone and locale.
    pub fn publish_for(&mut self, environment: &Environment) {
        if let Err(error) = self.lock_files.publish_for(environment) {
            log::warn!("{error}");
        }
    }

    /// Has the next holder kill the child that we are about to start, should we die before [`Self::note_group`].
    pub fn expect_group(&mut self) {
        warn_unless_recorded(self.groups.note(&self.file.0, STARTING));
    }

    /// Has the next holder kill the group that `pid` leads, should we die first. `None` if the child did not start.
    pub fn note_group(&mut self, pid: Option<u32>) {
        match pid {
            Some(pid) => warn_unless_recorded(self.groups.note(&self.file.0, pid)),
            None => self.forget_group(STARTING),
        }
    }

    pub fn forget_group(&mut self, pid: u32) {
        warn_unless_recorded(self.groups.forget(&self.file.0, pid));
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        warn_unless_recorded(self.groups.clear(&self.file.0));
    }
}

/// The record matters only after a crash, so a build goes on without it.
fn warn_unless_recorded(result: io::Result<()>) {
    if let Err(error) = result {
        log::warn!("cannot record process groups in {LEASE_FILE}: {error}");
    }
}

struct LockedFile(File);

impl Drop for LockedFile {
    /// Closing is not enough while a child that is being started still shares the descriptor.
    fn drop(&mut self) {
        let _ = self.0.unlock();
    }
}

impl LeaseHolder {
    fn new(kind: LeaseHolderKind, pid: Option<u32>) -> Self {
        Self {
            kind,
            pid,
            command: pid.and_then(process_table::command_line),
        }
    }

    fn of_lease_file(temp_folder: &Path) -> Self {
        let rival = lock_file::find_rival(temp_folder, drop).ok().flatten();
        rival.map_or_else(|| Self::new(LeaseHolderKind::OtherDaemon, None), Self::from)
    }
}

impl fmt::Display for LeaseHolder {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(if self.kind == LeaseHolderKind::Native {
            "native Rush"
        } else {
            "another rushd"
        })?;
        match (self.pid, &self.command) {
            (Some(pid), Some(command)) => write!(formatter, " (pid {pid}: {command})"),
            (Some(pid), None) => write!(formatter, " (pid {pid})"),
            (None, _) => Ok(()),
        }
    }
}

impl From<ForeignLockFile> for LeaseHolder {
    fn from(rival: ForeignLockFile) -> Self {
        Self::new(
            if rival.is_daemon {
                LeaseHolderKind::OtherDaemon
            } else {
                LeaseHolderKind::Native
            },
            Some(rival.pid),
        )
    }
}

impl From<Error> for LeaseError {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}
