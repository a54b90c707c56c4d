//! Tripwires on files and folders that are not sources: configuration, skip files, outputs.

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::SystemTime;

use super::folder_watcher::{FileEvent, FolderWatch, FolderWatcher, WatchAttempt};
use super::output_stat::{OutputStat, OutputWalk};
use super::path_map::PathMap;
use super::paths::resolve;
use crate::base::FileStamp;
use crate::reactor::TimeBudget;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PathWatchId(u64);

/// A guard, and the index of one of its targets.
type TargetId = (PathWatchId, usize);

#[derive(Default)]
pub struct PathWatches {
    path_watches: HashMap<PathWatchId, PathWatch>,
    created_count: u64,
    /// The targets that events are matched against.
    armed: PathMap<Vec<TargetId>>,
    /// Targets that no watch covers. They are checked again at each refresh.
    polled: BTreeSet<TargetId>,
    /// Targets to watch, and to compare with their stamps.
    unchecked: VecDeque<TargetId>,
    checked_count: u64,
    unwalked: VecDeque<PathWatchId>,
    invalidated: BTreeSet<PathWatchId>,
}

#[derive(Default)]
struct PathWatch {
    targets: Vec<Target>,
    outputs: Option<Box<Outputs>>,
    is_invalidated: bool,
}

struct Target {
    path: Rc<Path>,
    stamp: Option<FileStamp>,
    detection: Detection,
}

enum Detection {
    /// Not yet looked at, so events mean nothing to it.
    Unarmed,
    Watched {
        _watch: Rc<FolderWatch>,
    },
    Polled,
    /// Polled, but so fresh that a further change could leave its stamp equal.
    PolledButNew,
}

struct Outputs {
    project_folder: PathBuf,
    folders: Vec<String>,
    walk: Option<OutputWalk>,
    output_stat: Option<OutputStat>,
    watches: Vec<Rc<FolderWatch>>,
}

impl PathWatches {
    fn insert(&mut self, watch: PathWatch) -> PathWatchId {
        self.created_count += 1;
        self.path_watches.insert(PathWatchId(self.created_count), watch);
        PathWatchId(self.created_count)
    }

    pub fn watch_files(&mut self, files: Vec<(PathBuf, Option<FileStamp>)>) -> PathWatchId {
        let count = files.len();
        let targets = files
            .into_iter()
            .map(|(path, stamp)| Target::new(&path, stamp))
            .collect();
        let id = self.insert(PathWatch {
            targets,
            ..PathWatch::default()
        });
        self.unchecked.extend((0..count).map(|index| (id, index)));
        id
    }

    pub fn watch_outputs(&mut self, project_folder: PathBuf, folders: Vec<String>) -> PathWatchId {
        let targets = folders
            .iter()
            .map(|folder| Target::new(&resolve(&project_folder, folder), None))
            .collect();
        let outputs = Outputs {
            project_folder,
            folders,
            walk: None,
            output_stat: None,
            watches: Vec::new(),
        };
        let id = self.insert(PathWatch {
            targets,
            outputs: Some(Box::new(outputs)),
            is_invalidated: false,
        });
        self.unwalked.push_back(id);
        id
    }

    /// Adds `path` to a guard as it is now, and returns what is there. Whatever is read afterwards is covered.
    pub fn add_and_stat(&mut self, id: PathWatchId, path: &Path, watcher: &mut FolderWatcher) -> Option<Metadata> {
        let Some(watch) = self.path_watches.get_mut(&id).filter(|watch| !watch.is_invalidated) else {
            return path.metadata().ok();
        };
        let index = watch.targets.len();
        watch.targets.push(Target::new(path, None));
        let metadata = self.arm((id, index), watcher);
        self.target((id, index))?.stamp = metadata.as_ref().map(FileStamp::from);
        metadata
    }

    pub fn output_stat(&self, id: PathWatchId) -> Option<&OutputStat> {
        self.path_watches.get(&id)?.outputs.as_ref()?.output_stat.as_ref()
    }

