//! Makes an observation of a trace, a little at a time: first its `writes`, then its `reads`, and then what is kept
//! of the operation's `previous` observation.

mod doubtful_outputs;
mod previous;
mod reads;
mod writes;

use std::collections::{BTreeSet, HashMap, HashSet};
use std::path::Path;
use std::task::{Poll, ready};

use super::path_reader::{Disk, PathReader, Reading, watch_parent};
use super::place::{Place, Places};
use super::scope::{Scope, insert_with_ancestors};
use crate::engine::Coverage;
use crate::inputs::Tracker;
use crate::observer::{Trace, TraceGap, TracedPath};
use crate::store::{Gap, Observation, ObservedPath, PathHash, PathState, Role};

/// Their hashes must fit in one line of the build log. Some fifty times what a large webpack build writes.
const WRITES_MAX: usize = 200_000;
/// For an observation that has grown over many runs.
const ENTRIES_MAX: usize = 600_000;
const NAMES_IN_GAP_MAX: usize = 5;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum RunOutcome {
    Succeeded,
    /// It may not have come to read or write all that it would have.
    FailedOrStopped,
}

pub struct Recording {
    scope: Scope,
    places: Places,
    outcome: RunOutcome,
    traced: Vec<TracedPath>,
    previous: Observation,
    /// The index in `previous` of each path that it wrote.
    previous_writes: HashMap<String, usize>,
    /// Those paths, and the folders above them.
    previously_changed: HashSet<String>,
    reader: PathReader,
    stage: Stage,
    /// Within the stage.
    done_count: usize,

    observation: Observation,
    /// What this run has written or removed, and the folders above that.
    changed: HashSet<String>,
    /// Of the files with several names that it has changed. That changes their other names too.
    changed_inodes: HashSet<u64>,
    /// The inputs so far, each with whether it is a listing.
    inputs: HashSet<(String, bool)>,
    state: StateUse,
    /// A damaged output that this is the first run to leave as it was.
    newly_unrepaired: Option<String>,
}

#[derive(Clone, Copy)]
enum Stage {
    Writes,
    Reads,
    Previous,
}

/// What the run has read of earlier runs' files.
#[derive(Default)]
struct StateUse {
    /// Then it may have looked at less, and written less, than a first run.
    has_read_any: bool,
    /// Whether any was in its project, outside installed packages and scratch places.
    has_read_in_project: bool,
    /// Whether any could make it believe that an output is still there.
    has_read_output_state: bool,
    files: BTreeSet<String>,
    /// The ignored files of its project that no observed run has made.
    unknown_files: BTreeSet<String>,
    /// Whether it has opened one of those. An unobserved run has then made the state, and the outputs along with it.
    has_opened_unknown_file: bool,
    /// Whether it has seen a file of nobody's in a scratch place. That may be state, but also a program or a log.
    has_seen_unknown_scratch: bool,
    /// The folders that earlier runs have made, and that it has found there and left as they were.
    found_folders: HashSet<String>,
}

pub struct Recorded {
    pub observation: Observation,
    /// For the user, once.
    pub notice: Option<String>,
    /// Whether an input has changed since the script used it.
    pub has_input_changed: bool,
}

/// One path of the trace, with what all decisions about it need.
struct Touched<'a> {
    traced: &'a TracedPath,
    name: &'a str,
    place: Place,
}

impl Recording {
    pub fn new(scope: Scope, trace: Trace, outcome: RunOutcome, previous: Observation, tracker: &Tracker) -> Self {
        let mut previous_writes = HashMap::new();
        let mut previously_changed = HashSet::new();
        for (index, entry) in previous.paths.iter().enumerate() {
            if entry.role.is_write() {
                previous_writes.insert(entry.path.clone(), index);
                insert_with_ancestors(&mut previously_changed, &entry.path);
            }
        }

        let observation = Observation {
            // Such a script has carried on without something that it would have had.
            gap: trace.hindered.map(Gap::Hindered).or(trace.opaque.map(Gap::Untraced)),
            ..Observation::default()
        };
        Self {
            places: Places::new(&scope, tracker),
            scope,
            outcome,
            traced: trace.paths,
            previous,
            previous_writes,
            previously_changed,
            reader: PathReader::default(),
            stage: Stage::Writes,
            done_count: 0,
            observation,
            changed: HashSet::new(),
            changed_inodes: HashSet::new(),
            inputs: HashSet::new(),
            state: StateUse::default(),
            newly_unrepaired: None,
        }
    }

    /// `Pending` only when the budget is spent.
    pub fn poll(&mut self, disk: &mut Disk) -> Poll<Recorded> {
        loop {
            let count = match self.stage {
                Stage::Writes | Stage::Reads => self.traced.len(),
                Stage::Previous => self.previous.paths.len(),
            };
            while self.done_count < count {
                if disk.budget.is_spent() {
                    return Poll::Pending;
                }
                ready!(self.record_next(disk));
                self.done_count += 1;
            }

            self.done_count = 0;
            self.stage = match self.stage {
                Stage::Writes => Stage::Reads,
                Stage::Reads => Stage::Previous,
                Stage::Previous => return Poll::Ready(self.finish(disk)),
            };
        }
    }

