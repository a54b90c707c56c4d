//! Examines a step whose dependencies have passed: it is skipped, joins a run, is checked on disk, or is queued.

use super::{Scheduler, active_build};
use crate::engine::build::{Conflict, StepOutputs, StepState};
use crate::engine::cache_policy::saves_entry_when_skipped;
use crate::engine::dirty::{Decision, decide, rush_dirty_reason};
use crate::engine::events::{Action, DirtyReason, DiskCheck, RunId, StepId, StepStatus};
use crate::engine::plan::{Fingerprint, OperationKey, ReuseStrategy, Step, StepKind};
use crate::engine::records::{ObservationRecord, Record, RecordEntry, RecordState};
use crate::engine::run::{ActiveRun, RunState};

/// A dry run waits for no script, so it would have all its steps explained at once. The rest follow at the next decision.
const DRY_RUN_ACTIONS_MAX: usize = 100;

impl Scheduler {
    pub(super) fn examine_ready_steps(&mut self) {
        for build in self.build_ids() {
            let is_dry_run = self.builds[&build].options.is_dry_run;
            while (!is_dry_run || self.actions.len() < DRY_RUN_ACTIONS_MAX)
                && let Some(index) = self.build_mut(build).take_ready()
            {
                self.examine(StepId { build, index });
            }
        }
    }

    fn examine(&mut self, step: StepId) {
        let build = &self.builds[&step.build];
        let Step { key, kind, .. } = build.plan.steps[step.index];
        if kind == StepKind::NoOp {
            self.pass(step, StepStatus::NoOp, StepOutputs::Nothing);
            return;
        }
        if !build.options.is_dry_run
            && let Some(conflict) = self.older_settings_conflict(build, step.index)
        {
            self.defer(step, conflict);
            return;
        }

        let known = self.records.get(key);
        let reason = rush_dirty_reason(build, step.index, &known);

        if let Some((run_id, run)) = self.run_of_operation(key) {
            // A run that is only being archived has left its record and outputs for others to use.
            let has_usable_result = run.state == RunState::Ended && reason.is_none() && known.is_verified;
            if !has_usable_result {
                let can_join = kind == StepKind::Script && run.can_be_joined_by(build, step.index);
                match reason {
                    Some(_) if build.options.is_dry_run && kind != StepKind::Script => self.skip(step, key, &known),
                    Some(reason) if build.options.is_dry_run => self.predict(step, reason),
                    Some(reason) if can_join => self.attach(step, run_id, reason),
                    _ => self.defer(step, Conflict::Run(run_id)),
                }
                return;
            }
        }

        if self.checks.contains_key(&key) {
            self.defer(step, Conflict::Check(key));
        } else if self.needs_disk_check(&build.plan.steps[step.index], &known, reason) {
            self.start_check(step, key, Action::CheckDisk { step });
        } else {
            self.skip_or_queue(step);
        }
    }

    fn run_of_operation(&self, key: OperationKey) -> Option<(RunId, &ActiveRun)> {
        let (&id, run) = self.runs.iter().find(|(_, run)| run.step().key == key)?;
        Some((id, run))
    }

    fn needs_disk_check(&self, step: &Step, known: &RecordEntry, reason: Option<DirtyReason>) -> bool {
        if known.is_verified {
            return false;
        }
        let runs_anyway = step.kind == StepKind::Script
            && matches!(reason, Some(DirtyReason::NotIncremental | DirtyReason::NeverReused));
        // Builds that took turns at checking one invalid record would keep each other from ever starting.
        let is_known_invalid =
            reason.is_some() && known.record.state != RecordState::Reusable && self.queued.contains_key(&step.key);
        !runs_anyway && !is_known_invalid
    }

    /// Nobody else examines or starts the operation until the daemon has answered `check`.
    pub(super) fn start_check(&mut self, step: StepId, key: OperationKey, check: Action) {
        self.checks.insert(key, step);
        self.note_record_may_change(key);
        self.build_mut(step.build).set_state(step.index, StepState::Checking);
        self.actions.push(check);
    }

    pub fn disk_checked(&mut self, key: OperationKey, result: DiskCheck) {
        let Some(step) = self.checks.remove(&key) else {
            return;
        };
        let build = self.builds.get(&step.build);
        let is_step_waiting = build.is_some_and(|build| build.state(step.index) == StepState::Checking);

        match result {
            DiskCheck::Intact => self.records.get_mut(key).is_verified = true,
            DiskCheck::SkipFile { written_ns } => {
                if is_step_waiting {
                    self.adopt_skip_file(step, written_ns);
                }
            }
            DiskCheck::OwnSkipFile {
                dependencies_hash,
                changed_ns,
            } => {
                if is_step_waiting {
                    // The observation describes the outputs itself, so a check will tell whether it still applies.
                    let observation = self.records.get(key).record.observation;
                    self.record_skip_file(step, dependencies_hash, changed_ns, observation);
                }
            }
            DiskCheck::Invalid(state) => {
                if self.records.get(key).record.state != state {
                    let record = self.records.invalidate(key, state);
                    self.actions.push(Action::SaveRecord { key, record });
                }
                // Other inputs may yet match a skip file that these do not.
                self.records.get_mut(key).is_verified = false;
            }
        }

        if is_step_waiting {
            self.skip_or_queue(step);
        }
    }

