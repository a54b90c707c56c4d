//! Takes a run from its runner to its result: follows the runner, checks the inputs, and makes the observation.

use std::task::Poll;

use super::{Run, RunStage};
use crate::base::{Error, Stream, now_ns, now_us};
use crate::engine::{CacheRules, Engine, ResultOrigin, RunResult, StepStatus};
use crate::exec::events::RunEvent;
use crate::exec::ipc::IpcWorkers;
use crate::exec::pnpm_sync::PnpmSyncQueue;
use crate::exec::remote::RemoteSession;
use crate::exec::runner::{Runner, RunnerResult};
use crate::helpers::Helpers;
use crate::history::History;
use crate::inputs::{OutputStat, Tracker};
use crate::observation::{Disk, RunOutcome};
use crate::reactor::{ChildEvent, Turn};
use crate::store::Spawner;

impl Run {
    pub fn handle(&mut self, event: ChildEvent, turn: &Turn) {
        if let RunStage::Running(runner) = &mut self.stage {
            runner.handle(event, &mut self.events, turn.now());
        }
    }

    pub fn advance_ipc_runner(&mut self, workers: &mut IpcWorkers, spawner: &mut Spawner<'_>, turn: &Turn) {
        if let RunStage::Running(runner) = &mut self.stage
            && let Runner::Ipc(ipc) = &mut **runner
        {
            ipc.advance(&self.spec, workers, spawner, &mut self.events, turn.now());
        }
    }

    pub fn advance_runner(
        &mut self,
        session: Option<&mut RemoteSession>,
        tracker: &mut Tracker,
        helpers: &mut Helpers,
        spawner: &mut Spawner<'_>,
        turn: &Turn,
    ) {
        while let RunStage::Running(runner) = &mut self.stage
            && let Poll::Ready(result) = runner.poll(helpers, spawner, &mut self.events, turn)
        {
            match result {
                RunnerResult::Finished(status, details) => {
                    if let Runner::Shell(shell) = &mut **runner {
                        let outcome = if status == StepStatus::Failure || self.is_stopping {
                            RunOutcome::FailedOrStopped
                        } else {
                            RunOutcome::Succeeded
                        };
                        self.observation.note_script_ended(shell.take_outcome(), outcome);
                    }
                    self.details = details;
                    let has_missed_input = self.observation.put_state_back(&mut self.events);
                    if has_missed_input && !self.is_stopping {
                        self.execute(tracker, spawner, turn);
                    } else {
                        self.exit(status);
                    }
                }
                RunnerResult::NotRestored(..) if self.is_stopping => self.end(StepStatus::Aborted, None),
                RunnerResult::NotRestored(kind, reason) => {
                    self.go_on_after_miss(kind, reason, session.as_deref(), tracker, spawner, turn);
                }
            }
        }
    }

    fn exit(&mut self, status: StepStatus) {
        self.events.finish_output();
        if self.is_stopping {
            self.details.error_message = None;
            self.end_unchecked(StepStatus::Aborted);
        } else if status == StepStatus::Failure && !self.lookup.holds_cobuild_lock() {
            // Only the other runners of a cobuild have a use for a failure.
            self.end_unchecked(status);
        } else if status == StepStatus::Failure {
            self.await_check(status);
        } else {
            self.stage = RunStage::AboutToSync(status);
        }
    }

    /// This comes before the check, because a new link to an output changes that file's stamp.
    pub fn advance_pnpm_sync(&mut self, syncs: &mut PnpmSyncQueue, helpers: &mut Helpers, turn: &Turn) {
        let step = self.spec.step.index;
        let key = self.spec.context.graph().key(step);
        match self.stage {
            RunStage::AboutToSync(status) => match self.spec.context.injected_copies(step) {
                Some(copies) => {
                    syncs.push(self.spec.context.clone(), step, copies);
                    self.stage = RunStage::Syncing(status);
                }
                None => self.await_check(status),
            },
            RunStage::Syncing(_) if self.give_up_at.is_some_and(|time| time <= turn.now()) => {
                syncs.cancel(key, helpers);
                self.end_unchecked(StepStatus::Aborted);
            }
            RunStage::Syncing(status) => match syncs.poll(key) {
                Poll::Ready(Ok(())) => self.await_check(status),
                Poll::Ready(Err(error)) => {
                    self.details.add_error(&error);
                    self.end_unchecked(StepStatus::Failure);
                }
                Poll::Pending => {}
            },
            _ => {}
        }
    }

    fn await_check(&mut self, status: StepStatus) {
        self.give_up_slot();
        self.stage = RunStage::Exited(status);
    }

    /// The next run may read the state that this one has left, and must know whose it is.
    fn end_unchecked(&mut self, status: StepStatus) {
        if self.observation.has_trace() {
            self.give_up_slot();
            self.stage = RunStage::Recording(status, None);
        } else {
            self.end(status, None);
        }
    }

    fn give_up_slot(&mut self) {
        if self.details.exited_us.is_none() {
            self.details.exited_us = Some(now_us());
            self.events.push(RunEvent::Exited);
        }
    }

