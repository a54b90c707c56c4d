//! Has a step's observation compared with the disk, and records a step that a change has not affected.

use super::Scheduler;
use crate::engine::build::{Conflict, StepOutputs, StepState};
use crate::engine::cache_policy::{RunConditions, what_to_keep_of_unaffected};
use crate::engine::events::{Action, CachePolicy, CheckPurpose, ObservationCheck, StepId, StepStatus};
use crate::engine::plan::OperationKey;
use crate::engine::records::{Record, RecordState};
use crate::engine::run::RunState;

impl Scheduler {
    pub(super) fn start_observation_check(&mut self, step: StepId, key: OperationKey, purpose: CheckPurpose) {
        if purpose == CheckPurpose::ProveUnaffected && self.has_other_build_found_change(step, key) {
            let known = self.records.get(key);
            self.build_mut(step.build)
                .note_observation_check(step.index, &known, ObservationCheck::Changed);
            self.skip_or_queue(step);
            return;
        }
        // Set now, so that a change during the check clears it again.
        self.records.get_mut(key).is_observation_verified = true;
        self.start_check(step, key, Action::CheckObservation { step, purpose });
    }

    /// Whether a build with the same inputs has queued the operation for that, so that this one can share its run.
    fn has_other_build_found_change(&self, step: StepId, key: OperationKey) -> bool {
        let known = self.records.get(key);
        let inputs = self.builds[&step.build].plan.transitive_inputs(step.index);
        self.queued.get(&key).into_iter().flatten().any(|other| {
            let build = &self.builds[&other.build];
            matches!(build.state(other.index), StepState::Queued(_))
                && build.plan.transitive_inputs(other.index) == inputs
                && build.observation_check(other.index, &known) == Some(ObservationCheck::Changed)
        })
    }

    pub fn observation_checked(&mut self, key: OperationKey, mut result: ObservationCheck) {
        let Some(step) = self.checks.remove(&key) else {
            return;
        };
        if !matches!(result, ObservationCheck::Holds { .. }) {
            self.records.get_mut(key).is_observation_verified = false;
        }
        let Some(build) = self.builds.get_mut(&step.build) else {
            return;
        };
        if build.state(step.index) != StepState::Checking {
            return;
        }

        // The check may have seen outputs that are half written, and that will be the same again.
        if result == ObservationCheck::DependencyOutputChanged && !build.options.is_dry_run {
            let mut runs = self.runs.iter().filter(|(_, run)| run.state != RunState::Ended);
            if let Some((&id, _)) = runs.find(|(_, run)| build.plan.depends_on(step.index, run.step().key)) {
                self.defer(step, Conflict::Run(id));
                return;
            }
        }

        // The check has then seen other outputs than those that this build stands on, so it proves nothing.
        if matches!(result, ObservationCheck::Holds { .. }) && build.is_dependency_rebuilt(step.index, &self.records) {
            result = ObservationCheck::Doubtful;
        }
        build.note_observation_check(step.index, &self.records.get(key), result);
        self.skip_or_queue(step);
    }

    /// A dry run changes no record, but the step's consumers must see the one that a build would give it.
    pub(super) fn predict_unaffected(&mut self, step: StepId, checked_ns: i64) {
        let build = &self.builds[&step.build];
        let planned = &build.plan.steps[step.index];
        let dependencies_hash = build.dependency_summary(step.index).made_from;
        let mut predicted = self.records.get(planned.key);
        predicted.record.dependencies_hash = dependencies_hash;
        predicted.record.finished_ns = checked_ns;
        predicted.made_from = planned.inputs.combine(dependencies_hash);

        self.actions.push(Action::SkipUnaffected {
            step,
            policy: CachePolicy::default(),
            dependencies_hash,
        });
        self.pass(step, StepStatus::Skipped, StepOutputs::Existing(&predicted));
    }

    /// Gives the step the record that a run would have given it.
    pub(super) fn record_unaffected(&mut self, step: StepId, checked_ns: i64) {
        let build = &self.builds[&step.build];
        let planned = &build.plan.steps[step.index];
        let key = planned.key;
        let known = self.records.get(key);
        let dependencies = build.dependency_summary(step.index);
        let dependencies_hash = dependencies.made_from;

        let (state, policy) = what_to_keep_of_unaffected(RunConditions {
            reuse: planned.reuse,
            inputs_changed: false,
            is_provisional: known.record.state == RecordState::Provisional
                || (build.is_later_watch_pass() && dependencies.is_provisional),
            had_expected_dependencies: dependencies_hash == build.plan.expected(step.index).dependencies_hash,
        });
        let record = Record {
            inputs: planned.inputs,
            dependencies_hash,
            state,
            finished_ns: checked_ns,
            needs_cache_entry: policy.cache_entry_later,
            ..known.record
        };
        self.records
            .set(key, record, known.run_number.max(dependencies.run_number));
        self.actions.push(Action::SkipUnaffected {
            step,
            policy,
            dependencies_hash,
        });
        self.actions.push(Action::SaveRecord { key, record });
    }
}
