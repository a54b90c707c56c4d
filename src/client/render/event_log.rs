//! Turns the progress of one command into the events of `--json` and the slices of `--trace`.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::ops::Range;
use std::rc::Rc;

use super::json_event::{BuildSummary, FORMAT_VERSION, JsonEvent, PassStatus, stream_name};
use super::normalizers::StreamNormalizers;
use super::trace::{TraceFile, TraceSlice, TraceSliceKind};
use crate::base::{Result, Stream, now_us};
use crate::protocol::wording::Palette;
use crate::protocol::{FinishedOperation, OperationStatus, Prediction, Progress, WatchProgress};

pub struct EventLog {
    is_json: bool,
    pub hides_operations_without_run: bool,
    /// Set once there is a plan, with the time of that.
    summary: Option<(BuildSummary, u64)>,
    trace: Option<TraceFile>,
    /// Says whether the output of scripts keeps its colours.
    palette: Palette,
    /// When the next event happened: the daemon's latest stamp, or our own time for what happens here.
    time_us: u64,
    /// Lines of JSON that are not printed yet.
    pending: Vec<u8>,
    /// Named by the command line. `None` once it has ended, and in a disabled log.
    command: Option<OpenSlice>,
    /// Named by the reason with which it began.
    wait: Option<OpenSlice>,
    /// When each running operation started.
    running: BTreeMap<Rc<str>, u64>,
    unfinished_count: usize,
    pass_count: u64,
    /// Set during a pass of a watch.
    pass_start_us: Option<u64>,
    /// By operation. `None` is the request itself.
    normalizers: BTreeMap<Option<String>, StreamNormalizers>,
}

/// A slice of the trace that has not ended.
struct OpenSlice {
    name: String,
    start_us: u64,
}

impl EventLog {
    /// Prints nothing, for a command with neither `--json` nor `--trace`.
    pub fn disabled() -> Self {
        Self {
            is_json: false,
            hides_operations_without_run: false,
            summary: None,
            trace: None,
            palette: Palette { has_color: false },
            time_us: 0,
            pending: Vec::new(),
            command: None,
            wait: None,
            running: BTreeMap::new(),
            unfinished_count: 0,
            pass_count: 0,
            pass_start_us: None,
            normalizers: BTreeMap::new(),
        }
    }

    /// For `--trace` alone.
    pub fn begin_without_json(command_line: &[String]) -> Self {
        let start_us = now_us();
        let command = OpenSlice {
            name: command_line.join(" "),
            start_us,
        };
        Self {
            time_us: start_us,
            command: Some(command),
            ..Self::disabled()
        }
    }

    /// Prints the first event.
    pub fn begin_with_json(command_line: &[String]) -> Self {
        let mut event_log = Self::begin_without_json(command_line);
        event_log.is_json = true;
        event_log.add(&JsonEvent::Start {
            format_version: FORMAT_VERSION,
            rushd_version: env!("CARGO_PKG_VERSION"),
            command: command_line,
        });
        event_log.print_pending();
        event_log
    }

    pub fn record_trace(&mut self, trace: TraceFile) {
        self.trace = Some(trace);
    }

    pub fn set_palette(&mut self, palette: Palette) {
        self.palette = palette;
    }

    pub fn set_time(&mut self, time_us: u64) {
        self.time_us = time_us;
    }

    pub fn is_json(&self) -> bool {
        self.is_json
    }

    pub fn is_enabled(&self) -> bool {
        self.is_json || self.trace.is_some()
    }

    pub fn add(&mut self, event: &JsonEvent<'_>) {
        if self.is_json {
            event.write_line(self.time_us, &mut self.pending);
        }
    }

    /// The lines that have been added since the last call, for the caller to print.
    pub fn take_pending(&mut self) -> Vec<u8> {
        std::mem::take(&mut self.pending)
    }

    /// Ignores a failure. A reader that has left is noticed by the next request, or has missed nothing but the end.
    pub fn print_pending(&mut self) {
        let _ = io::stdout().write_all(&self.take_pending());
    }

    /// Prints an event of the client's own, between requests.
    pub fn print_now(&mut self, event: &JsonEvent<'_>) {
        self.time_us = now_us();
        self.add(event);
        self.print_pending();
    }

