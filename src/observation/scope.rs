//! The checkout as one operation sees it: which projects are its dependencies, and who has written a path.
//!
//! A *name* is a path as an observation spells it: relative to the checkout, or absolute outside it.

use std::cell::OnceCell;
use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use crate::base::{FileStamp, relative_to};
use crate::engine::OperationKey;
use crate::history::ObservationIndex;
use crate::inputs::Tracker;
use crate::plan::BuildContext;
use crate::store::{LogPaths, PathHash};
use crate::workspace::{ProjectId, resolve_path};

pub struct Scope {
    pub(super) context: Rc<BuildContext>,
    pub(super) step: usize,
    /// Of the git checkout.
    pub(super) root: PathBuf,
    /// For each step, whether it is a dependency, direct or not. Most comparisons do without.
    dependencies: OnceCell<Vec<bool>>,
}

impl Scope {
    /// `None` if git has not told us about the checkout.
    pub fn new(context: Rc<BuildContext>, step: usize, tracker: &Tracker) -> Option<Self> {
        Some(Self {
            root: tracker.git_files(&context.git_view)?.root().to_owned(),
            context,
            step,
            dependencies: OnceCell::new(),
        })
    }

    pub(super) fn key(&self) -> OperationKey {
        self.context.graph().key(self.step)
    }

    pub(super) fn name_of<'a>(&self, path: &'a Path) -> &'a Path {
        relative_to(path, &self.root).unwrap_or(path)
    }

    pub(super) fn path_of(&self, name: &str) -> PathBuf {
        if name.is_empty() {
            self.root.clone()
        } else {
            self.root.join(name)
        }
    }

    /// Of the logs of the operation's last run. `None` for one that is missing.
    pub fn log_stamps(&self) -> Vec<Option<FileStamp>> {
        let graph = self.context.graph();
        let logs = LogPaths::new(&graph.project_folder(self.step), &graph.operation(self.step).log_base);
        [logs.text, logs.errors, logs.chunks]
            .map(|log| FileStamp::at(&log))
            .into()
    }

    fn is_dependency(&self, step: usize) -> bool {
        // A step comes after its dependencies.
        if step >= self.step {
            return false;
        }
        let dependencies = self.dependencies.get_or_init(|| {
            let mut dependencies = vec![false; self.step];
            for dependency in self.context.plan().transitive_dependencies(self.step) {
                dependencies[dependency] = true;
            }
            dependencies
        });
        dependencies[step]
    }

    fn dependencies_in(&self, project: ProjectId) -> impl Iterator<Item = usize> {
        let steps = self.context.graph().steps_of(project);
        steps.filter(|&step| self.is_dependency(step))
    }

    pub(super) fn project_of(&self, path: &Path) -> Option<ProjectId> {
        // Many paths of a trace are the system's, and no project lies outside the checkout.
        if self.name_of(path).is_absolute() {
            return None;
        }
        self.context.graph().repository.owner_of(path)
    }

    pub(super) fn is_in_own_project(&self, path: &Path) -> bool {
        self.project_of(path) == Some(self.context.graph().operation(self.step).project)
    }

    /// A step of the project that holds `path`, if that is the operation's own or a dependency's.
    pub(super) fn step_for_project_of(&self, path: &Path) -> Option<usize> {
        let project = self.project_of(path)?;
        if project == self.context.graph().operation(self.step).project {
            return Some(self.step);
        }
        self.dependencies_in(project).next()
    }

    /// Whether git tracks or would add the file, or one in the folder.
    pub(super) fn is_in_git(&self, path: &Path, tracker: &Tracker) -> bool {
        let name = self.name_of(path);
        let files = tracker.git_files(&self.context.git_view);
        name.is_relative() && files.is_some_and(|files| files.contains(name))
    }

    /// Whether the `incrementalBuildIgnoredGlobs` of its own project or a dependency match.
    pub(super) fn is_ignored_by_glob(&self, path: &Path, tracker: &Tracker) -> bool {
        self.step_for_project_of(path)
            .is_some_and(|step| self.context.graph().is_ignored_by_glob(step, path, tracker))
    }

    fn output_folders(&self, step: usize) -> impl Iterator<Item = PathBuf> {
        let graph = self.context.graph();
        let project_folder = graph.project_folder(step);
        let folders = graph.operation(step).settings.output_folders().iter();
        folders.map(move |folder| resolve_path(&project_folder, folder))
    }

    pub(super) fn is_in_own_output_folder(&self, path: &Path) -> bool {
        self.output_folders(self.step).any(|folder| path.starts_with(folder))
    }

    /// Whether it lies in or above an output folder of a dependency, within that one's project.
    pub(super) fn is_declared_by_dependency(&self, path: &Path) -> bool {
        let Some(project) = self.project_of(path) else {
            return false;
        };
        let mut folders = self.dependencies_in(project).flat_map(|step| self.output_folders(step));
        folders.any(|folder| path.starts_with(&folder) || folder.starts_with(path))
    }

    pub(super) fn is_written_by_dependency(&self, path: PathHash, index: &ObservationIndex) -> bool {
        let plan = self.context.plan();
        let mut writers = index.writers(path).filter_map(|key| plan.step_of(key));
        writers.any(|step| self.is_dependency(step))
    }

    /// Whether a dependency has written it, or has declared that it does.
    pub(super) fn is_dependency_output(&self, path: &Path, index: &ObservationIndex) -> bool {
        self.is_written_by_dependency(PathHash::of(self.name_of(path)), index) || self.is_declared_by_dependency(path)
    }

    /// Whether any other operation writes it. One that may be long gone counts only if it has run after this one.
    pub(super) fn is_written_by_other(&self, path: &Path, index: &ObservationIndex) -> bool {
        // A restore of that dependency empties the folder.
        if self.is_declared_by_dependency(path) {
            return true;
        }
        let recorded_ns = |key| index.summary(key).map(|summary| summary.recorded_ns);
        self.other_writers(PathHash::of(self.name_of(path)), index)
            .any(|key| self.context.plan().step_of(key).is_some() || recorded_ns(key) > recorded_ns(self.key()))
    }

    /// Whether an observed run of another operation has made it, however long ago.
    pub(super) fn has_other_writer(&self, path: &Path, index: &ObservationIndex) -> bool {
        self.other_writers(PathHash::of(self.name_of(path)), index)
            .next()
            .is_some()
    }

    fn other_writers(&self, path: PathHash, index: &ObservationIndex) -> impl Iterator<Item = OperationKey> {
        let own_key = self.key();
        index.writers(path).filter(move |&key| key != own_key)
    }
}

pub(super) fn insert_with_ancestors(names: &mut HashSet<String>, name: &str) {
    for ancestor in Path::new(name).ancestors() {
        if !names.insert(ancestor.to_string_lossy().into_owned()) {
            break;
        }
    }
}
