//! Holds the files of a checkout and their ids: git's index, overlaid with what differs on disk.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use crate::base::{Digest, Error, FileStamp};
use crate::inputs::git::blob::{BlobId, last_digits};
use crate::inputs::hasher::{HashedFile, Recheck};
use crate::inputs::path_map::PathMap;
use crate::inputs::paths::{bytes_of, path_of};

/// Paths are relative to the git root.
#[derive(Default)]
pub struct FileTable {
    /// In git's order, which is that of the bytes.
    pub index: Vec<IndexEntry>,
    /// `None` for a tracked file that is gone, and for a file that cannot be read.
    changes: PathMap<Option<BlobId>>,
    unreadable: BTreeMap<Rc<Path>, Error>,
    /// Links and unreadable files, whose ids can change without an event.
    rechecks: BTreeMap<Rc<Path>, Recheck>,
    /// Whether tracked links are among the files.
    pub symlinks_are_files: bool,
}

pub struct IndexEntry {
    pub path: Rc<Path>,
    pub id: Digest,
    pub kind: EntryKind,
}

#[derive(Clone, Copy, PartialEq)]
pub enum EntryKind {
    File,
    /// Conflicted, `assume-unchanged` or `skip-worktree`: what is on disk does not decide its id.
    Flagged,
    Symlink,
    Submodule,
}

impl IndexEntry {
    /// Reads a record of `git ls-files --stage -v`: `<tag> <mode> <id> <stage>\t<path>`.
    pub fn parse(record: &[u8]) -> Option<Self> {
        let mut halves = record.splitn(2, |byte| *byte == b'\t');
        let mut fields = halves.next()?.split(|byte| *byte == b' ');
        let tag = fields.next()?;
        let mode = fields.next()?;
        let kind = match (tag, mode) {
            (_, b"120000") => EntryKind::Symlink,
            (_, b"160000") => EntryKind::Submodule,
            (b"H", _) => EntryKind::File,
            _ => EntryKind::Flagged,
        };
        Some(Self {
            id: last_digits(fields.next()?)?,
            path: path_of(halves.next()?).into(),
            kind,
        })
    }
}

impl FileTable {
    pub fn indexed(&self, path: &Path) -> Option<&IndexEntry> {
        let position = self
            .index
            .binary_search_by(|entry| bytes_of(&entry.path).cmp(bytes_of(path)))
            .ok()?;
        self.index.get(position)
    }

    /// Where the entries that start with `prefix` begin, or would.
    fn position_of(&self, prefix: &Path) -> usize {
        self.index
            .partition_point(|entry| bytes_of(&entry.path) < bytes_of(prefix))
    }

    fn indexed_beneath(&self, folder: &Path) -> impl Iterator<Item = &IndexEntry> {
        let prefix = folder.join("");
        let start = self.position_of(&prefix);
        self.index[start..]
            .iter()
            .take_while(move |entry| bytes_of(&entry.path).starts_with(bytes_of(&prefix)))
    }

    /// The entry for `path` itself, and those beneath it.
    pub fn indexed_within(&self, path: &Path) -> impl Iterator<Item = &IndexEntry> {
        self.indexed(path).into_iter().chain(self.indexed_beneath(path))
    }

    pub fn holds_tracked(&self, folder: &Path) -> bool {
        self.indexed_beneath(folder).next().is_some()
    }

    /// Whether Rush takes the entry for a file.
    pub fn counts_as_file(&self, entry: &IndexEntry) -> bool {
        match entry.kind {
            EntryKind::File | EntryKind::Flagged => true,
            EntryKind::Symlink => self.symlinks_are_files,
            EntryKind::Submodule => false,
        }
    }

    pub fn id(&self, path: &Path) -> Option<BlobId> {
        match self.changes.get(path) {
            Some(id) => id.clone(),
            None => self
                .indexed(path)
                .filter(|entry| self.counts_as_file(entry))
                .map(|entry| BlobId::Short(entry.id)),
        }
    }

    /// In no particular order.
    pub fn files_beneath(&self, folder: &Path) -> Vec<(Rc<Path>, BlobId)> {
        let mut files = Vec::new();
        for entry in self.indexed_beneath(folder) {
            if self.counts_as_file(entry) && !self.changes.contains(&entry.path) {
                files.push((entry.path.clone(), BlobId::Short(entry.id)));
            }
        }
        for (path, id) in self.changes.within(folder) {
            if let Some(id) = id {
                files.push((path.clone(), id.clone()));
            }
        }
        files
    }

    /// The paths that are untracked or differ from the index.
    pub fn changed_within(&self, path: &Path) -> impl Iterator<Item = &Rc<Path>> {
        self.changes.within(path).map(|(path, _)| path)
    }

    pub fn unreadable(&self) -> &BTreeMap<Rc<Path>, Error> {
        &self.unreadable
    }

    pub fn has_tracked_symlinks(&self) -> bool {
        self.index.iter().any(|entry| entry.kind == EntryKind::Symlink)
    }

    pub fn is_flagged(&self, path: &Path) -> bool {
        self.indexed(path).is_some_and(|entry| entry.kind == EntryKind::Flagged)
    }

    pub fn is_tracked_symlink(&self, path: &Path) -> bool {
        self.indexed(path).is_some_and(|entry| entry.kind == EntryKind::Symlink)
    }

    /// The absolute paths of the files that must be hashed again although no event names them.
    pub fn due_rechecks(&self, root: &Path) -> Vec<PathBuf> {
        let mut due = Vec::new();
        for (path, recheck) in &self.rechecks {
            let location = root.join(path);
            let is_due = match *recheck {
                Recheck::Never => false,
                Recheck::Unless(stamp) => FileStamp::at(&location) != Some(stamp),
                Recheck::Always => true,
            };
            if is_due {
                due.push(location);
            }
        }
        due
    }

    /// Returns whether that changed anything.
    pub fn record(&mut self, hashed: HashedFile) -> bool {
        let HashedFile { path, id, recheck, .. } = hashed;
        let old_id = self.id(&path);
        let old_error = self.unreadable.remove(&path);
        self.changes.remove(&path);
        self.rechecks.remove(&path);

        match id {
            Ok(id) => {
                let has_changed = id != old_id || old_error.is_some();
                let id_in_index = self.id(&path);
                if id != id_in_index {
                    self.changes.insert(path.clone(), id);
                }
                if recheck != Recheck::Never {
                    self.rechecks.insert(path, recheck);
                }
                has_changed
            }
            Err(error) => {
                let has_changed = old_error.as_ref() != Some(&error);
                self.changes.insert(path.clone(), None);
                self.unreadable.insert(path.clone(), error);
                self.rechecks.insert(path, Recheck::Always);
                has_changed
            }
        }
    }

    /// Takes in the files of the submodule at `folder`.
    pub fn merge(&mut self, folder: &Path, submodule: Self) {
        let in_folder = |path: Rc<Path>| Rc::from(folder.join(path));
        let position = self.position_of(&folder.join(""));
        let entries = submodule.index.into_iter().map(|entry| IndexEntry {
            path: in_folder(entry.path),
            ..entry
        });
        self.index.splice(position..position, entries);

        self.changes.merge(submodule.changes, in_folder);
        for (path, error) in submodule.unreadable {
            self.unreadable.insert(in_folder(path), error);
        }
        for (path, recheck) in submodule.rechecks {
            self.rechecks.insert(in_folder(path), recheck);
        }
    }
}
