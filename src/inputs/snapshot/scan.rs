//! Reading a whole checkout from git, as Rush does, and watching it.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::SystemTime;

use super::checkout::{Checkout, is_rule_file};
use super::file_table::{Indexed, Kind};
use super::location::Locating;
use super::walk::Walk;
use crate::base::{Result, bail, error};
use crate::inputs::folder_watcher::enclosing_checkout;
use crate::inputs::git::{Job, Next};
use crate::inputs::hasher::{Hashed, Hasher, Hashing, Tools};
use crate::inputs::paths::path_of;
use crate::reactor::Input;

/// Rush's command, but for the last two options. The ignored paths tell the walk where to stop, and the branch
/// header tells a clean checkout from an empty answer.
const STATUS: &str = "status -z -u --no-renames --ignore-submodules --no-ahead-behind --ignored=matching --branch";

/// Scans the outer repository, then one submodule after another.
pub struct Scan {
    unscanned: Vec<PathBuf>,
    stage: Option<Stage>,
    outer: Option<Checkout>,
    /// A later scan must take over the watches of the one before, which end with its checkout.
    is_first: bool,
    /// Only the next snapshot needs the watches, so the walk of a first scan may outlast it.
    pub unfinished_walk: Option<Walk>,
    symlinks_are_files: bool,
}

enum Stage {
    Locating(PathBuf, Locating),
    Reading(Box<Reading>),
}

impl Scan {
    pub fn new(rush_root: &Path, symlinks_are_files: bool, is_first: bool) -> Self {
        Self {
            unscanned: vec![rush_root.to_owned()],
            stage: None,
            outer: None,
            is_first,
            unfinished_walk: None,
            symlinks_are_files,
        }
    }

    /// How ids will most likely be made, while a first scan waits for `git status`.
    pub fn likely_hashing(&self) -> Option<&Hashing> {
        let Some(Stage::Reading(reading)) = &self.stage else {
            return None;
        };
        (self.is_first && self.outer.is_none() && reading.index.is_none()).then_some(&reading.checkout.hashing)
    }

    /// Returns the checkout once it is complete. Files that may have changed meanwhile are added to `dirty`.
    pub fn advance(&mut self, dirty: &mut BTreeSet<PathBuf>, tools: &mut Tools) -> Result<Option<Checkout>> {
        loop {
            self.stage = match &mut self.stage {
                None => {
                    let Some(folder) = self.unscanned.pop() else {
                        return Ok(self.outer.take());
                    };
                    if enclosing_checkout(&folder).is_none() {
                        bail!("{} is not in a git repository", folder.display());
                    }
                    let locating = Locating::start(&folder, tools)?;
                    Some(Stage::Locating(folder, locating))
                }
                Some(Stage::Locating(folder, locating)) => {
                    let Some(mut checkout) = locating.finish(tools.git.environment())? else {
                        return Ok(None);
                    };
                    if self.outer.is_some() && checkout.root() != folder {
                        bail!("the submodule {} has a .git that git does not accept", folder.display());
                    }
                    checkout.table.symlinks_are_files = self.symlinks_are_files;
                    Some(Stage::Reading(Box::new(Reading::start(checkout, tools)?)))
                }
                Some(Stage::Reading(reading)) => {
                    if !reading.advance(self.is_first && self.outer.is_none(), dirty, tools)? {
                        return Ok(None);
                    }
                    self.unfinished_walk = reading.walk.take();
                    self.unscanned.append(&mut reading.submodules);
                    let checkout = std::mem::take(&mut reading.checkout);
                    match &mut self.outer {
                        Some(outer) => outer.absorb(checkout),
                        None => self.outer = Some(checkout),
                    }
                    None
                }
            };
        }
    }
}

