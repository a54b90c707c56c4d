//! Finds the present state of a path. A large file is hashed a little at a time.

use std::collections::HashMap;
use std::fs::{self, File, Metadata};
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::task::Poll;
use std::time::SystemTime;

use sha1::{Digest as _, Sha1};

use super::place::is_injected;
use super::scope::Scope;
use crate::base::{Digest, FileStamp, regular_file};
use crate::history::{History, ObservationIndex};
use crate::inputs::Tracker;
use crate::platform::FileEvents;
use crate::reactor::TimeBudget;
use crate::store::{FileVersion, ObservedPath, PathHash, PathState};

const CHUNK_BYTES: u64 = 256 << 10;

/// An install or a first run makes these, and no script gives another result for it.
pub(super) const TOOL_FOLDERS: [&str; 4] = [".git", ".rush", "node_modules", "rush-logs"];

/// All that one slice of reading needs.
pub struct Disk<'a> {
    pub tracker: &'a mut Tracker,
    pub(super) index: &'a ObservationIndex,
    contents: &'a mut ContentCache,
    pub budget: TimeBudget,
}

impl<'a> Disk<'a> {
    pub fn new(
        history: &'a History,
        tracker: &'a mut Tracker,
        contents: &'a mut ContentCache,
        budget: TimeBudget,
    ) -> Self {
        Self {
            tracker,
            index: &history.build_log.observations,
            contents,
            budget,
        }
    }
}

/// Spares the many consumers of one file from each hashing it. It holds only settled versions.
#[derive(Default)]
pub struct ContentCache(HashMap<FileVersion, Digest>);

#[derive(Clone, Copy)]
pub(super) struct Reading {
    pub state: PathState,
    /// `None` if it is absent, and for a listing.
    pub stamp: Option<FileStamp>,
    /// Only for a file or a listing.
    pub version: Option<FileVersion>,
}

#[derive(Default)]
pub(super) struct PathReader {
    unfinished: Option<Box<Hashing>>,
}

enum Started {
    Read(Reading),
    Hashing(Box<Hashing>),
}

struct Hashing {
    metadata: Metadata,
    version: FileVersion,
    file: io::Take<File>,
    hasher: Sha1,
}

impl PathReader {
    /// After `Pending`, call it again with the same path. `known` may spare it the reading.
    pub fn poll(&mut self, path: &Path, known: Option<&ObservedPath>, scope: &Scope, disk: &mut Disk) -> Poll<Reading> {
        let mut hashing = match self.unfinished.take() {
            Some(hashing) => hashing,
            None => match Self::start(path, known, scope, disk) {
                Started::Read(reading) => return Poll::Ready(reading),
                Started::Hashing(hashing) => hashing,
            },
        };
        let Poll::Ready(hashed) = hashing.poll(disk.budget) else {
            self.unfinished = Some(hashing);
            return Poll::Pending;
        };
        let Ok(content) = hashed else {
            return Poll::Ready(Reading::of_other(PathState::Other, &hashing.metadata));
        };
        if hashing.version.is_settled {
            disk.contents.0.insert(hashing.version, content);
        }
        Poll::Ready(Reading::of_file(content, &hashing.metadata, hashing.version))
    }

    fn start(path: &Path, known: Option<&ObservedPath>, scope: &Scope, disk: &Disk) -> Started {
        let now = SystemTime::now();
        let metadata = match path.symlink_metadata() {
            Ok(metadata) => metadata,
            Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
                return Started::Read(Reading::without_stamp(PathState::Absent));
            }
            Err(_) => return Started::Read(Reading::without_stamp(PathState::Other)),
        };
        if !metadata.is_file() {
            return Started::Read(Reading::of_other(state_of_other(path, &metadata), &metadata));
        }

        let stamp = FileStamp::from(&metadata);
        let git_files = disk.tracker.git_files(&scope.context.git_view);
        let version = FileVersion {
            stamp,
            git_id: git_files.and_then(|files| files.id(scope.name_of(path))),
            is_settled: stamp.was_settled(now),
        };
        let known_content = known.and_then(|known| content_if_same(known, version));
        if let Some(content) = known_content.or_else(|| disk.contents.0.get(&version).copied()) {
            return Started::Read(Reading::of_file(content, &metadata, version));
        }

        let Ok(file) = regular_file::open(path) else {
            return Started::Read(Reading::of_other(PathState::Other, &metadata));
        };
        Started::Hashing(Box::new(Hashing {
            // Somebody may be appending to it faster than we read.
            file: file.take(stamp.size),
            metadata,
            version,
            hasher: Sha1::new(),
        }))
    }
}