    /// A guard that trips during its walk is held back until the walk ends, so that a survey always comes.
    pub fn take_invalidated(&mut self) -> Vec<PathWatchId> {
        self.invalidated
            .extract_if(.., |id| !self.unwalked.contains(id))
            .collect()
    }

    pub fn is_invalidated(&self, id: PathWatchId) -> bool {
        self.path_watches.get(&id).is_some_and(|watch| watch.is_invalidated)
    }

    pub fn has_newly_invalidated(&self) -> bool {
        !self.invalidated.is_empty()
    }

    pub fn close_watch(&mut self, id: PathWatchId) {
        self.disarm(id);
        self.path_watches.remove(&id);
        self.invalidated.remove(&id);
    }

    fn target(&mut self, (id, index): TargetId) -> Option<&mut Target> {
        self.path_watches.get_mut(&id)?.targets.get_mut(index)
    }

    fn invalidate(&mut self, id: PathWatchId) {
        if self
            .path_watches
            .get_mut(&id)
            .is_some_and(|watch| !std::mem::replace(&mut watch.is_invalidated, true))
        {
            self.invalidated.insert(id);
            self.disarm(id);
        }
    }

    fn disarm(&mut self, id: PathWatchId) {
        let Some(watch) = self.path_watches.get_mut(&id) else {
            return;
        };
        if let Some(outputs) = &mut watch.outputs {
            outputs.watches = Vec::new();
        }
        for (index, target) in std::mem::take(&mut watch.targets).into_iter().enumerate() {
            self.polled.remove(&(id, index));
            if let Some(targets) = self.armed.get_mut(&target.path) {
                targets.retain(|(other, _)| *other != id);
                if targets.is_empty() {
                    self.armed.remove(&target.path);
                }
            }
        }
    }

    pub fn note_event(&mut self, event: &FileEvent) {
        let &FileEvent::Changed {
            ref path,
            is_structural,
            ..
        } = event
        else {
            let armed: BTreeSet<PathWatchId> = self.armed.values().flatten().map(|(id, _)| *id).collect();
            return armed.into_iter().for_each(|id| self.invalidate(id));
        };
        let is_outputs = |id: &PathWatchId| self.path_watches.get(id).is_some_and(|watch| watch.outputs.is_some());
        let mut hit = Vec::new();
        for (target_path, targets) in self.armed.within(path) {
            for &(id, index) in targets {
                if **target_path == **path || (is_outputs(&id) && is_structural) {
                    hit.push(id);
                } else if !is_outputs(&id) {
                    // A new or changed ancestor need not mean a changed file.
                    self.unchecked.push_back((id, index));
                }
            }
        }
        for (height, ancestor) in path.ancestors().enumerate().skip(1) {
            let ids = self.armed.get(ancestor).into_iter().flatten().map(|(id, _)| *id);
            hit.extend(ids.filter(|id| is_outputs(id) || (height == 1 && is_structural)));
        }
        hit.into_iter().for_each(|id| self.invalidate(id));
    }

    /// Queues what no watch covers. Once [`Self::has_reached`] the result, the guards know all that happened so far.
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

    /// Events must have been read just before, or older ones would count against the newly armed.
    pub fn advance(&mut self, watcher: &mut FolderWatcher, budget: TimeBudget) {
        while !budget.is_spent() {
            if let Some(target) = self.unchecked.pop_front() {
                self.check(target, watcher);
                self.checked_count += 1;
            } else if let Some(&id) = self.unwalked.front() {
                if !self.step_output_walk(id, watcher) {
                    self.unwalked.pop_front();
                }
            } else {
                break;
            }
        }
    }

