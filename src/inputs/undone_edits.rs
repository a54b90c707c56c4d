//! Finds the inputs that had another content for a while during a run, although they end as they began.

use std::path::PathBuf;

use super::input_sets::file_list::FileList;
use super::snapshot::checkout::Checkout;
use super::write_log::{WriteLog, WriteNumber};
use crate::base::FileStamp;

/// The moment at which a script was started.
pub struct RunStart {
    first_write: WriteNumber,
    head_stamps: Vec<Option<FileStamp>>,
}

/// What may have been changed and changed back. Paths are relative to the git root.
pub struct UndoneEdits {
    /// Files and folders that are there now.
    restored: Vec<PathBuf>,
    /// What git may have added and removed again.
    gone: Vec<PathBuf>,
}

impl RunStart {
    pub(super) fn now(log: &WriteLog, checkout: &Checkout) -> Self {
        Self {
            first_write: log.next_number(),
            head_stamps: head_stamps(checkout),
        }
    }
}

fn head_stamps(checkout: &Checkout) -> Vec<Option<FileStamp>> {
    checkout.head_files.iter().map(|path| FileStamp::at(path)).collect()
}

impl UndoneEdits {
    /// `None` if that cannot be told any more.
    pub(super) fn since(start: &RunStart, log: &WriteLog, checkout: &Checkout) -> Option<Self> {
        // A generator removes files and makes them again, too. But git never writes a file without a reason.
        let has_git_changed_files = head_stamps(checkout) != start.head_stamps;

        let mut edits = Self {
            restored: Vec::new(),
            gone: Vec::new(),
        };
        for (path, had_two_contents) in log.paths_since(start.first_write)? {
            if !had_two_contents && !has_git_changed_files {
                continue;
            }
            let relative = checkout.relative(path).to_owned();
            if path.symlink_metadata().is_ok() {
                edits.restored.push(relative);
            } else if has_git_changed_files {
                edits.gone.push(relative);
            }
        }
        Some(edits)
    }

    pub fn is_empty(&self) -> bool {
        self.restored.is_empty() && self.gone.is_empty()
    }

    /// One that is, or may have been, among `files`.
    pub fn first_among(&self, files: &FileList) -> Option<String> {
        let restored = self.restored.iter().find(|path| files.has_file_within(path));
        let path = restored.or_else(|| self.gone.iter().find(|path| files.is_in_project(path)))?;
        Some(path.to_string_lossy().into_owned())
    }
}
