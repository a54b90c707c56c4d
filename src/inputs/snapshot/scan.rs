//! Reads a whole checkout from git, as Rush does, and watches it.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use super::checkout::{Checkout, PathKind, is_rule_file};
use super::file_table::{EntryKind, IndexEntry};
use super::location::LocationQuery;
use super::walk::WatchWalk;
use crate::base::{Result, bail, error};
use crate::inputs::folder_watcher::enclosing_checkout;
use crate::inputs::git::{GitProcess, NextRecord};
use crate::inputs::hasher::{FileHasher, HashSettings, HashedFile, SyncContext};
use crate::inputs::paths::path_of;
use crate::reactor::{ChildInput, TimeBudget};

/// Rush's command, but for the last two options. The ignored paths tell the walk where to stop, and the branch
/// header tells a clean checkout from an empty answer.
const STATUS: &str = "status -z -u --no-renames --ignore-submodules --no-ahead-behind --ignored=matching --branch";

const LIST_INDEX: &str = "ls-files -z --stage -v";

/// Scans the outer repository, then one submodule after another.
pub struct Scan {
    unscanned: Vec<PathBuf>,
    step: ScanStep,
    outer: Option<Checkout>,
    /// A later scan must take over the watches of the one before, which end with its checkout.
    is_first: bool,
    /// Only the next snapshot needs the watches, so the walk of a first scan may outlast it.
    pub unfinished_walk: Option<WatchWalk>,
    symlinks_are_files: bool,
}

enum ScanStep {
    NextRepository,
    Locating(PathBuf, LocationQuery),
    Reading(Box<RepositoryScan>),
}

impl Scan {
    pub fn new(rush_root: &Path, symlinks_are_files: bool) -> Self {
        Self {
            unscanned: vec![rush_root.to_owned()],
            step: ScanStep::NextRepository,
            outer: None,
            is_first: false,
            unfinished_walk: None,
            symlinks_are_files,
        }
    }

    /// Says that there is no earlier checkout.
    pub fn mark_as_first(&mut self) {
        self.is_first = true;
    }

    /// How ids will most likely be made, while a first scan waits for `git status`.
    pub fn likely_hash_settings(&self) -> Option<&HashSettings> {
        match &self.step {
            ScanStep::Reading(repository) if self.is_first && self.outer.is_none() && repository.index.is_none() => {
                Some(&repository.checkout.hash_settings)
            }
            _ => None,
        }
    }

    /// Returns the checkout once it is complete. Files that may have changed meanwhile are added to `dirty`.
    pub fn advance(&mut self, dirty: &mut BTreeSet<PathBuf>, context: &mut SyncContext) -> Result<Option<Checkout>> {
        loop {
            match &mut self.step {
                ScanStep::NextRepository => {
                    let Some(folder) = self.unscanned.pop() else {
                        return Ok(self.outer.take());
                    };
                    if enclosing_checkout(&folder).is_none() {
                        bail!("{} is not in a git repository", folder.display());
                    }
                    let query = LocationQuery::start(&folder, context)?;
                    self.step = ScanStep::Locating(folder, query);
                }
                ScanStep::Locating(folder, query) => {
                    let Some(mut checkout) = query.finish(context.git.environment())? else {
                        return Ok(None);
                    };
                    let is_submodule = self.outer.is_some();
                    if is_submodule && checkout.root() != folder {
                        bail!("the submodule {} has a .git that git does not accept", folder.display());
                    }
                    checkout.table.symlinks_are_files = self.symlinks_are_files;
                    let mut repository = RepositoryScan::start(checkout, context)?;
                    repository.may_leave_walk = self.is_first && !is_submodule;
                    self.step = ScanStep::Reading(Box::new(repository));
                }
                ScanStep::Reading(repository) => {
                    if !repository.advance(dirty, context)? {
                        return Ok(None);
                    }
                    self.unfinished_walk = repository.walk.take();
                    self.unscanned.append(&mut repository.submodules);
                    let checkout = std::mem::take(&mut repository.checkout);
                    match &mut self.outer {
                        Some(outer) => outer.merge(checkout),
                        None => self.outer = Some(checkout),
                    }
                    self.step = ScanStep::NextRepository;
                }
            }
        }
    }
}

/// One repository. Its index comes first; then its status and the walk run side by side; then files are hashed.
struct RepositoryScan {
    checkout: Checkout,
    /// `None` once it has been read to the end, as is `status`.
    index: Option<GitProcess>,
    status: Option<GitProcess>,
    has_status_header: bool,
    listed: BTreeMap<Rc<Path>, ListedFile>,
    walk: Option<WatchWalk>,
    /// Whether the scan may be complete before the walk is.
    may_leave_walk: bool,
    hasher: FileHasher,
    submodules: Vec<PathBuf>,
}

/// What the status says of a file.
enum ListedFile {
    Changed,
    Deleted,
}

impl RepositoryScan {
    fn start(checkout: Checkout, context: &mut SyncContext) -> Result<Self> {
        let walk = WatchWalk::new(checkout.root().to_owned());
        let status = context.start_git(checkout.root(), STATUS, ChildInput::None)?;
        let index = context.start_git(checkout.root(), LIST_INDEX, ChildInput::None)?;
        Ok(Self {
            checkout,
            index: Some(index),
            status: Some(status),
            has_status_header: false,
            listed: BTreeMap::new(),
            walk: Some(walk),
            may_leave_walk: false,
            hasher: FileHasher::default(),
            submodules: Vec::new(),
        })
    }