    fn check(&mut self, target_id @ (id, _): TargetId, watcher: &mut FolderWatcher) {
        let is_outputs = self.path_watches.get(&id).is_some_and(|watch| watch.outputs.is_some());
        let Some(target) = self.target(target_id) else { return };
        let expected = target.stamp;
        let is_intact = match target.detection {
            _ if is_outputs => false,
            Detection::PolledButNew => false,
            Detection::Polled => {
                let stamp = FileStamp::at(&target.path);
                self.polled.insert(target_id);
                stamp == expected
            }
            Detection::Unarmed | Detection::Watched { .. } => {
                self.arm(target_id, watcher).as_ref().map(FileStamp::from) == expected
            }
        };
        if !is_intact {
            self.invalidate(id);
        }
    }

    /// Covers the target, and then looks at it.
    fn arm(&mut self, target_id: TargetId, watcher: &mut FolderWatcher) -> Option<Metadata> {
        let target = self.target(target_id)?;
        let path = target.path.clone();
        let (detection, metadata) = Detection::of(&path, watcher);
        let is_polled = !matches!(detection, Detection::Watched { .. });
        if matches!(std::mem::replace(&mut target.detection, detection), Detection::Unarmed) {
            self.armed
                .get_or_insert_with(path, || Vec::with_capacity(1))
                .push(target_id);
        }
        if is_polled {
            self.polled.insert(target_id);
        }
        metadata
    }

    /// Returns whether the survey needs more steps.
    fn step_output_walk(&mut self, id: PathWatchId, watcher: &mut FolderWatcher) -> bool {
        let Some(PathWatch {
            targets,
            outputs: Some(outputs),
            ..
        }) = self.path_watches.get(&id)
        else {
            return false;
        };
        if outputs.walk.is_none() {
            for index in 0..targets.len() {
                self.arm((id, index), watcher);
            }
        }
        let Some(PathWatch {
            outputs: Some(outputs),
            is_invalidated,
            ..
        }) = self.path_watches.get_mut(&id)
        else {
            return false;
        };
        let walk = outputs
            .walk
            .get_or_insert_with(|| OutputWalk::new(&outputs.project_folder, &outputs.folders));
        let has_more = walk.step(|folder| match (!*is_invalidated).then(|| watcher.watch(folder)) {
            Some(WatchAttempt::Watched(watch) | WatchAttempt::Missing(watch)) => outputs.watches.push(watch),
            Some(WatchAttempt::Unwatchable) => drop(self.polled.insert((id, 0))),
            None => {}
        });
        if !has_more {
            outputs.output_stat = outputs.walk.take().map(|walk| walk.stat);
        }
        has_more
    }
}

impl Target {
    fn new(path: &Path, stamp: Option<FileStamp>) -> Self {
        Self {
            path: path.components().collect::<PathBuf>().into(),
            stamp,
            detection: Detection::Unarmed,
        }
    }
}

impl Detection {
    fn of(path: &Path, watcher: &mut FolderWatcher) -> (Self, Option<Metadata>) {
        let is_installed = path.iter().any(|name| name == "node_modules");
        match path
            .parent()
            .filter(|_| !is_installed)
            .map(|parent| watcher.watch(parent))
        {
            Some(WatchAttempt::Missing(_watch)) => return (Self::Watched { _watch }, None),
            Some(WatchAttempt::Watched(_watch)) => match path.symlink_metadata() {
                Err(_) => return (Self::Watched { _watch }, None),
                // A file with a second name can be written through that one, unreported.
                Ok(file) if file.is_file() && file.nlink() == 1 => return (Self::Watched { _watch }, Some(file)),
                Ok(folder) if folder.is_dir() => {
                    if let WatchAttempt::Watched(_watch) = watcher.watch(path) {
                        return (Self::Watched { _watch }, path.metadata().ok());
                    }
                }
                Ok(_) => {}
            },
            Some(WatchAttempt::Unwatchable) | None => {}
        }
        let now = SystemTime::now();
        let metadata = path.metadata().ok();
        let is_settled = metadata
            .as_ref()
            .is_none_or(|metadata| FileStamp::from(metadata).was_settled(now));
        (if is_settled { Self::Polled } else { Self::PolledButNew }, metadata)
    }
}
