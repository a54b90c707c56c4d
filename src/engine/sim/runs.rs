//! Plays each run from its start to its close: a pause, the script or a restore, and what is kept.

use super::disk::{BROKEN, SimCacheEntry, SimOutput, WARNING};
use super::observation::SimObservation;
use super::simulator::Simulator;
use super::timers::SimTimer;
use crate::engine::*;

/// How long a stopped script takes to die.
pub const STOP_DELAY_MS: u64 = 3;

pub struct SimRun {
    pub operation: usize,
    /// The request that started it.
    pub request: RequestId,
    pub weight: u32,
    pub options: RunOptions,
    pub origin: ResultOrigin,
    pub started_ms: u64,
    /// Whether the sources were those of its plan when it started.
    pub inputs_unchanged: bool,
    /// Whether a plan has seen other inputs than the run's.
    pub plan_saw_edit: bool,
    /// What the script makes of what it has read.
    pub product: SimOutput,
    /// Of its observation, once it has exited.
    pub coverage: Option<Coverage>,
    pub is_stopped: bool,
    pub is_paused: bool,
    /// Known once it has exited.
    pub status: Option<StepStatus>,
    pub has_ended: bool,
}

impl SimRun {
    pub fn has_exited(&self) -> bool {
        self.status.is_some()
    }

    pub fn holds_slot(&self) -> bool {
        !self.has_exited() && !self.is_paused
    }
}

impl Simulator {
    fn run_mut(&mut self, id: RunId) -> &mut SimRun {
        self.runs.get_mut(&id).unwrap()
    }

    /// A timer can outlast its run, if that is stopped.
    fn is_alive(&self, id: RunId) -> bool {
        self.runs.get(&id).is_some_and(|run| !run.has_exited())
    }

    /// Whether the sources that go into the operation are still those of the request's plan.
    fn inputs_hold(&self, request: RequestId, operation: usize) -> bool {
        let mut projects = self.disk.graph.projects_read_by(operation);
        projects.all(|project| self.client(request).sources[project] == self.disk.sources[project])
    }

    pub fn add_run(&mut self, id: RunId, step: StepId, options: RunOptions) {
        let request = self.request_of(step.build);
        let operation = self.operation_of(step);
        let limit = self.client(request).command.options.parallelism;
        let run = SimRun {
            operation,
            request,
            weight: self.disk.graph.operations[operation].weight.min(limit),
            options,
            origin: ResultOrigin::Script,
            started_ms: self.now_ms,
            inputs_unchanged: self.inputs_hold(request, operation),
            plan_saw_edit: false,
            product: None,
            coverage: None,
            is_stopped: false,
            is_paused: false,
            status: None,
            has_ended: false,
        };
        if !run.inputs_unchanged {
            self.tell(EngineEvent::RunInputsChanged { run: id });
        }

        self.disk.files[operation].skip_file = None;
        self.runs.insert(id, run);
        if !options.repeats_warnings {
            self.disk.write_output(operation, None);
            self.report_project_changed(self.disk.graph.operations[operation].project);
        }
    }

    pub fn add_save(&mut self, id: RunId, step: StepId) {
        let record = self.engine.record(OperationKey(self.operation_of(step)));
        let run = SimRun {
            operation: self.operation_of(step),
            request: self.request_of(step.build),
            weight: 0,
            options: RunOptions::default(),
            origin: ResultOrigin::Script,
            started_ms: self.now_ms,
            inputs_unchanged: true,
            plan_saw_edit: false,
            product: None,
            coverage: record.observation.map(|observation| observation.coverage),
            is_stopped: false,
            is_paused: false,
            status: Some(StepStatus::Skipped),
            has_ended: true,
        };
        self.runs.insert(id, run);
        let policy = CachePolicy {
            cache_entry: true,
            ..CachePolicy::default()
        };
        self.soon(SimTimer::KeepResult(id, policy));
    }

