//! Measures the local caches, and removes the entries that were used least recently. This blocks, so a helper runs it.
//!
//! An entry is one file, so any moment is a safe one to remove it: a restore that has opened it reads on.

use std::collections::HashMap;
use std::fs::{self, Metadata};
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use nix::sys::statvfs::statvfs;
use serde::{Deserialize, Serialize};

use super::pending_entry::{UNFINISHED_FOLDER, remove_abandoned};
use super::shared::{ARCHIVES, LEARNED, LISTS, SharedCache};
use crate::base::{Result, regular_file};
use crate::store::files;

pub const MEGABYTE: u64 = 1_000_000;
const DEFAULT_BYTES_MAX: u64 = 10_000 * MEGABYTE;
const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];
const HASH_DIGIT_COUNT: usize = 40;

/// All the local entries of a repository.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LocalCaches {
    pub shared: SharedCache,
    /// This checkout's folder for Rush's entries, whether or not the build cache is on.
    pub build_cache: PathBuf,
    /// `cacheMegabytesMax`
    pub megabytes_max: Option<u64>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Extent {
    /// The shared cache, which is rushd's own.
    Shared,
    /// That, and the build cache of every worktree.
    All,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Size {
    pub entries: u64,
    pub bytes: u64,
}

pub struct Sizes {
    /// With the path lists, which do not count as entries.
    pub learned_outputs: Size,
    pub build_cache: Size,
    /// What counts against the limit.
    pub limited_bytes: u64,
}

/// One file, with all its names.
struct StoredFile {
    kind: FileKind,
    paths: Vec<PathBuf>,
    bytes: u64,
    used_ns: i128,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum FileKind {
    Learned,
    SharedArchive,
    /// It is in no other place than build caches.
    Archive,
    List,
}

impl LocalCaches {
    pub fn limited_extent(&self) -> Extent {
        if self.megabytes_max.is_some() {
            Extent::All
        } else {
            Extent::Shared
        }
    }

    pub fn bytes_max(&self) -> u64 {
        if let Some(megabytes) = self.megabytes_max {
            return megabytes.saturating_mul(MEGABYTE);
        }
        match statvfs(files::base_of(&self.shared.folder())) {
            Ok(disk) => DEFAULT_BYTES_MAX.min(disk.blocks().saturating_mul(disk.fragment_size()) / 10),
            Err(_) => DEFAULT_BYTES_MAX,
        }
    }

    pub fn sizes(&self) -> Sizes {
        let mut sizes = Sizes {
            learned_outputs: Size::default(),
            build_cache: Size::default(),
            limited_bytes: 0,
        };
        for file in self.stored_files(Extent::All) {
            match file.kind {
                FileKind::Learned | FileKind::List => sizes.learned_outputs.add(&file),
                FileKind::SharedArchive | FileKind::Archive => sizes.build_cache.add(&file),
            }
            if file.kind != FileKind::Archive || self.limited_extent() == Extent::All {
                sizes.limited_bytes += file.bytes;
            }
        }
        sizes
    }

    /// Returns what it has removed.
    pub fn evict(&self) -> Result<Size> {
        self.trim(self.limited_extent(), self.bytes_max())
    }

    pub fn trim(&self, extent: Extent, bytes_max: u64) -> Result<Size> {
        for folder in [&self.shared.folder(), &self.build_cache] {
            if let Ok(opened) = regular_file::open_folder(folder) {
                remove_abandoned(folder, &opened);
            }
        }

        let mut stored = self.stored_files(extent);
        // A list goes after the entries that it leads to.
        stored.sort_unstable_by_key(|file| (file.used_ns, file.kind));
        let mut bytes: u64 = stored.iter().map(|file| file.bytes).sum();
        let mut removed = Size::default();
        let mut result = Ok(());
        for file in stored {
            if bytes <= bytes_max && bytes_max > 0 {
                break;
            }
            bytes -= file.bytes;
            match file.remove() {
                Ok(true) => removed.add(&file),
                Ok(false) => {}
                // Another user's worktree must not keep the rest from going.
                Err(error) => result = Err(error),
            }
        }
        result.map(|()| removed)
    }

    fn stored_files(&self, extent: Extent) -> Vec<StoredFile> {
        let shared = self.shared.folder();
        let mut folders = vec![
            (shared.join(LEARNED), FileKind::Learned),
            (shared.join(ARCHIVES), FileKind::SharedArchive),
            (shared.join(LISTS), FileKind::List),
        ];
        if extent == Extent::All {
            let build_caches = self.shared.build_caches(&self.build_cache);
            folders.extend(build_caches.into_iter().map(|folder| (folder, FileKind::Archive)));
        }

        let mut by_inode = HashMap::new();
        for (folder, kind) in folders {
            for (path, metadata) in files_below(&folder) {
                // Only Rush's folders may hold files of other kinds.
                if kind == FileKind::Archive && !is_id(path.strip_prefix(&folder).unwrap_or(&path)) {
                    continue;
                }
                let file = by_inode
                    .entry((metadata.dev(), metadata.ino()))
                    .or_insert_with(|| StoredFile::new(kind, &metadata));
                file.paths.push(path);
            }
        }
        by_inode.into_values().collect()
    }
}

impl Size {
    fn add(&mut self, file: &StoredFile) {
        self.bytes += file.bytes;
        if file.kind != FileKind::List {
            self.entries += 1;
        }
    }
}

impl StoredFile {
    fn new(kind: FileKind, metadata: &Metadata) -> Self {
        Self {
            kind,
            paths: Vec::new(),
            bytes: metadata.len().max(metadata.blocks().saturating_mul(512)),
            used_ns: i128::from(metadata.mtime()) * 1_000_000_000 + i128::from(metadata.mtime_nsec()),
        }
    }

    /// Returns whether it was an entry. People choose `buildCacheFolder`, and may keep other files there.
    fn remove(&self) -> Result<bool> {
        if self.kind == FileKind::Archive && !self.paths.iter().any(|path| is_gzip(path)) {
            return Ok(false);
        }
        for path in &self.paths {
            files::remove_file(path)?;
        }
        Ok(true)
    }
}

fn is_gzip(path: &Path) -> bool {
    let mut start = [0; 2];
    let read = regular_file::open(path).and_then(|mut file| file.read_exact(&mut start));
    read.is_ok() && start == GZIP_MAGIC
}

/// Links are not followed.
fn files_below(cache_folder: &Path) -> Vec<(PathBuf, Metadata)> {
    let mut found = Vec::new();
    let mut folders = vec![cache_folder.to_owned()];
    while let Some(folder) = folders.pop() {
        for child in fs::read_dir(folder).into_iter().flatten().flatten() {
            let path = child.path();
            match child.metadata() {
                Ok(metadata) if metadata.is_dir() && child.file_name() != UNFINISHED_FOLDER => folders.push(path),
                Ok(metadata) if metadata.is_file() => found.push((path, metadata)),
                _ => {}
            }
        }
    }
    found
}

/// An id has a hash in it and no extension, unlike `release-<commit>.tgz` or the `.temp` file that native Rush writes first.
fn is_id(name: &Path) -> bool {
    let bytes = name.as_os_str().as_encoded_bytes();
    let after_last_dot = bytes.rsplit(|&byte| byte == b'.').next().unwrap_or_default();
    let mut runs_of_digits = after_last_dot.split(|byte| !byte.is_ascii_hexdigit());
    runs_of_digits.any(|digits| digits.len() >= HASH_DIGIT_COUNT)
}