    /// It is called again after `Pending`, so it notes nothing before it has read the path.
    fn record_next(&mut self, disk: &mut Disk) -> Poll<()> {
        if let Stage::Previous = self.stage {
            let entry = self.previous.paths[self.done_count].clone();
            return self.keep_of_previous(entry, disk);
        }
        let is_for_writes = matches!(self.stage, Stage::Writes);
        if is_for_writes && !self.traced[self.done_count].changed {
            return Poll::Ready(());
        }

        let mut traced = self.traced[self.done_count].clone();
        // `tsc -b` does this to a referenced project whose sources have new times and the same content.
        if traced.only_times_set && self.scope.is_dependency_output(&traced.path, disk.index) {
            if is_for_writes {
                return Poll::Ready(());
            }
            traced.changed = false;
            traced.looked_at = true;
        }
        let place = self.places.of(&traced, &self.scope, disk.tracker);
        if place == Place::Scratch && traced.only_appended {
            traced.opened = false;
        }
        let name = self.scope.name_of(&traced.path);
        let Some(name) = name.to_str() else {
            let path = name.to_string_lossy().into_owned();
            self.note_gap(Gap::OddName { path });
            return Poll::Ready(());
        };
        let touched = Touched {
            traced: &traced,
            name,
            place,
        };
        if is_for_writes {
            self.record_write(&touched, disk)
        } else {
            self.record_read(&touched, disk)
        }
    }

    /// Watches the path if a change to it is a reason to run.
    fn read(&mut self, path: &Path, role: Role, known: Option<&ObservedPath>, disk: &mut Disk) -> Poll<Reading> {
        if matches!(role, Role::Input | Role::Output) {
            watch_parent(path, &self.scope, disk);
        }
        self.reader.poll(path, known, &self.scope, disk)
    }

    fn add(&mut self, name: &str, role: Role, reading: Reading) {
        if !role.is_write() {
            let is_listing = reading.state.is_listing();
            self.inputs.insert((name.to_owned(), is_listing));
        }
        self.observation.paths.push(ObservedPath {
            path: name.to_owned(),
            role,
            state: reading.state,
            version: reading.version,
        });
    }

    /// Keeps the first of the gaps that leave the most unknown.
    fn note_gap(&mut self, gap: Gap) {
        let is_worse = match &self.observation.gap {
            Some(known) => known.coverage() == Coverage::AllWrites && gap.coverage() == Coverage::Incomplete,
            None => true,
        };
        if is_worse {
            self.observation.gap = Some(gap);
        }
    }

    /// Whether the observation adds to the previous one, instead of replacing it.
    fn adds_to_previous(&self) -> bool {
        self.state.has_read_any || self.outcome == RunOutcome::FailedOrStopped
    }

    fn finish(&mut self, disk: &Disk) -> Recorded {
        let first_few = |files: &BTreeSet<String>| files.iter().take(NAMES_IN_GAP_MAX).cloned().collect::<Vec<_>>();
        let mut notice = None;
        if let Some(output) = self.observation.unrepaired.first() {
            let state = first_few(&self.state.files);
            if let Some(output) = &self.newly_unrepaired {
                notice = Some(format!(
                    "{} has not made its damaged output {output} again, so its result is not stored. It goes by its \
                     state in {}. Run it with --reset-state.",
                    self.scope.context.graph().name(self.scope.step),
                    state.join(", ")
                ));
            }
            let output = output.clone();
            self.observation.gap = Some(Gap::Unrepaired { output, state });
        }
        if !self.state.unknown_files.is_empty() {
            self.note_gap(Gap::Partial {
                files: first_few(&self.state.unknown_files),
                count: self.state.unknown_files.len(),
            });
        }
        if self.adds_to_previous() {
            self.add_rest_of_previous(disk);
        }
        self.observation.has_doubtful_outputs |= self.may_have_found_work_done(disk);

        let mut observation = std::mem::take(&mut self.observation);
        observation.state_files = std::mem::take(&mut self.state.files).into_iter().collect();
        observation.hashed_paths.sort_unstable();
        observation.hashed_paths.dedup();
        observation.read_before_written.sort_unstable();
        observation.read_before_written.dedup();
        let write_count = observation.paths.iter().filter(|entry| entry.role.is_write()).count();
        if write_count > WRITES_MAX || observation.paths.len() + observation.hashed_paths.len() > ENTRIES_MAX {
            observation = Observation {
                gap: Some(Gap::Untraced(TraceGap::TooManyPaths)),
                ..Observation::default()
            };
        }
        if observation.gap == Some(Gap::Untraced(TraceGap::TooManyPaths)) && self.previous.gap != observation.gap {
            let name = self.scope.context.graph().name(self.scope.step);
            notice = Some(format!(
                "{name} uses too many paths to be observed, so Rush's rule decides when it runs"
            ));
        }
        let mut inputs = observation.paths.iter().filter(|entry| entry.role == Role::Input);
        let has_input_changed = inputs.any(|entry| entry.state == PathState::Unknown);
        Recorded {
            observation,
            notice,
            has_input_changed,
        }
    }

    fn add_hashed_path(&mut self, name: &str) {
        self.observation.hashed_paths.push(PathHash::of(name));
    }
}
