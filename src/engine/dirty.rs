//! Decides whether a step must run, and why.

use super::build::{ActiveBuild, DependencySummary};
use super::events::DirtyReason;
use super::plan::{ReuseStrategy, StepKind};
use super::records::{RecordEntry, RecordState};

/// Why the step must run, or `None` if `known` shows it to be up to date. All its dependencies must have passed.
pub(super) fn dirty_reason(build: &ActiveBuild, index: usize, known: &RecordEntry) -> Option<DirtyReason> {
    let step = &build.plan.steps[index];
    let record = &known.record;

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
