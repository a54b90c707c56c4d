//! Notes how pnpm-sync has left the copies of a project, so that a build with nothing to do need not run it again.

use std::io::Write;
use std::path::{Path, PathBuf};

use super::files;
use crate::base::{Context, Digest, PathStamps, Result, Umask, regular_file};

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
        read_stamps(&self.note_path()).is_some_and(|stamps| stamps.are_unchanged())
    }

    /// Call it before a sync, which may be cut short.
    pub fn forget_sync(&self) -> Result<()> {
        files::remove_file(&self.note_path())
    }

    /// `folders` are all those in the copies.
    pub fn note_sync(&self, mut folders: Vec<PathBuf>, umask: Umask) -> Result<()> {
        folders.push(self.sync_file.clone());
        let path = self.note_path();
        let attempt = || format!("cannot write {}", path.display());
        let text = serde_json::to_vec(&(VERSION, PathStamps::take(folders))).context(attempt)?;
        let mut file = files::create_below(files::base_of(&self.temp_folder), &path, umask)?;
        file.write_all(&text).context(attempt)
    }

    fn note_path(&self) -> PathBuf {
        let name = Digest::of(self.sync_file.as_os_str().as_encoded_bytes());
        self.temp_folder.join(format!("rushd/injected/{name}"))
    }
}

fn read_stamps(path: &Path) -> Option<PathStamps> {
    let file = regular_file::open(path).ok()?;
    let size = file.metadata().ok()?.len();
    match files::parse_json(file, size) {
        Some((VERSION, stamps)) => Some(stamps),
        _ => None,
    }
}
