//! Tells when files and folders that git does not cover have changed: configuration, skip files, outputs.
//!
//! A path watch has *targets*, each covered by a folder watch or else polled. It is invalidated by the first change.

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::SystemTime;

use smallvec::SmallVec;

use super::folder_watcher::{FileEvent, FolderWatch, FolderWatcher, WatchAttempt};
use super::output_stat::{OutputStat, OutputWalk};
use super::path_map::PathMap;
use crate::base::FileStamp;
use crate::reactor::TimeBudget;
use crate::workspace::resolve_path;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PathWatchId(u64);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct TargetId {
    watch: PathWatchId,
    index: usize,
}

#[derive(Default)]
pub struct PathWatches {
    watches: HashMap<PathWatchId, PathWatch>,
    created_count: u64,
    /// The targets that events are matched against.
    active: PathMap<SmallVec<[TargetId; 1]>>,
    /// Targets that no folder watch covers. They are checked again at each sync.
    polled: BTreeSet<TargetId>,
    /// Targets to watch, and to compare with their stamps.
    unchecked: VecDeque<TargetId>,
    checked_count: u64,
    /// Watches on outputs that have no [`OutputStat`] yet.
    unwalked: VecDeque<PathWatchId>,
    /// What [`Self::take_invalidated`] has yet to list.
    newly_invalidated: BTreeSet<PathWatchId>,
}

struct PathWatch {
    /// Empty once the watch is invalidated.
    targets: Vec<WatchTarget>,
    outputs: Option<Box<WatchedOutputs>>,
    is_invalidated: bool,
}

struct WatchTarget {
    path: Rc<Path>,
    stamp: Option<FileStamp>,
    detection: ChangeDetection,
    /// Whether an event has put it among the unchecked targets. Further events need not.
    is_queued: bool,
}

enum ChangeDetection {
    /// Not yet looked at, so events mean nothing to it.
    NotStarted,
    Watched {
        _watch: Rc<FolderWatch>,
    },
    Polled,
    /// Polled, but so new that a further change could leave its stamp equal.
    PolledButNew,
}

struct WatchedOutputs {
    project_folder: PathBuf,
    folders: Vec<String>,
    walk: Option<Box<OutputWalk>>,
    stat: Option<OutputStat>,
    folder_watches: Vec<Rc<FolderWatch>>,
}

impl PathWatches {
    fn insert(&mut self, targets: Vec<WatchTarget>, outputs: Option<Box<WatchedOutputs>>) -> PathWatchId {
        self.created_count += 1;
        let id = PathWatchId(self.created_count);
        let watch = PathWatch {
            targets,
            outputs,
            is_invalidated: false,
        };
        self.watches.insert(id, watch);
        id
    }

    pub fn watch_files(&mut self, files: Vec<(PathBuf, Option<FileStamp>)>) -> PathWatchId {
        let count = files.len();
        let targets = files
            .into_iter()
            .map(|(path, stamp)| WatchTarget::new(&path, stamp))
            .collect();
        let watch = self.insert(targets, None);
        self.unchecked.extend((0..count).map(|index| TargetId { watch, index }));
        watch
    }

    pub fn watch_outputs(&mut self, project_folder: PathBuf, folders: Vec<String>) -> PathWatchId {
        let targets = folders
            .iter()
            .map(|folder| WatchTarget::new(&resolve_path(&project_folder, folder), None))
            .collect();
        let outputs = WatchedOutputs {
            project_folder,
            folders,
            walk: None,
            stat: None,
            folder_watches: Vec::new(),
        };
        let id = self.insert(targets, Some(Box::new(outputs)));
        self.unwalked.push_back(id);
        id
    }

    /// Adds `path` to a watch as it is now, and returns what is there. Whatever is read afterwards is covered.
    pub fn add_and_stat(&mut self, id: PathWatchId, path: &Path, watcher: &mut FolderWatcher) -> Option<Metadata> {
        let watch = match self.watches.get_mut(&id) {
            Some(watch) if !watch.is_invalidated => watch,
            _ => return path.metadata().ok(),
        };
        let target_id = TargetId {
            watch: id,
            index: watch.targets.len(),
        };
        if watch.targets.is_empty() {
            // Most stay with one.
            watch.targets.reserve_exact(1);
        }
        watch.targets.push(WatchTarget::new(path, None));

        let metadata = self.activate(target_id, watcher);
        self.target(target_id)?.stamp = metadata.as_ref().map(FileStamp::from);
        metadata
    }

    pub fn output_stat(&self, id: PathWatchId) -> Option<&OutputStat> {
        self.watches.get(&id)?.outputs.as_ref()?.stat.as_ref()
    }

    /// A watch that is invalidated during its walk is held back until the walk ends, so that its stat always comes.
    pub fn take_invalidated(&mut self) -> Vec<PathWatchId> {
        self.newly_invalidated
            .extract_if(.., |id| !self.unwalked.contains(id))
            .collect()
    }

