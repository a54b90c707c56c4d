//! Tells, for any path, what git makes of it.

use std::path::{Path, PathBuf};

use super::snapshot::checkout::Checkout;
use crate::base::Digest;

/// The checkout as of a view's last sync. Paths are relative to its root.
#[derive(Clone, Copy)]
pub struct GitFiles<'a>(pub(super) &'a Checkout);

impl<'a> GitFiles<'a> {
    pub fn root(self) -> &'a Path {
        self.0.root()
    }

    /// Where git keeps its own files. A worktree has two such folders.
    pub fn git_folders(self) -> Vec<PathBuf> {
        let folders = self.0.head_files.iter().filter_map(|file| file.parent());
        folders.map(Path::to_owned).collect()
    }

    /// The one of those that all worktrees share.
    pub fn common_git_folder(self) -> &'a Path {
        &self.0.common_git_folder
    }

    /// Whether git tracks or would add this file, or one in this folder.
    pub fn contains(self, path: &Path) -> bool {
        let table = &self.0.table;
        table.indexed(path).is_some() || table.holds_tracked(path) || table.changed_within(path).next().is_some()
    }

    pub fn id(self, file: &Path) -> Option<Digest> {
        self.0.table.id(file)?.short_digest()
    }
}
