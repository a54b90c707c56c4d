//! Decides whether a step must run, and why: by Rush's rule, and then by what its last run was seen to use.

use super::build::{ActiveBuild, DependencySummary};
use super::events::{CheckPurpose, DirtyReason, ObservationCheck};
use super::plan::{ReuseStrategy, StepKind};
use super::records::{Coverage, RecordEntry, RecordState};

#[derive(Clone, Copy)]
pub(super) enum Decision {
    Skip,
    /// Rush would run it, but nothing that it used has changed.
    SkipUnaffected {
        checked_ns: i64,
    },
    Run(DirtyReason),
    /// Ask again with the result.
    CheckObservation(CheckPurpose),
}

/// All the step's dependencies must have passed.
pub(super) fn decide(build: &ActiveBuild, index: usize, known: &RecordEntry) -> Decision {
    let reason = rush_dirty_reason(build, index, known);
    if !build.options.uses_observations || build.plan.steps[index].kind != StepKind::Script {
        return reason.map_or(Decision::Skip, Decision::Run);
    }
    if build.options.resets_state && known.record.coverage() != Coverage::Complete {
        return Decision::Run(DirtyReason::StateReset);
    }
    match reason {
        None => look_for_reason_to_run(build, index, known),
        Some(reason) => look_for_proof_of_no_effect(build, index, known, reason),
    }
}

/// For a step that Rush would skip. Any observation can add a reason, complete or not.
fn look_for_reason_to_run(build: &ActiveBuild, index: usize, known: &RecordEntry) -> Decision {
    let dependencies = build.dependency_summary(index);
    let is_change_waived =
        build.plan.steps[index].ignores_dependency_changes && known.record.dependencies_hash != dependencies.made_from;
    if known.record.observation.is_none() || is_change_waived {
        return Decision::Skip;
    }

    match build.observation_check(index, known) {
        None if !known.is_observation_verified => Decision::CheckObservation(CheckPurpose::FindReasonToRun),
        Some(ObservationCheck::Changed) => Decision::Run(DirtyReason::Observation),
        _ if dependencies.has_predicted_run() && !build.plan.steps[index].ignores_dependency_changes => {
            may_be_affected(build, index)
        }
        Some(ObservationCheck::DependencyOutputChanged) => Decision::Run(DirtyReason::Observation),
        _ => Decision::Skip,
    }
}

/// For a step that Rush would run. Only a complete observation can take the reason away.
fn look_for_proof_of_no_effect(
    build: &ActiveBuild,
    index: usize,
    known: &RecordEntry,
    reason: DirtyReason,
) -> Decision {
    let is_for_a_change = match reason {
        DirtyReason::Inputs | DirtyReason::Dependency(_) => true,
        DirtyReason::Record(RecordState::OutOfDate) => known.is_verified,
        _ => false,
    };
    let Some(observation) = known.record.observation else {
        return Decision::Run(reason);
    };
    let is_for_warnings =
        reason == DirtyReason::Record(RecordState::Warned) && observation.can_repeat_warnings && known.is_verified;
    if !(is_for_a_change || is_for_warnings)
        || observation.coverage != Coverage::Complete
        || observation.unobserved_inputs != build.unobserved_inputs(index)
    {
        return Decision::Run(reason);
    }

    match build.observation_check(index, known) {
        None => Decision::CheckObservation(CheckPurpose::ProveUnaffected),
        Some(ObservationCheck::Changed) => Decision::Run(reason),
        Some(_) if build.dependency_summary(index).has_predicted_run() => may_be_affected(build, index),
        Some(ObservationCheck::DependencyOutputChanged | ObservationCheck::Doubtful) => Decision::Run(reason),
        Some(ObservationCheck::Holds { .. }) if is_for_warnings && !build.options.is_dry_run => {
            Decision::Run(DirtyReason::Warnings)
        }
        Some(ObservationCheck::Holds { checked_ns }) => Decision::SkipUnaffected { checked_ns },
    }
}

fn may_be_affected(build: &ActiveBuild, index: usize) -> Decision {
    Decision::Run(DirtyReason::MayBeAffected(latest_dependency(build, index)))
}

/// Why Rush's rule runs the step, or `None` if `known` shows it to be up to date.
pub(super) fn rush_dirty_reason(build: &ActiveBuild, index: usize, known: &RecordEntry) -> Option<DirtyReason> {
    let step = &build.plan.steps[index];
    let record = &known.record;

    if build.options.is_invalidated && step.kind == StepKind::Script && known.run_number <= build.run_count_at_plan {
        return Some(DirtyReason::Invalidated);
    }
    // As in Rush, a watch repeats only what has changed, even where a build would run everything.
    if !build.has_run_during_watch(known) {
        if !build.options.is_incremental {
            return Some(DirtyReason::NotIncremental);
        }
        if step.reuse == ReuseStrategy::Never {
            return Some(DirtyReason::NeverReused);
        }
    }

    let is_reusable = match record.state {
        RecordState::Reusable => true,
        RecordState::Provisional => build.is_later_watch_pass(),
        _ => false,
    };
    if !is_reusable {
        return Some(DirtyReason::Record(record.state));
    }

    if record.inputs != step.inputs {
        return Some(DirtyReason::Inputs);
    }

    let dependencies = build.dependency_summary(index);
    if !have_dependencies_changed(build, index, known, &dependencies) {
        return None;
    }
    if dependencies.run_number > known.run_number || dependencies.finished_ns > record.finished_ns {
        Some(DirtyReason::Dependency(latest_dependency(build, index)))
    } else {
        Some(DirtyReason::Dependency(None))
    }
}

fn have_dependencies_changed(
    build: &ActiveBuild,
    index: usize,
    known: &RecordEntry,
    dependencies: &DependencySummary,
) -> bool {
    let step = &build.plan.steps[index];
    if step.reuse == ReuseStrategy::Cache {
        return known.record.dependencies_hash != build.plan.expected(index).dependencies_hash;
    }
    if step.ignores_dependency_changes {
        return false;
    }
    // As in Rush, a dependency that ran for this build counts as changed, whatever its inputs.
    known.record.dependencies_hash != dependencies.made_from || dependencies.run_number > known.run_number
}

/// The dependency that was built last. A no-op stands for the latest of its own dependencies.
fn latest_dependency(build: &ActiveBuild, index: usize) -> Option<usize> {
    let mut current = index;
    loop {
        let dependencies = build.plan.steps[current].dependencies.iter().copied();
        current = dependencies.max_by_key(|&dependency| {
            let summary = build.summary_with_self(dependency);
            (summary.run_number, summary.finished_ns)
        })?;
        if build.plan.steps[current].kind != StepKind::NoOp {
            return Some(current);
        }
    }
}
