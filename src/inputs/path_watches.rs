//! Tripwires on files and folders that are not sources: configuration, skip files, outputs.

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::SystemTime;

use super::folder_watcher::{Event, Reach, Watch, Watcher};
use super::output_stat::{OutputStat, SurveyWalk};
use super::path_map::PathMap;
use super::paths::resolve;
use crate::base::FileStamp;
use crate::reactor::TimeBudget;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PathWatchId(u64);

/// A guard, and the index of one of its targets.
type TargetId = (PathWatchId, usize);

#[derive(Default)]
pub struct Guards {
    guards: HashMap<PathWatchId, Guard>,
    created_count: u64,
    /// The targets that events are matched against.
    armed: PathMap<Vec<TargetId>>,
    /// Targets that no watch covers. They are checked again at each refresh.
    polled: BTreeSet<TargetId>,
    /// Targets to watch, and to compare with their stamps.
    unchecked: VecDeque<TargetId>,
    checked_count: u64,
    unsurveyed: VecDeque<PathWatchId>,
    tripped: BTreeSet<PathWatchId>,
}

#[derive(Default)]
struct Guard {
    targets: Vec<Target>,
    outputs: Option<Box<Outputs>>,
    has_tripped: bool,
}

struct Target {
    path: Rc<Path>,
    stamp: Option<FileStamp>,
    cover: Cover,
}

enum Cover {
    /// Not yet looked at, so events mean nothing to it.
    Unarmed,
    Watched {
        _watch: Rc<Watch>,
    },
    Polled,
    /// Polled, but so fresh that a further change could leave its stamp equal.
    Unsettled,
}

struct Outputs {
    project_folder: PathBuf,
    folders: Vec<String>,
    walk: Option<SurveyWalk>,
    survey: Option<OutputStat>,
    watches: Vec<Rc<Watch>>,
}

impl Guards {
    fn insert(&mut self, guard: Guard) -> PathWatchId {
        self.created_count += 1;
        self.guards.insert(PathWatchId(self.created_count), guard);
        PathWatchId(self.created_count)
    }

    pub fn guard_files(&mut self, files: Vec<(PathBuf, Option<FileStamp>)>) -> PathWatchId {
        let count = files.len();
        let targets = files
            .into_iter()
            .map(|(path, stamp)| Target::new(&path, stamp))
            .collect();
        let id = self.insert(Guard {
            targets,
            ..Guard::default()
        });
        self.unchecked.extend((0..count).map(|index| (id, index)));
        id
    }

    pub fn guard_outputs(&mut self, project_folder: PathBuf, folders: Vec<String>) -> PathWatchId {
        let targets = folders
            .iter()
            .map(|folder| Target::new(&resolve(&project_folder, folder), None))
            .collect();
        let outputs = Outputs {
            project_folder,
            folders,
            walk: None,
            survey: None,
            watches: Vec::new(),
        };
        let id = self.insert(Guard {
            targets,
            outputs: Some(Box::new(outputs)),
            has_tripped: false,
        });
        self.unsurveyed.push_back(id);
        id
    }

    /// Adds `path` to a guard as it is now, and returns what is there. Whatever is read afterwards is covered.
    pub fn observe(&mut self, id: PathWatchId, path: &Path, watcher: &mut Watcher) -> Option<Metadata> {
        let Some(guard) = self.guards.get_mut(&id).filter(|guard| !guard.has_tripped) else {
            return path.metadata().ok();
        };
        let index = guard.targets.len();
        guard.targets.push(Target::new(path, None));
        let metadata = self.arm((id, index), watcher);
        self.target((id, index))?.stamp = metadata.as_ref().map(FileStamp::from);
        metadata
    }

    pub fn survey(&self, id: PathWatchId) -> Option<&OutputStat> {
        self.guards.get(&id)?.outputs.as_ref()?.survey.as_ref()
    }

    /// A guard that trips during its walk is held back until the walk ends, so that a survey always comes.
    pub fn take_tripped(&mut self) -> Vec<PathWatchId> {
        self.tripped
            .extract_if(.., |id| !self.unsurveyed.contains(id))
            .collect()
    }

    pub fn has_tripped(&self) -> bool {
        !self.tripped.is_empty()
    }

    pub fn release(&mut self, id: PathWatchId) {
        self.disarm(id);
        self.guards.remove(&id);
        self.tripped.remove(&id);
    }

    fn target(&mut self, (id, index): TargetId) -> Option<&mut Target> {
        self.guards.get_mut(&id)?.targets.get_mut(index)
    }

    fn trip(&mut self, id: PathWatchId) {
        if self
            .guards
            .get_mut(&id)
            .is_some_and(|guard| !std::mem::replace(&mut guard.has_tripped, true))
        {
            self.tripped.insert(id);
            self.disarm(id);
        }
    }

    fn disarm(&mut self, id: PathWatchId) {
        let Some(guard) = self.guards.get_mut(&id) else { return };
        if let Some(outputs) = &mut guard.outputs {
            outputs.watches = Vec::new();
        }
        for (index, target) in std::mem::take(&mut guard.targets).into_iter().enumerate() {
            self.polled.remove(&(id, index));
            if let Some(targets) = self.armed.get_mut(&target.path) {
                targets.retain(|(other, _)| *other != id);
                if targets.is_empty() {
                    self.armed.remove(&target.path);
                }
            }
        }
    }

