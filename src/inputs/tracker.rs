//! The module's entry point: owns the folder watches, the declared input sets, the views and the path watches.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::{self, Display};
use std::os::fd::BorrowedFd;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::Instant;

use super::content_check::ContentCheck;
use super::folder_watcher::{FileEvent, FolderWatcher};
use super::git::GitIdentity;
use super::git_files::GitFiles;
use super::input_sets::declarations::{Declarations, InputSet, ProjectLayout};
use super::input_sets::file_list::FileList;
use super::input_sets::spec::{InputRules, InputSpec};
use super::observed_folders::ObservedFolders;
use super::output_stat::OutputStat;
use super::path_watches::{PathWatchId, PathWatches};
use super::release::{ReleaseOnDrop, ReleaseQueue};
use super::removal::{RemovalKind, check_removal};
use super::snapshot::checkout::Checkout;
use super::undone_edits::{RunStart, UndoneEdits};
use super::view::{ViewId, ViewState};
use super::write_log::WriteLog;
use crate::base::{Environment, Error, FileStamp, Result, error};
use crate::engine::OperationKey;
use crate::platform::EntryChange;
use crate::reactor::{ChildEvent, Children, TimeBudget, Turn};

/// A handle on the checkout as git sees it under one environment. Equal handles share one snapshot.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct GitView(Rc<ReleaseOnDrop<ViewId>>);

/// Stands for the moment of one [`Tracker::sync`]. Work that no token waits for is given up, and its git is ended.
#[derive(Clone, Debug)]
pub struct SyncToken {
    view_and_number: Rc<ReleaseOnDrop<(ViewId, u64)>>,
    path_watches_mark: u64,
}

/// Why the inputs are not known.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NoSnapshot(pub Error);

impl Display for NoSnapshot {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(formatter)
    }
}

pub struct Tracker {
    rush_root: PathBuf,
    pub(super) watcher: FolderWatcher,
    declarations: Declarations,
    path_watches: PathWatches,
    observed_folders: ObservedFolders,
    write_log: WriteLog,
    /// Every view that has a handle, and at most one that has none.
    views: BTreeMap<ViewId, ViewEntry>,
    released_views: ReleaseQueue<ViewId>,
    released_syncs: ReleaseQueue<(ViewId, u64)>,
    last_view_id: ViewId,
    /// Counts the uses of all views, which gives them an order.
    use_count: u64,
    /// The start of the last turn in which [`Self::advance`] ran out of time.
    yielded_in_turn: Option<Instant>,
    is_idle: bool,
    files_changed: bool,
}

struct ViewEntry {
    state: ViewState,
    handle_count: usize,
    last_use: u64,
}

impl Tracker {
    /// `rush_root` is a real path, as are the paths of path watches that are to be watched rather than polled.
    pub fn new(rush_root: impl Into<PathBuf>) -> Self {
        let rush_root: PathBuf = rush_root.into().components().collect();
        Self {
            watcher: FolderWatcher::new(&rush_root),
            declarations: Declarations::new(rush_root.clone()),
            path_watches: PathWatches::default(),
            observed_folders: ObservedFolders::default(),
            write_log: WriteLog::default(),
            views: BTreeMap::new(),
            released_syncs: ReleaseQueue::default(),
            released_views: ReleaseQueue::default(),
            last_view_id: ViewId::default(),
            use_count: 0,
            yielded_in_turn: None,
            is_idle: false,
            files_changed: false,
            rush_root,
        }
    }

    /// If so, it leaves out the watches that would serve only a later build.
    pub fn set_is_for_one_build(&mut self, is_for_one_build: bool) {
        self.watcher.is_for_one_build = is_for_one_build;
    }

    /// `folders` are relative to the Rush root, and their order gives the project numbers.
    ///
    /// Equal arguments give equal handles. Other layouts and their input sets are not affected.
    pub fn layout(&mut self, folders: Vec<PathBuf>, rules: InputRules) -> ProjectLayout {
        self.declarations.layout(folders, rules)
    }

    /// Equal specs give equal handles. The files are known once a later sync is complete. Fails on a bad ignored glob.
    pub fn declare(&mut self, layout: &ProjectLayout, spec: InputSpec) -> Result<InputSet> {
        self.declarations.declare(layout, spec)
    }

    /// Environments that differ only in variables that mean nothing to git give equal handles.
    pub fn view(&mut self, environment: &Environment) -> GitView {
        let id = self.find_or_add_view(environment);
        self.use_count += 1;
        if let Some(view) = self.views.get_mut(&id) {
            view.handle_count += 1;
            view.last_use = self.use_count;
        }
        GitView(Rc::new(self.released_views.handle(id)))
    }

