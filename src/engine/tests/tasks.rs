//! Plays the end of what takes time: planning, inspecting, scripts and native Rush.

use super::client::Stage;
use super::daemon::{Daemon, Task};
use super::disk::{BROKEN, WARNING};
use super::request::Command;
use crate::engine::*;

impl Daemon {
    pub fn complete(&mut self, task: Task) {
        match task {
            Task::Look(request) => self.look(request),
            Task::Plan(request) if self.client(request).is_cancelled || self.happens(2) => {
                self.complete(Task::Finish(request));
            }
            Task::Plan(request) => self.plan(request),
            Task::Finish(request) => {
                self.client_mut(request).stage = Stage::Finished;
                self.tell(EngineEvent::Finished { request });
            }
            Task::CheckDisk(request, step) => {
                let client = self.client(request);
                let Step { key, reuse, .. } = *client.step(step);
                let inputs = self.disk.inputs(key.0, &client.sources, client.command.parameter);
                let evidence = self
                    .disk
                    .inspect(key.0, (reuse == ReuseStrategy::SkipFile).then_some(inputs));
                self.inspection_count -= 1;
                self.tell(EngineEvent::DiskChecked { key, result: evidence });
            }
            Task::WantSlot(id) if self.runs.get(&id).is_some_and(|run| run.status.is_none()) => {
                self.tell(EngineEvent::RunWantsSlot { run: id });
            }
            Task::WantSlot(_) => {}
            Task::Read(id) => {
                let Some(run) = self.runs.get_mut(&id) else { return };
                let parameter = self.clients[run.request.0 as usize].command.parameter;
                run.product = Some(self.disk.execute(run.operation, parameter));
            }
            Task::Exit(id) if self.runs.get(&id).is_some_and(|run| run.status.is_none()) => self.exit(id),
            Task::Exit(_) => {}
            Task::End(id) => {
                let run = &self.runs[&id];
                let result = RunResult {
                    status: run.status.unwrap(),
                    inputs_unchanged: run.inputs_unchanged && self.inputs_hold(run.request, run.operation),
                    is_reusable: run.status != Some(StepStatus::SuccessWithWarnings),
                    duration_ms: (self.now_ms - run.started_ms) as u32,
                    finished_ns: self.disk.now_ns(),
                };
                self.runs.get_mut(&id).unwrap().has_ended = true;
                self.tell(EngineEvent::RunEnded { run: id, result });
            }
            Task::Close(id, keep) => {
                let run = self.runs.remove(&id).unwrap();
                if keep == Keep::Everywhere
                    && run.reuse == ReuseStrategy::Cache
                    && !self.client(run.request).command.watches
                {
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
            Task::EndNativeRush(command) => {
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
        let Command { options, parameter, .. } = self.client(request).command;
        let plan = self.client(request).command.plan(&self.disk, unreadable);
        for run in self.runs.values_mut() {
            let owner = &self.clients[run.request.0 as usize];
            let is_seen_to_differ = |&it: &usize| {
                let then = self.disk.inputs(it, &owner.sources, owner.command.parameter);
                let now = self.disk.inputs(it, &self.disk.sources, parameter);
                then.parameter == now.parameter && then != now && plan.step_of(OperationKey(it)).is_some()
            };
            let below = &self.disk.operations[run.operation].below;
            run.is_exposed |= below.iter().chain([&run.operation]).any(is_seen_to_differ);
        }
        let client = &mut self.clients[request.0 as usize];
        (client.stage, client.plan, client.sources) = (Stage::Planned, Some(plan.clone()), self.disk.sources.clone());
        self.tell(EngineEvent::Planned { request, plan, options });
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
        self.soon(Task::End(id));
    }
}
