//! The cache folder that all worktrees of a git repository share, and the way to each other's build caches.
//!
//! It lies in git's own folder, which outlasts every worktree.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use nix::unistd::{AccessFlags, access};
use serde::{Deserialize, Serialize};

use super::pending_entry::{PendingEntry, entry_path};
use crate::base::{Result, Umask, regular_file};
use crate::store::files;

/// Its folders: entries in Rush's format, entries of learned outputs, and the path lists of each operation.
pub(super) const ARCHIVES: &str = "archives";
pub(super) const LEARNED: &str = "learned";
pub(super) const LISTS: &str = "lists";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SharedCache {
    /// The root of this worktree.
    pub checkout: PathBuf,
    git_folder: PathBuf,
}

/// An entry of Rush's that is not in this checkout's own build cache.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SharedArchive {
    pub path: PathBuf,
    /// The worktree in whose build cache it is, and whose path its outputs may hold.
    pub checkout: Option<PathBuf>,
}

impl SharedCache {
    /// `git_folder` is the one that all worktrees have in common. `None` for a path that no helper could be told.
    pub fn new(checkout: &Path, git_folder: &Path) -> Option<Self> {
        Some(Self {
            checkout: checkout.to_str()?.into(),
            git_folder: git_folder.to_str()?.into(),
        })
    }

    pub fn folder(&self) -> PathBuf {
        self.git_folder.join(super::SHARED_FOLDER)
    }

    /// A container may have git's folder mounted read-only.
    pub fn is_writable(&self) -> bool {
        let folder = self.folder();
        let existing = if folder.exists() { &folder } else { &self.git_folder };
        access(existing, AccessFlags::W_OK).is_ok()
    }

    /// `name` starts with one of its folders.
    pub(super) fn path_of(&self, name: &str) -> Result<PathBuf> {
        entry_path(&self.folder(), name)
    }

    pub(super) fn contains(&self, name: &str) -> bool {
        self.path_of(name).is_ok_and(|path| path.is_file())
    }

    /// Looks for Rush's entry `id`, which is not in this checkout's `build_cache`.
    pub fn find_archive(&self, build_cache: &Path, id: &str) -> Option<SharedArchive> {
        let relative = self.name_of_build_cache(build_cache)?;
        let path = self.path_of(&format!("{ARCHIVES}/{id}")).ok()?;
        if path.is_file() {
            return Some(SharedArchive { path, checkout: None });
        }
        for checkout in self.other_worktrees() {
            let path = entry_path(&checkout.join(relative), id).ok()?;
            if path.is_file() {
                let checkout = Some(checkout);
                return Some(SharedArchive { path, checkout });
            }
        }
        None
    }

    /// For an entry that has just been made in `build_cache`. It replaces any earlier one that was shared.
    pub(super) fn share_archive(&self, build_cache: &Path, id: &str, is_portable: bool, umask: Umask) -> Result<()> {
        let name = format!("{ARCHIVES}/{id}");
        // The main worktree cannot be removed, so the others find its entries where they are.
        let is_main = self.main_worktree() == Some(&self.checkout);
        if is_portable && !is_main && self.name_of_build_cache(build_cache).is_some() {
            PendingEntry::link(&self.folder(), &name, &entry_path(build_cache, id)?, umask)
        } else {
            files::remove_file(&self.path_of(&name)?)
        }
    }

    /// `build_cache`, and the same folder in each other worktree.
    pub fn build_caches(&self, build_cache: &Path) -> Vec<PathBuf> {
        let mut folders = vec![build_cache.to_owned()];
        if let Some(relative) = self.name_of_build_cache(build_cache) {
            folders.extend(self.other_worktrees().iter().map(|checkout| checkout.join(relative)));
        }
        folders
    }

    /// `None` for one outside the checkout, which the user has chosen to share already.
    fn name_of_build_cache<'a>(&self, build_cache: &'a Path) -> Option<&'a Path> {
        build_cache.strip_prefix(&self.checkout).ok()
    }

    /// `None` for a bare repository, or one whose git folder lies elsewhere.
    fn main_worktree(&self) -> Option<&Path> {
        if self.git_folder.ends_with(".git") {
            self.git_folder.parent()
        } else {
            None
        }
    }

    fn other_worktrees(&self) -> Vec<PathBuf> {
        let mut checkouts = Vec::from_iter(self.main_worktree().map(Path::to_owned));
        let linked = fs::read_dir(self.git_folder.join("worktrees"));
        for worktree in linked.into_iter().flatten().flatten() {
            checkouts.extend(checkout_of(&worktree.path()));
        }
        checkouts.retain(|checkout| *checkout != self.checkout && checkout.to_str().is_some());
        checkouts
    }
}

/// As gitrepository-layout(5) has it, `gitdir` names the worktree's `.git` file, and that names the folder again.
/// After an `rm -r`, another repository may have taken the worktree's place.
fn checkout_of(worktree_folder: &Path) -> Option<PathBuf> {
    let git_file = path_in_file(&worktree_folder.join("gitdir"), "")?;
    if path_in_file(&git_file, "gitdir: ")? != worktree_folder.canonicalize().ok()? {
        return None;
    }
    git_file.parent().map(Path::to_owned)
}

/// The path may start at the file's own folder.
fn path_in_file(file: &Path, prefix: &str) -> Option<PathBuf> {
    let text = String::from_utf8(regular_file::read(file).ok()?).ok()?;
    let path = text.strip_prefix(prefix)?.trim_end_matches('\n');
    file.parent()?.join(path).canonicalize().ok()
}

/// Eviction goes by this time. Another user's entry keeps its own.
pub(super) fn mark_used(entry: &File) {
    let _ = entry.set_modified(SystemTime::now());
}