    pub fn pause_or_execute(&mut self, id: RunId) {
        let operation = self.runs[&id].operation;
        let mut pause_ms = self.pauses_ms.remove(&operation);
        if self.happens(15) {
            pause_ms = Some(id.0 % 4 * 7);
        }
        self.run_mut(id).is_paused = pause_ms.is_some();
        if let Some(pause_ms) = pause_ms {
            self.tell(EngineEvent::RunPaused { run: id });
            self.schedule(pause_ms, SimTimer::WantSlot(id));
            return;
        }

        self.starts.push((self.now_ms, operation));
        let duration_ms = self.disk.graph.operations[operation].duration_ms;
        let read_after_ms = match &mut self.chaos {
            Some(random) => random.next_u64() % duration_ms,
            None => 0,
        };
        self.schedule(read_after_ms, SimTimer::ReadInputs(id));
        self.schedule(duration_ms, SimTimer::ExitRun(id));
    }

    pub fn want_slot(&mut self, id: RunId) {
        if self.is_alive(id) {
            self.tell(EngineEvent::RunWantsSlot { run: id });
        }
    }

    pub fn read_inputs(&mut self, id: RunId) {
        let Some(run) = self.runs.get(&id) else {
            return;
        };
        let parameter = self.client(run.request).command.parameter;
        let product = self.disk.execute(run.operation, parameter);
        self.run_mut(id).product = Some(product);
    }

    pub fn stop_run(&mut self, id: RunId) {
        // A run that was being saved may have closed in this same turn.
        if self.runs.get(&id).is_some_and(|run| !run.has_exited()) {
            self.run_mut(id).is_stopped = true;
            self.schedule(STOP_DELAY_MS, SimTimer::ExitRun(id));
        }
    }

    pub fn exit_run(&mut self, id: RunId) {
        if !self.is_alive(id) {
            return;
        }
        if self.runs[&id].options.repeats_warnings {
            let run = self.run_mut(id);
            run.origin = ResultOrigin::LastRun;
            run.status = Some(StepStatus::SuccessWithWarnings);
            run.coverage = Some(Coverage::Complete);
            self.tell(EngineEvent::RunExited { run: id });
            self.soon(SimTimer::EndRun(id));
            return;
        }
        let (mut status, mut output, origin) = self.outcome(&self.runs[&id]);
        self.run_mut(id).origin = origin;
        let is_flaky = self.happens(3);
        if is_flaky && status == StepStatus::Success {
            status = StepStatus::Failure;
            output = None;
        }

        let operation = self.runs[&id].operation;
        self.disk.write_output(operation, output);
        self.report_project_changed(self.disk.graph.operations[operation].project);
        self.record_observation(id, status);
        self.run_mut(id).status = Some(status);
        self.apply_own_edit(operation);
        self.tell(EngineEvent::RunExited { run: id });
        self.soon(SimTimer::EndRun(id));
    }

    fn record_observation(&mut self, id: RunId, status: StepStatus) {
        let run = &self.runs[&id];
        let operation = run.operation;
        let output = self.disk.files[operation].output.clone();
        let (used, coverage) = match self.entry_for(run) {
            _ if run.origin == ResultOrigin::EntryByObservation => (output.clone(), Some(Coverage::Complete)),
            Some(entry) if status == StepStatus::FromCache => (output.clone(), entry.coverage),
            _ => (run.product.clone(), self.disk.graph.operations[operation].coverage),
        };
        let is_observed = self.client(run.request).command.options.uses_observations && coverage.is_some();
        if is_observed && let Some(used) = used {
            if self.disk.compare_inputs(operation, &used) == Some(ObservationCheck::Changed) {
                self.outdated_runs.insert(id);
            }
            self.disk.files[operation].observation = Some(SimObservation { used, output });
            self.run_mut(id).coverage = coverage;
        }
    }

    /// A hit whose observation does not hold is a miss.
    fn entry_for(&self, run: &SimRun) -> Option<&SimCacheEntry> {
        let client = self.client(run.request);
        let entry = self.disk.cache.get(&client.cache_key(&self.disk, run.operation))?;
        let is_checked = client.command.options.uses_observations && entry.coverage.is_some();
        if is_checked && self.disk.compare_inputs(run.operation, &entry.product).is_some() {
            return None;
        }
        Some(entry)
    }