    fn find_or_add_view(&mut self, environment: &Environment) -> ViewId {
        // This spares most requests the search for git on their `PATH`.
        for (&id, view) in &self.views {
            if view.state.latest_environment() == environment {
                return id;
            }
        }

        let identity = GitIdentity::of(environment, &self.rush_root);
        for (&id, view) in &mut self.views {
            if view.state.identity == identity {
                view.state.set_next_environment(environment.clone());
                return id;
            }
        }

        let id = self.last_view_id.next();
        self.last_view_id = id;
        let view = ViewEntry {
            state: ViewState::new(id, self.rush_root.clone(), identity, environment.clone()),
            handle_count: 0,
            last_use: 0,
        };
        self.views.insert(id, view);
        id
    }

    fn view_state(&self, view: &GitView) -> Option<&ViewState> {
        self.views.get(&view.0.id()).map(|view| &view.state)
    }

    /// Sets out to bring the view and all path watches up to date. [`Self::advance`] does the work, if there is any.
    pub fn sync(&mut self, view: &GitView) -> SyncToken {
        self.is_idle = false;
        self.read_events();
        if self.watcher.check_for_new_root() {
            note_event(
                &FileEvent::Lost,
                &mut self.path_watches,
                &mut self.observed_folders,
                &mut self.views,
            );
        }

        let id = view.0.id();
        let mut sync_number = 0;
        self.use_count += 1;
        if let Some(view) = self.views.get_mut(&id) {
            view.last_use = self.use_count;
            sync_number = view.state.request_sync(&self.declarations);
        }
        SyncToken {
            view_and_number: Rc::new(self.released_syncs.handle((id, sync_number))),
            path_watches_mark: self.path_watches.poll(),
        }
    }

    /// Whether the view's files and the path watches reflect all that happened before that sync.
    pub fn is_synced(&self, token: &SyncToken) -> bool {
        let (id, sync_number) = token.view_and_number.id();
        let view = self.views.get(&id);
        let is_view_synced = view.is_none_or(|view| view.state.is_synced(sync_number));
        is_view_synced && self.path_watches.has_reached(token.path_watches_mark)
    }

    /// Whether the first scan has left folders to be watched. A sync does that.
    pub fn has_unfinished_walk(&self, view: &GitView) -> bool {
        self.view_state(view).is_some_and(ViewState::has_unfinished_walk)
    }

    /// For a script that is about to read `files`. `None` if there is no snapshot.
    pub fn note_run_start(&mut self, view: &GitView, files: &FileList) -> Option<RunStart> {
        self.read_events();
        let checkout = self.views.get(&view.0.id())?.state.checkout().ok()?;
        for path in files.additional_files() {
            self.write_log
                .add_additional_file(checkout.root().join(path), &mut self.watcher);
        }
        Some(RunStart::now(&self.write_log, checkout))
    }

    /// Whether [`Self::advance`] has yet to look at files that were written. Until then they count as changed.
    pub fn has_unread_writes(&self) -> bool {
        self.write_log.has_unread_files()
    }

    /// `None` if that cannot be told.
    pub fn undone_edits(&self, view: &GitView, start: &RunStart) -> Option<UndoneEdits> {
        UndoneEdits::since(start, &self.write_log, self.checkout(view).ok()?)
    }

    /// Does a slice of the check. Once that is complete, returns whether it takes a sync to know what has changed.
    pub fn check_contents(&mut self, view: &GitView, check: &mut ContentCheck) -> Option<bool> {
        if let Some(view) = self.view_state(view)
            && let Ok(checkout) = view.checkout()
            && !check.advance(checkout, &view.large_files, TimeBudget::start())
        {
            return None;
        }

        let needs_sync = !check.doubtful.is_empty();
        self.files_changed |= needs_sync;
        for path in check.doubtful.drain(..) {
            let event = FileEvent::Changed {
                path,
                change: EntryChange::Closed,
                is_among_sources: true,
            };
            note_event(
                &event,
                &mut self.path_watches,
                &mut self.observed_folders,
                &mut self.views,
            );
        }
        Some(needs_sync)
    }

    /// Changes whenever a result of [`Self::files`] for this view may have changed. No two views share a number.
    pub fn generation(&self, view: &GitView) -> u64 {
        self.view_state(view).map_or(0, ViewState::generation)
    }

