//! Keeps the snapshot of the checkout current, by an update where that is enough and by a scan where it is not.

pub mod checkout;
mod file_table;
mod location;
mod scan;
mod update;
mod walk;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use self::checkout::Checkout;
use self::scan::Scan;
use self::update::{NeedsScan, Update};
use self::walk::WatchWalk;
use crate::base::{Result, error};
use crate::inputs::folder_watcher::FileEvent;
use crate::inputs::git::GitProcess;
use crate::inputs::hasher::{HashSettings, SyncContext};

/// Past this, a scan is quicker than visiting each.
const DIRTY_PATHS_MAX: usize = 10_000;

pub struct Snapshot {
    rush_root: PathBuf,
    /// The result of the last task. It stays whole, and keeps its watches, while the next is under way.
    checkout: Result<Checkout>,
    /// Whether the next scan is to include tracked links.
    symlinks_are_files: bool,
    /// What events have named since the last task began.
    dirty: BTreeSet<PathBuf>,
    needs_scan: bool,
    task: Option<SnapshotTask>,
    /// What the last scan left to be watched. Until that is done, events tell only part of what has changed.
    walk: Option<WatchWalk>,
    /// Kept from one update to the next, because every operation of a build creates new paths.
    ignore_check: Option<GitProcess>,
}

enum SnapshotTask {
    /// Only after the walk is it known whether a scan or an update is needed.
    FinishWalk,
    Scan(Box<Scan>),
    Update(Box<Update>),
}

pub enum SnapshotChange {
    Anything,
    /// Relative to the git root.
    Paths(Vec<Rc<Path>>),
}

impl Snapshot {
    pub fn new(rush_root: PathBuf) -> Self {
        Self {
            rush_root,
            checkout: Err(error!("the repository has not been read yet")),
            symlinks_are_files: false,
            dirty: BTreeSet::new(),
            needs_scan: true,
            task: None,
            walk: None,
            ignore_check: None,
        }
    }

    pub fn checkout(&self) -> Result<&Checkout> {
        self.checkout.as_ref().map_err(Clone::clone)
    }

    /// Whether a file can change with no event.
    pub fn may_miss_changes(&self) -> bool {
        match &self.checkout {
            Ok(checkout) => checkout.may_miss_changes || self.has_unfinished_walk(),
            Err(_) => true,
        }
    }

    pub fn symlinks_are_files(&self) -> bool {
        self.symlinks_are_files
    }

    pub fn set_symlinks_are_files(&mut self, symlinks_are_files: bool) {
        self.symlinks_are_files = symlinks_are_files;
        self.adopt_symlink_rule();
    }

    /// The first scan starts before the configuration is known. Without tracked links, the rule makes no difference.
    fn adopt_symlink_rule(&mut self) {
        if let Ok(Checkout { table, .. }) = &mut self.checkout
            && table.symlinks_are_files != self.symlinks_are_files
            && !table.has_tracked_symlinks()
        {
            table.symlinks_are_files = self.symlinks_are_files;
        }
    }

    pub fn note_event(&mut self, event: &FileEvent) {
        match event {
            FileEvent::Changed {
                is_among_sources: false,
                ..
            }
            | FileEvent::FolderTouched(_) => {}
            FileEvent::Changed { path, .. } if self.dirty.len() < DIRTY_PATHS_MAX => {
                self.dirty.insert(path.clone());
            }
            FileEvent::Changed { .. } | FileEvent::Lost => {
                self.needs_scan = true;
                self.dirty.clear();
            }
        }
    }

    /// Sets out to catch up with all that has happened so far, and returns whether there is anything to do.
    pub fn begin(&mut self) -> bool {
        match &self.checkout {
            Ok(checkout) if !self.needs_scan => {
                if self.has_unfinished_walk() {
                    self.task = Some(SnapshotTask::FinishWalk);
                } else if checkout.needs_scan() || checkout.table.symlinks_are_files != self.symlinks_are_files {
                    self.begin_scan();
                } else {
                    self.dirty.extend(checkout.table.due_rechecks(checkout.root()));
                    self.begin_update();
                }
            }
            _ => self.begin_scan(),
        }
        self.task.is_some()
    }

    fn begin_scan(&mut self) {
        self.needs_scan = false;
        self.dirty.clear();
        self.ignore_check = None;
        self.walk = None;

        let mut scan = Scan::new(&self.rush_root, self.symlinks_are_files);
        if self.checkout.is_err() {
            scan.mark_as_first();
        }
        self.task = Some(SnapshotTask::Scan(Box::new(scan)));
    }

    fn begin_update(&mut self) {
        if self.ignore_check.as_ref().is_some_and(GitProcess::has_exited) {
            self.ignore_check = None;
        }
        self.task = if self.dirty.is_empty() {
            None
        } else {
            let update = Update::new(std::mem::take(&mut self.dirty));
            Some(SnapshotTask::Update(Box::new(update)))
        };
    }

    /// Returns what changed, once the task is complete.
    pub fn advance(&mut self, context: &mut SyncContext) -> Option<SnapshotChange> {
        let change = loop {
            match (&mut self.task, &mut self.checkout) {
                (Some(SnapshotTask::FinishWalk), _) => {
                    self.advance_walk(context);
                    if self.has_unfinished_walk() {
                        return None;
                    }
                    self.begin();
                }
                (Some(SnapshotTask::Scan(scan)), _) => {
                    self.checkout = match scan.advance(&mut self.dirty, context) {
                        Ok(None) => return None,
                        Ok(Some(checkout)) => Ok(checkout),
                        Err(error) => Err(error),
                    };
                    self.walk = scan.unfinished_walk.take();
                    self.adopt_symlink_rule();
                    break SnapshotChange::Anything;
                }
                (Some(SnapshotTask::Update(update)), Ok(checkout)) => {
                    match update.advance(checkout, &mut self.ignore_check, context) {
                        Ok(None) => return None,
                        Ok(Some(paths)) => break SnapshotChange::Paths(paths),
                        Err(NeedsScan) => self.begin_scan(),
                    }
                }
                (Some(SnapshotTask::Update(_)), Err(_)) | (None, _) => break SnapshotChange::Paths(Vec::new()),
            }
        };
        self.task = None;
        Some(change)
    }

    /// How ids will most likely be made, while a first scan waits for `git status`.
    pub fn likely_hash_settings(&self) -> Option<&HashSettings> {
        match &self.task {
            Some(SnapshotTask::Scan(scan)) => scan.likely_hash_settings(),
            _ => None,
        }
    }

    pub fn has_unfinished_walk(&self) -> bool {
        self.walk.is_some()
    }

    pub fn advance_walk(&mut self, context: &mut SyncContext) {
        let is_finished = match (&mut self.walk, &mut self.checkout) {
            (Some(walk), Ok(checkout)) => walk.advance(checkout, &mut self.dirty, context),
            _ => true,
        };
        if is_finished {
            self.walk = None;
        }
    }

    /// Gives up the task under way, and with it its git processes.
    pub fn abandon_task(&mut self) {
        if let Some(SnapshotTask::Scan(_) | SnapshotTask::Update(_)) = self.task.take() {
            // The task has taken the dirty paths with it.
            self.needs_scan = true;
        }
        self.ignore_check = None;
    }

    /// Must not be called while a task is under way.
    pub fn drop_git_processes(&mut self) {
        self.ignore_check = None;
    }
}