    fn entry_by_observation(&self, run: &SimRun) -> SimOutput {
        let mut entries = self.disk.entries_by_observation.iter();
        let (.., product) = entries.find(|(operation, unobserved_inputs, product)| {
            (*operation, *unobserved_inputs) == (run.operation, run.options.unobserved_inputs)
                && self.disk.compare_inputs(run.operation, product).is_none()
        })?;
        Some(product.clone())
    }

    fn outcome(&self, run: &SimRun) -> (StepStatus, SimOutput, ResultOrigin) {
        if run.is_stopped {
            return (StepStatus::Aborted, None, ResultOrigin::Script);
        }
        if run.options.may_restore_by_id
            && let Some(entry) = self.entry_for(run)
        {
            return (
                StepStatus::FromCache,
                Some(entry.product.clone()),
                ResultOrigin::CacheId,
            );
        }
        if run.options.may_restore_by_observation
            && let Some(product) = self.entry_by_observation(run)
        {
            return (StepStatus::FromCache, Some(product), ResultOrigin::EntryByObservation);
        }
        let (status, output) = match run.product.as_ref().map(|product| product.inputs.source) {
            None | Some(BROKEN) => (StepStatus::Failure, None),
            Some(WARNING) => (StepStatus::SuccessWithWarnings, run.product.clone()),
            Some(_) => (StepStatus::Success, run.product.clone()),
        };
        (status, output, ResultOrigin::Script)
    }

    fn apply_own_edit(&mut self, operation: usize) {
        let operation = &self.disk.graph.operations[operation];
        if operation.edits_sources {
            self.edit(operation.project, self.disk.sources[operation.project] + 10);
        }
    }

    pub fn end_run(&mut self, id: RunId) {
        let run = &self.runs[&id];
        let status = run.status.unwrap();
        let result = RunResult {
            coverage: run.coverage,
            has_damaged_output: false,
            has_observed_input_changed: self.outdated_runs.contains(&id),
            status,
            inputs_unchanged: run.inputs_unchanged && self.inputs_hold(run.request, run.operation),
            has_run_alone: true,
            origin: run.origin,
            can_repeat_warnings: status == StepStatus::SuccessWithWarnings,
            holds_cobuild_lock: false,
            rules: CacheRules {
                may_write_cache: self.client(run.request).command.options.may_write_cache,
                may_write_learned_entry: self.chaos.is_some() && !id.0.is_multiple_of(3),
                ..CacheRules::default()
            },
            duration_ms: (self.now_ms - run.started_ms) as u32,
            finished_ns: self.disk.now_ns(),
        };
        self.run_mut(id).has_ended = true;
        self.tell(EngineEvent::RunEnded { run: id, result });
    }

    /// The skip file is written at once, and the cache entry takes a while.
    pub fn start_closing_run(&mut self, id: RunId, policy: CachePolicy, dependencies_hash: Fingerprint) {
        if policy.skip_file {
            let run = &self.runs[&id];
            let inputs = self.client(run.request).planned_inputs(&self.disk, run.operation);
            self.disk
                .write_skip_file(run.operation, inputs, Some(dependencies_hash));
        }
        self.soon(SimTimer::KeepResult(id, policy));
    }

    pub fn close_run(&mut self, id: RunId, policy: CachePolicy) {
        let run = self.runs.remove(&id).unwrap();
        if policy.entry_by_observation {
            let product = self.disk.files[run.operation].output.clone().unwrap();
            let entry = (run.operation, run.options.unobserved_inputs, product);
            self.disk.entries_by_observation.push(entry);
        }
        let fails_to_save = self.happens(10);
        if policy.cache_entry && fails_to_save {
            self.tell(EngineEvent::EntryNotSaved { run: id });
        } else if policy.cache_entry {
            self.check_cache_entry(&run);
            let key = self.client(run.request).cache_key(&self.disk, run.operation);
            let product = self.disk.files[run.operation].output.clone().unwrap();
            let coverage = run.coverage;
            self.disk.cache.insert(key, SimCacheEntry { product, coverage });
        }
        self.tell(EngineEvent::RunClosed { run: id });
    }
}