    /// Makes a record of a skip file that somebody else has written for the step's inputs.
    fn adopt_skip_file(&mut self, step: StepId, written_ns: i64) {
        let build = &self.builds[&step.build];

        // Such a file knows nothing of dependencies, so only its age can tell whether it has seen them.
        let dependencies = build.dependency_summary(step.index);
        let dependencies_hash = if written_ns >= dependencies.finished_ns {
            dependencies.made_from
        } else {
            self.records.unique()
        };

        if !build.options.is_dry_run {
            self.actions.push(Action::RewriteSkipFile {
                step,
                dependencies_hash,
            });
        }
        self.record_skip_file(step, dependencies_hash, written_ns, None);
    }

    fn record_skip_file(
        &mut self,
        step: StepId,
        dependencies_hash: Fingerprint,
        finished_ns: i64,
        observation: Option<ObservationRecord>,
    ) {
        let Step { key, inputs, .. } = self.builds[&step.build].plan.steps[step.index];
        let record = Record {
            inputs,
            dependencies_hash,
            state: RecordState::Reusable,
            finished_ns,
            duration_ms: self.records.get(key).record.duration_ms,
            needs_cache_entry: false,
            observation,
        };
        self.records.set(key, record, 0);
        self.records.get_mut(key).is_verified = true;
        self.records.get_mut(key).is_observation_verified = false;
        self.actions.push(Action::SaveRecord { key, record });
    }

    /// Acts on what `decide` says, once the skip file and the declared outputs have nothing to add.
    pub(super) fn skip_or_queue(&mut self, step: StepId) {
        let build = &self.builds[&step.build];
        let Step { key, kind, .. } = build.plan.steps[step.index];
        let known = self.records.get(key);
        match decide(build, step.index, &known) {
            Decision::Run(_) if kind != StepKind::Script => {
                self.mark_unselected_out_of_date(step, &known);
                self.skip(step, key, &known);
            }
            Decision::Run(reason) if build.options.is_dry_run => self.predict(step, reason),
            Decision::Run(reason) => self.enqueue(step, key, reason),
            Decision::CheckObservation(purpose) => self.start_observation_check(step, key, purpose),
            decision @ (Decision::SkipUnaffected { .. } | Decision::Skip) if build.must_sync_copies(step.index) => {
                let is_unaffected = matches!(decision, Decision::SkipUnaffected { .. });
                self.start_check(step, key, Action::SyncCopies { step, is_unaffected });
            }
            Decision::SkipUnaffected { checked_ns } if build.options.is_dry_run => {
                self.predict_unaffected(step, checked_ns);
            }
            Decision::SkipUnaffected { checked_ns } => {
                self.record_unaffected(step, checked_ns);
                self.skip_up_to_date(step, key);
            }
            Decision::Skip => self.skip_up_to_date(step, key),
        }
    }

    pub fn copies_synced(&mut self, key: OperationKey, has_succeeded: bool) {
        let Some(step) = self.checks.remove(&key) else {
            return;
        };
        let Some(build) = self.builds.get_mut(&step.build) else {
            return;
        };
        if build.state(step.index) != StepState::Checking {
            return;
        }
        if has_succeeded {
            build.note_copies_synced(step.index);
            self.skip_or_queue(step);
        } else {
            self.fail(step, StepStatus::Failure);
        }
    }

    fn predict(&mut self, step: StepId, reason: DirtyReason) {
        self.actions.push(Action::Predict { step, reason });
        self.pass(step, StepStatus::Success, StepOutputs::Predicted);
    }

    fn skip_up_to_date(&mut self, step: StepId, key: OperationKey) {
        let build = &self.builds[&step.build];
        let known = self.records.get(key);
        if saves_entry_when_skipped(&build.plan.steps[step.index], &known.record, &build.options)
            && self.run_of_operation(key).is_none()
        {
            self.start_saving_entry(step);
        }
        self.skip(step, key, &known);
    }

    fn enqueue(&mut self, step: StepId, key: OperationKey, reason: DirtyReason) {
        active_build(&mut self.builds, step.build).enqueue(step.index, reason, &self.records);
        let queued = self.queued.entry(key).or_default();
        if !queued.contains(&step) {
            queued.push(step);
        }
        self.note_record_may_change(key);
    }

    /// Rush removes the skip file of an operation that is out of date, even if it is not selected.
    fn mark_unselected_out_of_date(&mut self, step: StepId, known: &RecordEntry) {
        let build = &self.builds[&step.build];
        let Step { key, reuse, .. } = build.plan.steps[step.index];
        let has_run_since_plan = known.run_number > build.run_count_at_plan;
        if reuse != ReuseStrategy::SkipFile || build.options.is_dry_run || has_run_since_plan {
            return;
        }

        self.actions.push(Action::RemoveSkipFile { step });
        if known.record.state == RecordState::Reusable {
            let record = Record {
                state: RecordState::OutOfDate,
                ..known.record
            };
            self.records.set(key, record, known.run_number);
            self.actions.push(Action::SaveRecord { key, record });
        }
    }

    fn skip(&mut self, step: StepId, key: OperationKey, known: &RecordEntry) {
        self.pass(step, StepStatus::Skipped, StepOutputs::Existing(known));
        if self.queued.contains_key(&key) {
            self.build_mut(step.build).may_have_dependency_rebuilt = true;
        }
    }

    pub(super) fn pass(&mut self, step: StepId, status: StepStatus, outputs: StepOutputs) {
        active_build(&mut self.builds, step.build).pass(step.index, status, outputs, &mut self.actions);
    }

    /// Warns the builds in which the operation has finished that its record may change.
    fn note_record_may_change(&mut self, key: OperationKey) {
        for build in self.builds.values_mut() {
            if build.state_of(key) == Some(StepState::Finished) {
                build.may_have_dependency_rebuilt = true;
            }
        }
    }
}