    pub fn is_invalidated(&self, id: PathWatchId) -> bool {
        self.watches.get(&id).is_some_and(|watch| watch.is_invalidated)
    }

    pub fn has_newly_invalidated(&self) -> bool {
        !self.newly_invalidated.is_empty()
    }

    pub fn close_watch(&mut self, id: PathWatchId) {
        self.remove_targets(id);
        self.watches.remove(&id);
        self.newly_invalidated.remove(&id);
    }

    fn target(&mut self, id: TargetId) -> Option<&mut WatchTarget> {
        self.watches.get_mut(&id.watch)?.targets.get_mut(id.index)
    }

    fn is_on_outputs(&self, id: PathWatchId) -> bool {
        self.watches.get(&id).is_some_and(|watch| watch.outputs.is_some())
    }

    fn invalidate(&mut self, id: PathWatchId) {
        if let Some(watch) = self.watches.get_mut(&id)
            && !watch.is_invalidated
        {
            watch.is_invalidated = true;
            self.newly_invalidated.insert(id);
            self.remove_targets(id);
        }
    }

    fn remove_targets(&mut self, id: PathWatchId) {
        let Some(watch) = self.watches.get_mut(&id) else {
            return;
        };
        if let Some(outputs) = &mut watch.outputs {
            outputs.folder_watches = Vec::new();
        }

        let targets = std::mem::take(&mut watch.targets);
        for (index, target) in targets.into_iter().enumerate() {
            self.polled.remove(&TargetId { watch: id, index });
            if let Some(at_path) = self.active.get_mut(&target.path) {
                at_path.retain(|other| other.watch != id);
                if at_path.is_empty() {
                    self.active.remove(&target.path);
                }
            }
        }
    }

    pub fn note_event(&mut self, event: &FileEvent) {
        match event {
            FileEvent::Changed { path, change, .. } => {
                self.note_change_at_and_above(path, change.is_structural());
                self.note_change_beneath(path, change.is_structural());
            }
            FileEvent::FolderTouched(path) => self.note_change_at_and_above(path, false),
            FileEvent::Lost => self.invalidate_all_active(),
        }
    }

    fn note_change_beneath(&mut self, path: &Path, is_structural: bool) {
        let mut beneath: Vec<TargetId> = Vec::new();
        for (_, targets) in self.active.within(path) {
            beneath.extend_from_slice(targets);
        }
        for id in beneath {
            if self.is_on_outputs(id.watch) {
                if is_structural {
                    self.invalidate(id.watch);
                }
            } else if let Some(target) = self.target(id)
                && !target.is_queued
            {
                // A new or changed ancestor need not mean a changed file.
                target.is_queued = true;
                self.unchecked.push_back(id);
            }
        }
    }

    fn note_change_at_and_above(&mut self, path: &Path, is_structural: bool) {
        let mut affected = Vec::new();
        if let Some(targets) = self.active.get(path) {
            affected.extend(targets.iter().map(|target| target.watch));
        }

        // An output folder stands for all its content, and any other for its list of names.
        for ancestor in path.ancestors().skip(1) {
            let Some(targets) = self.active.get(ancestor) else {
                continue;
            };
            let are_names_changed = is_structural && path.parent() == Some(ancestor);
            for target in targets {
                if are_names_changed || self.is_on_outputs(target.watch) {
                    affected.push(target.watch);
                }
            }
        }

        for id in affected {
            self.invalidate(id);
        }
    }

    fn invalidate_all_active(&mut self) {
        let ids: BTreeSet<PathWatchId> = self.active.values().flatten().map(|target| target.watch).collect();
        for id in ids {
            self.invalidate(id);
        }
    }

    /// Queues what no folder watch covers. Once [`Self::has_reached`] the result, all that happened so far is known.
    pub fn poll(&mut self) -> u64 {
        self.unchecked.extend(std::mem::take(&mut self.polled));
        self.checked_count + self.unchecked.len() as u64
    }

    pub fn has_polled_targets(&self) -> bool {
        !self.polled.is_empty()
    }

    pub fn has_reached(&self, mark: u64) -> bool {
        self.checked_count >= mark
    }

    pub fn has_work(&self) -> bool {
        !self.unchecked.is_empty() || !self.unwalked.is_empty()
    }

    /// Events must have been read just before, or older ones would count against the targets that become active.
    pub fn advance(&mut self, watcher: &mut FolderWatcher, budget: TimeBudget) {
        while !budget.is_spent() {
            if let Some(target) = self.unchecked.pop_front() {
                self.check(target, watcher);
                self.checked_count += 1;
            } else if let Some(&id) = self.unwalked.front() {
                let has_more = self.step_output_walk(id, watcher);
                if !has_more {
                    self.unwalked.pop_front();
                }
            } else {
                break;
            }
        }
    }

