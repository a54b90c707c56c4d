//! One run, from the engine's `StartRun` until it is closed. The methods are in the order of its stages.

use std::task::Poll;
use std::time::{Duration, Instant};

use nix::sys::signal::Signal;

use super::cache_lookup::{CacheLookup, ResultSource};
use super::cache_save::{CacheSave, RecordedOutputs};
use super::events::{RunDetails, RunEvent, RunEvents};
use super::input_check::{FinalCheck, InputCheck};
use super::overlap_check::OverlapCheck;
use super::remote::RemoteSession;
use super::removal_check::RemovalCheck;
use super::run_observation::RunObservation;
use super::run_spec::RunSpec;
use super::runner::{CacheRestore, Replay, Runner, RunnerResult, ShellRunner};
use crate::base::{Error, Result, Stream, now_ns, now_us};
use crate::engine::{BuildId, CachePolicy, CacheRules, Engine, Fingerprint, RunResult, StepStatus};
use crate::helpers::Helpers;
use crate::history::{History, OperationPaths};
use crate::inputs::{OutputStat, Tracker};
use crate::observation::{Disk, RunOutcome};
use crate::plan::input_manifest;
use crate::reactor::{ChildEvent, ChildId, Children, GRACE_PERIOD, Turn};
use crate::store::{Lease, OperationLog, Spawner, files};

pub(super) struct Run {
    spec: RunSpec,
    stage: RunStage,
    lookup: CacheLookup,
    input_check: InputCheck,
    removal_check: RemovalCheck,
    overlap_check: OverlapCheck,
    observation: RunObservation,
    has_executed: bool,
    /// Whether its runner was told to stop.
    is_stopping: bool,
    /// When a run that was stopped after its exit ceases to be checked or saved.
    give_up_at: Option<Instant>,
    /// Filled in as the run goes.
    details: RunDetails,
    events: RunEvents,
}

enum RunStage {
    New,
    LookingUp,
    /// It waits to learn whether the logs may be replaced.
    AboutToExecute,
    Running(Box<Runner>),
    /// It has a result that may be kept, once its inputs and outputs are checked.
    Exited(StepStatus),
    Checking(StepStatus, FinalCheck),
    /// Its observation is being made. It has outputs only if it was checked.
    Recording(StepStatus, Option<OutputStat>),
    /// The engine has the result, and will say what may be kept.
    Ended {
        status: StepStatus,
        outputs: Option<OutputStat>,
    },
    Saving(CacheSave),
    Closed,
}

impl Run {
    pub fn new(spec: RunSpec) -> Self {
        Self {
            stage: RunStage::New,
            lookup: CacheLookup::new(spec.context.clone(), spec.step.index),
            input_check: InputCheck::new(spec.context.clone(), spec.step.index),
            removal_check: RemovalCheck::new(spec.context.clone(), spec.step.index),
            overlap_check: OverlapCheck::Off,
            observation: RunObservation::new(spec.context.clone(), spec.step.index),
            has_executed: false,
            is_stopping: false,
            give_up_at: None,
            details: RunDetails::default(),
            events: RunEvents::default(),
            spec,
        }
    }

    /// A run that only makes a cache entry, of outputs that an earlier run has left.
    pub fn saving(spec: RunSpec, outputs: RecordedOutputs) -> Self {
        let mut save = CacheSave::new(spec.context.clone(), spec.step.index, outputs);
        if let Some(id) = spec.context.cache_id_if_cacheable(spec.step.index) {
            save.store_as(id);
        }
        Self {
            stage: RunStage::Saving(save),
            ..Self::new(spec)
        }
    }

    pub fn prepare(
        &mut self,
        session: Option<&mut RemoteSession>,
        history: &mut History,
        tracker: &mut Tracker,
        turn: &Turn,
    ) {
        if !matches!(self.stage, RunStage::New) || !self.input_check.watch_sources(tracker, turn) {
            return;
        }
        if self.removal_check.poll_before_run(tracker, turn).is_pending() {
            return;
        }
        log::debug!("starting {}", self.name());
        self.overlap_check = OverlapCheck::start(&self.spec.context, self.spec.step.index, history);
        self.input_check.check_before(tracker, &mut self.events);

        let paths = self.spec.context.operation_paths(self.spec.step.index);
        history.output_watches.close(paths.key, tracker);
        tracker.forget_observed_folders(paths.key);
        let mut prepared = self.remove_skip_files(&paths, history, tracker);
        if prepared.is_ok() && self.spec.resets_state {
            prepared = self.observation.reset_state(history, tracker, &mut self.events);
        }
        if let Err(error) = prepared {
            self.fail(&error);
            return;
        }

        if self.spec.may_restore {
            self.lookup.allow_restore();
        }
        // With other inputs than those that were hashed, it would give a cobuild a result under the wrong id.
        if let Some(session) = &session
            && self.input_check.are_inputs_unchanged()
        {
            self.lookup.join_cobuild(session);
        }
        self.lookup.start(session, turn.now());
        self.stage = RunStage::LookingUp;
    }