    pub fn start_check(&mut self, history: &mut History, tracker: &mut Tracker) {
        if let RunStage::Exited(status) = self.stage {
            let mut check = self.input_check.start_final_check(history, tracker);
            if self.origin == ResultOrigin::CacheId {
                check.skip_script_checks();
            }
            self.stage = RunStage::Checking(status, check);
        }
    }

    pub fn finish_check(&mut self, engine: &Engine, history: &History, tracker: &mut Tracker, turn: &Turn) {
        let RunStage::Checking(status, check) = &mut self.stage else {
            return;
        };
        let status = *status;
        if self.give_up_at.is_some_and(|time| time <= turn.now()) {
            check.cancel(tracker);
            self.end(StepStatus::Aborted, None);
        } else if let Poll::Ready(outputs) = self.input_check.poll_final_check(check, engine, history, tracker, turn) {
            self.input_check.report_changes(tracker, &mut self.events);
            let status = self.warn_of_symlink(status, &outputs);
            self.stage = RunStage::Recording(status, Some(outputs));
        }
    }

    /// Does a slice of the work on its observation, or on that of the entry that it is about to restore.
    pub fn advance_observation(&mut self, history: &History, disk: &mut Disk, turn: &Turn) {
        if self.observation.advance_entry_check(history, disk) {
            turn.request_another();
        }
        let RunStage::Recording(status, outputs) = &mut self.stage else {
            return;
        };
        let is_given_up = self.give_up_at.is_some_and(|time| time <= turn.now());
        if is_given_up
            || self
                .observation
                .poll_recorded(history, disk, &mut self.events)
                .is_ready()
        {
            let (status, outputs) = (*status, outputs.take());
            if self.has_logged_warnings(status, outputs.as_ref()) {
                self.observation.note_warning_logs(disk.tracker);
            }
            self.end(status, outputs);
        }
    }

    /// Whether a script has left warnings in its logs for which Rush would run it again.
    fn has_logged_warnings(&self, status: StepStatus, outputs: Option<&OutputStat>) -> bool {
        status == StepStatus::SuccessWithWarnings
            && self.origin == ResultOrigin::Script
            && self.details.log_path.is_some()
            && outputs.is_some_and(|outputs| !self.has_link_for_cache(outputs))
            && !self.spec.context.keeps_warnings(self.spec.step.index)
    }

    fn has_link_for_cache(&self, outputs: &OutputStat) -> bool {
        let context = &self.spec.context;
        outputs.first_symlink.is_some()
            && context.may_write_cache(self.spec.step.index)
            && context.graph().operation(self.spec.step.index).cacheable
    }

    /// As in Rush, an output that the cache cannot hold turns a success into a warning.
    fn warn_of_symlink(&mut self, status: StepStatus, outputs: &OutputStat) -> StepStatus {
        if let Some(link) = &outputs.first_symlink
            && status == StepStatus::Success
            && self.has_link_for_cache(outputs)
        {
            let warning = format!("The output {link:?} is a symbolic link, which the build cache cannot hold.\n");
            self.events.output(Stream::Stderr, warning.as_bytes());
            self.details.excerpt = warning;
            return StepStatus::SuccessWithWarnings;
        }
        status
    }

    pub(super) fn fail(&mut self, error: &Error) {
        self.details.add_error(error);
        self.end(StepStatus::Failure, None);
    }

    pub(super) fn end(&mut self, status: StepStatus, outputs: Option<OutputStat>) {
        log::debug!("{}: {status:?}", self.name());
        self.events.finish_output();
        self.observation.put_state_back(&mut self.events);
        self.give_up_slot();
        let context = &self.spec.context;
        let step = self.spec.step.index;
        // Outputs that change from here on no longer match `outputs`, so the marker can go.
        let overlap_check = std::mem::take(&mut self.overlap_check);
        let has_run_alone =
            outputs.is_some() && overlap_check.has_run_alone(context.graph().name(step), &mut self.events);
        let result = RunResult {
            status,
            inputs_unchanged: self.input_check.are_inputs_unchanged(),
            has_run_alone,
            origin: self.origin,
            // A result that was never checked is not for the other runners either.
            holds_cobuild_lock: self.lookup.holds_cobuild_lock() && outputs.is_some(),
            coverage: self.observation.coverage(),
            can_repeat_warnings: self.observation.can_repeat_warnings(),
            has_damaged_output: self.observation.has_damaged_output(),
            has_observed_input_changed: self.observation.has_input_changed(),
            rules: CacheRules {
                may_write_cache: context.may_write_cache(step),
                may_write_learned_entry: self.origin == ResultOrigin::Script
                    && context.may_write_learned_entry(step, self.details.duration_ms),
                keeps_warnings: context.keeps_warnings(step),
                cobuild_needs_entry: self.lookup.cobuild_needs_entry(),
            },
            finished_ns: now_ns(),
            duration_ms: self.details.duration_ms,
        };
        self.events.push(RunEvent::Ended(result, self.details.clone()));
        self.stage = RunStage::Ended { status, outputs };
    }
}
