//! The files of a checkout and their ids: git's index, overlaid with what differs on disk.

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
        let kind = match (fields.next()?, fields.next()?) {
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
        self.index.get(
            self.index
                .binary_search_by(|entry| bytes_of(&entry.path).cmp(bytes_of(path)))
                .ok()?,
        )
    }

    fn indexed_beneath(&self, folder: &Path) -> impl Iterator<Item = &IndexEntry> {
        let prefix = folder.join("");
        let start = self
            .index
            .partition_point(|entry| bytes_of(&entry.path) < bytes_of(&prefix));
        self.index[start..]
            .iter()
            .take_while(move |entry| bytes_of(&entry.path).starts_with(bytes_of(&prefix)))
    }

    pub fn holds_tracked(&self, folder: &Path) -> bool {
        self.indexed_beneath(folder).next().is_some()
    }

    /// Whether Rush takes the entry for a file.
    pub fn counts(&self, entry: &IndexEntry) -> bool {
        entry.kind != EntryKind::Submodule && (entry.kind != EntryKind::Symlink || self.symlinks_are_files)
    }

    pub fn id(&self, path: &Path) -> Option<BlobId> {
        match self.changes.get(path) {
            Some(id) => id.clone(),
            None => self
                .indexed(path)
                .filter(|entry| self.counts(entry))
                .map(|entry| BlobId::Short(entry.id)),
        }
    }

    /// In no particular order.
    pub fn files_beneath(&self, folder: &Path) -> Vec<(Rc<Path>, BlobId)> {
        let is_unchanged = |entry: &&IndexEntry| !self.changes.contains(&entry.path);
        let unchanged = self
            .indexed_beneath(folder)
            .filter(|entry| self.counts(entry))
            .filter(is_unchanged);
        let changed = self
            .changes
            .within(folder)
            .filter_map(|(path, id)| Some((path.clone(), id.clone()?)));
        unchanged
            .map(|entry| (entry.path.clone(), BlobId::Short(entry.id)))
            .chain(changed)
            .collect()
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

    pub fn is_tracked_symlink(&self, path: &Path) -> bool {
        self.indexed(path).is_some_and(|entry| entry.kind == EntryKind::Symlink)
    }

    /// The absolute paths of the files that must be hashed again although no event names them.
    pub fn due_rechecks<'a>(&'a self, root: &'a Path) -> impl Iterator<Item = PathBuf> {
        self.rechecks.iter().filter_map(|(path, recheck)| {
            let location = root.join(path);
            (FileStamp::at(&location).map(Recheck::Unless) != Some(*recheck)).then_some(location)
        })
    }

    /// Returns whether that changed anything.
    pub fn record(&mut self, hashed: HashedFile) -> bool {
        let HashedFile { path, id, recheck, .. } = hashed;
        let before = (self.id(&path), self.unreadable.remove(&path));
        let after = (id.clone().unwrap_or_default(), id.err());
        self.changes.remove(&path);
        self.rechecks.remove(&path);
        if after.1.is_some() || after.0 != self.id(&path) {
            self.changes.insert(path.clone(), after.0.clone());
        }
        if let Some(error) = &after.1 {
            self.unreadable.insert(path.clone(), error.clone());
            self.rechecks.insert(path, Recheck::Always);
        } else if recheck != Recheck::Never {
            self.rechecks.insert(path, recheck);
        }
        before != after
    }

    /// Takes in the files of the submodule at `folder`.
    pub fn merge(&mut self, folder: &Path, submodule: Self) {
        let moved = |path: Rc<Path>| Rc::from(folder.join(path));
        let prefix = folder.join("");
        let position = self
            .index
            .partition_point(|entry| bytes_of(&entry.path) < bytes_of(&prefix));
        let entries = submodule.index.into_iter().map(|entry| IndexEntry {
            path: moved(entry.path),
            ..entry
        });
        self.index.splice(position..position, entries);
        self.changes.merge(submodule.changes, moved);
        self.unreadable.extend(
            submodule
                .unreadable
                .into_iter()
                .map(|(path, error)| (moved(path), error)),
        );
        self.rechecks.extend(
            submodule
                .rechecks
                .into_iter()
                .map(|(path, recheck)| (moved(path), recheck)),
        );
    }
}
