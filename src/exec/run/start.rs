//! Takes a run to its runner: prepares the project, looks in the caches, and starts the script if they have nothing.

use std::task::Poll;

use super::{Run, RunStage};
use crate::base::Result;
use crate::engine::ResultOrigin;
use crate::exec::cache_lookup::ResultSource;
use crate::exec::overlap_check::OverlapCheck;
use crate::exec::remote::RemoteSession;
use crate::exec::runner::{IpcRunner, Replay, Runner, ShellRunner};
use crate::helpers::Helpers;
use crate::history::{History, OperationPaths};
use crate::inputs::Tracker;
use crate::reactor::Turn;
use crate::store::{LogPaths, OperationLog, Spawner, files};

impl Run {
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
        if self.spec.options.repeats_warnings {
            self.repeat_warnings();
            return;
        }
        tracker.forget_observed_folders(paths.key);
        let mut prepared = self
            .remove_skip_files(&paths, history, tracker)
            .and_then(|()| self.observation.put_back_left_state());
        if prepared.is_ok() && self.spec.options.resets_state {
            prepared = self.observation.reset_state(history, tracker, &mut self.events);
        }
        if let Err(error) = prepared {
            self.fail(&error);
            return;
        }

        if self.spec.options.may_restore_by_id {
            self.lookup.allow_restore();
        }
        // With other inputs than those that were hashed, it would give a cobuild a result under the wrong id.
        if let Some(session) = &session
            && self.input_check.are_inputs_unchanged()
        {
            self.lookup.join_cobuild(session);
        }
        if !self.input_check.are_inputs_unchanged() {
            self.held_in_turn = Some(turn.now());
            turn.request_another();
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
        mut session: Option<&mut RemoteSession>,
        tracker: &mut Tracker,
        helpers: &mut Helpers,
        spawner: &mut Spawner<'_>,
        turn: &Turn,
    ) {
        if self.held_in_turn == Some(turn.now()) {
            return;
        }
        if matches!(self.stage, RunStage::AboutToExecute) {
            self.execute(tracker, spawner, turn);
        }
        if let RunStage::LookingUp = self.stage
            && let Poll::Ready(source) = self.lookup.poll(session.as_deref_mut(), &mut self.events, turn.now())
        {
            match source {
                Ok(ResultSource::Script) => self.look_up_by_observation(session.as_deref(), tracker, spawner, turn),
                Ok(ResultSource::CacheEntry { id, source, status }) => {
                    let started = self.restore_archive(id, source, status, tracker, helpers);
                    self.execute_unless_restoring(started, tracker, spawner, turn);
                }
                Ok(ResultSource::OtherCobuildRunner(status)) => {
                    self.set_runner(Runner::Replay(Replay::without_output(status)));
                }
                Err(error) => self.fail(&error),
            }
        }
        self.finish_observed_lookup(session, tracker, helpers, spawner, turn);
    }

    fn repeat_warnings(&mut self) {
        let graph = self.spec.context.graph();
        let step = self.spec.step.index;
        let logs = LogPaths::new(&graph.project_folder(step), &graph.operation(step).log_base);
        let notice = format!(
            "{} does not run, since nothing that it used has changed; its warnings are those of its last run",
            self.name()
        );
        self.events.notice(notice);
        self.origin = ResultOrigin::LastRun;
        self.observation.keep_last();
        self.set_runner(Runner::Replay(Replay::of_warnings(&logs)));
    }

    pub(super) fn execute(&mut self, tracker: &mut Tracker, spawner: &mut Spawner<'_>, turn: &Turn) {
        if self.removal_check.poll_tracked_files(tracker, turn).is_pending() {
            self.stage = RunStage::AboutToExecute;
            return;
        }
        if let Some(reason) = self.miss_reason.take() {
            self.events.notice(format!("{reason}; running the script"));
        }
        self.origin = ResultOrigin::Script;
        self.observation.forget_entry();
        let log = self.create_log(tracker);
        match log.and_then(|log| self.start_script(log, spawner, turn)) {
            Ok(runner) => self.set_runner(runner),
            Err(error) => self.fail(&error),
        }
    }

    fn start_script(&mut self, log: OperationLog, spawner: &mut Spawner<'_>, turn: &Turn) -> Result<Runner> {
        let operation = self.spec.context.graph().operation(self.spec.step.index);
        if operation.ipc_command.is_some() {
            let name = self.spec.context.graph().name(self.spec.step.index).clone();
            return Ok(Runner::Ipc(Box::new(IpcRunner::new(name, log))));
        }
        let shell = ShellRunner::start(&self.spec, log, spawner, &mut self.events, turn.now())?;
        Ok(Runner::Shell(Box::new(shell)))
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

    pub(super) fn set_runner(&mut self, runner: Runner) {
        self.stage = RunStage::Running(Box::new(runner));
    }
}
