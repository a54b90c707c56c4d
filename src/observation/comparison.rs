//! Compares an observation with the disk, and says what has changed.

use std::fmt::{self, Display};
use std::path::Path;
use std::task::{Poll, ready};

use super::path_reader::{Disk, PathReader, read_listing, watch_parent};
use super::scope::Scope;
use crate::base::Digest;
use crate::engine::Fingerprint;
use crate::store::{Observation, ObservedPath, PathState, Role};

const HASHES_PER_CLOCK_READ: usize = 256;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ComparisonMode {
    /// Inputs and learned outputs, which are watched from then on.
    ReasonsToRun,
    /// The same, and all that could raise a doubt.
    Everything,
    /// The inputs of a cache entry's observation.
    CacheEntry,
    /// For an entry that was found by the state of all its inputs: only what its observation knows by a hash.
    LearnedEntry,
    /// The same for an entry of Rush's, and the outputs that it does not bring.
    UndeclaredOutputs,
    /// As for reasons to run, and the scratch outputs, which get their stamps that way.
    Restored,
    /// The inputs that Rush's rule knows nothing of, for a watch command.
    InputsUnknownToRush,
}

pub struct Comparison {
    scope: Scope,
    mode: ComparisonMode,
    /// The versions of its files are brought up to date on the way.
    pub observation: Observation,
    /// Whether that has changed any.
    pub is_refreshed: bool,
    pub changes: Vec<Change>,
    /// Whether a dependency now writes a path that the run touched, and that is known only by its hash.
    pub has_new_dependency_output: bool,
    reader: PathReader,
    compared_count: usize,
    hashed_count: usize,
}

pub struct Change {
    pub kind: ChangeKind,
    pub path: String,
    then: PathState,
    now: PathState,
}

/// The weightiest first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum ChangeKind {
    Input,
    Output,
    DependencyOutput,
    /// It is no reason to run, but the operation is not proven to be unaffected.
    Doubt,
}

impl Comparison {
    pub fn new(scope: Scope, observation: Observation, mode: ComparisonMode) -> Self {
        Self {
            scope,
            mode,
            observation,
            is_refreshed: false,
            changes: Vec::new(),
            has_new_dependency_output: false,
            reader: PathReader::default(),
            compared_count: 0,
            hashed_count: 0,
        }
    }

    /// `Pending` only when the budget is spent.
    pub fn poll(&mut self, disk: &mut Disk) -> Poll<()> {
        while self.compared_count < self.observation.paths.len() {
            if disk.budget.is_spent() {
                return Poll::Pending;
            }
            ready!(self.compare_next(disk));
            self.compared_count += 1;
        }
        if let ComparisonMode::Everything | ComparisonMode::LearnedEntry | ComparisonMode::UndeclaredOutputs = self.mode
        {
            ready!(self.look_for_new_dependency_outputs(disk));
        }
        if self.mode == ComparisonMode::Everything {
            self.compare_warning_logs();
        }
        self.changes.sort_by_key(|change| change.kind);
        Poll::Ready(())
    }

    fn compare_next(&mut self, disk: &mut Disk) -> Poll<()> {
        let entry = &self.observation.paths[self.compared_count];
        let path = self.scope.path_of(&entry.path);
        if self.mode == ComparisonMode::LearnedEntry && self.has_new_ignored_name(entry, &path, disk) {
            self.changes.push(Change {
                kind: ChangeKind::Doubt,
                path: entry.path.clone(),
                then: entry.state,
                now: entry.state,
            });
            return Poll::Ready(());
        }
        if !self.is_compared(entry, &path, disk) {
            return Poll::Ready(());
        }
        let is_watched = matches!(entry.role, Role::Input | Role::Output)
            && matches!(
                self.mode,
                ComparisonMode::ReasonsToRun | ComparisonMode::Everything | ComparisonMode::Restored
            );

        let reading = if let PathState::Listing { .. } = entry.state {
            if is_watched {
                disk.tracker.watch_observed_folder(self.scope.key(), &path);
            }
            read_listing(&path, Some(entry), &self.scope, disk).reading()
        } else {
            if is_watched {
                watch_parent(&path, &self.scope, disk);
            }
            ready!(self.reader.poll(&path, Some(entry), &self.scope, disk))
        };

        let now = reading.state;
        if self.is_same(entry.state, now) {
            let entry = &mut self.observation.paths[self.compared_count];
            self.is_refreshed |= entry.version != reading.version;
            entry.version = reading.version;
            entry.state = now;
        } else {
            self.changes.push(Change {
                kind: self.kind_of_change(entry, &path, now, disk),
                path: entry.path.clone(),
                then: entry.state,
                now,
            });
        }
        Poll::Ready(())
    }

