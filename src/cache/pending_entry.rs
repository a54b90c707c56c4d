//! Writes a cache entry so that it appears whole or not at all, and cleans up after writers that were killed.
//!
//! Writers share an `flock` on the cache folder. One that finishes and finds itself alone removes the folder of
//! unfinished files, since whatever is still in it has no writer.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use crate::base::{Context, Digest, Result, Umask, error, regular_file};
use crate::store::files;

pub const UNFINISHED_FOLDER: &str = "rushd.temp";

pub struct PendingEntry {
    pub file: File,
    pub path: PathBuf,
    destination: PathBuf,
    cache_folder: PathBuf,
    writers_lock: File,
    umask: Umask,
}

pub fn entry_path(cache_folder: &Path, id: &str) -> Result<PathBuf> {
    let name = files::inner_path(id).ok_or_else(|| error!("the cache id {id:?} leads out of the cache folder"))?;
    Ok(cache_folder.join(name))
}

impl PendingEntry {
    pub fn create(cache_folder: &Path, id: &str, umask: Umask) -> Result<Self> {
        let destination = entry_path(cache_folder, id)?;
        let writers_lock =
            open_or_create_folder(cache_folder, umask).context(|| format!("cannot open {}", cache_folder.display()))?;
        // Where locks do not work, no writer finds itself alone either.
        let _ = writers_lock.lock_shared();

        // The pid alone would not do: containers can share a cache folder.
        let name = Digest::of(format!("{id} {} {:?}", std::process::id(), SystemTime::now()));
        let path = cache_folder.join(format!("{UNFINISHED_FOLDER}/{name}"));
        let file = files::create_below(cache_folder, &path, umask)?;
        Ok(Self {
            file,
            path,
            destination,
            cache_folder: cache_folder.to_owned(),
            writers_lock,
            umask,
        })
    }

    /// Makes the file `source` the entry `id` too. Across file systems it is copied.
    pub fn link(cache_folder: &Path, id: &str, source: &Path, umask: Umask) -> Result<()> {
        let pending = Self::create(cache_folder, id, umask)?;
        files::remove_file(&pending.path)?;
        fs::hard_link(source, &pending.path)
            .or_else(|_| regular_file::copy(source, &pending.path))
            .context(|| format!("cannot copy {}", source.display()))?;
        pending.commit()
    }

    /// For an entry whose id depends on what was written.
    pub fn commit_as(mut self, id: &str) -> Result<()> {
        self.destination = entry_path(&self.cache_folder, id)?;
        self.commit()
    }

    pub fn commit(self) -> Result<()> {
        let attempt = || format!("cannot write {}", self.destination.display());
        files::create_parent_below(&self.cache_folder, &self.destination, self.umask).context(attempt)?;
        fs::rename(&self.path, &self.destination).context(attempt)
    }
}

fn open_or_create_folder(folder: &Path, umask: Umask) -> io::Result<File> {
    if let Ok(opened) = regular_file::open_folder(folder) {
        return Ok(opened);
    }
    // As in Rush, a folder that the user has chosen is made with its parents. A deleted workspace stays deleted.
    let is_in_workspace = folder.ends_with(super::SHARED_FOLDER) || folder.with_file_name("").ends_with("common/temp");
    let base = if is_in_workspace {
        files::base_of(folder)
    } else {
        Path::new("/")
    };
    files::create_folder_below(base, folder, umask)?;
    regular_file::open_folder(folder)
}

impl Drop for PendingEntry {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
        if self.writers_lock.unlock().is_ok() {
            remove_abandoned(&self.cache_folder, &self.writers_lock);
        }
    }
}

/// `opened` is the cache folder.
pub fn remove_abandoned(cache_folder: &Path, opened: &File) {
    let has_no_writer = opened.try_lock().is_ok();
    if has_no_writer {
        let _ = fs::remove_dir_all(cache_folder.join(UNFINISHED_FOLDER));
        let _ = opened.unlock();
    }
}
