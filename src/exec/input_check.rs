//! Finds out whether a run has worked on the files that were hashed for it, and on its dependencies' recorded outputs.

use std::rc::Rc;
use std::task::{Poll, ready};

use super::events::{RunEvent, RunEvents};
use crate::base::Digest;
use crate::engine::{Engine, RecordState, StepKind};
use crate::history::{History, PendingOutputStat};
use crate::inputs::{ContentCheck, OutputStat, PathWatchId, RunStart, SyncToken, Tracker};
use crate::plan::BuildContext;
use crate::reactor::Turn;

/// Other scripts may go on writing files faster than the tracker reads them.
const WRITE_TURNS_MAX: u32 = 100;

pub struct InputCheck {
    context: Rc<BuildContext>,
    step: usize,
    /// This step, or a dependency direct or not, whose files were seen to have changed, before the run or after it.
    changed_step: Option<usize>,
    /// A dependency whose outputs were changed after the build had accepted them.
    damaged_step: Option<usize>,
    /// The sync that the run waits for before it starts.
    first_sync: Option<SyncToken>,
    start: Option<RunStart>,
    /// A file of `changed_step` that is as it was hashed again.
    undone_file: Option<String>,
}

/// The check of a run that has exited.
pub struct FinalCheck {
    sync: SyncToken,
    outputs: PendingOutputStat,
    /// Of the step's own files. `None` once it is complete.
    contents: Option<ContentCheck>,
    turns_waited_for_writes: u32,
    /// `None` until the sync is complete.
    dependencies: Option<Vec<DependencyOutputs>>,
}

/// A watch is also invalidated when events are lost or a folder cannot be watched, so the outputs are walked again.
struct DependencyOutputs {
    step: usize,
    recorded: Digest,
    watch: PathWatchId,
}

impl InputCheck {
    pub fn new(context: Rc<BuildContext>, step: usize) -> Self {
        Self {
            context,
            step,
            changed_step: None,
            damaged_step: None,
            first_sync: None,
            start: None,
            undone_file: None,
        }
    }

    /// Returns whether the run may start. The first scan may have left folders unwatched, whose writes would go unseen.
    pub fn watch_sources(&mut self, tracker: &mut Tracker, turn: &Turn) -> bool {
        if self.first_sync.is_none() && tracker.has_unfinished_walk(&self.context.git_view) {
            self.first_sync = Some(tracker.sync(&self.context.git_view));
            turn.request_another();
        }
        self.first_sync.as_ref().is_none_or(|sync| tracker.is_synced(sync))
    }

    pub fn is_waiting_for_watches(&self) -> bool {
        self.first_sync.is_some()
    }

    pub fn are_inputs_unchanged(&self) -> bool {
        self.changed_step.is_none() && self.damaged_step.is_none()
    }

    /// For each time that the run gets a slot.
    pub fn check_before(&mut self, tracker: &mut Tracker, events: &mut RunEvents) {
        if let Some(files) = self.context.hashed.files_of(self.step) {
            self.start = tracker.note_run_start(&self.context.git_view, files);
        }
        if self.changed_step.is_none() {
            self.changed_step = self.context.changed_step(self.step, tracker);
        }
        if self.changed_step.is_some() && self.context.hashed.are_inputs_known() {
            events.push(RunEvent::InputsChanged);
        }
    }

    pub fn start_final_check(&self, history: &mut History, tracker: &mut Tracker) -> FinalCheck {
        let paths = self.context.operation_paths(self.step);
        FinalCheck {
            sync: tracker.sync(&self.context.git_view),
            outputs: history.output_watches.watch_outputs(&paths, tracker),
            contents: self.context.hashed.files_of(self.step).cloned().map(ContentCheck::new),
            turns_waited_for_writes: 0,
            dependencies: None,
        }
    }

    /// Gives what is in the run's output folders.
    pub fn poll_final_check(
        &mut self,
        check: &mut FinalCheck,
        engine: &Engine,
        history: &History,
        tracker: &mut Tracker,
        turn: &Turn,
    ) -> Poll<OutputStat> {
        ready!(self.poll_own_files(check, tracker, turn));
        let outputs = ready!(check.outputs.poll(tracker));

        let walks = check
            .dependencies
            .get_or_insert_with(|| self.walk_dependencies(engine, history, tracker, turn));
        for walk in walks {
            let Some(stat) = tracker.output_stat(walk.watch) else {
                return Poll::Pending;
            };
            if stat.digest != walk.recorded {
                self.damaged_step = Some(walk.step);
                break;
            }
        }
        check.cancel(tracker);

        if let Some(changed) = self.context.changed_step(self.step, tracker) {
            self.changed_step = Some(changed);
        }
        Poll::Ready(outputs)
    }

