//! Performs the engine's actions as the daemon would.

use super::client::ClientStage;
use super::simulator::{SimLockHolder, Simulator};
use super::timers::SimTimer;
use crate::engine::*;

/// How long a command takes that is handed over to native Rush.
const NATIVE_COMMAND_MS: u64 = 10;

impl Simulator {
    pub fn perform(&mut self, action: Action) {
        match action {
            Action::TakeLease => {
                let was_free = self.lock.is_none();
                if was_free {
                    self.lock = Some(SimLockHolder::Daemon);
                }
                self.tell(EngineEvent::LockTried { was_free });
            }
            Action::ProbeLock => {
                let was_free = self.lock.is_none();
                self.tell(EngineEvent::LockTried { was_free });
            }
            Action::ReleaseLease => {
                self.lock = None;
                self.tell(EngineEvent::LeaseReleased);
            }
            Action::EnterState(state) => self.states.push((self.now_ms, state)),

            Action::Admit(batch) => {
                for request in batch {
                    self.admit(request);
                }
            }
            Action::DropWaiter { request, reason } => {
                self.client_mut(request).stage = ClientStage::Rejected(reason);
                self.answer(request);
            }

            Action::CheckWatchInputs { request } => self.soon(SimTimer::CheckWatchInputs(request)),
            Action::StartWatchPass { request } => self.begin_pass(request),
            Action::WarnOfRebuildLoop { request, pause, .. } => {
                self.client_mut(request).has_stopped_rebuild_loop = pause.is_none();
            }

            Action::CheckDisk { step } => self.start_disk_check(step),
            Action::CheckObservation { step, purpose } => self.start_observation_check(step, purpose),
            Action::SyncCopies { step, .. } => {
                self.disk_check_count += 1;
                self.soon(SimTimer::SyncCopies(OperationKey(self.operation_of(step))));
            }
            Action::SkipUnaffected {
                step,
                policy,
                dependencies_hash,
            } => {
                if policy.skip_file {
                    self.write_skip_file(step, dependencies_hash);
                }
            }
            Action::SaveRecord { key, record } => self.disk.save_record(key.0, record),
            Action::RewriteSkipFile {
                step,
                dependencies_hash,
            } => self.write_skip_file(step, dependencies_hash),
            Action::RemoveSkipFile { step } => {
                let operation = self.operation_of(step);
                self.disk.files[operation].skip_file = None;
            }

            Action::StartRun { run, step, options } => {
                self.add_run(run, step, options);
                self.pause_or_execute(run);
            }
            Action::ResumeRun { run } => self.pause_or_execute(run),
            Action::StopRun { run, .. } => self.stop_run(run),
            Action::KeepResult {
                run,
                policy,
                dependencies_hash,
            } => self.start_closing_run(run, policy, dependencies_hash),
            Action::SaveEntry { run, step } => self.add_save(run, step),

            Action::Attach { step, run, reason } => {
                let operation = self.operation_of(step);
                let request = self.request_of(step.build);
                self.client_mut(request).attached.insert(operation, (run, reason));
            }
            Action::Predict { step, reason } => {
                let operation = self.operation_of(step);
                let request = self.request_of(step.build);
                self.client_mut(request).predicted.insert(operation, reason);
            }
            Action::OperationFinished { step, status } => {
                let operation = self.operation_of(step);
                let request = self.request_of(step.build);
                self.client_mut(request).finished.insert(operation, status);
            }
            Action::FailEarly { build } => {
                let request = self.request_of(build);
                self.client_mut(request).has_failed_early = true;
                self.answer(request);
            }
            Action::BuildFinished { build } => {
                let request = self.request_of(build);
                self.builds.remove(&build);
                self.client_mut(request).stage = ClientStage::BuildFinished;
                self.soon(SimTimer::FinishRequest(request));
            }
            Action::Reply { request } => {
                self.client_mut(request).stage = ClientStage::Replied;
                self.answer(request);
                self.end_pass(request);
            }
        }
    }

    fn admit(&mut self, request: RequestId) {
        self.client_mut(request).stage = ClientStage::Admitted;
        let command = self.client(request).command.clone();
        if command.watches && self.client(request).pass_count == 1 {
            self.tell(EngineEvent::WatchStarted { request });
        }

        if command.class == AdmissionClass::Native {
            self.start_native_rush(command, NATIVE_COMMAND_MS);
            self.schedule(NATIVE_COMMAND_MS, SimTimer::FinishRequest(request));
        } else {
            self.soon(SimTimer::Plan(request));
        }
    }

    /// Only the first answer reaches the client.
    fn answer(&mut self, request: RequestId) {
        let now_ms = self.now_ms;
        self.client_mut(request).answered_ms.get_or_insert(now_ms);
    }

    fn write_skip_file(&mut self, step: StepId, dependencies_hash: Fingerprint) {
        let operation = self.operation_of(step);
        let inputs = self.client_of(step.build).planned_inputs(&self.disk, operation);
        self.disk.write_skip_file(operation, inputs, Some(dependencies_hash));
    }

    fn start_disk_check(&mut self, step: StepId) {
        let client = self.client_of(step.build);
        let Step { key, reuse, .. } = *client.step(step.index);
        let adoptable = match reuse {
            ReuseStrategy::SkipFile => Some(client.planned_inputs(&self.disk, key.0)),
            ReuseStrategy::Cache | ReuseStrategy::Never => None,
        };
        self.disk_check_count += 1;
        self.soon(SimTimer::CheckDisk { key, adoptable });
    }
}
