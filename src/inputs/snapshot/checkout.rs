//! Holds all that a scan learns about a git checkout, and that updates keep current.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::convert::identity;
use std::ffi::OsStr;
use std::fs::FileType;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::{Instant, SystemTime};

use super::file_table::FileTable;
use crate::base::{Error, FileStamp, relative_to};
use crate::inputs::folder_watcher::{FolderWatch, FolderWatcher, WatchAttempt};
use crate::inputs::hasher::HashSettings;
use crate::inputs::path_map::PathMap;

/// Paths are absolute, except in the table.
#[derive(Default)]
pub struct Checkout {
    pub hash_settings: HashSettings,
    pub table: FileTable,
    /// Why Rush would have no snapshot, other than an unreadable file.
    pub unsupported: Option<Error>,
    /// Every folder that can hold an input.
    pub folders: PathMap<Rc<FolderWatch>>,
    /// Paths that git has called ignored, and what each was then.
    pub ignored: HashMap<PathBuf, PathKind>,
    /// The files for which [`is_rule_file`] holds.
    pub rule_files: PathMap<()>,
    /// Folders beneath which only a scan can tell what a change means.
    pub scan_only_folders: HashSet<PathBuf>,
    /// git's own state and configuration. There are few of them, so they are checked by `stat` and not watched.
    pub git_state_files: BTreeMap<PathBuf, Option<FileStamp>>,
    /// git changes one of these when it checks out, resets, merges or rebases. A stash comes and goes in `refs`.
    pub head_files: Vec<PathBuf>,
    /// The git folder that all its worktrees have in common.
    pub common_git_folder: PathBuf,
    /// A time before git began to look.
    pub scanned_at: Option<SystemTime>,
    /// Some change may go, or may have gone, unreported.
    pub may_miss_changes: bool,
}

/// Ignore rules tell folders from everything else.
#[derive(Clone, Copy, PartialEq)]
pub enum PathKind {
    File,
    Folder,
}

impl PathKind {
    pub fn of(file_type: FileType) -> Self {
        if file_type.is_dir() { Self::Folder } else { Self::File }
    }
}

/// Whether a file of this name bears on what git makes of other files.
pub fn is_rule_file(name: &OsStr) -> bool {
    [".git", ".gitignore", ".gitattributes", ".gitmodules"]
        .iter()
        .any(|rule_file| name == *rule_file)
}

impl Checkout {
    pub fn root(&self) -> &Path {
        &self.hash_settings.root
    }

    pub fn relative<'a>(&self, path: &'a Path) -> &'a Path {
        relative_to(path, self.root()).unwrap_or(path)
    }

    pub fn needs_scan(&self) -> bool {
        self.may_miss_changes || self.has_git_state_changed()
    }

    pub fn has_git_state_changed(&self) -> bool {
        self.git_state_files
            .iter()
            .any(|(path, stamp)| FileStamp::at(path) != *stamp)
    }

    pub fn is_scan_only(&self, path: &Path) -> bool {
        path.ancestors().any(|folder| self.scan_only_folders.contains(folder))
    }

    /// `path` is relative to the root.
    pub fn note_if_attributes(&mut self, path: &Path) {
        if path.ends_with(".gitattributes") {
            self.hash_settings.note_attributes(&self.root().join(path));
        }
    }

    /// Notes a file that git has yet to read, and returns the stamp that it had when it was first noted.
    pub fn note_git_state_file(&mut self, path: PathBuf) -> Option<FileStamp> {
        *self
            .git_state_files
            .entry(path)
            .or_insert_with_key(|path| FileStamp::at(path))
    }

    /// Notes a file that git has read at some time after `since`.
    pub fn note_git_state_file_read_since(&mut self, path: PathBuf, since: SystemTime) {
        let stamp = self.note_git_state_file(path);
        if stamp.is_some_and(|stamp| !stamp.was_settled(since)) {
            self.may_miss_changes = true;
        }
    }

    /// Returns since when the folder's events have been reported, if they are. Another view may have watched it first.
    pub fn watch(&mut self, folder: &Path, watcher: &mut FolderWatcher) -> Option<Instant> {
        match watcher.watch(folder) {
            WatchAttempt::Watched(watch) => {
                let since = watch.holds_sources_since.get().unwrap_or_else(Instant::now);
                watch.holds_sources_since.set(Some(since));
                self.folders.insert(watch.path.clone(), watch);
                Some(since)
            }
            WatchAttempt::Missing(_) => None,
            // git finds no untracked files in a folder that cannot be listed, and a change of its mode is reported.
            WatchAttempt::Unwatchable => {
                if folder.read_dir().is_ok() || self.table.holds_tracked(self.relative(folder)) {
                    self.may_miss_changes = true;
                }
                None
            }
        }
    }

    pub fn merge(&mut self, submodule: Self) {
        let folder = self.relative(&submodule.hash_settings.root);
        self.table.merge(folder, submodule.table);
        if self.unsupported.is_none() {
            self.unsupported = submodule.unsupported;
        }
        self.folders.merge(submodule.folders, identity);
        self.ignored.extend(submodule.ignored);
        self.rule_files.merge(submodule.rule_files, identity);
        self.scan_only_folders.insert(submodule.hash_settings.root);
        self.git_state_files.extend(submodule.git_state_files);
        self.may_miss_changes |= submodule.may_miss_changes;
    }
}
