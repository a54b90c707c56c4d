//! Tests what a client is told of a build, with made-up results in the place of runs.

use std::time::Duration;

use super::*;
use crate::base::Stream;
use crate::engine::{Engine, Fingerprint, StepStatus};
use crate::exec::RunDetails;
use crate::history::OperationKeys;
use crate::plan::tests::PlanFixture;
use crate::protocol::wording::Palette;
use crate::protocol::{
    Message, OperationStatus, PlainEventEncoder, Progress, QueuePosition, RequestOutcome, RequestResult,
};
use crate::store::{LeaseHolder, LeaseHolderKind};

const TIME: Duration = Duration::from_millis(1500);

/// The report of a build of `a`, `b` and `c`, where `b` depends on `a`.
fn report_of(line: &str) -> BuildReport {
    let context = PlanFixture::new("a b:a c").plan(line);
    let options = ReportOptions {
        columns: Some(80),
        parallelism: context.parallelism(),
        is_verbose: context.arguments().verbose,
        ..ReportOptions::default()
    };
    BuildReport::new(context, options, 0)
}

fn run(report: &mut BuildReport, step: usize, status: StepStatus, excerpt: &str) {
    report.run_started(step, String::new());
    let details = RunDetails {
        duration_ms: 250,
        excerpt: excerpt.to_owned(),
        error_message: (status == StepStatus::Failure).then(|| "Returned error code: 2".to_owned()),
        ..RunDetails::default()
    };
    report.run_ended(step, details);
    report.operation_finished(step, status);
}

fn text_of(messages: &[ReportMessage], wanted: Stream) -> String {
    let mut all = String::new();
    for message in messages {
        if let ReportMessage::Text(stream, text) = message
            && *stream == wanted
        {
            all += text;
        }
    }
    all
}

#[test]
fn a_build_with_nothing_to_do_reports_all_its_operations_in_one_message() {
    let mut report = report_of("rush build");
    for step in 0..3 {
        report.operation_finished(step, StepStatus::Skipped);
    }
    assert_eq!(report.finish(TIME, CANCELLED).exit_code, 0);

    let messages = report.take_messages();
    let mut batch_sizes = Vec::new();
    for message in &messages {
        if let ReportMessage::Progress(Progress::FinishedWithoutRun { operation_ids, .. }) = message {
            batch_sizes.push(operation_ids.len());
        }
    }
    assert_eq!(batch_sizes, [3]);
    assert!(text_of(&messages, Stream::Stdout).ends_with("rush build (1.50 seconds): nothing to do\n"));
}

#[test]
fn the_summary_shows_a_failure_last_with_its_output() {
    let mut report = report_of("rush build");
    run(&mut report, 0, StepStatus::Failure, "a.ts: type error\n");
    report.operation_finished(1, StepStatus::Blocked { by: 0 });
    run(&mut report, 2, StepStatus::Success, "not shown\n");
    assert_eq!(report.finish(TIME, CANCELLED).outcome, RequestOutcome::Failure);

    let messages = report.take_messages();
    let stdout = text_of(&messages, Stream::Stdout);
    let parts = [
        "SUCCESS: 1 operation",
        "  c    0.25 seconds",
        "BLOCKED: 1 operation",
        "FAILURE: a",
        "type error",
    ];
    assert!(parts.map(|part| stdout.find(part).unwrap()).is_sorted(), "{stdout}");
    assert!(!stdout.contains("not shown"));
    assert_eq!(text_of(&messages, Stream::Stderr), "Operations failed.\n\n");
}

#[test]
fn the_result_follows_the_worst_status() {
    for (status, outcome, exit_code) in [
        (StepStatus::FromCache, RequestOutcome::Success, 0),
        (StepStatus::SuccessWithWarnings, RequestOutcome::SuccessWithWarning, 1),
        (StepStatus::Aborted, RequestOutcome::Aborted, 1),
        (StepStatus::Failure, RequestOutcome::Failure, 1),
    ] {
        let mut report = report_of("rush build --to b");
        run(&mut report, 0, StepStatus::Success, "");
        run(&mut report, 1, status, "");
        let result = report.finish(TIME, CANCELLED);
        assert_eq!(result.outcome, outcome);
        assert_eq!(result.exit_code, exit_code);
    }
}

#[test]
fn a_client_that_leaves_early_is_told_what_goes_on() {
    let mut report = report_of("rush build");
    report.run_started(2, String::new());
    run(&mut report, 0, StepStatus::Failure, "");
    report.operation_finished(1, StepStatus::Blocked { by: 0 });
    assert_eq!(report.finish_early(TIME).exit_code, 1);

    let stderr = text_of(&report.take_messages(), Stream::Stderr);
    assert!(
        stderr.contains("1 operation continues and holds the repository lock: c."),
        "{stderr}"
    );
}

