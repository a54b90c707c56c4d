//! Brings a checkout up to date with the paths that events have named, without `git status`.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::fs::{FileType, ReadDir};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use super::checkout::{Checkout, PathKind, is_rule_file};
use super::file_table::EntryKind;
use crate::base::Error;
use crate::inputs::git::blob::BlobId;
use crate::inputs::git::{GitProcess, NextRecord};
use crate::inputs::hasher::{FileHasher, HashedFile, SyncContext};
use crate::inputs::paths::bytes_of;
use crate::reactor::ChildInput;

const CHECK_IGNORE: &str = "check-ignore --stdin -z --verbose --non-matching --no-index";

/// Forgetting an answer costs only a question, and a tool that keeps inventing names must not fill the memory.
const IGNORED_PATHS_MAX: usize = 100_000;

/// Only `git status` can tell what the changes mean.
pub struct NeedsScan;

impl From<Error> for NeedsScan {
    fn from(error: Error) -> Self {
        log::debug!("{error}");
        Self
    }
}

pub struct Update {
    /// Absolute paths. A folder comes before its content, and its visit covers that.
    unvisited: BTreeSet<PathBuf>,
    /// New folders that are not ignored.
    unlisted: Vec<PathBuf>,
    listing: Option<ReadDir>,
    /// New paths that `git check-ignore` has yet to answer for.
    asked: VecDeque<(PathBuf, PathKind)>,
    /// Input for `git check-ignore`.
    unsent: Vec<u8>,
    /// The fields of the answer that is being read.
    answer: Vec<Vec<u8>>,
    hasher: FileHasher,
    /// Every file that was looked for. Those that are not hashed in the end are gone.
    results: BTreeMap<Rc<Path>, Option<HashedFile>>,
}

impl Update {
    pub fn new(dirty: BTreeSet<PathBuf>) -> Self {
        Self {
            unvisited: dirty,
            unlisted: Vec::new(),
            listing: None,
            asked: VecDeque::new(),
            unsent: Vec::new(),
            answer: Vec::new(),
            hasher: FileHasher::default(),
            results: BTreeMap::new(),
        }
    }

    /// Once complete, changes the table in one go and returns the paths that changed in it.
    ///
    /// `ignore_check` is a `git check-ignore` that has read no rules older than the checkout's scan.
    pub fn advance(
        &mut self,
        checkout: &mut Checkout,
        ignore_check: &mut Option<GitProcess>,
        context: &mut SyncContext,
    ) -> Result<Option<Vec<Rc<Path>>>, NeedsScan> {
        let has_found_all = self.find_files(checkout, ignore_check.as_ref(), context)?;
        if !self.unsent.is_empty() {
            let git = match ignore_check {
                Some(git) => git,
                None => ignore_check.insert(context.start_git(checkout.root(), CHECK_IGNORE, ChildInput::Open)?),
            };
            let questions = std::mem::take(&mut self.unsent);
            context.children.write_input(git.child(), questions);
        }

        if !has_found_all || !self.hasher.advance(&checkout.hash_settings, context) {
            return Ok(None);
        }
        self.apply(checkout).map(Some)
    }

    /// Returns the paths that changed in the table.
    fn apply(&mut self, checkout: &mut Checkout) -> Result<Vec<Rc<Path>>, NeedsScan> {
        for hashed in self.hasher.done.drain(..) {
            if is_ambiguous(&hashed, checkout) {
                return Err(NeedsScan);
            }
            self.results.insert(hashed.path.clone(), Some(hashed));
        }

        let mut changed = Vec::new();
        for (path, hashed) in std::mem::take(&mut self.results) {
            let hashed = hashed.unwrap_or_else(|| HashedFile::absent(path.clone()));
            let has_changed = checkout.table.record(hashed);
            if has_changed {
                changed.push(path);
            }
        }
        Ok(changed)
    }

    /// Returns whether every file to hash has been found.
    fn find_files(
        &mut self,
        checkout: &mut Checkout,
        ignore_check: Option<&GitProcess>,
        context: &mut SyncContext,
    ) -> Result<bool, NeedsScan> {
        while !context.budget.is_spent() {
            if let Some(path) = self.unvisited.pop_first() {
                if path.parent().is_some_and(|parent| checkout.folders.contains(parent)) {
                    self.visit(path, checkout)?;
                }
            } else if let Some(entry) = self.listing.as_mut().and_then(Iterator::next) {
                let entry = entry.map_err(|_| NeedsScan)?;
                self.visit(entry.path(), checkout)?;
            } else if let Some(folder) = self.unlisted.pop() {
                checkout.watch(&folder, context.watcher);
                self.listing = folder.read_dir().ok();
                if self.listing.is_none() && folder.is_dir() {
                    return Err(NeedsScan);
                }
            } else if self.asked.is_empty() {
                return Ok(true);
            } else {
                let Some(git) = ignore_check else {
                    break;
                };
                match git.next(0)? {
                    NextRecord::Record(field) => self.note_answer(field, checkout),
                    NextRecord::Waiting => break,
                    NextRecord::End => return Err(NeedsScan),
                }
            }
        }
        Ok(false)
    }

