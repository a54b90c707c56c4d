//! All that a scan learns about a git checkout, and that updates keep current.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::convert::identity;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::SystemTime;

use super::file_table::Table;
use crate::base::{Error, FileStamp};
use crate::inputs::folder_watcher::{Reach, Watch, Watcher};
use crate::inputs::hasher::Hashing;
use crate::inputs::path_map::PathMap;
use crate::inputs::paths::{bytes_of, path_of};

/// Paths are absolute, except in the table.
#[derive(Default)]
pub struct Checkout {
    pub hashing: Hashing,
    pub table: Table,
    /// Why Rush would have no snapshot, other than an unreadable file.
    pub obstacle: Option<Error>,
    /// Every folder that can hold an input.
    pub folders: PathMap<Rc<Watch>>,
    /// Paths that git has called ignored, and whether each was a folder then.
    pub ignored: HashMap<PathBuf, bool>,
    /// The files for which [`is_rule_file`] holds.
    pub rule_files: PathMap<()>,
    /// Folders beneath which only a scan can tell what a change means.
    pub opaque: HashSet<PathBuf>,
    /// git's own state and configuration. There are few of them, so they are checked by `stat` and not watched.
    pub git_files: BTreeMap<PathBuf, Option<FileStamp>>,
    /// Some change may go, or may have gone, unreported.
    pub is_doubtful: bool,
}

/// Whether a file of this name bears on what git makes of other files.
pub fn is_rule_file(name: &OsStr) -> bool {
    [".git", ".gitignore", ".gitattributes", ".gitmodules"]
        .iter()
        .any(|rule_file| name == *rule_file)
}

impl Checkout {
    pub fn root(&self) -> &Path {
        &self.hashing.root
    }

    pub fn relative<'a>(&self, path: &'a Path) -> &'a Path {
        match bytes_of(path).strip_prefix(bytes_of(self.root())) {
            Some([b'/', rest @ ..]) => path_of(rest),
            _ => path.strip_prefix(self.root()).unwrap_or(path),
        }
    }

    pub fn failure(&self) -> Option<&Error> {
        self.obstacle.as_ref().or(self.table.first_unreadable())
    }

    pub fn needs_scan(&self) -> bool {
        self.is_doubtful || self.git_files.iter().any(|(path, stamp)| FileStamp::at(path) != *stamp)
    }

    /// `path` is relative to the root.
    pub fn note_if_attributes(&mut self, path: &Path) {
        if path.ends_with(".gitattributes") {
            self.hashing.note_attributes(&self.root().join(path));
        }
    }

    /// Notes a file that git has yet to read.
    pub fn depend_on(&mut self, path: PathBuf) -> Option<FileStamp> {
        *self
            .git_files
            .entry(path)
            .or_insert_with_key(|path| FileStamp::at(path))
    }

    /// Notes a file that git has read at some time after `since`.
    pub fn depend_on_since(&mut self, path: PathBuf, since: SystemTime) {
        self.is_doubtful |= self.depend_on(path).is_some_and(|stamp| !stamp.was_settled(since));
    }

    /// Returns whether the folder's events are reported only from now on.
    pub fn watch(&mut self, folder: &Path, watcher: &mut Watcher) -> bool {
        match watcher.watch(folder) {
            Reach::Watched(watch) => {
                let is_new = !watch.holds_sources.replace(true);
                self.folders.insert(watch.path.clone(), watch);
                return is_new;
            }
            Reach::Missing(_) => {}
            // git finds no untracked files in a folder that cannot be listed, and a change of its mode is reported.
            Reach::Blind => {
                self.is_doubtful |= folder.read_dir().is_ok() || self.table.holds_tracked(self.relative(folder));
            }
        }
        false
    }

    pub fn absorb(&mut self, submodule: Self) {
        self.table
            .absorb(self.relative(&submodule.hashing.root), submodule.table);
        self.obstacle = self.obstacle.take().or(submodule.obstacle);
        self.folders.absorb(submodule.folders, identity);
        self.ignored.extend(submodule.ignored);
        self.rule_files.absorb(submodule.rule_files, identity);
        self.opaque.insert(submodule.hashing.root);
        self.git_files.extend(submodule.git_files);
        self.is_doubtful |= submodule.is_doubtful;
    }
}
