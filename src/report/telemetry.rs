//! Makes the telemetry entry of a build that has ended.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::time::Duration;

use super::operations::ReportedOperations;
use crate::base::now_us;
use crate::protocol::OperationStatus;
use crate::store::{TelemetryEntry, TelemetryOperation};
use crate::workspace::RushChange;

const COUNT_KEYS: [(OperationStatus, &str); 8] = [
    (OperationStatus::Success, "countSuccess"),
    (OperationStatus::SuccessWithWarnings, "countSuccessWithWarnings"),
    (OperationStatus::Failure, "countFailure"),
    (OperationStatus::Blocked, "countBlocked"),
    (OperationStatus::FromCache, "countFromCache"),
    (OperationStatus::Skipped, "countSkipped"),
    (OperationStatus::NoOp, "countNoOp"),
    (OperationStatus::Aborted, "countAborted"),
];

/// `None` unless rush.json has `telemetryEnabled`.
pub fn telemetry_entry(operations: &ReportedOperations, time: Duration, exit_code: u8) -> Option<TelemetryEntry> {
    let arguments = operations.context.arguments();
    let mut entry = TelemetryEntry::new(arguments.telemetry.as_ref()?, time, exit_code);

    let data = &mut entry.extra_data;
    data.insert("isWatch".to_owned(), arguments.watch.into());
    data.insert("isInitial".to_owned(), (!arguments.is_later_watch_pass).into());
    data.insert("countAll".to_owned(), operations.visible().len().into());
    for (status, key) in COUNT_KEYS {
        data.insert(key.to_owned(), operations.visible_with(status).count().into());
    }
    if !arguments.rush_version.has(RushChange::TelemetryCountsAborted) {
        data.remove("countAborted");
    }

    let build_started_us = now_us().saturating_sub(time.as_micros() as u64);
    let dependencies = visible_dependencies(operations);
    let mut results = BTreeMap::new();
    for &step in operations.visible() {
        let result = operation_result(operations, step, &dependencies[step], build_started_us);
        results.insert(operations.name(step).clone(), result);
    }
    entry.operation_results = Some(results);
    Some(entry)
}

fn operation_result(
    operations: &ReportedOperations,
    step: usize,
    dependencies: &BTreeSet<&Rc<str>>,
    build_started_us: u64,
) -> TelemetryOperation {
    let details = operations.run_details.get(&step);
    let started_us = operations.started_us.get(&step).copied();
    let ended_us = match details {
        Some(details) => details.exited_us.or(started_us),
        None => started_us,
    };
    let timestamp_ms = |time_us: u64| time_us.saturating_sub(build_started_us) as f64 / 1000.0;

    // Rush knows this only from the state that its build cache keeps.
    let non_cached_duration_ms = match details {
        Some(details) if operations.context.cache().is_some() => Some(details.duration_ms),
        _ => None,
    };
    let version = &operations.context.arguments().rush_version;
    let is_own = !details.is_some_and(|details| details.is_from_other_cobuild_runner);
    TelemetryOperation {
        start_timestamp_ms: started_us.map(timestamp_ms),
        // A build can join a run whose script has exited already.
        end_timestamp_ms: ended_us.max(started_us).map(timestamp_ms),
        non_cached_duration_ms,
        was_executed_on_this_machine: version.has(RushChange::TelemetryTellsMachine).then_some(is_own),
        result: operations.statuses[step],
        dependencies: dependencies.iter().map(|&name| name.clone()).collect(),
    }
}

/// The names for each step, where a silent dependency stands for its own dependencies.
fn visible_dependencies(operations: &ReportedOperations) -> Vec<BTreeSet<&Rc<str>>> {
    let mut all: Vec<BTreeSet<&Rc<str>>> = Vec::new();
    for step in &operations.context.plan().steps {
        let mut names = BTreeSet::new();
        for &dependency in &step.dependencies {
            if operations.operation(dependency).silent {
                names.extend(&all[dependency]);
            } else {
                names.insert(operations.name(dependency));
            }
        }
        all.push(names);
    }
    all
}