/// One repository. Its index comes first; then its status and the walk run side by side; then files are hashed.
struct Reading {
    checkout: Checkout,
    index: Option<Job>,
    status: Option<Job>,
    has_status_header: bool,
    /// The paths in the status, and whether each is to be hashed rather than dropped.
    listed: BTreeMap<Rc<Path>, bool>,
    walk: Option<Walk>,
    hasher: Hasher,
    submodules: Vec<PathBuf>,
}

impl Reading {
    fn start(checkout: Checkout, tools: &mut Tools) -> Result<Self> {
        Ok(Self {
            walk: Some(Walk::new(checkout.root().to_owned(), SystemTime::now())),
            status: Some(tools.start_git(checkout.root(), STATUS, Input::None)?),
            index: Some(tools.start_git(checkout.root(), "ls-files -z --stage -v", Input::None)?),
            checkout,
            has_status_header: false,
            listed: BTreeMap::new(),
            hasher: Hasher::default(),
            submodules: Vec::new(),
        })
    }

    /// Returns whether the checkout is complete. One with submodules is never left half watched.
    fn advance(&mut self, may_leave_walk: bool, dirty: &mut BTreeSet<PathBuf>, tools: &mut Tools) -> Result<bool> {
        while let Some(job) = &self.index {
            match if tools.budget.is_spent() {
                Next::Waiting
            } else {
                job.next(0)?
            } {
                Next::Record(record) => self.note_indexed(Indexed::parse(&record).ok_or_else(|| job.garbled())?),
                Next::Waiting => return Ok(false),
                Next::End => {
                    self.index = None;
                    self.checkout.table.index.shrink_to_fit();
                }
            }
        }
        while let Some(job) = self.status.as_ref().filter(|_| !tools.budget.is_spent()) {
            match job.next(0)? {
                Next::Record(record) => match record.as_slice() {
                    [b'#', b'#', ..] => self.has_status_header = true,
                    [staged, unstaged, b' ', path @ ..] => self.note_status([*staged, *unstaged], path),
                    _ => return Err(job.garbled()),
                },
                Next::Waiting => break,
                Next::End if self.has_status_header => self.status = None,
                Next::End => return Err(job.garbled()),
            }
        }
        let has_status = self.status.is_none();
        if !(has_status && may_leave_walk && self.submodules.is_empty()) {
            self.walk
                .take_if(|walk| walk.advance(&mut self.checkout, has_status, dirty, tools));
            if self.walk.is_some() {
                return Ok(false);
            }
        }
        for (path, exists) in std::mem::take(&mut self.listed) {
            if exists {
                self.hasher.push(path)
            } else {
                self.hasher.done.push(Hashed::absent(path))
            }
        }
        let is_hashed = self.hasher.advance(&self.checkout.hashing, tools);
        while let Some(hashed) = self.hasher.done.pop_if(|_| !tools.budget.is_spent()) {
            self.checkout.table.record(hashed);
        }
        Ok(is_hashed && self.hasher.done.is_empty())
    }

    fn note_indexed(&mut self, entry: Indexed) {
        let checkout = &mut self.checkout;
        // A conflicted path is listed once for each side, and the last one stands.
        checkout
            .table
            .index
            .pop_if(|last| last.path.as_os_str() == entry.path.as_os_str());
        if entry.kind == Kind::Submodule {
            let folder = checkout.root().join(&entry.path);
            if folder.join(".git").exists() && checkout.root().join(".gitmodules").exists() {
                self.submodules.push(folder);
            } else {
                checkout.depend_on(folder.join(".git"));
            }
        } else if entry.path.file_name().is_some_and(is_rule_file) {
            // `git status` falls back on the indexed rules, which the commands of an update do not read.
            let path = checkout.root().join(&entry.path);
            checkout
                .opaque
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
            checkout.obstacle = Some(error!(
                "{name} is a git repository of its own; ignore it or make it a submodule"
            ));
            // It is kept out of the walk, so its `.git` is looked at here.
            let folder = checkout.root().join(path);
            checkout.is_doubtful |= checkout.depend_on(folder.join(".git")).is_none();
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
