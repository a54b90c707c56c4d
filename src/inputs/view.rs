//! The snapshot and the file lists for one git environment, and the order in which a sync brings them up to date.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::rc::Rc;

use super::folder_watcher::{FileEvent, FolderWatcher};
use super::git::{Git, GitIdentity};
use super::hasher::SyncContext;
use super::input_sets::declarations::{Declarations, InputSet};
use super::input_sets::file_list::FileList;
use super::input_sets::lists::FileLists;
use super::large_file_ids::LargeFileIds;
use super::snapshot::checkout::Checkout;
use super::snapshot::{Snapshot, SnapshotChange};
use crate::base::{Environment, Result};
use crate::reactor::{Children, TimeBudget};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct ViewId(u64);

impl ViewId {
    pub fn next(self) -> Self {
        Self(self.0 + 1)
    }
}

pub struct ViewState {
    pub identity: GitIdentity,
    pub git: Git,
    /// A later environment with the same identity. It waits for the next sync, so that no scan runs under two.
    next_environment: Option<Environment>,
    snapshot: Snapshot,
    lists: FileLists,
    pub large_files: LargeFileIds,
    /// The version of the declarations that `snapshot` and `lists` know of.
    declarations_version: u64,
    generation: u64,
    requested_sync: u64,
    completed_sync: u64,
    active_sync: Option<ActiveSync>,
    /// The syncs whose tokens have not been dropped.
    awaited_syncs: BTreeSet<u64>,
}

/// Catches up with what was known when it began. Later events wait for the next one, so each comes to an end.
struct ActiveSync {
    number: u64,
    step: SyncStep,
    has_searched_early: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum SyncStep {
    /// A first search for the extra inputs, while the first `git status` runs.
    EarlyExtraInputs,
    Snapshot,
    ExtraInputs,
    Done,
}

impl ViewState {
    pub fn new(id: ViewId, rush_root: PathBuf, identity: GitIdentity, environment: Environment) -> Self {
        Self {
            identity,
            git: Git::new(environment),
            next_environment: None,
            snapshot: Snapshot::new(rush_root),
            lists: FileLists::default(),
            large_files: LargeFileIds::default(),
            declarations_version: 0,
            // Each view counts in a range of its own, so what was worked out for one never passes for another's.
            generation: id.0 << 32,
            requested_sync: 0,
            completed_sync: 0,
            active_sync: None,
            awaited_syncs: BTreeSet::new(),
        }
    }

    pub fn latest_environment(&self) -> &Environment {
        self.next_environment.as_ref().unwrap_or(self.git.environment())
    }

    /// git's filters may need the rest of the environment, such as `PATH`, so the latest one is used.
    pub fn set_next_environment(&mut self, environment: Environment) {
        self.next_environment = Some(environment);
    }

    pub fn generation(&self) -> u64 {
        self.generation
    }

    pub fn files(&self, input_set: &InputSet, declarations: &Declarations) -> Result<Rc<FileList>> {
        self.lists
            .files(input_set.id(), declarations, self.snapshot.checkout()?)
    }

    pub fn checkout(&self) -> Result<&Checkout> {
        self.snapshot.checkout()
    }

    pub fn has_unwatched_inputs(&self) -> bool {
        self.snapshot.may_miss_changes() || self.lists.extra_inputs.has_unwatched_inputs()
    }

    pub fn note_event(&mut self, event: &FileEvent) {
        self.lists.extra_inputs.note_event(event);
        self.snapshot.note_event(event);
        self.large_files.note_event(event);
    }

    /// Returns the number of the new sync.
    pub fn request_sync(&mut self, declarations: &Declarations) -> u64 {
        self.follow_declarations(declarations);
        self.requested_sync += 1;
        self.awaited_syncs.insert(self.requested_sync);
        if self.active_sync.is_none() {
            self.begin_sync();
        }
        self.requested_sync
    }

    /// Nobody waits for this sync any more. The work ends with its last waiter.
    pub fn release_sync(&mut self, sync_number: u64) {
        self.awaited_syncs.remove(&sync_number);
        let has_waiter = self.awaited_syncs.last().is_some_and(|&last| !self.is_synced(last));
        if !has_waiter && self.active_sync.is_some() {
            self.active_sync = None;
            self.snapshot.abandon_task();
            self.lists.extra_inputs.abandon_batch();
        }
    }

    pub fn is_synced(&self, sync_number: u64) -> bool {
        sync_number <= self.completed_sync
    }

