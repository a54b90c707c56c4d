//! Gets the observation of one run: from the trace of its script, or from the cache entry that it restores.

use std::rc::Rc;
use std::task::{Poll, ready};

use super::entry_check::{EntryCheck, EntryKind};
use super::events::RunEvents;
use super::runner::Observed;
use crate::base::{Result, bail};
use crate::engine::{Coverage, OperationKey};
use crate::history::History;
use crate::inputs::Tracker;
use crate::observation::{
    ChangeKind, Comparison, ComparisonMode, Disk, MovedState, Recording, RunOutcome, Scope, check_outputs_are_ignored,
    observation_after_learned_restore, observation_after_restore,
};
use crate::observer::{Hindrance, Trace};
use crate::plan::{BuildContext, list_causes};
use crate::store::{Observation, ObservationFile};

pub(super) struct RunObservation {
    context: Rc<BuildContext>,
    step: usize,
    stage: Stage,
    /// Of the entry that was last unpacked.
    entry_kind: EntryKind,
    moved_state: Option<MovedState>,
    is_state_reset: bool,
    /// Whether an input has changed since the script used it, or since the entry was checked.
    has_input_changed: bool,
}

enum Stage {
    Nothing,
    /// The entry's observation is in this file.
    Unpacked(ObservationFile),
    CheckingEntry(Box<EntryCheck>),
    /// With the entry's observation, if it has one.
    EntryChecked(Result<Option<Observation>>),
    /// The restored outputs are compared with the entry's observation.
    CheckingRestored(Box<Comparison>),
    Traced(Trace, RunOutcome),
    Recording(Box<Recording>),
    Recorded(Observation),
    Hindered(Hindrance),
    /// The run has only repeated the warnings of the last, whose observation stays.
    Unchanged,
}

impl RunObservation {
    pub fn new(context: Rc<BuildContext>, step: usize) -> Self {
        Self {
            context,
            step,
            stage: Stage::Nothing,
            entry_kind: EntryKind::ArchiveById,
            moved_state: None,
            is_state_reset: false,
            has_input_changed: false,
        }
    }

    fn key(&self) -> OperationKey {
        self.context.graph().key(self.step)
    }

    fn name(&self) -> &str {
        self.context.graph().name(self.step)
    }

    fn scope(&self, tracker: &Tracker) -> Option<Scope> {
        Scope::new(self.context.clone(), self.step, tracker)
    }

    /// For a run of `--reset-state` that a crash has cut short.
    pub fn put_back_left_state(&self) -> Result<()> {
        if let Some(moved) = MovedState::left_behind(&self.context, self.step) {
            moved.put_back()?;
        }
        Ok(())
    }

    pub fn reset_state(&mut self, history: &History, tracker: &Tracker, events: &mut RunEvents) -> Result<()> {
        self.is_state_reset = true;
        let (Some(previous), Some(scope)) = (history.read_observation(self.key()), self.scope(tracker)) else {
            return Ok(());
        };
        let mut moved = MovedState::new(&self.context, self.step);
        let result = moved.move_aside(&previous, &scope, &history.build_log.observations, tracker);
        if !moved.is_empty() {
            let mut notice = format!("the state of {} is moved to {}", self.name(), moved.folder.display());
            let unknown: Vec<_> = moved.unknown_files.iter().map(|file| file.display()).collect();
            if !unknown.is_empty() {
                notice += &format!(", including {}", list_causes(&unknown));
            }
            events.notice(notice);
            self.moved_state = Some(moved);
        }
        result
    }

    /// Returns whether the script has run without a file that seems to be an input.
    pub fn put_state_back(&mut self, events: &mut RunEvents) -> bool {
        let Some(moved) = self.moved_state.take() else {
            return false;
        };
        match moved.put_back() {
            Ok(None) => false,
            Ok(Some(file)) => {
                events.notice(format!(
                    "{} has not made {} again, so that is put back. If it is an input, list it in gitIgnoredInputs in \
                     common/config/rushd.json. If it is a leftover, delete it.",
                    self.name(),
                    file.display()
                ));
                true
            }
            Err(error) => {
                events.notice(error.to_string());
                false
            }
        }
    }

    /// For an entry that is unpacked. An error says why it is a miss.
    pub fn poll_entry(&mut self, file: &ObservationFile, kind: EntryKind) -> Poll<Result<()>> {
        match &self.stage {
            Stage::Nothing => {
                self.entry_kind = kind;
                self.stage = Stage::Unpacked(file.clone());
                Poll::Pending
            }
            Stage::Unpacked(_) | Stage::CheckingEntry(_) => Poll::Pending,
            Stage::EntryChecked(Err(error)) => Poll::Ready(Err(error.clone())),
            _ => Poll::Ready(Ok(())),
        }
    }

    /// Returns whether there was such work to do.
    pub fn advance_entry_check(&mut self, history: &History, disk: &mut Disk) -> bool {
        if let Stage::Unpacked(file) = &self.stage {
            self.stage = match self.start_entry_check(file, history, disk.tracker) {
                Ok(Some(check)) => Stage::CheckingEntry(Box::new(check)),
                Ok(None) => Stage::EntryChecked(Ok(None)),
                Err(error) => Stage::EntryChecked(Err(error)),
            };
        } else if !matches!(self.stage, Stage::CheckingEntry(_)) {
            return false;
        }
        if let Stage::CheckingEntry(check) = &mut self.stage
            && let Poll::Ready(checked) = check.poll(disk)
        {
            self.stage = Stage::EntryChecked(checked.map(Some));
        }
        true
    }