    fn remove_skip_files(&mut self, paths: &OperationPaths, history: &mut History, tracker: &Tracker) -> Result<()> {
        // Rush removes this one too. Nothing reads it, so one that must stay is not worth a notice.
        if let Some(path) = self.removal_check.removable_legacy_skip_file(tracker) {
            files::remove_file(&path)?;
        }
        if let Err(reason) = self.removal_check.check_skip_file(tracker) {
            let notice = format!("the skip file of {} is left alone and not used: {reason}", self.name());
            self.events.notice(notice);
            return Ok(());
        }
        history.remove_skip_file(paths)
    }

    /// It has a slot again, after it has waited for another machine.
    pub fn resume(&mut self, tracker: &mut Tracker) {
        self.lookup.resume();
        self.input_check.check_before(tracker, &mut self.events);
    }

    pub fn look_up_and_start(
        &mut self,
        session: Option<&mut RemoteSession>,
        tracker: &mut Tracker,
        helpers: &mut Helpers,
        spawner: &mut Spawner<'_>,
        turn: &Turn,
    ) {
        if matches!(self.stage, RunStage::AboutToExecute) {
            self.execute(tracker, spawner, turn);
        }
        if !matches!(self.stage, RunStage::LookingUp) {
            return;
        }
        let Poll::Ready(source) = self.lookup.poll(session, &mut self.events, turn.now()) else {
            return;
        };
        let context = &self.spec.context;
        match source {
            Ok(ResultSource::Script) => self.execute(tracker, spawner, turn),
            Ok(ResultSource::CacheEntry { id, status }) => match context.cache_entry(self.spec.step.index, id) {
                Some(entry) => {
                    // The worker starts by replacing its staging folder. It asks again before it touches the outputs.
                    if let Err(reason) = self.removal_check.check_cache_entry(tracker) {
                        let notice = format!("cannot restore {}: {reason}; running the script", self.name());
                        self.events.notice(notice);
                        self.execute(tracker, spawner, turn);
                        return;
                    }
                    let restore = CacheRestore::start(entry, status, helpers);
                    self.set_runner(Runner::Restore(restore));
                }
                None => self.execute(tracker, spawner, turn),
            },
            Ok(ResultSource::OtherCobuildRunner(status)) => {
                self.set_runner(Runner::Replay(Replay::without_output(status)))
            }
            Err(error) => self.fail(&error),
        }
    }

    fn execute(&mut self, tracker: &mut Tracker, spawner: &mut Spawner<'_>, turn: &Turn) {
        if self.removal_check.poll_tracked_files(tracker, turn).is_pending() {
            self.stage = RunStage::AboutToExecute;
            return;
        }
        self.has_executed = true;
        self.observation.forget_entry();
        let log = self.create_log(tracker);
        match log.and_then(|log| ShellRunner::start(&self.spec, log, spawner, &mut self.events, turn.now())) {
            Ok(shell) => self.set_runner(Runner::Shell(Box::new(shell))),
            Err(error) => self.fail(&error),
        }
    }

    fn create_log(&mut self, tracker: &Tracker) -> Result<OperationLog> {
        if let Err(reason) = self.removal_check.check_logs(tracker) {
            let notice = format!("the logs of {} are not written: {reason}", self.name());
            self.events.notice(notice);
            return Ok(OperationLog::without_files());
        }
        let graph = self.spec.context.graph();
        let step = self.spec.step.index;
        OperationLog::create(
            &graph.project_folder(step),
            &graph.operation(step).log_base,
            self.spec.context.umask(),
        )
    }

    fn set_runner(&mut self, runner: Runner) {
        self.stage = RunStage::Running(Box::new(runner));
    }

    pub fn handle(&mut self, event: ChildEvent, turn: &Turn) {
        if let RunStage::Running(runner) = &mut self.stage {
            runner.handle(event, &mut self.events, turn.now());
        }
    }

    /// Tells a restore that has unpacked its entry whether it may replace the outputs.
    pub fn check_restore(&mut self, tracker: &mut Tracker, helpers: &mut Helpers, turn: &Turn) {
        if let RunStage::Running(runner) = &self.stage
            && let Runner::Restore(restore) = &**runner
            && restore.waits_for_removal_check(helpers)
        {
            let Poll::Ready(holds) = self.observation.poll_entry(&restore.observation, tracker) else {
                turn.request_another();
                return;
            };
            if self.removal_check.poll_sync(tracker, turn).is_ready() {
                let answer = holds.and_then(|()| self.removal_check.check_cache_entry(tracker));
                restore.answer_removal_check(&answer, helpers);
            }
        }
    }

