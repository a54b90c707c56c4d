//! Reports one build to its client: progress as it happens, then the summary and the result.

use std::rc::Rc;
use std::time::Duration;

use super::dry_run::{DryRunCounts, PredictedRun};
use super::estimate::{Outstanding, remaining_ms};
use super::operations::ReportedOperations;
use super::past_build::past_build;
use super::summary::{last_line, summary, verdict};
use super::telemetry::telemetry_entry;
use super::timeline::timeline;
use super::totals::{totals, without_runs};
use crate::base::{Stream, now_us};
use crate::engine::{Engine, StepStatus};
use crate::exec::RunDetails;
use crate::plan::BuildContext;
use crate::protocol::wording::{Palette, counted, printable};
use crate::protocol::{FinishedOperation, NameList, OperationStatus, Progress, RequestOutcome, RequestResult};
use crate::store::TelemetryEntry;
use crate::store::past_build::PastBuild;

/// Keeps one message far below the frame limit.
const OPERATIONS_PER_MESSAGE_MAX: usize = 2000;

const NAMES_SHOWN_MAX: usize = 3;

pub const CANCELLED: &str = "cancelled";

pub struct BuildReport {
    operations: ReportedOperations,
    options: ReportOptions,
    /// Operations that needed no run, kept to be sent in one message. All have the same status, and either all or
    /// none are unaffected.
    batch: Vec<usize>,
    dry_run_counts: DryRunCounts,
    messages: Vec<ReportMessage>,
}

/// What the client's terminal is like, and how much it wants to hear.
#[derive(Clone, Copy, Default)]
pub struct ReportOptions {
    pub palette: Palette,
    pub columns: Option<u32>,
    pub parallelism: u32,
    pub is_verbose: bool,
    /// It gives way to `is_verbose`.
    pub is_short: bool,
    pub shows_causes: bool,
}

#[derive(Debug)]
pub enum ReportMessage {
    /// The first message, with the names of the visible operations in order.
    Planned {
        names: Vec<Rc<str>>,
        is_verbose: bool,
    },
    Progress(Progress),
    Text(Stream, String),
}

impl BuildReport {
    pub fn new(context: Rc<BuildContext>, mut options: ReportOptions, arrived_us: u64) -> Self {
        options.is_short &= !options.is_verbose;
        let mut report = Self {
            operations: ReportedOperations::new(context, arrived_us),
            options,
            batch: Vec::new(),
            dry_run_counts: DryRunCounts::default(),
            messages: Vec::new(),
        };
        report.open();
        report
    }

    fn open(&mut self) {
        let is_verbose = self.options.is_verbose;
        let visible = self.operations.visible().iter();
        let names: Vec<_> = visible.map(|&step| self.operations.name(step).clone()).collect();

        let mut text = String::new();
        if is_verbose {
            text += &format!("Selected {}:\n", counted(names.len(), "operation"));
            for name in &names {
                text += &format!("  {}\n", printable(name));
            }
            text.push('\n');
        }
        if !names.is_empty() && !self.is_dry_run() && !self.options.is_short {
            let count = names.len().min(self.options.parallelism as usize);
            text += &format!("Executing a maximum of {count} simultaneous processes...\n");
        }
        self.messages.push(ReportMessage::Planned { names, is_verbose });
        self.print(Stream::Stdout, text);
    }

    fn is_dry_run(&self) -> bool {
        self.operations.context.resolved.invocation.is_dry_run
    }

    /// What is to be sent, in order. Operations that needed no run are held back until [`Self::flush`].
    pub fn take_messages(&mut self) -> Vec<ReportMessage> {
        std::mem::take(&mut self.messages)
    }

    pub fn flush(&mut self) {
        let Some(&first) = self.batch.first() else { return };
        let unaffected_ms = &self.operations.unaffected_ms;
        let saved_ms = self.batch.iter().filter_map(|step| unaffected_ms.get(step));
        let saved_ms = saved_ms.copied().collect();
        let names = self.batch.drain(..).map(|step| self.operations.name(step).clone());
        let progress = Progress::FinishedWithoutRun {
            status: self.operations.statuses[first],
            operation_ids: names.collect(),
            saved_ms,
        };
        self.messages.push(ReportMessage::Progress(progress));
    }

    fn send(&mut self, progress: Progress) {
        self.flush();
        self.messages.push(ReportMessage::Progress(progress));
    }

    fn print(&mut self, stream: Stream, text: String) {
        self.messages.push(ReportMessage::Text(stream, text));
    }

    /// The step has started a run, or has joined one. `cause` says why.
    pub fn run_started(&mut self, step: usize, cause: String) {
        self.operations.statuses[step] = OperationStatus::Executing;
        self.operations.run_details.remove(&step);
        self.operations.started_us.insert(step, now_us());
        let operation_id = self.operations.name(step).clone();
        self.send(Progress::Started {
            operation_id,
            cause: self.options.shows_causes.then(|| cause.clone()),
        });
        self.operations.causes.insert(step, cause);
    }