impl Hashing {
    fn poll(&mut self, budget: TimeBudget) -> Poll<io::Result<Digest>> {
        let mut chunk = Vec::with_capacity(self.file.limit().min(CHUNK_BYTES) as usize);
        loop {
            chunk.clear();
            let length = self.file.by_ref().take(CHUNK_BYTES).read_to_end(&mut chunk)?;
            self.hasher.update(&chunk);
            if (length as u64) < CHUNK_BYTES {
                return Poll::Ready(Ok(self.hasher.clone().into()));
            }
            if budget.is_spent() {
                return Poll::Pending;
            }
        }
    }
}

impl Reading {
    pub fn without_stamp(state: PathState) -> Self {
        Self {
            state,
            stamp: None,
            version: None,
        }
    }

    fn of_other(state: PathState, metadata: &Metadata) -> Self {
        Self {
            state,
            stamp: Some(metadata.into()),
            version: None,
        }
    }

    fn of_file(content: Digest, metadata: &Metadata, version: FileVersion) -> Self {
        Self {
            state: PathState::of_file(content, metadata.mode()),
            stamp: Some(version.stamp),
            version: Some(version),
        }
    }
}

fn content_if_same(known: &ObservedPath, version: FileVersion) -> Option<Digest> {
    match known.state {
        PathState::File(content) | PathState::Executable(content)
            if version.is_settled && known.version == Some(version) =>
        {
            Some(content)
        }
        _ => None,
    }
}

fn state_of_other(path: &Path, metadata: &Metadata) -> PathState {
    if metadata.is_dir() {
        return PathState::Folder;
    }
    match fs::read_link(path) {
        Ok(target) => PathState::of_link(&target),
        Err(_) => PathState::Other,
    }
}

pub(super) struct Listing {
    /// Of the names that count for the operation.
    pub state: PathState,
    pub left_out: Vec<PathHash>,
    /// Only if every name counts. One that is left out can come to count while the folder stays as it is.
    version: Option<FileVersion>,
}

impl Listing {
    pub fn reading(&self) -> Reading {
        Reading {
            version: self.version,
            ..Reading::without_stamp(self.state)
        }
    }
}

/// `known` may spare it the reading.
pub(super) fn read_listing(folder: &Path, known: Option<&ObservedPath>, scope: &Scope, disk: &Disk) -> Listing {
    let mut version = settled_version_of_folder(folder);
    if let Some(known) = known
        && version.is_some()
        && known.version == version
    {
        return Listing {
            state: known.state,
            left_out: Vec::new(),
            version,
        };
    }

    let mut names = Vec::new();
    let mut undeclared_outputs = Vec::new();
    let mut left_out = Vec::new();
    // git ignores all of it, and no script is seen to write it.
    let is_injected_copy = is_injected(scope.name_of(folder));
    let entries = fs::read_dir(folder).and_then(Iterator::collect::<io::Result<Vec<_>>>);
    // On a network or FUSE file system, a folder may get a name and keep its stamp.
    if entries.is_err() || !FileEvents::are_reliable_in(folder).unwrap_or(false) {
        version = None;
    }
    for entry in entries.unwrap_or_default() {
        let path = entry.path();
        let is_source = scope.is_in_git(&path, disk.tracker) && !scope.is_ignored_by_glob(&path, disk.tracker);
        if !is_source && TOOL_FOLDERS.iter().any(|name| path.ends_with(name)) {
            version = None;
            continue;
        }

        // A listing gives the kind of each entry too.
        let mut name = entry.file_name().into_encoded_bytes();
        match entry.file_type() {
            Ok(kind) if kind.is_dir() => name.extend(b"/folder"),
            Ok(kind) if kind.is_symlink() => name.extend(b"/link"),
            _ => {}
        }
        if is_source || is_injected_copy || scope.is_declared_by_dependency(&path) {
            names.push(name);
        } else if scope.is_dependency_output(&path, disk.index) {
            undeclared_outputs.push(name);
        } else {
            version = None;
            left_out.push(PathHash::of(scope.name_of(&path)));
        }
    }

    names.sort_unstable();
    undeclared_outputs.sort_unstable();
    let state = PathState::Listing {
        names: Digest::of_parts(names),
        undeclared_outputs: Digest::of_parts(undeclared_outputs),
    };
    Listing {
        state,
        left_out,
        version,
    }
}

fn settled_version_of_folder(folder: &Path) -> Option<FileVersion> {
    let now = SystemTime::now();
    let stamp = FileStamp::at(folder)?;
    stamp.was_settled(now).then_some(FileVersion {
        stamp,
        git_id: None,
        is_settled: true,
    })
}

/// Has the tracker report any change to the path from now on. Call it before the path is read.
pub(super) fn watch_parent(path: &Path, scope: &Scope, disk: &mut Disk) {
    let folder = match path.parent() {
        Some(parent) if path != scope.root => parent,
        _ => path,
    };
    disk.tracker.watch_observed_folder(scope.key(), folder);
}