    pub fn advance_runner(
        &mut self,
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
                    self.exit(status);
                }
                RunnerResult::NotRestored(_) if self.is_stopping => self.end(StepStatus::Aborted, None),
                RunnerResult::NotRestored(error) => {
                    if let Some(error) = error {
                        self.events.notice(format!("{error}; running the script"));
                    }
                    self.execute(tracker, spawner, turn);
                }
            }
        }
    }

    fn exit(&mut self, status: StepStatus) {
        self.events.finish_output();
        self.observation.put_state_back(&mut self.events);
        if self.is_stopping {
            self.details.error_message = None;
            self.end_unchecked(StepStatus::Aborted);
        } else if status == StepStatus::Failure && !self.lookup.holds_cobuild_lock() {
            // Only the other runners of a cobuild have a use for a failure.
            self.end_unchecked(status);
        } else {
            self.give_up_slot();
            self.stage = RunStage::Exited(status);
        }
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
            if !self.has_executed {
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
        if self.observation.advance_entry_check(disk) {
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
            self.end(status, outputs);
        }
    }

    /// As in Rush, an output that the cache cannot hold turns a success into a warning.
    fn warn_of_symlink(&mut self, status: StepStatus, outputs: &OutputStat) -> StepStatus {
        if let Some(link) = &outputs.first_symlink
            && status == StepStatus::Success
            && self.spec.context.may_write_cache(self.spec.step.index)
            && self.spec.context.graph().operation(self.spec.step.index).cacheable
        {
            let warning = format!("The output {link:?} is a symbolic link, which the build cache cannot hold.\n");
            self.events.output(Stream::Stderr, warning.as_bytes());
            self.details.excerpt = warning;
            return StepStatus::SuccessWithWarnings;
        }
        status
    }

    fn fail(&mut self, error: &Error) {
        self.details.add_error(error);
        self.end(StepStatus::Failure, None);
    }

    fn end(&mut self, status: StepStatus, outputs: Option<OutputStat>) {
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
            has_executed: self.has_executed,
            // A result that was never checked is not for the other runners either.
            holds_cobuild_lock: self.lookup.holds_cobuild_lock() && outputs.is_some(),
            coverage: self.observation.coverage(),
            has_damaged_output: self.observation.has_damaged_output(),
            has_observed_input_changed: self.observation.has_input_changed(),
            rules: CacheRules {
                may_write_cache: context.may_write_cache(step),
                keeps_warnings: context.keeps_warnings(step),
                cobuild_needs_entry: self.lookup.cobuild_needs_entry(),
            },
            finished_ns: now_ns(),
            duration_ms: self.details.duration_ms,
        };
        self.events.push(RunEvent::Ended(result, self.details.clone()));
        self.stage = RunStage::Ended { status, outputs };
    }

    pub fn keep_result(
        &mut self,
        policy: CachePolicy,
        dependencies_hash: Fingerprint,
        session: Option<&mut RemoteSession>,
        history: &mut History,
        tracker: &mut Tracker,
        lease: Option<&Lease>,
    ) {
        let is_observed = self.observation.coverage().is_some();
        self.observation.store(history);
        let RunStage::Ended {
            status,
            outputs: Some(outputs),
        } = &self.stage
        else {
            self.close(Ok(()), session);
            return;
        };
        let context = &self.spec.context;
        let step = self.spec.step.index;

        let paths = context.operation_paths(step);
        let skip_file = if policy.skip_file && self.removal_check.check_skip_file(tracker).is_ok() {
            context.skip_file_content(step)
        } else {
            None
        };
        let noted = history.note_run(
            &paths,
            outputs,
            skip_file.as_ref(),
            dependencies_hash,
            context.umask(),
            tracker,
        );
        if policy.input_manifest && lease.is_some() {
            history.write_manifest(paths.key, &input_manifest(&context.hashed, step), context.umask());
        }

        if !policy.cache_entry && !policy.publish {
            self.close(noted, session);
            return;
        }
        let recorded = RecordedOutputs {
            duration_ms: self.details.duration_ms,
            digest: outputs.digest,
            observation: history.observation_file(paths.key).filter(|_| is_observed),
        };
        let mut save = CacheSave::new(context.clone(), step, recorded);
        let mut entry_id = context.cache_id_if_cacheable(step);
        if policy.publish
            && let Some(publication) = self.lookup.publication(*status, session.as_deref())
        {
            entry_id = Some(publication.state.entry_id.clone());
            save.publish(publication);
        }
        if policy.cache_entry
            && let Some(id) = entry_id
        {
            save.store_as(id);
        }
        self.stage = RunStage::Saving(save);
    }

    /// Returns whether it had an entry queued, which is now being made.
    pub fn start_archiving(
        &mut self,
        session: Option<&mut RemoteSession>,
        tracker: &Tracker,
        helpers: &mut Helpers,
    ) -> bool {
        let RunStage::Saving(save) = &mut self.stage else {
            return false;
        };
        if save.is_queued()
            && let Err(reason) = self.removal_check.check_cache_entry(tracker)
        {
            self.close(Err(reason), session);
            return false;
        }
        save.start_archiving(session.as_deref(), helpers)
    }

    pub fn advance_save(&mut self, mut session: Option<&mut RemoteSession>, helpers: &mut Helpers, turn: &Turn) {
        let RunStage::Saving(save) = &mut self.stage else {
            return;
        };
        if let Poll::Ready(saved) = save.poll(session.as_deref_mut(), helpers) {
            if saved.is_err() && save.is_archiving() {
                self.events.push(RunEvent::EntryNotSaved);
            }
            self.close(saved, session);
        } else if self.give_up_at.take_if(|time| *time <= turn.now()).is_some() && save.cancel_entry(helpers) {
            self.events.push(RunEvent::EntryNotSaved);
            self.close(Ok(()), session);
        }
    }

    fn close(&mut self, stored: Result<()>, session: Option<&mut RemoteSession>) {
        if let Err(error) = stored {
            let notice = format!("the result of {} is not stored: {error}", self.name());
            self.events.notice(notice);
        }
        self.lookup.release_cobuild_lock(session);
        self.events.push(RunEvent::Closed);
        self.stage = RunStage::Closed;
    }

    /// A run whose processes have already exited ends as it would have, if that takes less than the grace period.
    pub fn stop(&mut self, signal: Signal, children: &mut Children, helpers: &mut Helpers, turn: &Turn) {
        match &mut self.stage {
            RunStage::New | RunStage::LookingUp | RunStage::AboutToExecute => self.end(StepStatus::Aborted, None),
            RunStage::Running(runner) => self.is_stopping |= runner.stop(signal, children, helpers),
            RunStage::Exited(_)
            | RunStage::Checking(..)
            | RunStage::Recording(..)
            | RunStage::Ended { .. }
            | RunStage::Saving(_) => {
                let is_second_stop = self.give_up_at.is_some();
                let grace = if is_second_stop { Duration::ZERO } else { GRACE_PERIOD };
                self.give_up_at = Some(turn.now() + grace);
            }
            RunStage::Closed => {}
        }
    }

    fn name(&self) -> &str {
        self.spec.context.graph().name(self.spec.step.index)
    }

    pub fn build(&self) -> BuildId {
        self.spec.step.build
    }

    /// The process of its script.
    pub fn child(&self) -> Option<ChildId> {
        match &self.stage {
            RunStage::Running(runner) => runner.child(),
            _ => None,
        }
    }

    /// What it waits for, in words, unless that is its script or another machine.
    pub fn awaited(&self) -> Option<String> {
        let name = self.name();
        match &self.stage {
            RunStage::New | RunStage::AboutToExecute | RunStage::Checking(..) | RunStage::Recording(..) => {
                Some(format!("git and the check of the files of {name}"))
            }
            RunStage::Running(runner) if matches!(**runner, Runner::Restore(_)) => {
                Some(format!("the restore of {name} from the build cache"))
            }
            RunStage::Saving(save) if save.is_archiving() => Some(format!("the cache entry of {name} to be written")),
            _ => None,
        }
    }

    pub fn is_archiving(&self) -> bool {
        matches!(&self.stage, RunStage::Saving(save) if save.is_archiving())
    }

    pub fn is_closed(&self) -> bool {
        matches!(self.stage, RunStage::Closed)
    }

    pub fn take_events(&mut self) -> Vec<RunEvent> {
        self.events.take()
    }

    pub fn deadline(&self, now: Instant) -> Option<Instant> {
        match &self.stage {
            RunStage::New if self.input_check.is_waiting_for_watches() => None,
            RunStage::New | RunStage::AboutToExecute if self.removal_check.is_waiting() => None,
            RunStage::New | RunStage::AboutToExecute | RunStage::Exited(_) | RunStage::Recording(..) => Some(now),
            RunStage::LookingUp => self.lookup.deadline(),
            RunStage::Running(runner) => runner.deadline(),
            RunStage::Checking(..) | RunStage::Saving(_) => self.give_up_at,
            RunStage::Ended { .. } | RunStage::Closed => None,
        }
    }
}
