//! Reading a whole checkout from git, as Rush does, and watching it.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use super::checkout::{Checkout, is_rule_file};
use super::file_table::{EntryKind, IndexEntry};
use super::location::LocationQuery;
use super::walk::WatchWalk;
use crate::base::{Result, bail, error};
use crate::inputs::folder_watcher::enclosing_checkout;
use crate::inputs::git::{GitProcess, NextRecord};
use crate::inputs::hasher::{FileHasher, HashSettings, HashedFile, SyncContext};
use crate::inputs::paths::path_of;
use crate::reactor::ChildInput;

/// Rush's command, but for the last two options. The ignored paths tell the walk where to stop, and the branch
/// header tells a clean checkout from an empty answer.
const STATUS: &str = "status -z -u --no-renames --ignore-submodules --no-ahead-behind --ignored=matching --branch";

/// Scans the outer repository, then one submodule after another.
pub struct Scan {
    unscanned: Vec<PathBuf>,
    stage: Option<ScanStage>,
    outer: Option<Checkout>,
    /// A later scan must take over the watches of the one before, which end with its checkout.
    is_first: bool,
    /// Only the next snapshot needs the watches, so the walk of a first scan may outlast it.
    pub unfinished_walk: Option<WatchWalk>,
    symlinks_are_files: bool,
}

enum ScanStage {
    LocationQuery(PathBuf, LocationQuery),
    RepositoryScan(Box<RepositoryScan>),
}

impl Scan {
    pub fn new(rush_root: &Path, symlinks_are_files: bool) -> Self {
        Self {
            unscanned: vec![rush_root.to_owned()],
            stage: None,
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
        let Some(ScanStage::RepositoryScan(reading)) = &self.stage else {
            return None;
        };
        (self.is_first && self.outer.is_none() && reading.index.is_none()).then_some(&reading.checkout.hash_settings)
    }

    /// Returns the checkout once it is complete. Files that may have changed meanwhile are added to `dirty`.
    pub fn advance(&mut self, dirty: &mut BTreeSet<PathBuf>, context: &mut SyncContext) -> Result<Option<Checkout>> {
        loop {
            self.stage = match &mut self.stage {
                None => {
                    let Some(folder) = self.unscanned.pop() else {
                        return Ok(self.outer.take());
                    };
                    if enclosing_checkout(&folder).is_none() {
                        bail!("{} is not in a git repository", folder.display());
                    }
                    let locating = LocationQuery::start(&folder, context)?;
                    Some(ScanStage::LocationQuery(folder, locating))
                }
                Some(ScanStage::LocationQuery(folder, locating)) => {
                    let Some(mut checkout) = locating.finish(context.git.environment())? else {
                        return Ok(None);
                    };
                    if self.outer.is_some() && checkout.root() != folder {
                        bail!("the submodule {} has a .git that git does not accept", folder.display());
                    }
                    checkout.table.symlinks_are_files = self.symlinks_are_files;
                    Some(ScanStage::RepositoryScan(Box::new(RepositoryScan::start(
                        checkout, context,
                    )?)))
                }
                Some(ScanStage::RepositoryScan(reading)) => {
                    if !reading.advance(self.is_first && self.outer.is_none(), dirty, context)? {
                        return Ok(None);
                    }
                    self.unfinished_walk = reading.walk.take();
                    self.unscanned.append(&mut reading.submodules);
                    let checkout = std::mem::take(&mut reading.checkout);
                    match &mut self.outer {
                        Some(outer) => outer.merge(checkout),
                        None => self.outer = Some(checkout),
                    }
                    None
                }
            };
        }
    }
}

/// One repository. Its index comes first; then its status and the walk run side by side; then files are hashed.
struct RepositoryScan {
    checkout: Checkout,
    index: Option<GitProcess>,
    status: Option<GitProcess>,
    has_status_header: bool,
    /// The paths in the status, and whether each is to be hashed rather than dropped.
    listed: BTreeMap<Rc<Path>, bool>,
    walk: Option<WatchWalk>,
    hasher: FileHasher,
    submodules: Vec<PathBuf>,
}

impl RepositoryScan {
    fn start(checkout: Checkout, context: &mut SyncContext) -> Result<Self> {
        Ok(Self {
            walk: Some(WatchWalk::new(checkout.root().to_owned())),
            status: Some(context.start_git(checkout.root(), STATUS, ChildInput::None)?),
            index: Some(context.start_git(checkout.root(), "ls-files -z --stage -v", ChildInput::None)?),
            checkout,
            has_status_header: false,
            listed: BTreeMap::new(),
            hasher: FileHasher::default(),
            submodules: Vec::new(),
        })
    }

