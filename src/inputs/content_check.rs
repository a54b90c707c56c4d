//! Compares the files of a list with the disk, whatever events have said. A write through a memory map makes none.

use std::path::{Path, PathBuf};
use std::rc::Rc;

use super::git::blob::BlobId;
use super::hasher::read_small;
use super::input_sets::file_list::FileList;
use super::large_file_ids::LargeFileIds;
use super::snapshot::checkout::Checkout;
use crate::base::FileStamp;
use crate::reactor::TimeBudget;

pub struct ContentCheck {
    files: Rc<FileList>,
    checked_count: usize,
    /// The absolute paths of the files that may differ from their ids.
    pub(super) doubtful: Vec<PathBuf>,
}

impl ContentCheck {
    pub fn new(files: Rc<FileList>) -> Self {
        Self {
            files,
            checked_count: 0,
            doubtful: Vec::new(),
        }
    }

    /// Returns whether all files have been looked at.
    pub(super) fn advance(&mut self, checkout: &Checkout, large_files: &LargeFileIds, budget: TimeBudget) -> bool {
        while let Some((path, id)) = self.files.raw_entries().get(self.checked_count) {
            if budget.is_spent() {
                return false;
            }
            if may_differ(path, id, checkout, large_files) {
                self.doubtful.push(checkout.root().join(path));
            }
            self.checked_count += 1;
        }
        true
    }
}

fn may_differ(path: &Path, id: &BlobId, checkout: &Checkout, large_files: &LargeFileIds) -> bool {
    let location = checkout.root().join(path);
    // Every sync compares the stamps of links and of files outside the checkout.
    if path.starts_with("..") || location.is_symlink() || checkout.table.is_flagged(path) {
        return false;
    }

    let settings = &checkout.hash_settings;
    match read_small(&location) {
        Ok(Some(content)) => {
            if BlobId::of(&content, settings.format).short_digest() == id.short_digest() {
                return false;
            }
            if !settings.may_convert(&content) {
                return true;
            }
        }
        Ok(None) => {
            let sources = settings.id_sources(&location);
            let known = sources.and_then(|sources| large_files.get(&location, &sources));
            if let Some(known) = known {
                return known.short_digest() != id.short_digest();
            }
        }
        Err(_) => return true,
    }

    // Only git can tell its id, and git has seen whatever is older than the scan.
    match (FileStamp::at(&location), checkout.scanned_at) {
        (Some(stamp), Some(scanned_at)) => !stamp.was_settled(scanned_at),
        _ => true,
    }
}