    fn start_entry_check(
        &self,
        file: &ObservationFile,
        history: &History,
        tracker: &Tracker,
    ) -> Result<Option<EntryCheck>> {
        match self.scope(tracker) {
            Some(scope) if self.context.observes() => {
                let has_earlier_outputs = history.observation_file(self.key()).is_some();
                EntryCheck::start(file, self.entry_kind, scope, has_earlier_outputs)
            }
            _ if self.entry_kind == EntryKind::ArchiveById => Ok(None),
            _ => bail!("git has not listed the checkout's files"),
        }
    }

    /// For an entry of learned outputs that has been checked. `previous` are those that it may replace or remove.
    pub fn check_outputs_are_ignored(&self, previous: &[String], tracker: &Tracker) -> Result<()> {
        let (Stage::EntryChecked(Ok(Some(entry))), Some(scope)) = (&self.stage, self.scope(tracker)) else {
            bail!("git has not listed the checkout's files");
        };
        let outputs = entry.paths.iter().filter(|observed| observed.role.is_output());
        let names = outputs.map(|output| &output.path).chain(previous);
        check_outputs_are_ignored(names, &scope, tracker)
    }

    /// The entry has not been restored, so its observation does not apply.
    pub fn forget_entry(&mut self) {
        self.stage = Stage::Nothing;
    }

    pub fn keep_last(&mut self) {
        self.stage = Stage::Unchanged;
    }

    /// For a script that has written its warnings to the logs, once its observation is recorded.
    pub fn note_warning_logs(&mut self, tracker: &Tracker) {
        if let Some(scope) = self.scope(tracker)
            && let Stage::Recorded(observation) = &mut self.stage
        {
            observation.warning_logs = scope.log_stamps();
        }
    }

    pub fn can_repeat_warnings(&self) -> bool {
        match &self.stage {
            Stage::Recorded(observation) => !observation.warning_logs.is_empty(),
            Stage::Unchanged => true,
            _ => false,
        }
    }

    pub fn note_script_ended(&mut self, observed: Observed, outcome: RunOutcome) {
        self.stage = match observed {
            Observed::Yes(trace) => Stage::Traced(trace, outcome),
            Observed::Hindered(hindrance) => Stage::Hindered(hindrance),
            Observed::No => Stage::Nothing,
        };
    }

    pub fn has_trace(&self) -> bool {
        matches!(self.stage, Stage::Traced(..))
    }

    /// For a run that has exited. `Pending` only when the budget is spent.
    pub fn poll_recorded(&mut self, history: &History, disk: &mut Disk, events: &mut RunEvents) -> Poll<()> {
        self.start_recording(history, disk.tracker);
        match &mut self.stage {
            Stage::Recording(recording) => {
                let recorded = ready!(recording.poll(disk));
                if let Some(notice) = recorded.notice {
                    events.notice(notice);
                }
                self.has_input_changed = recorded.has_input_changed;
                self.stage = Stage::Recorded(recorded.observation);
            }
            Stage::CheckingRestored(comparison) => {
                ready!(comparison.poll(disk));
                // Native Rush may have archived our file beside the outputs of a later run of its own.
                let has_change = |kind| comparison.changes.iter().any(|change| change.kind == kind);
                let has_other_outputs = has_change(ChangeKind::Output);
                self.has_input_changed = has_change(ChangeKind::Input);
                if !comparison.changes.is_empty() {
                    disk.tracker
                        .note_observed_path_changed(self.context.graph().key(self.step));
                }
                self.stage = if has_other_outputs {
                    Stage::Nothing
                } else {
                    Stage::Recorded(std::mem::take(&mut comparison.observation))
                };
            }
            _ => {}
        }
        Poll::Ready(())
    }

    fn start_recording(&mut self, history: &History, tracker: &mut Tracker) {
        if !matches!(self.stage, Stage::Traced(..) | Stage::EntryChecked(Ok(Some(_)))) {
            return;
        }
        let stage = std::mem::replace(&mut self.stage, Stage::Nothing);
        let Some(scope) = self.scope(tracker) else {
            return;
        };
        let previous = if self.is_state_reset {
            None
        } else {
            history.read_observation(self.key())
        };
        tracker.forget_observed_folders(self.key());

        match stage {
            Stage::Traced(trace, outcome) => {
                let recording = Recording::new(scope, trace, outcome, previous.unwrap_or_default(), tracker);
                self.stage = Stage::Recording(Box::new(recording));
            }
            Stage::EntryChecked(Ok(Some(entry))) => {
                let observation = if self.entry_kind == EntryKind::Learned {
                    observation_after_learned_restore(&scope, entry, previous)
                } else {
                    observation_after_restore(&scope, entry, previous)
                };
                let comparison = Comparison::new(scope, observation, ComparisonMode::Restored);
                self.stage = Stage::CheckingRestored(Box::new(comparison));
            }
            _ => {}
        }
    }

    /// `None` if there is no observation.
    pub fn coverage(&self) -> Option<Coverage> {
        match &self.stage {
            Stage::Recorded(observation) => Some(observation.coverage()),
            Stage::Unchanged => Some(Coverage::Complete),
            _ => None,
        }
    }

    pub fn has_input_changed(&self) -> bool {
        self.has_input_changed
    }

    pub fn has_damaged_output(&self) -> bool {
        matches!(&self.stage, Stage::Recorded(observation) if !observation.unrepaired.is_empty())
    }

    /// For the record that follows. Even a failed run's is kept, since its state is there for the next one.
    pub fn store(&mut self, history: &mut History) {
        match std::mem::replace(&mut self.stage, Stage::Nothing) {
            Stage::Recorded(observation) => history.write_observation(self.key(), &observation, self.context.umask()),
            Stage::Hindered(hindrance) => history.note_hindrance(self.key(), hindrance),
            _ => {}
        }
    }
}