    pub fn run_ended(&mut self, step: usize, details: RunDetails) {
        self.operations.run_details.insert(step, details);
    }

    /// The engine may yet examine the step again, if that run was another build's.
    pub fn has_run_ended(&self, step: usize) -> bool {
        self.operations.run_details.contains_key(&step)
    }

    /// A dry run would have run the step.
    pub fn run_predicted(&mut self, step: usize, run: PredictedRun) {
        let prediction = run.prediction(&self.operations.context, step);
        self.dry_run_counts.add(&run, prediction);
        self.send(Progress::Predicted {
            operation_id: self.operations.name(step).clone(),
            cause: run.cause,
            prediction,
            depending_on: run.depending_on.map(|step| self.operations.name(step).clone()),
        });
    }

    /// Comes before the step is finished as skipped.
    pub fn operation_unaffected(&mut self, step: usize, last_duration_ms: u32) {
        self.operations.unaffected_ms.insert(step, last_duration_ms);
    }

    /// Comes before the step is finished as skipped. `finished_ns` is when its result was made.
    pub fn operation_up_to_date(&mut self, step: usize, finished_ns: i64) {
        let operations = &mut self.operations;
        if finished_ns / 1000 > operations.arrived_us as i64 && !operations.unaffected_ms.contains_key(&step) {
            operations.built_meanwhile_count += 1;
        }
    }

    pub fn operation_finished(&mut self, step: usize, status: StepStatus) {
        self.operations.statuses[step] = operation_status(status);
        if self.operations.operation(step).silent || self.is_dry_run() {
            return;
        }
        if matches!(status, StepStatus::Skipped | StepStatus::NoOp) && !self.has_run_ended(step) {
            self.add_to_batch(step);
        } else {
            self.send(Progress::Finished(self.finished_operation(step, status)));
        }
    }

    fn add_to_batch(&mut self, step: usize) {
        let operations = &self.operations;
        let kind_of = |step: usize| (operations.statuses[step], operations.unaffected_ms.contains_key(&step));
        let is_other_kind = self.batch.first().is_some_and(|&first| kind_of(first) != kind_of(step));
        if is_other_kind || self.batch.len() == OPERATIONS_PER_MESSAGE_MAX {
            self.flush();
        }
        let arguments = self.operations.context.arguments();
        if arguments.timeline || arguments.telemetry.is_some() {
            self.operations.started_us.insert(step, now_us());
        }
        self.batch.push(step);
    }

    fn finished_operation(&self, step: usize, status: StepStatus) -> FinishedOperation {
        let operations = &self.operations;
        let mut finished = FinishedOperation::without_run(operations.name(step).clone(), operation_status(status));
        if let Some(details) = operations.run_details.get(&step) {
            finished.duration_ms = details.duration_ms.into();
            finished.exited_us = details.exited_us;
            finished.error_message = details.error_message.clone();
            finished.log_file_path = details.log_path.clone();
            finished.excerpt = self.unseen_output(status, details);
        }
        if let StepStatus::Blocked { by } = status {
            let name = operations.name(by);
            finished.blocked_by = Some(name.clone());
            if operations.statuses[by] != OperationStatus::Failure {
                let message = format!("\"{name}\" had passed, but failed when another build ran it again.");
                finished.error_message = Some(message);
            }
        }
        finished
    }

    /// Of what a script writes, a short report prints nothing as it comes, and a usual one only stderr.
    fn unseen_output(&self, status: StepStatus, details: &RunDetails) -> String {
        match status {
            StepStatus::Failure if self.options.is_short => details.stream_ends.concat(),
            StepStatus::Failure if !self.options.is_verbose => details.stream_ends[Stream::Stdout.index()].clone(),
            StepStatus::SuccessWithWarnings if self.options.is_short => details.excerpt.clone(),
            StepStatus::Aborted if self.options.is_short => details.stream_ends[Stream::Stderr.index()].clone(),
            _ => String::new(),
        }
    }

    pub fn log_path(&self, step: usize) -> Option<&str> {
        self.operations.run_details.get(&step)?.log_path.as_deref()
    }

