//! Reads what is at a path, to tell whether a run has left it or somebody else.

use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use super::entry_file::copy_and_hash;
use crate::base::{FileStamp, regular_file};
use crate::store::PathState;

pub(super) const MODE_BITS: u32 = 0o777;

pub(super) struct DiskState {
    pub state: PathState,
    pub mode: u32,
    /// `None` if it is absent.
    pub stamp: Option<FileStamp>,
}

impl DiskState {
    pub fn read(path: &Path) -> Self {
        let metadata = match path.symlink_metadata() {
            Ok(metadata) => metadata,
            Err(error) => {
                let is_absent = matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory);
                return Self::without_file(if is_absent { PathState::Absent } else { PathState::Other });
            }
        };
        let state = if metadata.is_dir() {
            Ok(PathState::Folder)
        } else if metadata.is_symlink() {
            path.read_link().map(|target| PathState::of_link(&target))
        } else {
            regular_file::open(path)
                .and_then(|file| copy_and_hash(file, metadata.len(), &mut []))
                .map(|content| PathState::of_file(content, metadata.mode()))
        };
        Self {
            state: state.unwrap_or(PathState::Other),
            mode: metadata.mode() & MODE_BITS,
            stamp: Some((&metadata).into()),
        }
    }

    pub fn without_file(state: PathState) -> Self {
        Self {
            state,
            mode: 0,
            stamp: None,
        }
    }
}

pub(super) fn has_content(state: PathState) -> bool {
    matches!(
        state,
        PathState::File(_) | PathState::Executable(_) | PathState::Link(_)
    )
}
