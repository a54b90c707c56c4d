//! Takes the right to write to a repository: Rush's lock against native Rush, and an `flock` against our other daemons.

mod group_record;
mod lock_file;
#[cfg(test)]
mod tests;

use std::fs::{File, TryLockError};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::{fmt, io};

use nix::libc::{ENOLCK, ENOSYS, EOPNOTSUPP};

use self::group_record::{GroupRecord, STARTING};
use self::lock_file::{ForeignLockFile, ForeignLockFiles, LockFiles};
use super::files;
use crate::base::{Context, Environment, Error, Umask, error, regular_file};
use crate::platform::process_table;

/// We never unlink it, so that all contenders lock the same inode.
const LEASE_FILE: &str = "rushd/lease";

/// Dropping it releases it.
pub struct Lease {
    // Fields drop in this order, so whoever gets the `flock` next finds none of our lock files.
    lock_files: LockFiles,
    file: LockedFile,
    /// A second `flock`, which outlasts the deletion of the temp folder.
    _common_folder: Option<LockedFile>,
    temp_folder: PathBuf,
    groups: GroupRecord,
    umask: Umask,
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
    pub fn acquire(temp_folder: &Path, environment: &Environment, umask: Umask) -> Result<Self, LeaseError> {
        let attempt = || format!("cannot lock {}", temp_folder.join(LEASE_FILE).display());
        let busy = || LeaseError::Busy(LeaseHolder::of_lease_file(temp_folder));
        let file = open_lease_file(temp_folder, umask).context(attempt)?;

        let common_folder = open_common_folder(temp_folder);
        // Some network file systems lock only files, so any other failure is passed over.
        if let Some(folder) = &common_folder
            && matches!(folder.0.try_lock(), Err(TryLockError::WouldBlock))
        {
            return Err(busy());
        }
        let has_flock = match file.0.try_lock() {
            Ok(()) => true,
            Err(TryLockError::WouldBlock) => return Err(busy()),
            Err(TryLockError::Error(cause)) if is_flock_unsupported(&cause) => false,
            Err(TryLockError::Error(cause)) => return Err(error!("{}: {cause}", attempt()).into()),
        };
        if has_flock {
            kill_abandoned_groups(&file)?;
        }

        // Both sides publish before they look, so at least one sees the other. We yield to any live file, and Rush to
        // any of ours that is no younger than its own.
        let lock_files = LockFiles::publish(temp_folder, environment, umask)?;
        match lock_file::find_foreign(temp_folder)? {
            ForeignLockFiles::Live(lock_file) => return Err(LeaseError::Busy(lock_file.into())),
            ForeignLockFiles::OnlyStale(paths) => {
                for path in paths {
                    // One that stays is found stale again.
                    let _ = files::remove_file(&path);
                }
            }
        }
        if !has_flock {
            // Only now is it known that the groups belong to no live daemon.
            kill_abandoned_groups(&file)?;
        }
        Ok(Self {
            lock_files,
            file,
            _common_folder: common_folder,
            temp_folder: temp_folder.to_owned(),
            groups: GroupRecord::default(),
            umask,
        })
    }

    /// Whether its files are still there. Anybody can delete the temp folder.
    pub fn is_intact(&self) -> bool {
        self.has_lease_file() && self.lock_files.all_exist()
    }

    fn has_lease_file(&self) -> bool {
        match (self.temp_folder.join(LEASE_FILE).metadata(), self.file.0.metadata()) {
            (Ok(on_disk), Ok(held)) => on_disk.ino() == held.ino(),
            _ => false,
        }
    }

    /// Puts deleted files back. `Busy` means that somebody has taken the lock while they were missing.
    pub fn restore(&mut self) -> Result<(), LeaseError> {
        if !self.has_lease_file() {
            let attempt = || format!("cannot lock {}", self.temp_folder.join(LEASE_FILE).display());
            let file = open_lease_file(&self.temp_folder, self.umask).context(attempt)?;
            // Whoever has it may only be looking. One who stays shows in the lock files.
            if !matches!(file.0.try_lock(), Err(TryLockError::WouldBlock)) {
                warn_unless_recorded(self.groups.copy(&self.file.0, &file.0));
                self.file = file;
            }
        }

        self.lock_files.restore()?;
        match lock_file::find_foreign(&self.temp_folder)? {
            ForeignLockFiles::Live(lock_file) => Err(LeaseError::Busy(lock_file.into())),
            ForeignLockFiles::OnlyStale(_) => Ok(()),
        }
    }

