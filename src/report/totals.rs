//! Sums a build up in a few words, for the last line of a report and for the history.

use super::operations::ReportedOperations;
use crate::protocol::OperationStatus;
use crate::protocol::wording::counted;

/// What has gone wrong comes first.
const WORDS: [(&[OperationStatus], &str); 7] = [
    (&[OperationStatus::Failure], "failed"),
    (&[OperationStatus::Blocked], "blocked"),
    (&[OperationStatus::Aborted], "aborted"),
    (&[OperationStatus::Executing, OperationStatus::Waiting], "unfinished"),
    (&[OperationStatus::SuccessWithWarnings], "with warnings"),
    (&[OperationStatus::Success], "ran"),
    (&[OperationStatus::FromCache], "restored"),
];

/// Such as `1 ran, 3 up to date (Rush would have run 2 of them)`.
pub fn totals(operations: &ReportedOperations) -> String {
    let mut parts = Vec::new();
    for (statuses, words) in WORDS {
        let count: usize = statuses
            .iter()
            .map(|&status| operations.visible_with(status).count())
            .sum();
        if count > 0 {
            parts.push(format!("{count} {words}"));
        }
    }
    if parts.is_empty() && operations.unaffected_ms.is_empty() {
        return without_runs(operations);
    }

    let up_to_date = operations.visible_with(OperationStatus::Skipped).count();
    match operations.unaffected_ms.len() {
        0 if up_to_date == 0 => {}
        0 => parts.push(format!("{up_to_date} up to date")),
        count => parts.push(format!("{up_to_date} up to date (Rush would have run {count} of them)")),
    }
    parts.join(", ")
}

/// For a build that has succeeded, and has started no run.
pub fn without_runs(operations: &ReportedOperations) -> String {
    match operations.built_meanwhile_count {
        0 => "nothing to do".to_owned(),
        count => format!("waited while another command built {}", counted(count, "operation")),
    }
}