    fn is_compared(&self, entry: &ObservedPath, path: &Path, disk: &Disk) -> bool {
        match self.mode {
            ComparisonMode::ReasonsToRun => matches!(entry.role, Role::Input | Role::Output),
            ComparisonMode::Everything => matches!(entry.role, Role::Input | Role::WeakInput | Role::Output),
            ComparisonMode::LearnedEntry => false,
            ComparisonMode::UndeclaredOutputs => {
                entry.role.is_output()
                    && self.scope.is_in_own_project(path)
                    && !self.scope.is_in_own_output_folder(path)
            }
            ComparisonMode::Restored => matches!(entry.role, Role::Input | Role::Output | Role::ScratchOutput),
            ComparisonMode::CacheEntry => entry.role == Role::Input,
            ComparisonMode::InputsUnknownToRush => {
                let is_in_project = self.scope.step_for_project_of(path).is_some();
                let is_unknown_to_rush = !is_in_project
                    || !(self.scope.is_in_git(path, disk.tracker) || self.scope.is_dependency_output(path, disk.index));
                entry.role == Role::Input && !entry.state.is_listing() && is_unknown_to_rush
            }
        }
    }

    /// Such a name, say of generated code, is no reason to run. But the run that Rush asks for might use it.
    fn has_new_ignored_name(&self, entry: &ObservedPath, path: &Path, disk: &Disk) -> bool {
        if !entry.state.is_listing() || entry.role != Role::Input || !self.scope.is_in_git(path, disk.tracker) {
            return false;
        }
        let left_out = read_listing(path, None, &self.scope, disk).left_out;
        left_out.iter().any(|name| {
            self.observation.hashed_paths.binary_search(name).is_err() && disk.index.writers(*name).next().is_none()
        })
    }

    fn is_same(&self, then: PathState, now: PathState) -> bool {
        match (then, now) {
            (PathState::Unknown, _) => false,
            // The dependencies may have been restored too, without what they do not declare.
            (PathState::Listing { names: then, .. }, PathState::Listing { names: now, .. })
                if self.mode == ComparisonMode::CacheEntry =>
            {
                then == now
            }
            _ => then == now,
        }
    }

    fn kind_of_change(&self, entry: &ObservedPath, path: &Path, now: PathState, disk: &Disk) -> ChangeKind {
        let scope = &self.scope;
        match entry.role {
            Role::WeakInput | Role::ScratchOutput | Role::OtherWrite => ChangeKind::Doubt,
            Role::Output if scope.is_written_by_other(path, disk.index) => ChangeKind::Doubt,
            Role::Output => ChangeKind::Output,
            // A project's folder lies above its outputs too, and its sources may be what has changed.
            Role::Input if now.is_listing() && scope.is_in_git(path, disk.tracker) => match (entry.state, now) {
                (PathState::Listing { names: then, .. }, PathState::Listing { names: now, .. }) if then == now => {
                    ChangeKind::DependencyOutput
                }
                _ => ChangeKind::Input,
            },
            Role::Input if scope.is_dependency_output(path, disk.index) => ChangeKind::DependencyOutput,
            // Otherwise a later phase would undo an earlier one.
            Role::Input if scope.is_written_by_other(path, disk.index) && !scope.is_in_git(path, disk.tracker) => {
                ChangeKind::Doubt
            }
            Role::Input => ChangeKind::Input,
        }
    }

    /// Native Rush may have replaced them with those of a run on other inputs.
    fn compare_warning_logs(&mut self) {
        let stamps = &self.observation.warning_logs;
        if !stamps.is_empty() && *stamps != self.scope.log_stamps() {
            self.changes.push(Change {
                kind: ChangeKind::Doubt,
                path: "its log".to_owned(),
                then: PathState::Other,
                now: PathState::Other,
            });
        }
    }

    /// Had a dependency written one of these paths before the run, it would be an input.
    fn look_for_new_dependency_outputs(&mut self, disk: &Disk) -> Poll<()> {
        for paths in self.observation.hashed_paths[self.hashed_count..].chunks(HASHES_PER_CLOCK_READ) {
            if disk.budget.is_spent() {
                return Poll::Pending;
            }
            self.hashed_count += paths.len();
            self.has_new_dependency_output |= paths
                .iter()
                .any(|&path| self.scope.is_written_by_dependency(path, disk.index));
        }
        Poll::Ready(())
    }
}

impl Change {
    /// Stands for what is at the path now.
    pub fn present_state(&self) -> Fingerprint {
        Digest::of(format!("{:?}", self.now)).into()
    }

    pub fn is_removal(&self) -> bool {
        self.now == PathState::Absent
    }

    pub fn is_of_listing(&self) -> bool {
        self.now.is_listing()
    }
}

/// In words that follow "because".
impl Display for Change {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let path = &self.path;
        match (self.kind, self.then, self.now) {
            (ChangeKind::Output, _, PathState::Absent) => write!(formatter, "its output {path} is missing"),
            (ChangeKind::Output, _, _) => write!(formatter, "its output {path} was changed"),
            (_, PathState::Unknown, _) => write!(formatter, "{path} changed during its last run"),
            (_, _, PathState::Listing { .. }) => write!(formatter, "the names in {path} changed"),
            (_, PathState::Absent, _) => write!(formatter, "{path} was added"),
            (_, _, PathState::Absent) => write!(formatter, "{path} was removed"),
            _ => write!(formatter, "{path} changed"),
        }
    }
}
