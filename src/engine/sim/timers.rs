//! Plays the end of what takes time: planning, inspecting, scripts and native Rush.

use super::client::ClientStage;
use super::command::SimCommand;
use super::disk::{BROKEN, WARNING};
use super::simulator::{Simulator, Timer};
use crate::engine::*;

impl Simulator {
    pub fn complete(&mut self, task: Timer) {
        match task {
            Timer::CheckWatchInputs(request) => self.check_watch_inputs(request),
            Timer::Plan(request) if self.client(request).is_cancelled || self.happens(2) => {
                self.complete(Timer::Finish(request));
            }
            Timer::Plan(request) => self.plan(request),
            Timer::Finish(request) => {
                self.client_mut(request).stage = ClientStage::Finished;
                self.tell(EngineEvent::Finished { request });
            }
            Timer::CheckDisk(key, adoptable) => {
                let evidence = self.disk.check(key.0, adoptable);
                self.disk_check_count -= 1;
                self.tell(EngineEvent::DiskChecked { key, result: evidence });
            }
            Timer::WantSlot(id) if self.runs.get(&id).is_some_and(|run| run.status.is_none()) => {
                self.tell(EngineEvent::RunWantsSlot { run: id });
            }
            Timer::WantSlot(_) => {}
            Timer::Read(id) => {
                let Some(run) = self.runs.get_mut(&id) else { return };
                let parameter = self.clients[run.request.0 as usize].command.parameter;
                run.product = Some(self.disk.execute(run.operation, parameter));
            }
            Timer::Exit(id) if self.runs.get(&id).is_some_and(|run| run.status.is_none()) => self.exit(id),
            Timer::Exit(_) => {}
            Timer::End(id) => {
                let run = &self.runs[&id];
                let result = RunResult {
                    status: run.status.unwrap(),
                    inputs_unchanged: run.inputs_unchanged && self.inputs_hold(run.request, run.operation),
                    has_executed: run.status != Some(StepStatus::FromCache),
                    holds_cobuild_lock: false,
                    rules: CacheRules {
                        may_write_cache: !self.client(run.request).command.watches,
                        ..CacheRules::default()
                    },
                    duration_ms: (self.now_ms - run.started_ms) as u32,
                    finished_ns: self.disk.now_ns(),
                };
                self.runs.get_mut(&id).unwrap().has_ended = true;
                self.tell(EngineEvent::RunEnded { run: id, result });
            }
            Timer::Close(id, policy) => {
                let run = self.runs.remove(&id).unwrap();
                if policy.cache_entry {
                    self.check_cache_entry(&run);
                    let client = self.client(run.request);
                    let inputs = self
                        .disk
                        .all_inputs(run.operation, &client.sources, client.command.parameter);
                    self.disk
                        .cache
                        .insert((run.operation, inputs), self.disk.files[run.operation].output.clone());
                }
                self.tell(EngineEvent::RunClosed { run: id });
            }
            Timer::EndNativeRush(command) => {
                self.note(&format_args!("native Rush ends {command:?}"));
                for operation in command.run_natively(&mut self.disk) {
                    self.tell(EngineEvent::OutputsChanged {
                        key: OperationKey(operation),
                    });
                }
                self.lock = None;
                self.tell(EngineEvent::LockMayBeFree);
            }
        }
    }

    fn plan(&mut self, request: RequestId) {
        let unreadable = (self.happens(2) && !self.client(request).command.watches).then_some(request.0 + 1);
        let SimCommand { options, parameter, .. } = self.client(request).command;
        let plan = self.client(request).command.plan(&self.disk, unreadable);
        for run in self.runs.values_mut() {
            let owner = &self.clients[run.request.0 as usize];
            let is_seen_to_differ = |&it: &usize| {
                let then = self.disk.inputs(it, &owner.sources, owner.command.parameter);
                let now = self.disk.inputs(it, &self.disk.sources, parameter);
                then.parameter == now.parameter && then != now && plan.step_of(OperationKey(it)).is_some()
            };
            let transitive_dependencies = &self.disk.operations[run.operation].transitive_dependencies;
            run.plan_saw_edit |= transitive_dependencies
                .iter()
                .chain([&run.operation])
                .any(is_seen_to_differ);
        }
        let client = &mut self.clients[request.0 as usize];
        (client.stage, client.plan, client.sources) =
            (ClientStage::Planned, Some(plan.clone()), self.disk.sources.clone());
        let build = BuildId(request.0 << 32 | client.pass_count as u64);
        self.builds.insert(build, request);
        self.tell(EngineEvent::Planned {
            request,
            build,
            plan,
            options,
        });
    }

    fn exit(&mut self, id: RunId) {
        let is_flaky = self.happens(3);
        let run = &self.runs[&id];
        let (operation, client) = (run.operation, self.client(run.request));
        let cache_id = || {
            (
                operation,
                self.disk
                    .all_inputs(operation, &client.sources, client.command.parameter),
            )
        };
        let entry = run.may_restore.then(|| self.disk.cache.get(&cache_id())).flatten();
        let (status, output) = match (entry, run.product.clone()) {
            _ if run.is_stopped => (StepStatus::Aborted, None),
            (Some(entry), _) => (StepStatus::FromCache, entry.clone()),
            (None, Some(product)) if product.inputs.source == WARNING => {
                (StepStatus::SuccessWithWarnings, Some(product))
            }
            (None, Some(product)) if product.inputs.source != BROKEN && !is_flaky => {
                (StepStatus::Success, Some(product))
            }
            (None, _) => (StepStatus::Failure, None),
        };
        self.disk.write_output(operation, output);
        self.runs.get_mut(&id).unwrap().status = Some(status);
        self.apply_own_edit(operation);
        self.tell(EngineEvent::RunExited { run: id });
        self.soon(Timer::End(id));
    }
}