    fn check(&mut self, id: TargetId, watcher: &mut FolderWatcher) {
        let is_on_outputs = self.is_on_outputs(id.watch);
        let Some(target) = self.target(id) else {
            return;
        };
        target.is_queued = false;
        let expected = target.stamp;

        let is_unchanged = match target.detection {
            // No stamp covers a whole output folder, so only another walk could tell.
            _ if is_on_outputs => false,
            ChangeDetection::PolledButNew => false,
            ChangeDetection::Polled => {
                let stamp = FileStamp::at(&target.path);
                self.polled.insert(id);
                stamp == expected
            }
            ChangeDetection::NotStarted | ChangeDetection::Watched { .. } => {
                let metadata = self.activate(id, watcher);
                metadata.as_ref().map(FileStamp::from) == expected
            }
        };
        if !is_unchanged {
            self.invalidate(id.watch);
        }
    }

    /// Starts to detect the target's changes, and then looks at it.
    fn activate(&mut self, id: TargetId, watcher: &mut FolderWatcher) -> Option<Metadata> {
        let target = self.target(id)?;
        let path = target.path.clone();
        let was_active = !matches!(target.detection, ChangeDetection::NotStarted);
        let (detection, metadata) = ChangeDetection::start(&path, watcher);
        let is_watched = matches!(detection, ChangeDetection::Watched { .. });
        target.detection = detection;

        if !was_active {
            self.active.get_or_default(path).push(id);
        }
        if !is_watched {
            self.polled.insert(id);
        }
        metadata
    }

    /// Returns whether the walk needs more steps.
    fn step_output_walk(&mut self, id: PathWatchId, watcher: &mut FolderWatcher) -> bool {
        let Some(watch) = self.watches.get_mut(&id) else {
            return false;
        };
        let Some(outputs) = &mut watch.outputs else {
            return false;
        };
        let Some(walk) = &mut outputs.walk else {
            self.start_output_walk(id, watcher);
            return true;
        };

        let has_more = walk.step(|folder| {
            if watch.is_invalidated {
                return;
            }
            match watcher.watch(folder) {
                WatchAttempt::Watched(folder_watch) | WatchAttempt::Missing(folder_watch) => {
                    outputs.folder_watches.push(folder_watch);
                }
                // Polling any one target invalidates the whole watch at the next sync.
                WatchAttempt::Unwatchable => {
                    self.polled.insert(TargetId { watch: id, index: 0 });
                }
            }
        });
        if !has_more {
            outputs.stat = outputs.walk.take().map(|walk| walk.stat);
            outputs.folder_watches.shrink_to_fit();
        }
        has_more
    }

    /// The output folders are watched before the walk first looks at them.
    fn start_output_walk(&mut self, id: PathWatchId, watcher: &mut FolderWatcher) {
        let target_count = self.watches.get(&id).map_or(0, |watch| watch.targets.len());
        for index in 0..target_count {
            self.activate(TargetId { watch: id, index }, watcher);
        }
        if let Some(watch) = self.watches.get_mut(&id)
            && let Some(outputs) = &mut watch.outputs
        {
            outputs.walk = Some(Box::new(OutputWalk::new(&outputs.project_folder, &outputs.folders)));
        }
    }
}

impl WatchTarget {
    fn new(path: &Path, stamp: Option<FileStamp>) -> Self {
        Self {
            path: path.components().collect::<PathBuf>().into(),
            stamp,
            detection: ChangeDetection::NotStarted,
            is_queued: false,
        }
    }
}

impl ChangeDetection {
    /// Also returns what is at `path` once its changes are detected.
    fn start(path: &Path, watcher: &mut FolderWatcher) -> (Self, Option<Metadata>) {
        if let Some((watch, metadata)) = Self::try_to_watch(path, watcher) {
            return (Self::Watched { _watch: watch }, metadata);
        }

        let now = SystemTime::now();
        let metadata = path.metadata().ok();
        let detection = match &metadata {
            Some(metadata) if !FileStamp::from(metadata).was_settled(now) => Self::PolledButNew,
            _ => Self::Polled,
        };
        (detection, metadata)
    }

    /// `None` if events would not report every change of `path`.
    fn try_to_watch(path: &Path, watcher: &mut FolderWatcher) -> Option<(Rc<FolderWatch>, Option<Metadata>)> {
        if path.iter().any(|name| name == "node_modules") {
            return None;
        }
        let parent_watch = match watcher.watch(path.parent()?) {
            WatchAttempt::Watched(watch) => watch,
            WatchAttempt::Missing(ancestor_watch) => return Some((ancestor_watch, None)),
            WatchAttempt::Unwatchable => return None,
        };

        let Ok(metadata) = path.symlink_metadata() else {
            return Some((parent_watch, None));
        };
        // A file with a second name can be written through that one, unreported.
        if metadata.is_file() && metadata.nlink() == 1 {
            return Some((parent_watch, Some(metadata)));
        }
        if metadata.is_dir()
            && let WatchAttempt::Watched(own_watch) = watcher.watch(path)
        {
            return Some((own_watch, path.metadata().ok()));
        }
        None
    }
}