#[test]
fn a_dry_run_counts_its_predictions_and_has_no_summary() {
    let mut report = report_of("rush --dry-run build");
    let run = super::PredictedRun {
        cause: "a/x changed".to_owned(),
        may_restore: true,
        depending_on: None,
    };
    report.run_predicted(0, run);
    report.operation_finished(0, StepStatus::Success);
    report.finish(TIME, CANCELLED);
    assert_eq!(
        text_of(&report.take_messages(), Stream::Stdout),
        "1 of 3 operations would run.\n"
    );
}

#[test]
fn a_timeline_has_a_line_of_full_width_for_each_operation_that_started() {
    let mut report = report_of("rush build --timeline");
    run(&mut report, 0, StepStatus::Failure, "");
    report.operation_finished(1, StepStatus::Blocked { by: 0 });
    report.operation_finished(2, StepStatus::Skipped);
    report.finish(TIME, CANCELLED);

    let stdout = text_of(&report.take_messages(), Stream::Stdout);
    let bars: Vec<_> = stdout
        .lines()
        .filter(|line| line.ends_with(" 0.0s") && line.len() == 80)
        .collect();
    assert!(bars[0].starts_with("a !"), "{stdout}");
    assert!(bars[1].starts_with("c ") && bars[1].contains('%'), "{stdout}");
    assert!(!bars.iter().any(|line| line.starts_with("b ")), "{stdout}");
}

#[test]
fn a_plain_client_gets_each_operation_in_its_result_and_none_of_our_additions() {
    let mut report = report_of("rush build");
    run(&mut report, 0, StepStatus::Failure, "");
    report.operation_finished(1, StepStatus::Blocked { by: 0 });
    let result = RequestResult {
        waited_ms: Some(1),
        ..report.finish_early(TIME)
    };

    let mut plain = PlainReporter::new(PlainEventEncoder::new(1));
    for message in report.take_messages() {
        match message {
            ReportMessage::Planned { names, .. } => assert!(!plain.plan(names).is_empty()),
            ReportMessage::Progress(progress) => {
                plain.progress(progress);
            }
            ReportMessage::Text(stream, text) => assert!(plain.text(stream, text.as_bytes()).is_some()),
        }
    }
    let Some(Message::RequestResult(result)) = plain.downgrade(Message::RequestResult(result)) else {
        panic!("the result is lost");
    };
    let operations = result.operation_results.unwrap();
    let statuses: Vec<_> = operations.iter().map(|operation| operation.status).collect();
    assert_eq!(
        statuses,
        [
            OperationStatus::Failure,
            OperationStatus::Blocked,
            OperationStatus::Waiting
        ]
    );
    assert_eq!(operations[0].error_message.as_deref(), Some("Returned error code: 2"));
    assert_eq!(result.scheduled, Some(true));
    assert_eq!(result.waited_ms, None);
}

#[test]
fn a_plain_client_hears_once_that_its_request_has_started() {
    let mut plain = PlainReporter::new(PlainEventEncoder::new(1));
    let started = || Message::RequestStarted {
        request_id: "1".to_owned(),
    };
    assert!(plain.downgrade(started()).is_some());
    assert!(plain.downgrade(started()).is_none());
    plain.begin_request(Palette::default());
    assert!(plain.downgrade(started()).is_some());
}

#[test]
fn a_waiting_request_learns_who_has_the_workspace() {
    let native_rush = LeaseHolder {
        kind: LeaseHolderKind::Native,
        pid: Some(7),
        command: Some("rush install".to_owned()),
    };
    let mut view = WorkspaceView {
        report: &StatusReport::new(),
        engine: &Engine::new(1, Fingerprint(0)),
        keys: &OperationKeys::default(),
        other_holder: None,
        admitted_command: Some("\"rush rebuild\" (pid 5)".to_owned()),
    };
    let QueuePosition { explanation, .. } = view.queue_position(3);
    assert_eq!(
        explanation.unwrap(),
        "waiting for \"rush rebuild\" (pid 5), behind 2 other requests"
    );

    view.other_holder = Some(&native_rush);
    let position = view.queue_position(1);
    assert_eq!(position.native_lock_holder.unwrap().pid, Some(7));
    assert!(
        position
            .explanation
            .unwrap()
            .starts_with("waiting for the repository lock, held by")
    );
}