    fn visit(&mut self, path: PathBuf, checkout: &mut Checkout) -> Result<(), NeedsScan> {
        let name = checkout.relative(&path);
        let indexed = checkout.table.indexed(name);
        let file_type = path.symlink_metadata().ok().map(|metadata| metadata.file_type());
        let kind = match file_type {
            Some(file_type) => PathKind::of(file_type),
            None => PathKind::File,
        };

        let affects_rules =
            path.file_name().is_some_and(is_rule_file) || checkout.rule_files.within(&path).next().is_some();
        let is_unusual_entry = indexed.is_some_and(|entry| entry.kind != EntryKind::File || kind == PathKind::Folder);
        if affects_rules || is_unusual_entry || checkout.table.holds_tracked(name) {
            return Err(NeedsScan);
        }

        let first_changed = checkout.table.changed_within(name).next();
        let was_known = indexed.is_some() || first_changed.is_some();
        let was_untracked_file = first_changed.is_some_and(|first| **first == *name);
        let may_be_input = file_type.is_some_and(is_listed_by_git) && checkout.ignored.get(&path) != Some(&kind);
        if (was_known || may_be_input) && checkout.is_scan_only(&path) {
            return Err(NeedsScan);
        }

        // Whatever was there before counts as gone, unless it is found again.
        checkout.folders.remove_within(&path);
        for known in checkout.table.changed_within(name) {
            self.results.insert(known.clone(), None);
        }

        if let Some(entry) = indexed {
            self.hasher.push(entry.path.clone());
        } else if may_be_input && was_untracked_file && kind == PathKind::File {
            self.hasher.push(name.into());
        } else if may_be_input {
            // The prefix keeps a name that starts with a colon from being read as pathspec magic.
            self.unsent.extend([b"./", bytes_of(name), b"\0"].concat());
            self.asked.push_back((path, kind));
        }
        Ok(())
    }

    /// An answer has four fields: the file and line of the last rule that matches, the rule, and the path.
    fn note_answer(&mut self, field: Vec<u8>, checkout: &mut Checkout) {
        self.answer.push(field);
        let [_, _, rule, _] = self.answer.as_slice() else {
            return;
        };
        let is_ignored = !rule.is_empty() && !rule.starts_with(b"!");
        self.answer.clear();
        let Some((path, kind)) = self.asked.pop_front() else {
            return;
        };

        // git looked at the path itself. If it is of another kind by now, an event will bring us back to it.
        let kind_now = path
            .symlink_metadata()
            .map(|metadata| PathKind::of(metadata.file_type()));
        if kind_now.ok() != Some(kind) {
            return;
        }

        if is_ignored {
            if checkout.ignored.len() >= IGNORED_PATHS_MAX {
                checkout.ignored.clear();
            }
            checkout.ignored.insert(path, kind);
        } else if kind == PathKind::Folder {
            self.unlisted.push(path);
        } else {
            self.hasher.push(checkout.relative(&path).into());
        }
    }
}

/// git passes over sockets, pipes and devices.
fn is_listed_by_git(file_type: FileType) -> bool {
    file_type.is_dir() || file_type.is_file() || file_type.is_symlink()
}

/// Whether the id in Rush's snapshot turns on whether `git status` lists the file.
fn is_ambiguous(hashed: &HashedFile, checkout: &Checkout) -> bool {
    let Some(entry) = checkout.table.indexed(&hashed.path) else {
        return false;
    };
    let Ok(Some(id)) = &hashed.id else {
        return false;
    };

    if id.matches_indexed(entry.id) {
        // A SHA-256 id is cut only if the file is not listed.
        return matches!(id, BlobId::Long(_));
    }
    // A file that was committed with CRLF is clean to `git status`, although `hash-object` converts it.
    match &hashed.unconverted {
        Some(unconverted) => unconverted.matches_indexed(entry.id),
        None => true,
    }
}