    /// The files as of the view's last complete sync. Compare their digests to tell whether two results differ.
    pub fn files(&self, view: &GitView, input_set: &InputSet) -> Result<Rc<FileList>, NoSnapshot> {
        let Some(view) = self.view_state(view) else {
            return Err(NoSnapshot(error!("the repository has not been read yet")));
        };
        view.files(input_set, &self.declarations).map_err(NoSnapshot)
    }

    /// Fails if removing or overwriting the absolute `path` would lose a file of git's, as of the view's last sync.
    pub fn check_removal(&self, view: &GitView, path: &Path, kind: RemovalKind) -> Result<()> {
        check_removal(self.checkout(view), path, kind)
    }

    /// Whether git's index, head or configuration has changed since the view's last sync.
    pub fn has_git_state_changed(&self, view: &GitView) -> bool {
        self.checkout(view).is_ok_and(Checkout::has_git_state_changed)
    }

    fn checkout(&self, view: &GitView) -> Result<&Checkout> {
        match self.view_state(view) {
            Some(view) => view.checkout(),
            None => Err(error!("the repository has not been read yet")),
        }
    }

    /// Whether an input can change with no event, so that only a sync would tell.
    pub fn has_unwatched_inputs(&self, view: &GitView) -> bool {
        self.view_state(view).is_none_or(ViewState::has_unwatched_inputs)
    }

