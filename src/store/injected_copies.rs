//! Notes how pnpm-sync has left the copies of a project, so that a build with nothing to do need not run it again.

use std::path::PathBuf;

use super::{files, versioned_file};
use crate::base::{Digest, PathStamps, Result, Umask};

/// Raise this when the meaning of the content changes.
const VERSION: u32 = 1;

pub struct InjectedCopies {
    /// The project's `.pnpm-sync.json`, which lists them.
    pub sync_file: PathBuf,
    temp_folder: PathBuf,
}

impl InjectedCopies {
    pub fn new(sync_file: PathBuf, temp_folder: PathBuf) -> Self {
        Self { sync_file, temp_folder }
    }

    /// Whether no file was added to them, removed or replaced since the last sync. An install does that.
    pub fn are_as_synced(&self) -> bool {
        versioned_file::read(&self.note_path(), VERSION).is_some_and(|stamps: PathStamps| stamps.are_unchanged())
    }

    /// Call it before a sync, which may be cut short.
    pub fn forget_sync(&self) -> Result<()> {
        files::remove_file(&self.note_path())
    }

    /// `folders` are all those in the copies.
    pub fn note_sync(&self, mut folders: Vec<PathBuf>, umask: Umask) -> Result<()> {
        folders.push(self.sync_file.clone());
        versioned_file::write(
            &self.temp_folder,
            &self.note_path(),
            VERSION,
            &PathStamps::take(folders),
            umask,
        )
    }

    fn note_path(&self) -> PathBuf {
        let name = Digest::of(self.sync_file.as_os_str().as_encoded_bytes());
        self.temp_folder.join(format!("rushd/injected/{name}"))
    }
}
