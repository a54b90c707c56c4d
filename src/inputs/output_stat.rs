//! Summarizes output folders from `stat` alone, to tell whether they are still as a build left them.

use std::fs::{Metadata, ReadDir};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::paths::bytes_of;
use crate::base::{Digest, FileStamp};
use crate::workspace::resolve_path;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct OutputStat {
    /// Covers names, kinds and modes, and the sizes, inodes and times of all but folders.
    pub digest: Digest,
    /// Whether each of the folders exists.
    pub present: Vec<bool>,
    /// Relative to the project. Rush caches no output that holds a link.
    pub first_symlink: Option<PathBuf>,
}

/// Walks `folders`, which are relative to the project, in one go.
pub fn stat_outputs(project_folder: &Path, folders: &[String]) -> OutputStat {
    let mut walk = OutputWalk::new(project_folder, folders);
    while walk.step(|_| {}) {}
    walk.stat
}

pub struct OutputWalk {
    pub stat: OutputStat,
    project_folder: PathBuf,
    unlisted: Vec<PathBuf>,
    listing: Option<ReadDir>,
}

impl OutputWalk {
    pub fn new(project_folder: &Path, folders: &[String]) -> Self {
        let project_folder = resolve_path(project_folder, "");
        let mut walk = Self {
            stat: OutputStat::default(),
            project_folder,
            unlisted: Vec::new(),
            listing: None,
        };
        for folder in folders {
            // An output folder may itself be a link to a folder.
            let path = resolve_path(&walk.project_folder, folder);
            let metadata = path.metadata();
            walk.stat.present.push(metadata.is_ok());
            if let Ok(metadata) = metadata {
                walk.add(path, &metadata);
            }
        }
        walk
    }

    /// Visits one entry, and returns false once there is none left.
    pub fn step(&mut self, before_listing: impl FnOnce(&Path)) -> bool {
        if let Some(Ok(entry)) = self.listing.as_mut().and_then(Iterator::next) {
            if let Ok(metadata) = entry.metadata() {
                self.add(entry.path(), &metadata);
            }
            return true;
        }
        let Some(folder) = self.unlisted.pop() else {
            return false;
        };
        before_listing(&folder);
        self.listing = folder.read_dir().ok();
        true
    }

    fn add(&mut self, path: PathBuf, metadata: &Metadata) {
        let name = path.strip_prefix(&self.project_folder).unwrap_or(&path);
        let entry_digest = Digest::of_parts([bytes_of(name), &stat_bytes(metadata)]);
        add_to_sum(&mut self.stat.digest, entry_digest);

        if metadata.is_symlink() && self.stat.first_symlink.as_deref().is_none_or(|first| name < first) {
            self.stat.first_symlink = Some(name.to_owned());
        }
        if metadata.is_dir() {
            self.unlisted.push(path);
        }
    }
}

/// What the digest covers of one entry, besides its name.
fn stat_bytes(metadata: &Metadata) -> Vec<u8> {
    let mut bytes = metadata.mode().to_le_bytes().to_vec();
    if !metadata.is_dir() {
        let stamp = FileStamp::from(metadata);
        bytes.extend(stamp.inode.to_le_bytes());
        bytes.extend(stamp.size.to_le_bytes());
        bytes.extend(stamp.modified_ns.to_le_bytes());
        bytes.extend(stamp.changed_ns.to_le_bytes());
    }
    bytes
}

/// Adds digests as little-endian numbers. A sum does not depend on the order in which a folder lists its entries.
fn add_to_sum(sum: &mut Digest, digest: Digest) {
    let mut carry = false;
    for (sum_byte, byte) in sum.0.iter_mut().zip(digest.0) {
        (*sum_byte, carry) = sum_byte.carrying_add(byte, carry);
    }
}
