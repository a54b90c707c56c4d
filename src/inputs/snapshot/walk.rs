//! Watches the folders of a checkout while `git status` reads them, and afterwards.
//!
//! git may have passed a folder before its watch is in place. File times tell whether anything changed in between.

use std::collections::{BTreeSet, VecDeque};
use std::fs::{DirEntry, Metadata, ReadDir};
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Instant, SystemTime};

use super::checkout::{Checkout, PathKind, is_rule_file};
use super::file_table::EntryKind;
use crate::base::FileStamp;
use crate::inputs::hasher::SyncContext;

pub struct WatchWalk {
    /// A time before git began to look.
    since: SystemTime,
    /// The same moment, on the clock of the folder watches.
    started_at: Instant,
    /// Whether git has said which folders are ignored.
    pub knows_ignored: bool,
    /// Shallow ones first, because a project's own folder is where a build that starts meanwhile writes.
    tracked: VecDeque<PathBuf>,
    /// Folders with no tracked file. They wait until git has said which are ignored.
    untracked: Vec<PathBuf>,
    listing: Option<ReadDir>,
    /// Whether the folder of `listing` got its watch only after git began to look.
    is_newly_watched: bool,
}

impl WatchWalk {
    /// Must be called before git starts.
    pub fn new(root: PathBuf) -> Self {
        Self {
            since: SystemTime::now(),
            started_at: Instant::now(),
            knows_ignored: false,
            tracked: [root].into(),
            untracked: Vec::new(),
            listing: None,
            is_newly_watched: false,
        }
    }

    /// Returns whether the walk is complete. Files that may have changed unreported are added to `dirty`.
    pub fn advance(
        &mut self,
        checkout: &mut Checkout,
        dirty: &mut BTreeSet<PathBuf>,
        context: &mut SyncContext,
    ) -> bool {
        while !context.budget.is_spent() {
            if let Some(entry) = self.listing.as_mut().and_then(Iterator::next) {
                match entry {
                    Ok(entry) => self.visit(&entry, checkout, dirty),
                    Err(_) => {
                        self.listing = None;
                        checkout.may_miss_changes = true;
                    }
                }
            } else if let Some(folder) = self.tracked.pop_front() {
                self.enter(&folder, checkout, context);
            } else if !self.knows_ignored {
                return false;
            } else if let Some(folder) = self.untracked.pop() {
                if can_hold_inputs(&folder, checkout) {
                    self.enter(&folder, checkout, context);
                }
            } else {
                return true;
            }
        }
        false
    }

    fn enter(&mut self, folder: &Path, checkout: &mut Checkout, context: &mut SyncContext) {
        let watched_since = checkout.watch(folder, context.watcher);
        self.is_newly_watched = watched_since.is_some_and(|since| since >= self.started_at);
        if self.is_newly_watched && self.may_have_changed(folder.metadata()) {
            checkout.may_miss_changes = true;
        }

        self.listing = folder.read_dir().ok();
        // Running out of descriptors, unlike a folder that is gone or closed, will not be followed by an event.
        if self.listing.is_none() && checkout.folders.contains(folder) {
            checkout.may_miss_changes = true;
        }
    }

    fn visit(&mut self, entry: &DirEntry, checkout: &mut Checkout, dirty: &mut BTreeSet<PathBuf>) {
        let name = entry.file_name();
        let path = entry.path();
        if is_rule_file(&name) {
            checkout.rule_files.insert(path.clone(), ());
        }

        if name == ".git" {
            if path.parent() != Some(checkout.root()) {
                // Whether this makes its folder a repository depends on what is inside.
                checkout.note_git_state_file_read_since(path.join("HEAD"), self.since);
                checkout.note_git_state_file_read_since(path, self.since);
            }
        } else if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
            if checkout.table.holds_tracked(checkout.relative(&path)) {
                self.tracked.push_back(path);
            } else {
                self.untracked.push(path);
            }
        } else if self.is_newly_watched && self.may_have_changed(entry.metadata()) {
            dirty.insert(path);
        }
    }

    fn may_have_changed(&self, metadata: io::Result<Metadata>) -> bool {
        match metadata {
            Ok(metadata) => !FileStamp::from(&metadata).was_settled(self.since),
            Err(_) => true,
        }
    }
}

/// For a folder with no tracked file. A submodule has a walk of its own.
fn can_hold_inputs(folder: &Path, checkout: &Checkout) -> bool {
    let entry = checkout.table.indexed(checkout.relative(folder));
    let is_submodule = entry.is_some_and(|entry| entry.kind == EntryKind::Submodule);
    !is_submodule && checkout.ignored.get(folder) != Some(&PathKind::Folder)
}