    pub fn note(&mut self, event: &Event) {
        let &Event::Changed {
            ref path,
            is_structural,
            ..
        } = event
        else {
            let armed: BTreeSet<PathWatchId> = self.armed.values().flatten().map(|(id, _)| *id).collect();
            return armed.into_iter().for_each(|id| self.trip(id));
        };
        let is_outputs = |id: &PathWatchId| self.guards.get(id).is_some_and(|guard| guard.outputs.is_some());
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
        hit.into_iter().for_each(|id| self.trip(id));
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
        !self.unchecked.is_empty() || !self.unsurveyed.is_empty()
    }

    /// Events must have been read just before, or older ones would count against the newly armed.
    pub fn advance(&mut self, watcher: &mut Watcher, budget: TimeBudget) {
        while !budget.is_spent() {
            if let Some(target) = self.unchecked.pop_front() {
                self.check(target, watcher);
                self.checked_count += 1;
            } else if let Some(&id) = self.unsurveyed.front() {
                if !self.step_survey(id, watcher) {
                    self.unsurveyed.pop_front();
                }
            } else {
                break;
            }
        }
    }

    fn check(&mut self, target_id @ (id, _): TargetId, watcher: &mut Watcher) {
        let is_outputs = self.guards.get(&id).is_some_and(|guard| guard.outputs.is_some());
        let Some(target) = self.target(target_id) else { return };
        let expected = target.stamp;
        let is_intact = match target.cover {
            _ if is_outputs => false,
            Cover::Unsettled => false,
            Cover::Polled => {
                let stamp = FileStamp::at(&target.path);
                self.polled.insert(target_id);
                stamp == expected
            }
            Cover::Unarmed | Cover::Watched { .. } => {
                self.arm(target_id, watcher).as_ref().map(FileStamp::from) == expected
            }
        };
        if !is_intact {
            self.trip(id);
        }
    }

    /// Covers the target, and then looks at it.
    fn arm(&mut self, target_id: TargetId, watcher: &mut Watcher) -> Option<Metadata> {
        let target = self.target(target_id)?;
        let path = target.path.clone();
        let (cover, metadata) = Cover::of(&path, watcher);
        let is_polled = !matches!(cover, Cover::Watched { .. });
        if matches!(std::mem::replace(&mut target.cover, cover), Cover::Unarmed) {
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
    fn step_survey(&mut self, id: PathWatchId, watcher: &mut Watcher) -> bool {
        let Some(Guard {
            targets,
            outputs: Some(outputs),
            ..
        }) = self.guards.get(&id)
        else {
            return false;
        };
        if outputs.walk.is_none() {
            for index in 0..targets.len() {
                self.arm((id, index), watcher);
            }
        }
        let Some(Guard {
            outputs: Some(outputs),
            has_tripped,
            ..
        }) = self.guards.get_mut(&id)
        else {
            return false;
        };
        let walk = outputs
            .walk
            .get_or_insert_with(|| SurveyWalk::new(&outputs.project_folder, &outputs.folders));
        let has_more = walk.step(|folder| match (!*has_tripped).then(|| watcher.watch(folder)) {
            Some(Reach::Watched(watch) | Reach::Missing(watch)) => outputs.watches.push(watch),
            Some(Reach::Blind) => drop(self.polled.insert((id, 0))),
            None => {}
        });
        if !has_more {
            outputs.survey = outputs.walk.take().map(|walk| walk.survey);
        }
        has_more
    }
}

impl Target {
    fn new(path: &Path, stamp: Option<FileStamp>) -> Self {
        Self {
            path: path.components().collect::<PathBuf>().into(),
            stamp,
            cover: Cover::Unarmed,
        }
    }
}

impl Cover {
    fn of(path: &Path, watcher: &mut Watcher) -> (Self, Option<Metadata>) {
        let is_installed = path.iter().any(|name| name == "node_modules");
        match path
            .parent()
            .filter(|_| !is_installed)
            .map(|parent| watcher.watch(parent))
        {
            Some(Reach::Missing(_watch)) => return (Self::Watched { _watch }, None),
            Some(Reach::Watched(_watch)) => match path.symlink_metadata() {
                Err(_) => return (Self::Watched { _watch }, None),
                // A file with a second name can be written through that one, unreported.
                Ok(file) if file.is_file() && file.nlink() == 1 => return (Self::Watched { _watch }, Some(file)),
                Ok(folder) if folder.is_dir() => {
                    if let Reach::Watched(_watch) = watcher.watch(path) {
                        return (Self::Watched { _watch }, path.metadata().ok());
                    }
                }
                Ok(_) => {}
            },
            Some(Reach::Blind) | None => {}
        }
        let now = SystemTime::now();
        let metadata = path.metadata().ok();
        let is_settled = metadata
            .as_ref()
            .is_none_or(|metadata| FileStamp::from(metadata).was_settled(now));
        (if is_settled { Self::Polled } else { Self::Unsettled }, metadata)
    }
}