    /// Returns whether the checkout is complete.
    fn advance(&mut self, dirty: &mut BTreeSet<PathBuf>, context: &mut SyncContext) -> Result<bool> {
        self.read_index(context.budget)?;
        if self.index.is_some() {
            return Ok(false);
        }
        self.read_status(context.budget)?;

        if let Some(walk) = &mut self.walk {
            walk.knows_ignored = self.status.is_none();
            // A checkout with submodules is never left half watched.
            let may_leave_walk = self.may_leave_walk && self.submodules.is_empty();
            if may_leave_walk && !walk.knows_ignored && context.watcher.is_for_one_build {
                return Ok(false);
            }
            if !may_leave_walk || !walk.knows_ignored {
                if !walk.advance(&mut self.checkout, dirty, context) {
                    return Ok(false);
                }
                self.walk = None;
            }
        }
        Ok(self.hash_listed_files(context))
    }

    fn read_index(&mut self, budget: TimeBudget) -> Result<()> {
        while let Some(git) = &self.index
            && !budget.is_spent()
        {
            match git.next(0)? {
                NextRecord::Record(record) => {
                    let entry = IndexEntry::parse(&record).ok_or_else(|| git.bad_output())?;
                    self.note_indexed(entry);
                }
                NextRecord::Waiting => break,
                NextRecord::End => {
                    self.index = None;
                    self.checkout.table.index.shrink_to_fit();
                }
            }
        }
        Ok(())
    }

    fn read_status(&mut self, budget: TimeBudget) -> Result<()> {
        while let Some(git) = &self.status
            && !budget.is_spent()
        {
            match git.next(0)? {
                NextRecord::Record(record) => match record.as_slice() {
                    [b'#', b'#', ..] => self.has_status_header = true,
                    [staged, unstaged, b' ', path @ ..] => self.note_status([*staged, *unstaged], path),
                    _ => return Err(git.bad_output()),
                },
                NextRecord::Waiting => break,
                NextRecord::End if self.has_status_header => self.status = None,
                NextRecord::End => return Err(git.bad_output()),
            }
        }
        Ok(())
    }

    /// Returns whether all of them are in the table.
    fn hash_listed_files(&mut self, context: &mut SyncContext) -> bool {
        for (path, file) in std::mem::take(&mut self.listed) {
            match file {
                ListedFile::Changed => self.hasher.push(path),
                ListedFile::Deleted => self.hasher.done.push(HashedFile::absent(path)),
            }
        }

        let is_hashed = self.hasher.advance(&self.checkout.hash_settings, context);
        while !context.budget.is_spent()
            && let Some(hashed) = self.hasher.done.pop()
        {
            self.checkout.table.record(hashed);
        }
        is_hashed && self.hasher.done.is_empty()
    }

    fn note_indexed(&mut self, entry: IndexEntry) {
        let checkout = &mut self.checkout;
        // A conflicted path is listed once for each side, and the last one stands.
        let index = &mut checkout.table.index;
        if index
            .last()
            .is_some_and(|last| last.path.as_os_str() == entry.path.as_os_str())
        {
            index.pop();
        }

        if entry.kind == EntryKind::Submodule {
            let folder = checkout.root().join(&entry.path);
            if folder.join(".git").exists() && checkout.root().join(".gitmodules").exists() {
                self.submodules.push(folder);
            } else {
                checkout.note_git_state_file(folder.join(".git"));
            }
        } else if entry.path.file_name().is_some_and(is_rule_file) {
            // For a missing file, `git status` falls back on the indexed rules, which an update's commands do not read.
            let path = checkout.root().join(&entry.path);
            if !path.exists()
                && let Some(folder) = path.parent()
            {
                checkout.scan_only_folders.insert(folder.to_owned());
            }
            checkout.note_if_attributes(&entry.path);
        }
        checkout.table.index.push(entry);
    }

    /// `state` is the two letters for the index and the work tree. A folder's `name` ends in a slash.
    fn note_status(&mut self, state: [u8; 2], name: &[u8]) {
        let (path, kind) = match name.strip_suffix(b"/") {
            Some(folder) => (path_of(folder), PathKind::Folder),
            None => (path_of(name), PathKind::File),
        };
        let checkout = &mut self.checkout;
        checkout.note_if_attributes(path);

        if state == *b"!!" {
            checkout.ignored.insert(checkout.root().join(path), kind);
            return;
        }
        if kind == PathKind::Folder {
            self.note_nested_repository(path);
            return;
        }
        if let Some(entry) = checkout.table.indexed(path)
            && !checkout.table.counts_as_file(entry)
        {
            return;
        }
        let file = match state {
            [_, b'D'] | [b'D', b' '] => ListedFile::Deleted,
            _ => ListedFile::Changed,
        };
        self.listed.insert(path.into(), file);
    }

    /// git lists an untracked folder as a whole only when it is a repository, which Rush cannot hash.
    fn note_nested_repository(&mut self, path: &Path) {
        let checkout = &mut self.checkout;
        checkout.unsupported = Some(error!(
            "{} is a git repository of its own; ignore it or make it a submodule",
            path.display()
        ));

        // It is kept out of the walk, so its `.git` is looked at here.
        let folder = checkout.root().join(path);
        let stamp = checkout.note_git_state_file(folder.join(".git"));
        if stamp.is_none() {
            checkout.may_miss_changes = true;
        }
        checkout.rule_files.insert(folder.join(".git"), ());
        checkout.ignored.insert(folder, PathKind::Folder);
    }
}
