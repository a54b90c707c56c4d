//! The one owner of the watches, the snapshot and the guards, and the order in which they catch up.

use std::os::fd::BorrowedFd;
use std::path::PathBuf;
use std::rc::Rc;

use super::folder_watcher::{FileEvent, FolderWatcher};
use super::git::Git;
use super::hasher::SyncContext;
use super::input_sets::file_list::FileList;
use super::input_sets::lists::{FileLists, InputRules, InputSetId, InputSpec, NoSnapshot};
use super::output_stat::OutputStat;
use super::path_watches::{PathWatchId, PathWatches};
use super::snapshot::{Snapshot, SnapshotChange};
use crate::base::{Environment, FileStamp, Result};
use crate::reactor::TimeBudget;
use crate::reactor::{ChildEvent, Children};

/// Stands for the moment of one [`Tracker::sync`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct SyncToken(u64);

pub struct Tracker {
    rush_root: PathBuf,
    pub(super) watcher: FolderWatcher,
    git: Git,
    snapshot: Snapshot,
    lists: FileLists,
    path_watches: PathWatches,
    generation: u64,
    issued: SyncToken,
    fresh: SyncToken,
    pass: Option<ActiveSync>,
    is_idle: bool,
    files_changed: bool,
}

/// Catches up with what was known when it began. Later events wait for the next pass, so every pass ends.
struct ActiveSync {
    token: SyncToken,
    stage: SyncStage,
    path_watches_mark: u64,
    has_gone_ahead: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum SyncStage {
    Snapshot,
    /// A first round of the extras, while `git status` runs.
    ExtrasAhead,
    ExtraInputs,
    PathWatches,
}

impl Tracker {
    /// `rush_root` is a real path, as are the guarded paths that are to be watched rather than polled.
    pub fn new(rush_root: impl Into<PathBuf>) -> Self {
        let rush_root: PathBuf = rush_root.into().components().collect();
        Self {
            watcher: FolderWatcher::new(&rush_root),
            git: Git::default(),
            snapshot: Snapshot::new(rush_root.clone()),
            lists: FileLists::default(),
            path_watches: PathWatches::default(),
            generation: 0,
            issued: SyncToken::default(),
            fresh: SyncToken::default(),
            pass: None,
            is_idle: false,
            files_changed: false,
            rush_root,
        }
    }

    /// When it becomes readable, call [`Self::read_events`].
    pub fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        self.watcher.descriptor()
    }

    /// Notes what is dirty, and starts nothing.
    pub fn read_events(&mut self) {
        self.watcher.read(|event| {
            self.files_changed = true;
            self.path_watches.note(&event);
            self.lists.extra_inputs.note(&event);
            self.snapshot.note(event);
        });
    }

    /// Whether any event has been read since the last call.
    pub fn take_files_changed(&mut self) -> bool {
        std::mem::take(&mut self.files_changed)
    }

    /// Whether an input can change with no event, so that only a refresh would tell.
    pub fn has_unwatched_inputs(&self) -> bool {
        !self
            .snapshot
            .checkout
            .as_ref()
            .is_ok_and(|checkout| !checkout.may_miss_changes)
            || self.snapshot.has_unfinished_walk()
            || self.lists.extra_inputs.has_unwatched_inputs()
    }

    /// `folders` are relative to the Rush root, and their order gives the project numbers. Earlier ids become invalid.
    pub fn set_projects(&mut self, folders: Vec<PathBuf>, rules: InputRules) {
        self.lists = self.lists.next(&self.rush_root, folders, rules.installed_dependencies);
        if let Ok(checkout) = &self.snapshot.checkout {
            self.lists.extra_inputs.note_scan(&checkout.hash_settings);
        }
        self.snapshot.set_symlinks_are_files(rules.symlinks_are_files);
        self.generation += 1;
    }

    /// Equal specs give one id. Its files are known once a later refresh is fresh. Fails on an unsupported glob.
    pub fn declare(&mut self, spec: InputSpec) -> Result<InputSetId> {
        self.lists.declare(spec)
    }

    /// Sets out to catch up with everything that has happened so far. git runs with `environment`.
    pub fn sync(&mut self, environment: &Environment) -> SyncToken {
        self.is_idle = false;
        self.issued.0 += 1;
        if self.git.set_environment(environment, &self.rush_root) {
            self.snapshot.request_scan();
        }
        self.read_events();
        if self.watcher.has_lost_root() {
            self.path_watches.note(&FileEvent::Lost);
            self.lists.extra_inputs.note(&FileEvent::Lost);
            self.snapshot.note(FileEvent::Lost);
        }
        self.begin_pass();
        self.issued
    }

    /// Whether the lists and the guards reflect all that happened before that refresh.
    pub fn is_synced(&self, token: SyncToken) -> bool {
        token <= self.fresh
    }

    fn begin_pass(&mut self) {
        if self.pass.is_some() || self.fresh == self.issued {
            return;
        }
        let path_watches_mark = self.path_watches.poll();
        if self.snapshot.begin() | self.lists.extra_inputs.begin() | !self.path_watches.has_reached(path_watches_mark) {
            self.pass = Some(ActiveSync {
                token: self.issued,
                stage: SyncStage::Snapshot,
                path_watches_mark,
                has_gone_ahead: false,
            });
        } else {
            self.fresh = self.issued;
        }
    }