    /// Takes on what has been declared since the last call, and drops what has been released.
    pub fn follow_declarations(&mut self, declarations: &Declarations) {
        if self.declarations_version == declarations.version() {
            return;
        }
        self.declarations_version = declarations.version();
        self.lists.follow_declarations(declarations);

        if let Some(symlinks_are_files) = declarations.any_takes_symlinks_for_files()
            && symlinks_are_files != self.snapshot.symlinks_are_files()
        {
            self.snapshot.set_symlinks_are_files(symlinks_are_files);
            self.generation += 1;
        }
    }

    fn begin_sync(&mut self) {
        if let Some(environment) = self.next_environment.take() {
            self.git.set_environment(environment);
        }

        let snapshot_has_work = self.snapshot.begin();
        let extra_inputs_have_work = self.lists.extra_inputs.begin();
        if snapshot_has_work || extra_inputs_have_work {
            self.active_sync = Some(ActiveSync {
                number: self.requested_sync,
                step: SyncStep::Snapshot,
                has_searched_early: false,
            });
        } else {
            self.completed_sync = self.requested_sync;
        }
    }

    /// Does a slice of the requested syncs, and returns whether more can be done without waiting for git.
    pub fn advance_sync(
        &mut self,
        declarations: &Declarations,
        children: &mut Children,
        watcher: &mut FolderWatcher,
    ) -> bool {
        let budget = TimeBudget::start();
        while let Some(mut sync) = self.active_sync.take() {
            self.advance_steps(&mut sync, declarations, children, watcher, budget);
            if sync.step != SyncStep::Done {
                self.active_sync = Some(sync);
                return budget.is_spent();
            }

            self.completed_sync = sync.number;
            if self.completed_sync < self.requested_sync {
                self.begin_sync();
            }
        }
        false
    }

    fn advance_steps(
        &mut self,
        sync: &mut ActiveSync,
        declarations: &Declarations,
        children: &mut Children,
        watcher: &mut FolderWatcher,
        budget: TimeBudget,
    ) {
        let context = &mut SyncContext {
            git: &mut self.git,
            children,
            watcher,
            large_files: &mut self.large_files,
            budget,
        };

        // With filters every extra input would go to git, and again after the scan, so an early search gains nothing.
        if !sync.has_searched_early
            && let Some(hash_settings) = self.snapshot.likely_hash_settings()
            && !hash_settings.may_filter
        {
            self.lists.extra_inputs.note_scan(hash_settings);
            sync.has_searched_early = true;
            sync.step = SyncStep::EarlyExtraInputs;
        }

        loop {
            let has_changed = match sync.step {
                SyncStep::EarlyExtraInputs => {
                    let Some(has_changed) = self.lists.advance_extra_inputs(declarations, context) else {
                        return;
                    };
                    self.lists.extra_inputs.begin();
                    sync.step = SyncStep::Snapshot;
                    has_changed
                }
                SyncStep::Snapshot => {
                    let Some(change) = self.snapshot.advance(context) else {
                        return;
                    };
                    match self.snapshot.checkout() {
                        Ok(checkout) => {
                            self.lists.note_snapshot_change(&change, declarations, checkout);
                            sync.step = SyncStep::ExtraInputs;
                        }
                        Err(error) => {
                            log::info!("no snapshot: {error}");
                            sync.step = SyncStep::Done;
                        }
                    }
                    match change {
                        SnapshotChange::Anything => true,
                        SnapshotChange::Paths(paths) => !paths.is_empty(),
                    }
                }
                SyncStep::ExtraInputs => {
                    let Some(has_changed) = self.lists.advance_extra_inputs(declarations, context) else {
                        return;
                    };
                    sync.step = SyncStep::Done;
                    has_changed
                }
                SyncStep::Done => return,
            };
            if has_changed {
                self.generation += 1;
            }
        }
    }

    pub fn has_unfinished_walk(&self) -> bool {
        self.snapshot.has_unfinished_walk()
    }

    /// Between syncs, adds some of the watches that the first scan has put off. Returns whether more remain.
    pub fn advance_walk(&mut self, children: &mut Children, watcher: &mut FolderWatcher) -> bool {
        if self.active_sync.is_some() {
            return false;
        }
        self.snapshot.advance_walk(&mut SyncContext {
            git: &mut self.git,
            children,
            watcher,
            large_files: &mut self.large_files,
            budget: TimeBudget::start(),
        });
        self.snapshot.has_unfinished_walk()
    }

    /// Abandons the git processes that are kept between syncs, unless a sync is using them.
    pub fn drop_git_processes(&mut self) {
        if self.active_sync.is_none() {
            self.snapshot.drop_git_processes();
        }
    }
}