    /// Prints the summary. `time` is how long the request has had the workspace.
    ///
    /// `abort_reason` is the last line's remark if operations were aborted.
    pub fn finish(&mut self, time: Duration, abort_reason: &str) -> RequestResult {
        let unaffected = self.operations.unaffected_total();
        self.send(Progress::AllFinished { unaffected });
        let result = self.result();
        if self.is_dry_run() {
            let line = self.dry_run_counts.line(self.operations.visible().len(), unaffected);
            self.print(Stream::Stdout, line);
            return result;
        }

        let palette = self.options.palette;
        if self.operations.context.arguments().timeline {
            self.print(
                Stream::Stdout,
                timeline(&self.operations, self.options.columns, palette),
            );
        }
        if !self.options.is_short {
            self.print(Stream::Stdout, summary(&self.operations, palette));
            if let Some(verdict) = verdict(result.outcome, palette) {
                self.print(Stream::Stderr, verdict);
            }
        }
        let remark = if result.aborted {
            format!(": {abort_reason}")
        } else if self.options.is_short {
            format!(": {}", totals(&self.operations))
        } else if self.operations.causes.is_empty() && result.exit_code == 0 {
            format!(": {}", without_runs(&self.operations))
        } else {
            String::new()
        };
        let command = &self.operations.context.arguments().command.name;
        self.print(Stream::Stdout, last_line(command, time, &remark, &result, palette));
        result
    }

    /// `None` for a dry run.
    pub fn past_build(&self, time: Duration, result: &RequestResult) -> Option<PastBuild> {
        if self.is_dry_run() {
            return None;
        }
        Some(past_build(&self.operations, time, result.exit_code))
    }

    /// `None` unless the repository keeps telemetry. Like Rush, it keeps none of a build that was only cancelled.
    pub fn telemetry_entry(&self, time: Duration, result: &RequestResult) -> Option<TelemetryEntry> {
        if self.is_dry_run() || result.outcome == RequestOutcome::Aborted {
            return None;
        }
        telemetry_entry(&self.operations, time, result.exit_code)
    }

    /// As [`Self::finish`], for a client that leaves once its build has failed, while the rest of the work goes on.
    pub fn finish_early(&mut self, time: Duration) -> RequestResult {
        let result = self.finish(time, CANCELLED);
        let unfinished = self.unfinished_scripts();
        let names = unfinished.list(usize::MAX);
        let names = printable(&names);
        let (what, them) = match unfinished.count {
            0 => return result,
            1 => ("1 operation continues and holds".to_owned(), "it"),
            count => (format!("{count} operations continue and hold"), "them"),
        };
        let text = format!(
            "rushd: {what} the repository lock: {names}.\n\
             rushd: follow {them} with: rushd-client daemon status --watch\n"
        );
        self.print(Stream::Stderr, text);
        result
    }

    fn unfinished_scripts(&self) -> NameList {
        let operations = &self.operations;
        let executing = operations.visible_with(OperationStatus::Executing);
        let unfinished = executing.chain(operations.visible_with(OperationStatus::Waiting));
        let scripts = unfinished.filter(|&step| operations.operation(step).command.is_some());
        NameList::first(NAMES_SHOWN_MAX, scripts.map(|step| operations.name(step)))
    }

    fn result(&self) -> RequestResult {
        let operations = &self.operations;
        let aborted = operations.has(OperationStatus::Aborted);
        let mut warned = operations.visible_with(OperationStatus::SuccessWithWarnings);
        if operations.has(OperationStatus::Failure) || operations.has(OperationStatus::Blocked) {
            RequestResult {
                aborted,
                ..RequestResult::exit(1)
            }
        } else if aborted {
            RequestResult::aborted()
        } else if warned.any(|step| !operations.operation(step).allow_warnings) {
            RequestResult {
                outcome: RequestOutcome::SuccessWithWarning,
                ..RequestResult::exit(1)
            }
        } else {
            RequestResult::exit(0)
        }
    }

    /// Going by the durations in the engine's records.
    pub fn remaining_ms(&self, engine: &Engine) -> Option<u64> {
        let operations = &self.operations;
        let context = &operations.context;
        let now_us = now_us();
        remaining_ms(context.plan(), context.parallelism(), |step| {
            let status = operations.statuses[step];
            if status != OperationStatus::Waiting && status != OperationStatus::Executing {
                return None;
            }
            let started_us = operations.started_us.get(&step).copied().unwrap_or(now_us);
            Some(Outstanding {
                recorded_ms: engine.record(context.graph().key(step)).duration_ms,
                spent_ms: now_us.saturating_sub(started_us) / 1000,
            })
        })
    }
}

fn operation_status(status: StepStatus) -> OperationStatus {
    match status {
        StepStatus::Skipped => OperationStatus::Skipped,
        StepStatus::NoOp => OperationStatus::NoOp,
        StepStatus::FromCache => OperationStatus::FromCache,
        StepStatus::Success => OperationStatus::Success,
        StepStatus::SuccessWithWarnings => OperationStatus::SuccessWithWarnings,
        StepStatus::Aborted => OperationStatus::Aborted,
        StepStatus::Blocked { .. } => OperationStatus::Blocked,
        StepStatus::Failure => OperationStatus::Failure,
    }
}