    pub fn add_wait(&mut self, reason: &str) {
        self.add(&JsonEvent::Wait { reason });
        if self.wait.is_none() {
            self.wait = Some(OpenSlice {
                name: reason.to_owned(),
                start_us: self.time_us,
            });
        }
    }

    pub fn end_wait(&mut self) {
        if let Some(wait) = self.wait.take() {
            let waited_ms = self.milliseconds_since(wait.start_us);
            self.add(&JsonEvent::Resume { waited_ms });
            self.add_slice(&wait.name, TraceSliceKind::Wait, wait.start_us..self.time_us);
        }
    }

    pub fn add_progress(&mut self, progress: &Progress) {
        if !self.is_enabled() {
            return;
        }

        match progress {
            Progress::Planned { operation_count, .. } => {
                let operation_count = *operation_count;
                self.unfinished_count = operation_count;
                let summary = BuildSummary {
                    operation_count,
                    ..BuildSummary::default()
                };
                self.summary = Some((summary, self.time_us));
                self.add(&JsonEvent::Plan { operation_count });
            }
            Progress::Started { operation_id, cause } => {
                self.running.insert(operation_id.clone(), self.time_us);
                self.add(&JsonEvent::OperationStart {
                    operation: operation_id,
                    cause: cause.as_deref(),
                });
            }
            Progress::Finished(finished) => self.end_operation(finished, None),
            Progress::FinishedWithoutRun {
                status,
                operation_ids,
                saved_ms,
            } => {
                for (index, name) in operation_ids.iter().enumerate() {
                    let finished = FinishedOperation::without_run(name.clone(), *status);
                    self.end_operation(&finished, saved_ms.get(index).copied());
                }
            }
            Progress::Predicted {
                operation_id,
                cause,
                prediction,
                depending_on,
            } => self.add(&JsonEvent::WouldRun {
                operation: operation_id,
                cause,
                cached: *prediction == Prediction::Restore,
                depending_on: depending_on.as_deref(),
            }),
            Progress::AllFinished { unaffected } => {
                // Read first, because those that still run count as unfinished.
                let unfinished_count = self.unfinished_count;
                self.end_running_operations();
                if let Some((summary, planned_us)) = &mut self.summary {
                    summary.duration_ms = self.time_us.saturating_sub(*planned_us) / 1000;
                    if unfinished_count > 0 {
                        summary
                            .counts
                            .insert(OperationStatus::Waiting.json_name(), unfinished_count);
                    }
                    summary.unaffected_count = unaffected.map_or(0, |total| total.count);
                }
                self.add(&JsonEvent::PlanEnd {
                    unfinished_count,
                    unaffected_count: unaffected.map(|total| total.count),
                    saved_ms: unaffected.map(|total| total.saved_ms),
                });
            }
            Progress::Watch(progress) => self.add_watch_progress(progress),
        }
    }

    fn add_watch_progress(&mut self, progress: &WatchProgress) {
        match progress {
            WatchProgress::PassStarted { cause } => {
                self.pass_count += 1;
                self.pass_start_us = Some(self.time_us);
                self.add(&JsonEvent::PassStart {
                    pass: self.pass_count,
                    cause: cause.as_deref(),
                });
            }
            WatchProgress::PassEnded {
                has_succeeded,
                was_aborted,
                ..
            } => {
                let status = if *has_succeeded {
                    PassStatus::Success
                } else if *was_aborted {
                    PassStatus::Stopped
                } else {
                    PassStatus::Failure
                };
                self.end_pass(status, None);
                self.add(&JsonEvent::WatchRest);
            }
            WatchProgress::PassUnplanned { error } => {
                self.end_pass(PassStatus::Failure, Some(error));
                self.add(&JsonEvent::WatchRest);
            }
            WatchProgress::Notice { message } => self.add(&JsonEvent::Notice { message }),
        }
    }

    /// For a watch that goes on with another daemon.
    pub fn stop_pass(&mut self) {
        self.end_pass(PassStatus::Stopped, None);
    }

    fn end_pass(&mut self, status: PassStatus, error: Option<&str>) {
        if let Some(start_us) = self.pass_start_us.take() {
            self.add(&JsonEvent::PassEnd {
                pass: self.pass_count,
                status,
                duration_ms: self.milliseconds_since(start_us),
                error,
            });
        }
    }

