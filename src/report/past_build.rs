//! Makes a build's entry in the history of builds.

use std::collections::BTreeMap;
use std::time::Duration;

use super::operations::ReportedOperations;
use super::totals::totals;
use crate::base::now_us;
use crate::store::past_build::{PastBuild, PastOperation, VERSION};

/// For a build that ends now, after `time`.
pub fn past_build(operations: &ReportedOperations, time: Duration, exit_code: u8) -> PastBuild {
    let end_us = now_us();
    let start_us = end_us.saturating_sub(time.as_micros() as u64);

    let mut counts: BTreeMap<&str, usize> = BTreeMap::new();
    let mut runs = BTreeMap::new();
    for &step in operations.visible() {
        let status = operations.statuses[step].json_name();
        *counts.entry(status).or_default() += 1;
        if let (Some(cause), Some(&start_us)) = (operations.causes.get(&step), operations.started_us.get(&step)) {
            let exited_us = operations.run_details.get(&step).and_then(|details| details.exited_us);
            let run = PastOperation {
                operation: operations.name(step).to_string(),
                status: status.to_owned(),
                cause: cause.clone(),
                start_us,
                duration_us: exited_us.unwrap_or(end_us).saturating_sub(start_us),
            };
            runs.insert(step, run);
        }
    }

    let critical_path = critical_path(operations, &runs);
    let mut runs: Vec<_> = runs.into_values().collect();
    runs.sort_by_key(|run| run.start_us);
    PastBuild {
        version: VERSION,
        id: 0,
        command: operations.context.resolved.invocation.argv.clone(),
        start_us,
        duration_ms: time.as_millis() as u64,
        waited_ms: start_us.saturating_sub(operations.arrived_us) / 1000,
        exit_code,
        totals: totals(operations),
        counts: counts
            .into_iter()
            .map(|(status, count)| (status.to_owned(), count))
            .collect(),
        operations: runs,
        critical_path,
    }
}

/// It leads through the operations that needed no run, and does not name them.
fn critical_path(operations: &ReportedOperations, runs: &BTreeMap<usize, PastOperation>) -> Vec<String> {
    if runs.is_empty() {
        return Vec::new();
    }
    let steps = &operations.context.plan().steps;
    let slowest_dependency = |step: usize, path_us: &[u64]| {
        steps[step]
            .dependencies
            .iter()
            .copied()
            .max_by_key(|&other| path_us[other])
    };

    // A step comes after its dependencies.
    let mut path_us = Vec::with_capacity(steps.len());
    for step in 0..steps.len() {
        let before_us = slowest_dependency(step, &path_us).map_or(0, |dependency| path_us[dependency]);
        path_us.push(before_us + runs.get(&step).map_or(0, |run| run.duration_us));
    }

    let mut names = Vec::new();
    let mut next = (0..steps.len()).max_by_key(|&step| path_us[step]);
    while let Some(step) = next {
        names.extend(runs.get(&step).map(|run| run.operation.clone()));
        next = slowest_dependency(step, &path_us);
    }
    names.reverse();
    names
}