    /// When it becomes readable, call [`Self::read_events`].
    pub fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        self.watcher.descriptor()
    }

    /// Notes what is dirty, and starts nothing.
    pub fn read_events(&mut self) {
        self.watcher.read(|event| {
            self.files_changed = true;
            if !self.is_idle {
                self.write_log.note_event(&event);
            }
            note_event(
                &event,
                &mut self.path_watches,
                &mut self.observed_folders,
                &mut self.views,
            );
        });
    }

    /// Whether any event has been read since the last call.
    pub fn take_files_changed(&mut self) -> bool {
        std::mem::take(&mut self.files_changed)
    }

    /// Takes the events of the children that it started, and passes over others. Call [`Self::advance`] afterwards.
    pub fn handle(&mut self, event: &ChildEvent) {
        for view in self.views.values_mut() {
            view.state.git.handle(event);
        }
    }

    /// Does a slice of work, and asks for another turn if more can be done without waiting for a child.
    ///
    /// It may be called many times in a turn. Once it has run out of time, it does no more until the next.
    pub fn advance(&mut self, children: &mut Children, turn: &Turn) {
        if self.yielded_in_turn == Some(turn.now()) {
            return;
        }
        self.release_dropped_handles(children);

        if self.path_watches.has_work() {
            self.read_events();
            self.path_watches.advance(&mut self.watcher, TimeBudget::start());
        }
        if self.write_log.has_unread_files() {
            let contents = self.write_log.read_files(TimeBudget::start());
            self.read_events();
            self.write_log.accept(contents);
        }
        let mut has_more = self.path_watches.has_work() || self.write_log.has_unread_files();

        for view in self.views.values_mut() {
            has_more |= view.state.advance_sync(&self.declarations, children, &mut self.watcher);
            if self.is_idle {
                view.state.drop_git_processes();
            }
            if self.is_idle && !self.watcher.is_for_one_build {
                has_more |= view.state.advance_walk(children, &mut self.watcher);
            }
            view.state.git.end_abandoned(children);
        }

        if has_more {
            self.yielded_in_turn = Some(turn.now());
            turn.request_another();
        }
    }

    /// Ends the git processes that stay, now or when the work under way is complete. The next sync may start them again.
    ///
    /// Until then, [`Self::advance`] adds the folder watches that a first scan has put off.
    pub fn go_idle(&mut self, children: &mut Children, turn: &Turn) {
        self.release_dropped_handles(children);
        for view in self.views.values_mut() {
            view.state.drop_git_processes();
            view.state.git.end_abandoned(children);
            if !self.is_idle && !self.watcher.is_for_one_build && view.state.has_unfinished_walk() {
                turn.request_another();
            }
        }
        self.write_log.clear();
        self.is_idle = true;
    }

    /// Ends git in the middle of its work, for a daemon that will ask nothing more.
    pub fn stop(&mut self, children: &mut Children) {
        for view in self.views.values_mut() {
            view.state.git.end_all(children);
        }
    }

    fn release_dropped_handles(&mut self, children: &mut Children) {
        for (id, sync_number) in self.released_syncs.take() {
            if let Some(view) = self.views.get_mut(&id) {
                view.state.release_sync(sync_number);
            }
        }
        self.declarations.release_dropped_handles();
        for view in self.views.values_mut() {
            view.state.follow_declarations(&self.declarations);
        }

        let released = self.released_views.take();
        if released.is_empty() {
            return;
        }
        for id in released {
            if let Some(view) = self.views.get_mut(&id) {
                view.handle_count -= 1;
            }
        }

        // The next request most likely has the environment of the last, so that view stays warm.
        let unused = self.views.values().filter(|view| view.handle_count == 0);
        let latest_use = unused.map(|view| view.last_use).max();
        let is_obsolete =
            |_: &ViewId, view: &mut ViewEntry| view.handle_count == 0 && Some(view.last_use) != latest_use;
        for (_, mut view) in self.views.extract_if(.., is_obsolete) {
            view.state.git.end_all(children);
        }
    }

    /// The watch is invalidated when one of the absolute paths is no longer what its stamp says.
    ///
    /// A folder stands for its list of names.
    pub fn watch_files(&mut self, files: Vec<(PathBuf, Option<FileStamp>)>) -> PathWatchId {
        self.path_watches.watch_files(files)
    }

    /// Walks `folders`, which are relative to the absolute `project_folder`. Any later change invalidates the watch.
    pub fn watch_outputs(
        &mut self,
        project_folder: impl Into<PathBuf>,
        folders: impl Into<Vec<String>>,
    ) -> PathWatchId {
        self.path_watches.watch_outputs(project_folder.into(), folders.into())
    }

    /// Whether [`Self::advance`] has work to do for a path watch.
    pub fn has_unchecked_paths(&self) -> bool {
        self.path_watches.has_work()
    }

    /// `None` until [`Self::advance`] has walked the folders. It stays until the watch is closed.
    pub fn output_stat(&self, watch: PathWatchId) -> Option<&OutputStat> {
        self.path_watches.output_stat(watch)
    }

    /// Stays true until the watch is closed, whether or not [`Self::take_invalidated`] has listed it.
    pub fn is_invalidated(&self, watch: PathWatchId) -> bool {
        self.path_watches.is_invalidated(watch)
    }

    /// A watch is listed once, and watches nothing from then on. It must still be closed.
    pub fn take_invalidated(&mut self) -> Vec<PathWatchId> {
        self.path_watches.take_invalidated()
    }

    pub fn close_watch(&mut self, watch: PathWatchId) {
        self.path_watches.close_watch(watch);
    }

    /// `None` if there is no snapshot.
    pub fn git_files(&self, view: &GitView) -> Option<GitFiles<'_>> {
        self.view_state(view)?.checkout().ok().map(GitFiles)
    }

    /// `file` is relative to the project.
    pub fn is_ignored_by_glob(&self, input_set: &InputSet, file: &Path) -> bool {
        let declared = self.declarations.input_sets().get(&input_set.id());
        declared.is_some_and(|declared| declared.ignored_globs.ignores(file))
    }

    /// Begins the operation's list of observed folders anew. No earlier event counts against it.
    pub fn forget_observed_folders(&mut self, key: OperationKey) {
        self.read_events();
        self.observed_folders.start(key);
    }

    pub fn watch_observed_folder(&mut self, key: OperationKey, folder: &Path) {
        if !self.watcher.is_for_one_build {
            self.observed_folders.add(key, folder, &mut self.watcher);
        }
    }

    pub fn note_observed_path_changed(&mut self, key: OperationKey) {
        self.observed_folders.note_changed(key);
    }

    pub fn are_observed_folders_unchanged(&self, key: OperationKey) -> bool {
        self.observed_folders.is_unchanged(key)
    }

    /// The operations whose observed folders have had their first event since the last call.
    pub fn take_changed_observations(&mut self) -> BTreeSet<OperationKey> {
        self.observed_folders.take_changed()
    }

    /// What the user should hear about slower ways of working.
    pub fn take_notices(&mut self) -> Vec<String> {
        self.watcher.take_notices()
    }

    /// How many folders are watched.
    pub fn watch_count(&self) -> usize {
        self.watcher.count()
    }
}

fn note_event(
    event: &FileEvent,
    path_watches: &mut PathWatches,
    observed_folders: &mut ObservedFolders,
    views: &mut BTreeMap<ViewId, ViewEntry>,
) {
    observed_folders.note_event(event);
    path_watches.note_event(event);
    for view in views.values_mut() {
        view.state.note_event(event);
    }
}