    /// Ends them as unfinished, since the client will hear no more of them.
    fn end_running_operations(&mut self) {
        let names: Vec<_> = self.running.keys().cloned().collect();
        for name in names {
            self.end_operation(&FinishedOperation::without_run(name, OperationStatus::Executing), None);
        }
    }

    /// Only an unaffected operation has `saved_ms`.
    fn end_operation(&mut self, finished: &FinishedOperation, saved_ms: Option<u32>) {
        let operation = &*finished.operation_id;
        let status = finished.status.json_name();
        self.end_output(Some(operation));
        self.unfinished_count = self.unfinished_count.saturating_sub(1);

        if let Some((summary, _)) = &mut self.summary {
            *summary.counts.entry(status).or_default() += 1;
            if finished.status == OperationStatus::Failure {
                summary.failed.push(finished.operation_id.clone());
            }
        }

        let run_start_us = self.running.remove(operation);
        let start_us = run_start_us.unwrap_or(self.time_us);
        let end_us = finished.exited_us.unwrap_or(self.time_us).max(start_us);
        self.add_slice(
            operation,
            TraceSliceKind::Operation {
                status: status.to_owned(),
            },
            start_us..end_us,
        );
        if run_start_us.is_none() && self.hides_operations_without_run {
            return;
        }
        self.add(&JsonEvent::OperationEnd {
            operation,
            status,
            duration_ms: (end_us - start_us) / 1000,
            error: finished.error_message.as_deref(),
            blocked_by: finished.blocked_by.as_deref(),
            log_path: finished.log_file_path.as_deref(),
            unaffected: saved_ms.is_some(),
            saved_ms,
        });
    }

    /// `operation` is `None` for output of the request itself.
    pub fn add_output(&mut self, operation: Option<&str>, stream: Stream, bytes: &[u8]) {
        let normalizers = self
            .normalizers
            .entry(operation.map(str::to_owned))
            .or_insert_with(|| StreamNormalizers::new(self.palette));
        let text = normalizers.push(stream, bytes);
        self.add_text(operation, stream, &text);
    }

    fn end_output(&mut self, operation: Option<&str>) {
        let Some(mut normalizers) = self.normalizers.remove(&operation.map(str::to_owned)) else {
            return;
        };
        for stream in [Stream::Stdout, Stream::Stderr] {
            let text = normalizers.finish(stream);
            self.add_text(operation, stream, &text);
        }
    }

    fn add_text(&mut self, operation: Option<&str>, stream: Stream, text: &str) {
        if !text.is_empty() {
            self.add(&JsonEvent::Output {
                operation,
                stream: stream_name(stream),
                text,
            });
        }
    }

    /// Writes the trace and adds the last events, once. With `--json` an error becomes one of them, and exit code 1.
    pub fn end(&mut self, mut outcome: Result<u8>) -> Result<u8> {
        let Some(command) = self.command.take() else {
            return outcome;
        };
        self.end_wait();
        self.end_running_operations();
        self.end_output(None);
        self.end_pass(PassStatus::Aborted, None);
        self.add_slice(&command.name, TraceSliceKind::Command, command.start_us..self.time_us);

        if let Some(trace) = self.trace.take() {
            let written = trace.write();
            // The command's own error says more than that of the trace.
            if let Err(error) = written
                && outcome.is_ok()
            {
                outcome = Err(error);
            }
        }

        let exit_code = match outcome {
            Ok(exit_code) => exit_code,
            Err(error) if self.is_json => {
                let message = error.to_string();
                self.add(&JsonEvent::Error { message: &message });
                1
            }
            Err(error) => return Err(error),
        };
        let summary = self.summary.take();
        self.add(&JsonEvent::End {
            exit_code,
            summary: summary.as_ref().map(|(summary, _)| summary),
        });
        Ok(exit_code)
    }

    fn add_slice(&mut self, name: &str, kind: TraceSliceKind, span_us: Range<u64>) {
        if let Some(trace) = &mut self.trace {
            let name = name.to_owned();
            trace.add(TraceSlice { name, kind, span_us });
        }
    }

    fn milliseconds_since(&self, start_us: u64) -> u64 {
        self.time_us.saturating_sub(start_us) / 1000
    }
}
