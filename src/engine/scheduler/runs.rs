//! Starts and stops runs, records their results, and passes those on to the steps that wait for them.

use super::slots::slot_limit;
use super::{Scheduler, active_build};
use crate::engine::build::{ActiveBuild, BuildStage, StepOutputs, StepState};
use crate::engine::cache_policy::what_to_keep;
use crate::engine::events::{
    Action, BuildId, DirtyReason, ResultOrigin, RunId, RunOptions, RunResult, StepId, StepStatus,
};
use crate::engine::plan::{OperationKey, ReuseStrategy, StepKind};
use crate::engine::records::{ObservationRecord, RecordEntry, RecordState};
use crate::engine::run::{ActiveRun, RunState};

impl Scheduler {
    pub(super) fn start_run(&mut self, step: StepId, reason: DirtyReason) {
        self.run_count += 1;
        let id = RunId(self.run_count);
        self.build_mut(step.build).last_started_run = Some(id);

        let build = &self.builds[&step.build];
        let planned = &build.plan.steps[step.index];
        let key = planned.key;
        let dependencies = build.dependency_summary(step.index);
        let options = run_options(build, step.index, reason, &self.records.get(key));
        let run = ActiveRun {
            plan: build.plan.clone(),
            index: step.index,
            sequence: build.sequence,
            environment_hash: build.options.environment_hash,
            dependencies_hash: dependencies.made_from,
            options,
            weight: planned.weight.min(slot_limit(build)),
            subscribers: Vec::new(),
            state: RunState::Active,
            is_stopping: false,
            inputs_changed: build.is_dependency_rebuilt(step.index, &self.records),
            is_provisional: options.uses_incremental_script
                || (build.is_later_watch_pass() && dependencies.is_provisional),
        };
        self.runs.insert(id, run);

        // A failure, a cancel or a crash must leave no record that could match.
        let record = self.records.invalidate(key, RecordState::Unfinished);
        // The run removes the skip file, so no disk check could say anything else.
        self.records.get_mut(key).is_verified = true;
        self.records.get_mut(key).is_observation_verified = true;
        self.actions.push(Action::SaveRecord { key, record });

        self.actions.push(Action::StartRun { run: id, step, options });
        self.attach(step, id, reason);
        self.wake_steps_queued_for(key);
    }

    /// Archives outputs that are up to date. As a run that has ended, this holds no slot and keeps them in place.
    pub(super) fn start_saving_entry(&mut self, step: StepId) {
        self.run_count += 1;
        let id = RunId(self.run_count);
        let build = &self.builds[&step.build];
        let key = build.plan.steps[step.index].key;

        // One attempt is all, or outputs that no entry can hold would cost every build a process.
        let record = &mut self.records.get_mut(key).record;
        record.needs_cache_entry = false;
        self.actions.push(Action::SaveRecord { key, record: *record });

        let run = ActiveRun {
            plan: build.plan.clone(),
            index: step.index,
            sequence: build.sequence,
            environment_hash: build.options.environment_hash,
            dependencies_hash: record.dependencies_hash,
            options: RunOptions::default(),
            weight: 0,
            subscribers: vec![step],
            state: RunState::Ended,
            is_stopping: false,
            inputs_changed: false,
            is_provisional: false,
        };
        self.runs.insert(id, run);
        self.actions.push(Action::SaveEntry { run: id, step });
    }

    /// Whoever else was queued for an operation that has started now joins the run, or waits for it.
    fn wake_steps_queued_for(&mut self, key: OperationKey) {
        for step in self.queued.remove(&key).unwrap_or_default() {
            if let Some(build) = self.builds.get_mut(&step.build)
                && matches!(build.state(step.index), StepState::Queued(_) | StepState::Deferred(_))
            {
                build.examine_again(step.index);
            }
        }
    }

    pub(super) fn attach(&mut self, step: StepId, id: RunId, reason: DirtyReason) {
        if let Some(run) = self.runs.get_mut(&id) {
            run.subscribers.push(step);
        }
        self.build_mut(step.build)
            .set_state(step.index, StepState::Attached(id));
        self.actions.push(Action::Attach { step, run: id, reason });
    }

    /// Takes a cancelled build off its runs, and stops those that nobody else needs.
    pub(super) fn leave_runs(&mut self, build: BuildId) {
        let mut own_runs = Vec::new();
        for (&id, run) in &self.runs {
            if run.state != RunState::Ended && run.serves(build) {
                own_runs.push((id, self.remaining_subscribers(run)));
            } else if run.serves(build) && !run.subscribers.iter().any(|step| self.is_live(step.build)) {
                // Only its cache entry is left to be made, which must not hold up the cancel for ever.
                self.actions.push(Action::StopRun { run: id, build });
            }
        }

        for (id, remaining_subscribers) in own_runs {
            let Some(run) = self.runs.get_mut(&id) else {
                continue;
            };
            if remaining_subscribers.is_empty() {
                // The build stays subscribed, for the run's last output and until its ports and files are free.
                run.is_stopping = true;
                self.actions.push(Action::StopRun { run: id, build });
            } else {
                run.subscribers = remaining_subscribers;
            }
        }
    }

    fn is_live(&self, build: BuildId) -> bool {
        self.builds
            .get(&build)
            .is_some_and(|build| build.stage != BuildStage::Cancelled)
    }

    /// Who still needs the run: its live subscribers, or else those who would be left with half-written outputs.
    fn remaining_subscribers(&self, run: &ActiveRun) -> Vec<StepId> {
        let mut live = run.subscribers.clone();
        live.retain(|step| self.builds[&step.build].stage != BuildStage::Cancelled);
        if live.is_empty() {
            self.passed_steps_relying_on(run.step().key)
        } else {
            live
        }
    }

