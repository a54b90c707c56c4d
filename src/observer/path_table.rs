//! The paths that a run has touched, and what it has done to each.

use std::collections::HashMap;
use std::ffi::OsString;
use std::fs::{FileType, Metadata};
use std::os::unix::fs::FileTypeExt;
use std::path::PathBuf;

use nix::libc::PATH_MAX;

use super::trace::{FileKind, Found, TraceGap, TracedPath};
use crate::base::FileStamp;
use crate::platform::tracing::is_kernel_path;

/// A run that touches more is opaque.
pub const PATHS_MAX: usize = 500_000;

/// A resolved path, and what was there just before a call.
pub struct ResolvedPath {
    pub path: PathBuf,
    /// `None` if it is absent or out of reach.
    pub metadata: Option<Metadata>,
}

impl ResolvedPath {
    pub fn at(path: PathBuf) -> Self {
        let metadata = path.symlink_metadata().ok();
        Self { path, metadata }
    }

    pub fn exists(&self) -> bool {
        self.metadata.is_some()
    }

    pub fn is_file(&self) -> bool {
        self.is(FileType::is_file)
    }

    pub fn is_folder(&self) -> bool {
        self.is(FileType::is_dir)
    }

    pub fn is_link(&self) -> bool {
        self.is(FileType::is_symlink)
    }

    pub fn is_fifo(&self) -> bool {
        self.is(FileType::is_fifo)
    }

    pub fn is_recorded(&self) -> bool {
        !is_kernel_path(&self.path) && !self.is(FileType::is_char_device) && !self.is(FileType::is_block_device)
    }

    fn is(&self, kind: fn(&FileType) -> bool) -> bool {
        self.metadata.as_ref().is_some_and(|file| kind(&file.file_type()))
    }

    fn found(&self) -> Option<Found> {
        let stamp = FileStamp::from(self.metadata.as_ref()?);
        let kind = if self.is_file() {
            FileKind::File
        } else if self.is_folder() {
            FileKind::Folder
        } else if self.is_link() {
            FileKind::Link
        } else {
            FileKind::Other
        };
        Some(Found { kind, stamp })
    }
}

#[derive(Default)]
struct Entry {
    /// How many paths were touched before it.
    order: usize,
    found: Option<Found>,
    looked_at: bool,
    opened: bool,
    /// It was opened only for writing, so its old content lives on unless it is emptied later.
    keeps_content: bool,
    appended: bool,
    listed: bool,
    changed: bool,
    times_set: bool,
    /// Whatever is there now is the run's own doing.
    is_replaced: bool,
}

pub struct PathTable {
    entries: HashMap<OsString, Entry>,
    paths_max: usize,
    /// Why a path is missing from the table.
    pub gap: Option<TraceGap>,
}

impl PathTable {
    pub fn new(paths_max: usize) -> Self {
        Self {
            entries: HashMap::new(),
            paths_max,
            gap: None,
        }
    }

    /// Notes what is there before a call changes it, in case another thread touches it before we see that call end.
    pub fn note_found(&mut self, resolved: &ResolvedPath) {
        self.update(resolved, |_| {});
    }

    pub fn look_at(&mut self, resolved: &ResolvedPath) {
        self.update(resolved, |entry| entry.looked_at = true);
    }

    pub fn open(&mut self, resolved: &ResolvedPath) {
        self.update(resolved, |entry| entry.opened = true);
    }

    pub fn keep_content(&mut self, resolved: &ResolvedPath) {
        self.update(resolved, |entry| entry.keeps_content = true);
    }

    pub fn append(&mut self, resolved: &ResolvedPath) {
        self.update(resolved, |entry| entry.appended = true);
    }

    pub fn list(&mut self, resolved: &ResolvedPath) {
        self.update(resolved, |entry| entry.listed = true);
    }

    pub fn change(&mut self, resolved: &ResolvedPath) {
        self.update(resolved, |entry| entry.changed = true);
    }

    pub fn set_times(&mut self, resolved: &ResolvedPath) {
        self.update(resolved, |entry| entry.times_set = true);
    }

    pub fn create_to_append(&mut self, resolved: &ResolvedPath) {
        self.update(resolved, |entry| {
            entry.appended = true;
            entry.changed = true;
            entry.is_replaced = true;
        });
    }

    pub fn replace(&mut self, resolved: &ResolvedPath) {
        // What is written anew is no log, even if the run has made it as one.
        if let Some(entry) = self.entries.get_mut(resolved.path.as_os_str()) {
            entry.appended = false;
        }
        self.update(resolved, |entry| {
            entry.changed = true;
            entry.is_replaced = true;
        });
    }

    /// Node's `copyFile` opens its destination without truncation, and then empties it.
    pub fn empty(&mut self, resolved: &ResolvedPath) {
        self.update(resolved, |entry| entry.keeps_content = false);
        self.replace(resolved);
    }

    pub fn is_replaced(&self, resolved: &ResolvedPath) -> bool {
        let entry = self.entries.get(resolved.path.as_os_str());
        entry.is_some_and(|entry| entry.is_replaced)
    }

    /// Nothing that happens to a path after it was replaced counts.
    fn update(&mut self, resolved: &ResolvedPath, update: impl FnOnce(&mut Entry)) {
        let path = resolved.path.as_os_str();
        if !resolved.is_recorded() {
            return;
        }
        if let Some(entry) = self.entries.get_mut(path) {
            if !entry.is_replaced {
                update(entry);
            }
        } else if self.entries.len() >= self.paths_max {
            self.gap.get_or_insert(TraceGap::TooManyPaths);
        } else if path.len() >= PATH_MAX as usize {
            // The run can reach it from a folder on the way, but we cannot.
            let name = "a call on a path of over 4095 bytes".to_owned();
            self.gap.get_or_insert(TraceGap::UnknownCall { name });
        } else {
            let mut entry = Entry {
                order: self.entries.len(),
                found: resolved.found(),
                ..Entry::default()
            };
            update(&mut entry);
            self.entries.insert(path.to_owned(), entry);
        }
    }

    pub fn into_paths(self) -> Vec<TracedPath> {
        let mut entries: Vec<_> = self.entries.into_iter().collect();
        entries.sort_unstable_by_key(|(_, entry)| entry.order);

        let mut paths = Vec::with_capacity(entries.len());
        for (path, entry) in entries {
            let opened = entry.opened || entry.keeps_content;
            let changed = entry.changed || entry.times_set;
            if entry.looked_at || opened || entry.listed || changed {
                paths.push(TracedPath {
                    path: path.into(),
                    found: entry.found,
                    looked_at: entry.looked_at,
                    opened,
                    listed: entry.listed,
                    changed,
                    replaced: entry.is_replaced,
                    only_times_set: entry.times_set && !entry.changed,
                    only_appended: entry.appended && !entry.opened,
                });
            }
        }
        paths
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_table_says_so_and_still_follows_the_paths_that_it_has() {
        let folder = tempfile::tempdir().unwrap();
        let [first, second] = ["first", "second"].map(|name| ResolvedPath::at(folder.path().join(name)));
        let mut table = PathTable::new(1);
        table.look_at(&first);
        assert_eq!(table.gap, None);
        table.look_at(&second);
        table.replace(&first);

        assert_eq!(table.gap, Some(TraceGap::TooManyPaths));
        let paths = table.into_paths();
        assert_eq!(paths.len(), 1);
        assert!(paths[0].looked_at && paths[0].changed);
    }
}