    /// Who has the repository, for a caller that does not. Nothing is created, deleted or signalled.
    pub fn holder(temp_folder: &Path) -> Option<LeaseHolder> {
        if is_locked_by_daemon(temp_folder) {
            return Some(LeaseHolder::of_lease_file(temp_folder));
        }
        LeaseHolder::of_lock_files(temp_folder)
    }

    /// The umask that it was taken with, for files that belong to the holder and to no single request.
    pub fn umask(&self) -> Umask {
        self.umask
    }

    /// Also keeps out a native Rush that runs in this environment's time zone and locale.
    pub fn publish_for(&mut self, environment: &Environment) {
        if let Err(error) = self.lock_files.publish_for(environment) {
            log::warn!("{error}");
        }
    }

    /// Has the next holder kill the child that we are about to start, should we die before we know its pid.
    pub(super) fn note_child_starting(&mut self) {
        warn_unless_recorded(self.groups.note(&self.file.0, STARTING));
    }

    /// Has the next holder kill the group that `pid` leads, should we die first.
    pub(super) fn note_child_started(&mut self, pid: u32) {
        warn_unless_recorded(self.groups.note(&self.file.0, pid));
    }

    pub(super) fn note_child_not_started(&mut self) {
        warn_unless_recorded(self.groups.forget(&self.file.0, STARTING));
    }

    /// Takes a child of a [`super::Spawner`] out of the lease file. Any other pid is ignored.
    pub fn note_child_completed(&mut self, pid: u32) {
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

fn open_lease_file(temp_folder: &Path, umask: Umask) -> io::Result<LockedFile> {
    let mut options = File::options();
    options.read(true).write(true).create(true);
    let path = temp_folder.join(LEASE_FILE);
    files::open_below(files::base_of(temp_folder), &path, &options, umask).map(LockedFile)
}

/// `None` for a `RUSH_TEMP_FOLDER` elsewhere, whose parent may be shared with other repositories.
fn open_common_folder(temp_folder: &Path) -> Option<LockedFile> {
    if !temp_folder.ends_with("common/temp") {
        return None;
    }
    regular_file::open_folder(temp_folder.parent()?).ok().map(LockedFile)
}

/// As on NFS without its lock service. Rush's lock files then keep our other daemons out too.
fn is_flock_unsupported(error: &io::Error) -> bool {
    matches!(error.raw_os_error(), Some(ENOLCK | ENOSYS | EOPNOTSUPP))
}

fn kill_abandoned_groups(file: &LockedFile) -> Result<(), LeaseError> {
    let survivor = group_record::kill_abandoned(&file.0).context(|| format!("cannot read {LEASE_FILE}"))?;
    if survivor.is_some() {
        return Err(LeaseError::Busy(LeaseHolder::new(
            LeaseHolderKind::OtherDaemon,
            survivor,
        )));
    }
    Ok(())
}

fn is_locked_by_daemon(temp_folder: &Path) -> bool {
    let is_locked = |file: LockedFile| matches!(file.0.try_lock_shared(), Err(TryLockError::WouldBlock));
    if open_common_folder(temp_folder).is_some_and(is_locked) {
        return true;
    }
    regular_file::open(&temp_folder.join(LEASE_FILE))
        .map(LockedFile)
        .is_ok_and(is_locked)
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

    fn of_lock_files(temp_folder: &Path) -> Option<Self> {
        match lock_file::find_foreign(temp_folder) {
            Ok(ForeignLockFiles::Live(lock_file)) => Some(lock_file.into()),
            Ok(ForeignLockFiles::OnlyStale(_)) | Err(_) => None,
        }
    }

    /// An `flock` does not say who has it, but that daemon's lock files may.
    fn of_lease_file(temp_folder: &Path) -> Self {
        Self::of_lock_files(temp_folder).unwrap_or_else(|| Self::new(LeaseHolderKind::OtherDaemon, None))
    }
}

impl fmt::Display for LeaseHolder {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.kind {
            LeaseHolderKind::Native => formatter.write_str("native Rush")?,
            LeaseHolderKind::OtherDaemon => formatter.write_str("another rushd")?,
        }
        match (self.pid, &self.command) {
            (Some(pid), Some(command)) => write!(formatter, " (pid {pid}: {command})"),
            (Some(pid), None) => write!(formatter, " (pid {pid})"),
            (None, _) => Ok(()),
        }
    }
}

impl From<ForeignLockFile> for LeaseHolder {
    fn from(lock_file: ForeignLockFile) -> Self {
        let kind = if lock_file.is_daemon {
            LeaseHolderKind::OtherDaemon
        } else {
            LeaseHolderKind::Native
        };
        Self::new(kind, Some(lock_file.pid))
    }
}

impl From<Error> for LeaseError {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}