    /// The steps for the operation that have passed, and whose consumers have yet to read its outputs.
    pub(super) fn passed_steps_relying_on(&self, key: OperationKey) -> Vec<StepId> {
        let mut steps = Vec::new();
        for build in self.builds.values() {
            if !build.options.is_dry_run
                && let Some(index) = build.plan.step_of(key)
                && build.plan.steps[index].kind == StepKind::Script
                && build.state(index) == StepState::Finished
                && build.still_needs(index)
            {
                steps.push(build.step_id(index));
            }
        }
        steps
    }

    pub fn set_run_state(&mut self, id: RunId, state: RunState) {
        if let Some(run) = self.runs.get_mut(&id) {
            run.state = state;
        }
    }

    pub fn run_inputs_changed(&mut self, id: RunId) {
        if let Some(run) = self.runs.get_mut(&id) {
            run.inputs_changed = true;
        }
    }

    pub fn run_ended(&mut self, id: RunId, result: &RunResult) {
        let Some(run) = self.runs.get_mut(&id) else {
            return;
        };
        run.state = RunState::Ended;
        let key = run.step().key;
        let subscribers = run.subscribers.clone();

        self.record_result(id, result);

        if result.status == StepStatus::Failure {
            for step in self.passed_steps_relying_on(key) {
                active_build(&mut self.builds, step.build).block_consumers(step.index, &mut self.actions);
            }
        }

        if result.has_observed_input_changed {
            self.records.get_mut(key).is_observation_verified = false;
        }
        let entry = self.records.get(key);
        for step in subscribers {
            let build = &self.builds[&step.build];
            if build.state(step.index) == StepState::Finished {
                continue;
            }
            // The change may have come before this build's plan. The next run starts after it, so this happens once.
            let has_joined_late = id.0 <= build.run_count_at_plan && build.stage != BuildStage::Cancelled;
            if result.has_observed_input_changed && has_joined_late {
                self.build_mut(step.build).examine_again(step.index);
            } else if result.origin == ResultOrigin::LastRun && result.status.lets_consumers_run() {
                self.pass(step, result.status, StepOutputs::Existing(&entry));
            } else if result.status.lets_consumers_run() {
                self.pass(step, result.status, StepOutputs::MadeBy(id, &entry));
            } else {
                self.fail(step, result.status);
            }
        }
    }

    fn record_result(&mut self, id: RunId, result: &RunResult) {
        let run = &self.runs[&id];
        let key = run.step().key;
        let (state, policy) = what_to_keep(result, run.conditions());

        let mut record = self.records.get(key).record;
        record.state = state;
        record.needs_cache_entry = policy.cache_entry_later;
        let is_last_run_repeated = result.origin == ResultOrigin::LastRun && state != RecordState::Unfinished;
        if !is_last_run_repeated {
            record.finished_ns = result.finished_ns;
        }
        if state == RecordState::Unfinished {
            // Native Rush may run an operation that we keep nothing of, and no watch on its files would tell us.
            self.records.get_mut(key).is_verified = false;
        } else {
            record.inputs = run.step().inputs;
            if !is_last_run_repeated {
                record.duration_ms = result.duration_ms;
            }
            record.observation = result.coverage.map(|coverage| ObservationRecord {
                coverage,
                unobserved_inputs: run.options.unobserved_inputs,
                can_repeat_warnings: result.can_repeat_warnings && !run.is_provisional,
            });
            record.dependencies_hash = if result.is_from_clean_build() {
                run.expected().dependencies_hash
            } else {
                run.dependencies_hash
            };
        }
        self.records.set(key, record, id.0);

        self.actions.push(Action::KeepResult {
            run: id,
            policy,
            dependencies_hash: record.dependencies_hash,
        });
        self.actions.push(Action::SaveRecord { key, record });
    }

    /// Leaves the entry to a later build, unless this was that build's attempt.
    pub fn entry_not_saved(&mut self, id: RunId) {
        let Some(run) = self.runs.get(&id) else {
            return;
        };
        let key = run.step().key;
        let known = self.records.get_mut(key);
        if known.run_number == id.0 && run.step().reuse == ReuseStrategy::Cache {
            known.record.needs_cache_entry = true;
            self.actions.push(Action::SaveRecord {
                key,
                record: known.record,
            });
        }
    }

    pub fn run_requested(&mut self, key: OperationKey) {
        let record = &mut self.records.get_mut(key).record;
        if matches!(record.state, RecordState::Reusable | RecordState::Provisional) {
            record.state = RecordState::OutOfDate;
        }
    }

    pub fn run_closed(&mut self, id: RunId) {
        self.runs.remove(&id);
    }
}

fn run_options(build: &ActiveBuild, index: usize, reason: DirtyReason, known: &RecordEntry) -> RunOptions {
    let planned = &build.plan.steps[index];
    // A script reads the files as they are, but an old plan's cache entry would undo a newer build's work.
    let may_restore =
        planned.reuse != ReuseStrategy::Never && build.options.is_incremental && !build.is_outdated(index);
    let repeats_warnings = reason == DirtyReason::Warnings;
    RunOptions {
        may_restore_by_id: may_restore && planned.reuse == ReuseStrategy::Cache && reason.allows_restore_by_id(),
        may_restore_by_observation: may_restore
            && build.options.uses_observations
            && reason.allows_restore_by_observation(),
        repeats_warnings,
        uses_incremental_script: planned.has_incremental_script
            && build.has_run_during_watch(known)
            && !repeats_warnings,
        were_outputs_changed: matches!(
            known.record.state,
            RecordState::OutputsDamaged | RecordState::ChangedByNativeRush
        ),
        resets_state: reason == DirtyReason::StateReset,
        unobserved_inputs: build.unobserved_inputs(index),
    }
}
