//! Keeping the snapshot of the checkout current, by an update where that is enough and by a scan where it is not.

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
use self::file_table::EntryKind;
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
    /// The result of the last work. It stays whole, and keeps its watches, while the next is under way.
    pub checkout: Result<Checkout>,
    symlinks_are_files: bool,
    /// What events have named since the last work began.
    dirty: BTreeSet<PathBuf>,
    needs_scan: bool,
    work: Option<SnapshotTask>,
    /// What the last scan left to be watched. Until that is done, events tell only part of what has changed.
    walk: Option<WatchWalk>,
    /// Kept from one update to the next, because every operation of a build creates new paths.
    ignore_check: Option<GitProcess>,
}

enum SnapshotTask {
    /// Finishes the walk, and then begins in earnest.
    WatchWalk,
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
            work: None,
            walk: None,
            ignore_check: None,
        }
    }

    pub fn set_symlinks_are_files(&mut self, symlinks_are_files: bool) {
        self.symlinks_are_files = symlinks_are_files;
        self.adopt_rules();
    }

    pub fn request_scan(&mut self) {
        self.needs_scan = true;
        self.dirty.clear();
    }

    pub fn note(&mut self, event: FileEvent) {
        match event {
            FileEvent::Changed {
                is_among_sources: false,
                ..
            } => {}
            FileEvent::Changed { path, .. } if self.dirty.len() < DIRTY_PATHS_MAX => drop(self.dirty.insert(path)),
            FileEvent::Changed { .. } | FileEvent::Lost => self.request_scan(),
        }
    }

    /// Sets out to catch up with all that has happened so far, and returns whether there is anything to do.
    pub fn begin(&mut self) -> bool {
        match &self.checkout {
            Ok(_) if self.walk.is_some() && !self.needs_scan => self.work = Some(SnapshotTask::WatchWalk),
            Ok(checkout) if !self.needs_scan && !checkout.needs_scan() && self.fits_rules(checkout) => {
                self.dirty.extend(checkout.table.due_rechecks(checkout.root()));
                let dirty = std::mem::take(&mut self.dirty);
                self.work = (!dirty.is_empty()).then(|| SnapshotTask::Update(Box::new(Update::new(dirty))));
                self.ignore_check.take_if(|job| job.has_exited());
            }
            _ => self.begin_scan(),
        }
        self.work.is_some()
    }

    fn fits_rules(&self, checkout: &Checkout) -> bool {
        checkout.table.symlinks_are_files == self.symlinks_are_files
    }

    /// The first scan starts before the configuration is known. Without tracked links, the rule makes no difference.
    fn adopt_rules(&mut self) {
        if let Ok(Checkout { table, .. }) = &mut self.checkout
            && table.symlinks_are_files != self.symlinks_are_files
            && table.index.iter().all(|entry| entry.kind != EntryKind::Symlink)
        {
            table.symlinks_are_files = self.symlinks_are_files;
        }
    }

    fn begin_scan(&mut self) {
        self.needs_scan = false;
        self.dirty.clear();
        self.ignore_check = None;
        self.walk = None;
        self.work = Some(SnapshotTask::Scan(Box::new(Scan::new(
            &self.rush_root,
            self.symlinks_are_files,
            self.checkout.is_err(),
        ))));
    }

    /// Returns what changed, once the work is complete.
    pub fn advance(&mut self, context: &mut SyncContext) -> Option<SnapshotChange> {
        let changed = loop {
            match (&mut self.work, &mut self.checkout) {
                (Some(SnapshotTask::WatchWalk), _) => {
                    if self.advance_walk(context) {
                        return None;
                    }
                    self.begin();
                }
                (Some(SnapshotTask::Scan(scan)), _) => {
                    self.checkout = scan.advance(&mut self.dirty, context).transpose()?;
                    self.walk = scan.unfinished_walk.take();
                    self.adopt_rules();
                    break SnapshotChange::Anything;
                }
                (Some(SnapshotTask::Update(update)), Ok(checkout)) => {
                    match update.advance(checkout, &mut self.ignore_check, context) {
                        Ok(paths) => break SnapshotChange::Paths(paths?),
                        Err(NeedsScan) => self.begin_scan(),
                    }
                }
                _ => break SnapshotChange::Paths(Vec::new()),
            }
        };
        self.work = None;
        Some(changed)
    }

    pub fn likely_hash_settings(&self) -> Option<&HashSettings> {
        if let Some(SnapshotTask::Scan(scan)) = &self.work {
            scan.likely_hash_settings()
        } else {
            None
        }
    }

    pub fn has_unfinished_walk(&self) -> bool {
        self.walk.is_some()
    }

    /// Returns whether more remains to be watched.
    pub fn advance_walk(&mut self, context: &mut SyncContext) -> bool {
        let checkout = &mut self.checkout;
        self.walk.take_if(|walk| {
            checkout
                .as_mut()
                .map_or(true, |it| walk.advance(it, true, &mut self.dirty, context))
        });
        self.walk.is_some()
    }

    /// Must not be called while work is under way.
    pub fn drop_helpers(&mut self) {
        self.ignore_check = None;
    }
}