    /// Does a slice of work, and returns whether more can be done without waiting for a child.
    pub fn advance(&mut self, children: &mut Children) -> bool {
        if self.path_watches.has_work() {
            self.read_events();
            self.path_watches.advance(&mut self.watcher, TimeBudget::start());
        }
        let budget = TimeBudget::start();
        while let Some(mut pass) = self.pass.take() {
            if !self.advance_pass(&mut pass, children, budget) {
                self.pass = Some(pass);
                break;
            }
            self.fresh = pass.token;
            self.begin_pass();
        }
        self.end_helpers(children);
        let context = &mut SyncContext {
            git: &mut self.git,
            children,
            watcher: &mut self.watcher,
            budget,
        };
        let is_walking = self.is_idle && self.pass.is_none() && self.snapshot.advance_walk(context);
        is_walking || self.path_watches.has_work() || (self.pass.is_some() && budget.is_spent())
    }

    /// Returns whether the pass is complete.
    fn advance_pass(&mut self, pass: &mut ActiveSync, children: &mut Children, budget: TimeBudget) -> bool {
        let context = &mut SyncContext {
            git: &mut self.git,
            children,
            watcher: &mut self.watcher,
            budget,
        };
        // With filters every extra would go to git, and again after the scan, so going ahead would gain nothing.
        if let Some(hash_settings) = self
            .snapshot
            .likely_hash_settings()
            .filter(|hash_settings| !hash_settings.may_filter)
            && !std::mem::replace(&mut pass.has_gone_ahead, true)
        {
            self.lists.extra_inputs.note_scan(hash_settings);
            pass.stage = SyncStage::ExtrasAhead;
        }
        if pass.stage == SyncStage::ExtrasAhead {
            let Some(has_changed) = self.lists.advance_extra_inputs(context) else {
                return false;
            };
            self.generation += u64::from(has_changed);
            self.lists.extra_inputs.begin();
            pass.stage = SyncStage::Snapshot;
        }
        if pass.stage == SyncStage::Snapshot {
            let Some(changed) = self.snapshot.advance(context) else {
                return false;
            };
            self.generation += u64::from(!matches!(&changed, SnapshotChange::Paths(paths) if paths.is_empty()));
            pass.stage = if self.snapshot.checkout.is_ok() {
                SyncStage::ExtraInputs
            } else {
                SyncStage::PathWatches
            };
            match (changed, &self.snapshot.checkout) {
                (SnapshotChange::Paths(paths), Ok(checkout)) => {
                    self.lists
                        .outdate_paths(paths.iter().map(|path| checkout.root().join(path)));
                }
                (SnapshotChange::Anything, Ok(checkout)) => {
                    self.lists.extra_inputs.note_scan(&checkout.hash_settings);
                    self.lists.outdate_all();
                }
                (_, Err(error)) => log::info!("no snapshot: {error}"),
            }
        }
        if pass.stage == SyncStage::ExtraInputs {
            let Some(has_changed) = self.lists.advance_extra_inputs(context) else {
                return false;
            };
            self.generation += u64::from(has_changed);
            pass.stage = SyncStage::PathWatches;
        }
        self.path_watches.has_reached(pass.path_watches_mark)
    }

    /// Takes the events of the children that it started, and passes over others. Call [`Self::advance`] afterwards.
    pub fn handle(&mut self, event: &ChildEvent) {
        self.git.handle_child_event(event);
    }

    /// Ends helper processes, now or when the work under way is complete. The next refresh may start them again.
    ///
    /// Returns whether [`Self::advance`] may now have something to do, which it had put off.
    pub fn go_idle(&mut self, children: &mut Children) -> bool {
        let was_resting = std::mem::replace(&mut self.is_idle, true);
        self.end_helpers(children);
        !was_resting && self.snapshot.has_unfinished_walk()
    }

    /// Ends git in the middle of its work, for a daemon that will ask nothing more.
    pub fn stop(&mut self, children: &mut Children) {
        self.git.end_all(children);
    }

    fn end_helpers(&mut self, children: &mut Children) {
        if self.is_idle && self.pass.is_none() {
            self.snapshot.drop_helpers();
        }
        self.git.end_abandoned(children);
    }

    /// Changes whenever a result of [`Self::files`] may have changed.
    pub fn generation(&self) -> u64 {
        self.generation
    }

    /// The same `Rc` for as long as the content is unchanged.
    pub fn files(&self, id: InputSetId) -> Result<Rc<FileList>, NoSnapshot> {
        let checkout = self.snapshot.checkout.as_ref().map_err(Clone::clone);
        checkout
            .and_then(|checkout| self.lists.files(id, checkout))
            .map_err(NoSnapshot)
    }

    /// Trips when one of the absolute paths is no longer what its stamp says. A folder stands for its list of names.
    pub fn watch_files(&mut self, files: Vec<(PathBuf, Option<FileStamp>)>) -> PathWatchId {
        self.path_watches.watch_files(files)
    }

    /// Surveys `folders`, which are relative to the absolute `project_folder`, and trips on any change after that.
    pub fn watch_outputs(
        &mut self,
        project_folder: impl Into<PathBuf>,
        folders: impl Into<Vec<String>>,
    ) -> PathWatchId {
        self.path_watches.watch_outputs(project_folder.into(), folders.into())
    }

    /// `None` until [`Self::advance`] has walked the folders. It stays until the guard is released.
    pub fn output_stat(&self, watch: PathWatchId) -> Option<&OutputStat> {
        self.path_watches.output_stat(watch)
    }

    /// A guard trips once, and then watches nothing. It must still be released.
    pub fn take_invalidated(&mut self) -> Vec<PathWatchId> {
        self.path_watches.take_invalidated()
    }

    pub fn close_watch(&mut self, watch: PathWatchId) {
        self.path_watches.close_watch(watch);
    }

    /// What the user should hear about slower ways of working.
    pub fn take_notices(&mut self) -> Vec<String> {
        self.watcher.take_notices()
    }

    pub fn watch_count(&self) -> usize {
        self.watcher.count()
    }
}