    /// Returns whether the checkout is complete. One with submodules is never left half watched.
    fn advance(
        &mut self,
        may_leave_walk: bool,
        dirty: &mut BTreeSet<PathBuf>,
        context: &mut SyncContext,
    ) -> Result<bool> {
        while let Some(job) = &self.index {
            match if context.budget.is_spent() {
                NextRecord::Waiting
            } else {
                job.next(0)?
            } {
                NextRecord::Record(record) => {
                    self.note_indexed(IndexEntry::parse(&record).ok_or_else(|| job.bad_output())?)
                }
                NextRecord::Waiting => return Ok(false),
                NextRecord::End => {
                    self.index = None;
                    self.checkout.table.index.shrink_to_fit();
                }
            }
        }
        while let Some(job) = self.status.as_ref().filter(|_| !context.budget.is_spent()) {
            match job.next(0)? {
                NextRecord::Record(record) => match record.as_slice() {
                    [b'#', b'#', ..] => self.has_status_header = true,
                    [staged, unstaged, b' ', path @ ..] => self.note_status([*staged, *unstaged], path),
                    _ => return Err(job.bad_output()),
                },
                NextRecord::Waiting => break,
                NextRecord::End if self.has_status_header => self.status = None,
                NextRecord::End => return Err(job.bad_output()),
            }
        }
        let has_status = self.status.is_none();
        if let Some(walk) = &mut self.walk {
            walk.knows_ignored = has_status;
        }
        if !(has_status && may_leave_walk && self.submodules.is_empty()) {
            self.walk
                .take_if(|walk| walk.advance(&mut self.checkout, dirty, context));
            if self.walk.is_some() {
                return Ok(false);
            }
        }
        for (path, exists) in std::mem::take(&mut self.listed) {
            if exists {
                self.hasher.push(path)
            } else {
                self.hasher.done.push(HashedFile::absent(path))
            }
        }
        let is_hashed = self.hasher.advance(&self.checkout.hash_settings, context);
        while let Some(hashed) = self.hasher.done.pop_if(|_| !context.budget.is_spent()) {
            self.checkout.table.record(hashed);
        }
        Ok(is_hashed && self.hasher.done.is_empty())
    }

    fn note_indexed(&mut self, entry: IndexEntry) {
        let checkout = &mut self.checkout;
        // A conflicted path is listed once for each side, and the last one stands.
        checkout
            .table
            .index
            .pop_if(|last| last.path.as_os_str() == entry.path.as_os_str());
        if entry.kind == EntryKind::Submodule {
            let folder = checkout.root().join(&entry.path);
            if folder.join(".git").exists() && checkout.root().join(".gitmodules").exists() {
                self.submodules.push(folder);
            } else {
                checkout.note_git_file(folder.join(".git"));
            }
        } else if entry.path.file_name().is_some_and(is_rule_file) {
            // `git status` falls back on the indexed rules, which the commands of an update do not read.
            let path = checkout.root().join(&entry.path);
            checkout
                .scan_only_folders
                .extend(path.parent().filter(|_| !path.exists()).map(Path::to_owned));
            checkout.note_if_attributes(&entry.path);
        }
        checkout.table.index.push(entry);
    }

    fn note_status(&mut self, state: [u8; 2], name: &[u8]) {
        let checkout = &mut self.checkout;
        let folder = name.strip_suffix(b"/");
        let path = path_of(folder.unwrap_or(name));
        checkout.note_if_attributes(path);
        if state == *b"!!" {
            checkout.ignored.insert(checkout.root().join(path), folder.is_some());
        } else if folder.is_some() {
            let name = path.display();
            checkout.unsupported = Some(error!(
                "{name} is a git repository of its own; ignore it or make it a submodule"
            ));
            // It is kept out of the walk, so its `.git` is looked at here.
            let folder = checkout.root().join(path);
            checkout.may_miss_changes |= checkout.note_git_file(folder.join(".git")).is_none();
            checkout.rule_files.insert(folder.join(".git"), ());
            checkout.ignored.insert(folder, true);
        } else if checkout
            .table
            .indexed(path)
            .is_none_or(|entry| checkout.table.counts(entry))
        {
            self.listed
                .insert(path.into(), !matches!(state, [_, b'D'] | [b'D', b' ']));
        }
    }
}