    /// For a step that runs no script: whether the sources have been those of the plan since [`Self::check_before`].
    pub fn poll_sources_unchanged(&mut self, sync: &SyncToken, tracker: &Tracker) -> Poll<bool> {
        if !tracker.is_synced(sync) {
            return Poll::Pending;
        }
        // Without waiting for the tracker to read them, two writes of equal bytes count as an edit.
        self.find_undone_edit(tracker);
        Poll::Ready(self.changed_step.is_none() && self.context.changed_step(self.step, tracker).is_none())
    }

    /// Ready once the tracker knows what is in the step's files, whether or not an event has named them.
    fn poll_own_files(&mut self, check: &mut FinalCheck, tracker: &mut Tracker, turn: &Turn) -> Poll<()> {
        if !tracker.is_synced(&check.sync) {
            return Poll::Pending;
        }
        let Some(contents) = &mut check.contents else {
            return Poll::Ready(());
        };
        let view = &self.context.git_view;
        let Some(needs_sync) = tracker.check_contents(view, contents) else {
            turn.request_another();
            return Poll::Pending;
        };
        if tracker.has_unread_writes() && check.turns_waited_for_writes < WRITE_TURNS_MAX && !needs_sync {
            check.turns_waited_for_writes += 1;
            turn.request_another();
            return Poll::Pending;
        }

        check.contents = None;
        self.find_undone_edit(tracker);
        if needs_sync {
            check.sync = tracker.sync(&self.context.git_view);
            turn.request_another();
            return Poll::Pending;
        }
        Poll::Ready(())
    }

    fn find_undone_edit(&mut self, tracker: &Tracker) {
        if self.changed_step.is_some() {
            return;
        }
        let start = self.start.as_ref();
        let Some(edits) = start.and_then(|start| tracker.undone_edits(&self.context.git_view, start)) else {
            self.changed_step = Some(self.step);
            return;
        };
        if edits.is_empty() {
            return;
        }

        let mut steps = vec![self.step];
        steps.extend(self.context.plan().transitive_dependencies(self.step));
        for step in steps {
            if let Some(files) = self.context.hashed.files_of(step)
                && let Some(file) = edits.first_among(files)
            {
                self.changed_step = Some(step);
                self.undone_file = Some(file);
                return;
            }
        }
    }

    fn walk_dependencies(
        &self,
        engine: &Engine,
        history: &History,
        tracker: &mut Tracker,
        turn: &Turn,
    ) -> Vec<DependencyOutputs> {
        let mut walks = Vec::new();
        for step in self.context.plan().transitive_dependencies(self.step) {
            if !self.may_have_been_damaged(step, engine) {
                continue;
            }
            let paths = self.context.operation_paths(step);
            if let Some(stamp) = history.build_log.stamp(paths.key)
                && !paths.output_folders.is_empty()
            {
                walks.push(DependencyOutputs {
                    step,
                    recorded: stamp.outputs,
                    watch: tracker.watch_outputs(paths.project_folder, paths.output_folders),
                });
                turn.request_another();
            }
        }
        walks
    }

    /// Whether the build has accepted the dependency's outputs, and something may have touched them since.
    fn may_have_been_damaged(&self, dependency: usize, engine: &Engine) -> bool {
        let steps = &self.context.plan().steps;
        let planned = &steps[dependency];
        // A later phase may write among the outputs of an earlier one, and would then never be recorded.
        if engine.is_verified(planned.key) || planned.project == steps[self.step].project {
            return false;
        }
        let state = engine.record(planned.key).state;
        match planned.kind {
            StepKind::NoOp => false,
            StepKind::Script => state != RecordState::Unfinished,
            StepKind::Unselected => state.describes_outputs(),
        }
    }

    /// Says why the result will not be kept.
    pub fn report_changes(&self, tracker: &Tracker, events: &mut RunEvents) {
        let graph = self.context.graph();
        let name = graph.name(self.step);
        let is_own_change = self.changed_step == Some(self.step) && self.context.hashed.are_inputs_known();
        if is_own_change || self.undone_file.is_some() {
            let file = self.context.changed_file(self.step, tracker);
            let file = file.as_deref().or(self.undone_file.as_deref()).unwrap_or("an input");
            events.notice(format!(
                "{file} changed during the build, so {name} and its consumers will run again next time. If the build \
                 writes that file, list it in incrementalBuildIgnoredGlobs."
            ));
        }
        if let Some(damaged) = self.damaged_step {
            events.notice(format!(
                "the outputs of {} changed during the build, so {name} will run again next time",
                graph.name(damaged)
            ));
        }
    }
}

impl FinalCheck {
    /// For a result that no script has made from the files on disk.
    pub fn skip_script_checks(&mut self) {
        self.contents = None;
        self.dependencies = Some(Vec::new());
    }

    pub fn cancel(&mut self, tracker: &mut Tracker) {
        for walk in self.dependencies.take().unwrap_or_default() {
            tracker.close_watch(walk.watch);
        }
    }
}
