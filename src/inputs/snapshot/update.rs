//! Bringing a checkout up to date with the paths that events have named, without `git status`.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::fs::ReadDir;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use super::checkout::{Checkout, is_rule_file};
use super::file_table::EntryKind;
use crate::base::Error;
use crate::inputs::git::blob::BlobId;
use crate::inputs::git::{GitProcess, NextRecord};
use crate::inputs::hasher::{FileHasher, HashedFile, SyncContext};
use crate::inputs::paths::bytes_of;
use crate::reactor::ChildInput;

/// Forgetting a verdict costs only a question, and a tool that keeps inventing names must not fill the memory.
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
    unlisted: Vec<PathBuf>,
    listing: Option<ReadDir>,
    /// New paths that `git check-ignore` has been asked about, and whether each is a folder.
    asked: VecDeque<(PathBuf, bool)>,
    unsent: Vec<u8>,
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
        let is_explored = self.explore(checkout, ignore_check.as_ref(), context)?;
        if !self.unsent.is_empty() {
            let arguments = "check-ignore --stdin -z --verbose --non-matching --no-index";
            let job = match ignore_check {
                Some(job) => job,
                None => ignore_check.insert(context.start_git(checkout.root(), arguments, ChildInput::Open)?),
            };
            context
                .children
                .write_input(job.child(), std::mem::take(&mut self.unsent));
        }
        if !is_explored || !self.hasher.advance(&checkout.hash_settings, context) {
            return Ok(None);
        }
        for hashed in self.hasher.done.drain(..) {
            if is_ambiguous(&hashed, checkout) {
                return Err(NeedsScan);
            }
            self.results.insert(hashed.path.clone(), Some(hashed));
        }
        let changed = std::mem::take(&mut self.results)
            .into_iter()
            .filter_map(|(path, hashed)| {
                checkout
                    .table
                    .record(hashed.unwrap_or_else(|| HashedFile::absent(path.clone())))
                    .then_some(path)
            });
        Ok(Some(changed.collect()))
    }

    /// Returns whether every file to hash has been found.
    fn explore(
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
                self.visit(entry.map_err(|_| NeedsScan)?.path(), checkout)?;
            } else if let Some(folder) = self.unlisted.pop() {
                checkout.watch(&folder, context.watcher);
                self.listing = folder.read_dir().ok();
                if self.listing.is_none() && folder.is_dir() {
                    return Err(NeedsScan);
                }
            } else if self.asked.is_empty() {
                return Ok(true);
            } else {
                match ignore_check.map_or(Ok(NextRecord::Waiting), |job| job.next(0))? {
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
        let kind = path.symlink_metadata().ok().map(|metadata| metadata.file_type());
        let is_folder = kind.is_some_and(|kind| kind.is_dir());
        if path.file_name().is_some_and(is_rule_file)
            || checkout.rule_files.within(&path).next().is_some()
            || checkout.table.holds_tracked(name)
            || indexed.is_some_and(|entry| entry.kind != EntryKind::File || is_folder)
        {
            return Err(NeedsScan);
        }
        let was_untracked = checkout
            .table
            .changed_within(name)
            .next()
            .is_some_and(|first| **first == *name);
        let was_known = indexed.is_some() || checkout.table.changed_within(name).next().is_some();
        // git passes over sockets, pipes and devices.
        let is_candidate = kind.is_some_and(|kind| kind.is_dir() || kind.is_file() || kind.is_symlink())
            && checkout.ignored.get(&path) != Some(&is_folder);
        if (was_known || is_candidate)
            && path
                .ancestors()
                .any(|folder| checkout.scan_only_folders.contains(folder))
        {
            return Err(NeedsScan);
        }

        checkout.folders.remove_within(&path);
        self.results
            .extend(checkout.table.changed_within(name).map(|known| (known.clone(), None)));
        if let Some(entry) = indexed {
            self.hasher.push(entry.path.clone());
        } else if is_candidate && was_untracked && !is_folder {
            self.hasher.push(name.into());
        } else if is_candidate {
            // The prefix keeps a name that starts with a colon from being read as pathspec magic.
            self.unsent.extend([b"./", bytes_of(name), b"\0"].concat());
            self.asked.push_back((path, is_folder));
        }
        Ok(())
    }

    /// An answer has four fields: the file and line of the last rule that matches, the rule, and the path.
    fn note_answer(&mut self, field: Vec<u8>, checkout: &mut Checkout) {
        self.answer.push(field);
        let [_, _, rule, _] = self.answer.as_slice() else {
            return;
        };
        let is_ignored = rule.first().is_some_and(|first| *first != b'!');
        self.answer.clear();
        let Some((path, is_folder)) = self.asked.pop_front() else {
            return;
        };
        // git looked at the path itself. If it is of another kind by now, an event will bring us back to it.
        if !path
            .symlink_metadata()
            .is_ok_and(|metadata| metadata.is_dir() == is_folder)
        {
            return;
        }
        if is_ignored {
            if checkout.ignored.len() >= IGNORED_PATHS_MAX {
                checkout.ignored.clear();
            }
            checkout.ignored.insert(path, is_folder);
        } else if is_folder {
            self.unlisted.push(path);
        } else {
            self.hasher.push(checkout.relative(&path).into());
        }
    }
}

/// Whether the id in Rush's snapshot turns on whether `git status` lists the file.
fn is_ambiguous(hashed: &HashedFile, checkout: &Checkout) -> bool {
    let (Some(entry), Ok(Some(id))) = (checkout.table.indexed(&hashed.path), &hashed.id) else {
        return false;
    };
    if id.is(entry.id) {
        // A SHA-256 id is cut only if the file is not listed.
        matches!(id, BlobId::Long(_))
    } else {
        // A file that was committed with CRLF is clean to `git status`, although `hash-object` converts it.
        hashed
            .unconverted
            .as_ref()
            .is_none_or(|unconverted| unconverted.is(entry.id))
    }
}
