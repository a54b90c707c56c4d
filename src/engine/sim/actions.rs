//! Plays the daemon's part in what the engine decides.

use super::client::ClientStage;
use super::simulator::{LockHolder, STOP_DELAY_MS, SimRun, Simulator, Timer};
use crate::engine::*;

impl Simulator {
    pub fn perform(&mut self, action: Action) {
        let now_ms = self.now_ms;
        match action {
            Action::TakeLease => {
                let is_ours = *self.lock.get_or_insert(LockHolder::Daemon) == LockHolder::Daemon;
                self.tell(EngineEvent::LockTried { was_free: is_ours });
            }
            Action::ProbeLock => self.tell(EngineEvent::LockTried {
                was_free: self.lock.is_none(),
            }),
            Action::ReleaseLease => {
                self.lock = None;
                self.tell(EngineEvent::LeaseReleased);
            }
            Action::EnterState(state) => self.states.push((now_ms, state)),
            Action::Admit(batch) => {
                for request in batch {
                    self.client_mut(request).stage = ClientStage::Admitted;
                    let command = self.client(request).command.clone();
                    if command.watches && self.client(request).pass_count == 1 {
                        self.tell(EngineEvent::WatchStarted { request });
                    }
                    if command.class == AdmissionClass::Native {
                        self.start_native_rush(command, 10);
                        self.schedule(10, Timer::Finish(request));
                    } else {
                        self.soon(Timer::Plan(request));
                    }
                }
            }
            Action::Reject { request, reason } => self.answer(request, ClientStage::Rejected(reason)),
            Action::CheckWatchInputs { request } => self.soon(Timer::CheckWatchInputs(request)),
            Action::StartWatchPass { request } => self.begin_pass(request),
            Action::WarnOfRebuildLoop { .. } => {}
            Action::CheckDisk { step } => {
                let request = self.request_of(step.build);
                let step = step.index;
                self.disk_check_count += 1;
                let client = self.client(request);
                let Step { key, reuse, .. } = *client.step(step);
                let inputs = self.disk.inputs(key.0, &client.sources, client.command.parameter);
                self.soon(Timer::CheckDisk(
                    key,
                    (reuse == ReuseStrategy::SkipFile).then_some(inputs),
                ));
            }
            Action::SaveRecord { key, record } => self.disk.save_record(key.0, record),
            Action::RemoveSkipFile { step } => {
                let request = self.request_of(step.build);
                let step = step.index;
                let operation = self.client(request).step(step).key.0;
                self.disk.files[operation].skip_file = None;
            }
            Action::StartRun {
                run, step, may_restore, ..
            } => self.start(run, self.request_of(step.build), step.index, may_restore),
            Action::ResumeRun { run } => self.pause_or_execute(run),
            Action::StopRun { run: id, .. } => {
                let run = self.runs.get_mut(&id).unwrap();
                if run.status.is_none() {
                    run.is_stopped = true;
                    self.schedule(STOP_DELAY_MS, Timer::Exit(id));
                }
            }
            Action::CloseRun { run: id, policy } => {
                let SimRun { operation, request, .. } = self.runs[&id];
                if policy.skip_file {
                    let client = self.client(request);
                    let inputs = self.disk.inputs(operation, &client.sources, client.command.parameter);
                    self.disk.write_skip_file(operation, inputs);
                }
                self.soon(Timer::Close(id, policy));
            }
            Action::Attach { step, run, reason } => {
                let request = self.request_of(step.build);
                let step = step.index;
                let client = self.client_mut(request);
                client.attached.insert(client.step(step).key.0, (run, reason));
            }
            Action::Predict { step, reason } => {
                let request = self.request_of(step.build);
                let step = step.index;
                let client = self.client_mut(request);
                client.predicted.insert(client.step(step).key.0, reason);
            }
            Action::OperationFinished { step, status } => {
                let request = self.request_of(step.build);
                let step = step.index;
                let client = self.client_mut(request);
                client.finished.insert(client.step(step).key.0, status);
            }
            Action::FailEarly { build } => {
                let request = self.request_of(build);
                self.client_mut(request).has_failed_early = true;
                self.answer(request, ClientStage::Planned);
            }
            Action::BuildFinished { build } => {
                let request = self.request_of(build);
                self.builds.remove(&build);
                self.client_mut(request).stage = ClientStage::BuildFinished;
                self.soon(Timer::Finish(request));
            }
            Action::Reply { request } => {
                self.answer(request, ClientStage::Replied);
                self.end_pass(request);
            }
        }
    }

    fn answer(&mut self, request: RequestId, stage: ClientStage) {
        let client = &mut self.clients[request.0 as usize];
        client.stage = stage;
        client.answered_ms.get_or_insert(self.now_ms);
    }

    fn start(&mut self, id: RunId, request: RequestId, step: usize, may_restore: bool) {
        let client = self.client(request);
        let Step {
            key: OperationKey(operation),
            weight,
            ..
        } = *client.step(step);
        let run = SimRun {
            operation,
            request,
            weight: weight.min(client.command.options.parallelism).min(self.slot_count),
            may_restore,
            started_ms: self.now_ms,
            inputs_unchanged: self.inputs_hold(request, operation),
            plan_saw_edit: false,
            product: None,
            is_stopped: false,
            is_paused: false,
            status: None,
            has_ended: false,
        };
        if !run.inputs_unchanged {
            self.tell(EngineEvent::RunInputsChanged { run: id });
        }
        self.runs.insert(id, run);
        self.disk.files[operation].skip_file = None;
        self.disk.write_output(operation, None);
        self.pause_or_execute(id);
    }

    fn pause_or_execute(&mut self, id: RunId) {
        let operation = self.runs[&id].operation;
        let by_chance_ms = self.happens(15).then_some(id.0 % 4 * 7);
        let pause_ms = self.pauses_ms.remove(&operation).or(by_chance_ms);
        self.runs.get_mut(&id).unwrap().is_paused = pause_ms.is_some();
        if let Some(pause_ms) = pause_ms {
            self.tell(EngineEvent::RunPaused { run: id });
            return self.schedule(pause_ms, Timer::WantSlot(id));
        }
        self.starts.push((self.now_ms, operation));
        let duration_ms = self.disk.operations[operation].duration_ms;
        let reading_ms = self.chaos.as_mut().map_or(0, |random| random.next_u64() % duration_ms);
        self.schedule(reading_ms, Timer::Read(id));
        self.schedule(duration_ms, Timer::Exit(id));
    }
}
