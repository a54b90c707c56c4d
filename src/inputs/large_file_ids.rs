//! Remembers the ids of the files that are too large to be read again at every scan.

use std::path::{Path, PathBuf};
use std::time::SystemTime;

use super::folder_watcher::FileEvent;
use super::git::blob::BlobId;
use super::path_map::PathMap;
use crate::base::{Digest, FileStamp};

/// By absolute path.
#[derive(Default)]
pub struct LargeFileIds(PathMap<(IdSources, BlobId)>);

/// What decides the ids in a whole repository, beside its `.gitattributes` files.
#[derive(Clone, PartialEq)]
pub struct GitSettings {
    /// Of all that `git config` lists.
    pub configuration: Digest,
    pub attribute_files: Vec<PathBuf>,
}

/// All that git makes the id of one file from.
#[derive(PartialEq)]
pub struct IdSources {
    configuration: Digest,
    stamps: Vec<Option<FileStamp>>,
}

impl IdSources {
    /// `None` if one of them is so new that it could change again and keep its stamp.
    pub fn of(file: &Path, root: &Path, settings: &GitSettings) -> Option<Self> {
        let now = SystemTime::now();
        let mut stamps = vec![Some(FileStamp::at(file)?)];
        for path in &settings.attribute_files {
            stamps.push(FileStamp::at(path));
        }
        for folder in file.ancestors().skip(1) {
            if folder.starts_with(root) {
                stamps.push(FileStamp::at(&folder.join(".gitattributes")));
            }
        }

        if !stamps.iter().flatten().all(|stamp| stamp.was_settled(now)) {
            return None;
        }
        Some(Self {
            configuration: settings.configuration,
            stamps,
        })
    }
}

impl LargeFileIds {
    pub fn get(&self, file: &Path, sources: &IdSources) -> Option<&BlobId> {
        let (known_sources, id) = self.0.get(file)?;
        if known_sources == sources { Some(id) } else { None }
    }

    /// `sources` are from before git read the file.
    pub fn insert(&mut self, file: PathBuf, sources: IdSources, id: BlobId) {
        self.0.insert(file, (sources, id));
    }

    /// A write through a memory map can leave the stamp as it is, so an event counts for more.
    pub fn note_event(&mut self, event: &FileEvent) {
        match event {
            FileEvent::Changed { path, change, .. } if change.is_structural() => {
                self.0.remove_within(path);
            }
            FileEvent::Changed { path, .. } => {
                self.0.remove(path);
            }
            FileEvent::FolderTouched(_) => {}
            FileEvent::Lost => self.0 = PathMap::default(),
        }
    }
}
