//! Lists the input files of one operation, with their ids.

use std::borrow::Cow;
use std::cell::{OnceCell, RefCell};
use std::collections::HashMap;
use std::path::Path;
use std::rc::Rc;

use sha1::{Digest as _, Sha1};

use super::declarations::SHRINKWRAP_DEPS;
use crate::base::Digest;
use crate::inputs::git::blob::BlobId;
use crate::inputs::paths::bytes_of;
use crate::workspace::resolve_path;

/// A path and the id of its content.
pub type FileEntry = (Rc<Path>, BlobId);

/// Paths are relative to the git root, and in Rush's order: additional files first, then the project's own.
#[derive(Debug)]
pub struct FileList {
    pub(super) project_folder: Rc<Path>,
    pub(super) entries: Vec<FileEntry>,
    pub(super) additional_count: usize,
    /// The project's files that are ignored by a glob or listed as additional. They are no part of the digest.
    pub(super) excluded: RefCell<Vec<Rc<Path>>>,
    pub(super) digest: OnceCell<Digest>,
}

impl FileList {
    /// `entries` are paths and SHA-1 blob ids.
    #[cfg(test)]
    pub fn for_test(project_folder: &str, entries: &[(&str, &str)]) -> Self {
        Self {
            project_folder: Path::new(project_folder).into(),
            entries: entries
                .iter()
                .map(|(path, id)| (Path::new(path).into(), BlobId::Short(id.parse().unwrap())))
                .collect(),
            additional_count: 0,
            excluded: RefCell::default(),
            digest: OnceCell::new(),
        }
    }

    /// Paths are as Node reads them: bytes that are not UTF-8 have become U+FFFD.
    pub fn entries(&self) -> impl ExactSizeIterator<Item = (Cow<'_, str>, &BlobId)> + Clone {
        self.entries.iter().map(|(path, id)| (path.to_string_lossy(), id))
    }

    /// Paths are as they are on disk.
    pub fn raw_entries(&self) -> &[FileEntry] {
        &self.entries
    }

    /// Whether [`Self::entries`] may give the same for a list with other names.
    pub fn has_ambiguous_names(&self) -> bool {
        self.entries.iter().any(|(path, _)| path.to_str().is_none())
    }

    pub fn additional_files(&self) -> impl Iterator<Item = &Path> {
        self.entries.iter().take(self.additional_count).map(|(path, _)| &**path)
    }

    pub(in crate::inputs) fn is_in_project(&self, path: &Path) -> bool {
        path.starts_with(&self.project_folder)
    }

    /// Whether `path` is one of the files, or a folder above one.
    pub(in crate::inputs) fn has_file_within(&self, path: &Path) -> bool {
        if self.is_in_project(path) || self.project_folder.starts_with(path) {
            self.entries.iter().any(|(file, _)| file.starts_with(path))
        } else {
            self.additional_files().any(|file| file.starts_with(path))
        }
    }

    /// Equal exactly when the paths and ids are. It is worked out once, so comparing lists by it is cheap.
    pub fn digest(&self) -> Digest {
        *self.digest.get_or_init(|| digest_of(&self.entries))
    }

    /// Of the files of `dependsOnAdditionalFiles`.
    pub fn additional_digest(&self) -> Digest {
        digest_of(&self.entries[..self.additional_count])
    }

    /// Of `shrinkwrap-deps.json` or the lockfile, which stands for the installed packages.
    pub fn installed_digest(&self) -> Digest {
        let own_files = self.entries.iter().skip(self.additional_count);
        digest_of(
            own_files
                .filter(|(path, _)| bytes_of(path).ends_with(SHRINKWRAP_DEPS.as_bytes()) || !self.is_in_project(path)),
        )
    }

    pub(super) fn has_same_entries(&self, other: &Self) -> bool {
        self.entries == other.entries
            && self.additional_count == other.additional_count
            && self.project_folder == other.project_folder
    }

    /// A path that only one of the lists has, or that has another id in each.
    pub fn first_difference(&self, other: &Self) -> Option<String> {
        let path = self.first_not_in(other).or_else(|| other.first_not_in(self))?;
        Some(path.to_string_lossy().into_owned())
    }

    fn first_not_in(&self, other: &Self) -> Option<&Path> {
        let other_ids: HashMap<_, _> = other.entries.iter().map(|(path, id)| (path, id)).collect();
        let (path, _) = self
            .entries
            .iter()
            .find(|(path, id)| other_ids.get(path) != Some(&id))?;
        Some(path)
    }

    /// A file of the project in `folder`, which is relative to the project. As in Rush, ignored globs do not hide it.
    pub fn first_under(&self, folder: impl AsRef<Path>) -> Option<String> {
        let included = self.entries.iter().skip(self.additional_count).map(|(path, _)| path);
        self.first_of(included.chain(self.excluded.borrow().iter()), folder.as_ref())
    }

    /// The same among the excluded files alone, which can change while the digest stays the same.
    pub fn first_excluded_under(&self, folder: impl AsRef<Path>) -> Option<String> {
        let excluded = self.excluded.borrow();
        if excluded.is_empty() {
            return None;
        }
        self.first_of(excluded.iter(), folder.as_ref())
    }

    fn first_of<'a>(&self, paths: impl Iterator<Item = &'a Rc<Path>>, folder: &Path) -> Option<String> {
        let folder = resolve_path(&self.project_folder, folder);
        // Comparing the bytes first is only quicker.
        let first = paths
            .filter(|path| bytes_of(path).starts_with(bytes_of(&folder)) && path.starts_with(&folder))
            .min_by_key(|path| bytes_of(path))?;
        Some(first.to_string_lossy().into_owned())
    }
}

fn digest_of<'a>(entries: impl IntoIterator<Item = &'a FileEntry>) -> Digest {
    let mut hasher = Sha1::new();
    for (path, id) in entries {
        hasher.update(bytes_of(path));
        hasher.update([0]);
        id.feed(&mut hasher);
        hasher.update([0]);
    }
    hasher.into()
}
