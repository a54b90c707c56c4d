//! The account of one command for machines: the events of `--json` and the slices of `--trace`.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::rc::Rc;
use std::time::{Duration, UNIX_EPOCH};

use serde::Serialize;

use super::json_event::{FORMAT_VERSION, JsonEvent, status_name, stream_name};
use super::trace::{TraceFile, TraceSlice, TraceSliceKind};
use crate::base::{Result, Stream, TextNormalizer, now_us};
use crate::protocol::{FinishedOperation, OperationStatus, Prediction, Progress, WatchProgress};

/// The end of the year 9999, past which RFC 3339 has no timestamp.
const TIME_US_MAX: u64 = 253_402_300_799_000_000;

/// Without either option it keeps nothing.
#[derive(Default)]
pub struct EventLog {
    pub is_json: bool,
    pub keeps_colors: bool,
    pub trace: Option<TraceFile>,
    /// When the next event happened: the daemon's latest stamp, or our own time for what happens here.
    pub time_us: u64,
    /// Events that are not printed yet.
    pub lines: Vec<u8>,
    /// The command line and its start, until it has ended.
    command: Option<(String, u64)>,
    wait: Option<(String, u64)>,
    /// When each running operation started.
    running: BTreeMap<Rc<str>, u64>,
    unfinished_count: usize,
    pass_count: u64,
    /// Set during a pass of a watch.
    pass_start_us: Option<u64>,
    /// For stdout and stderr, by operation.
    texts: BTreeMap<Option<String>, [TextNormalizer; 2]>,
}

impl EventLog {
    pub fn is_enabled(&self) -> bool {
        self.is_json || self.trace.is_some()
    }

    pub fn begin(is_json: bool, command: &[String]) -> Self {
        let mut event_log = Self {
            is_json,
            ..Self::default()
        };
        event_log.print_now(&JsonEvent::Start {
            format_version: FORMAT_VERSION,
            rushd_version: env!("CARGO_PKG_VERSION"),
            command,
        });
        Self {
            command: Some((command.join(" "), event_log.time_us)),
            ..event_log
        }
    }

    /// Prints an event of the client's own, between requests.
    pub fn print_now(&mut self, event: &JsonEvent<'_>) {
        self.time_us = now_us();
        self.add(event);
        self.print();
    }

    /// A reader that has left is noticed by the next request, or has missed nothing but the end.
    pub fn print(&mut self) {
        let _ = io::stdout().write_all(&std::mem::take(&mut self.lines));
    }

    pub fn add(&mut self, event: &JsonEvent<'_>) {
        #[derive(Serialize)]
        struct Line<'a> {
            #[serde(flatten)]
            event: &'a JsonEvent<'a>,
            time: String,
        }
        if self.is_json {
            let time = UNIX_EPOCH + Duration::from_micros(self.time_us.min(TIME_US_MAX));
            let line = Line {
                event,
                time: humantime::format_rfc3339_millis(time).to_string(),
            };
            // Writing to a vector cannot fail.
            let _ = serde_json::to_writer(&mut self.lines, &line);
            self.lines.push(b'\n');
        }
    }

    fn add_slice(&mut self, name: &str, kind: TraceSliceKind, start_us: u64, end_us: u64) {
        if let Some(trace) = &mut self.trace {
            trace.slices.push(TraceSlice {
                name: name.to_owned(),
                kind,
                span_us: start_us..end_us,
            });
        }
    }

    /// A wait keeps the reason with which it began.
    pub fn wait(&mut self, reason: &str) {
        self.add(&JsonEvent::Wait { reason });
        self.wait.get_or_insert_with(|| (reason.to_owned(), self.time_us));
    }

    pub fn resume(&mut self) {
        if let Some((reason, since_us)) = self.wait.take() {
            self.add(&JsonEvent::Resume {
                waited_ms: self.time_us.saturating_sub(since_us) / 1000,
            });
            self.add_slice(&reason, TraceSliceKind::Wait, since_us, self.time_us);
        }
    }

    pub fn progress(&mut self, progress: &Progress) {
        match progress {
            _ if !self.is_enabled() => {}
            &Progress::Planned { operation_count, .. } => {
                self.unfinished_count = operation_count;
                self.add(&JsonEvent::Plan { operation_count });
            }
            Progress::FinishedWithoutRun { status, operation_ids } => {
                operation_ids
                    .iter()
                    .for_each(|name| self.finish(&FinishedOperation::without_run(name.clone(), *status)));
            }
            Progress::Started { operation_id, cause } => {
                self.running.insert(operation_id.clone(), self.time_us);
                self.add(&JsonEvent::OperationStart {
                    operation: operation_id,
                    cause: cause.as_deref(),
                });
            }
            Progress::Finished(finished) => self.finish(finished),
            Progress::Predicted {
                operation_id,
                cause,
                prospect,
            } => self.add(&JsonEvent::WouldRun {
                operation: operation_id,
                cause,
                cached: *prospect == Prediction::Restore,
            }),
            Progress::OperationsFinished {} => {
                let unfinished_count = self.unfinished_count;
                self.leave_running();
                self.add(&JsonEvent::PlanEnd { unfinished_count });
            }
            Progress::Watch(news) => self.follow_watch(news),
        }
    }

    fn follow_watch(&mut self, news: &WatchProgress) {
        match news {
            WatchProgress::PassStarted { cause } => {
                (self.pass_count, self.pass_start_us) = (self.pass_count + 1, Some(self.time_us));
                self.add(&JsonEvent::PassStart {
                    pass: self.pass_count,
                    cause: cause.as_deref(),
                });
            }
            WatchProgress::PassEnded {
                has_succeeded: true, ..
            } => self.rest(OperationStatus::Success, None),
            WatchProgress::PassEnded {
                has_succeeded: false, ..
            } => self.rest(OperationStatus::Failure, None),
            WatchProgress::PassUnplanned { error } => self.rest(OperationStatus::Failure, Some(error)),
            WatchProgress::Notice { message } => self.add(&JsonEvent::Notice { message }),
        }
    }

    fn rest(&mut self, status: OperationStatus, error: Option<&str>) {
        self.end_pass(status, error);
        self.add(&JsonEvent::WatchRest);
    }

    fn end_pass(&mut self, status: OperationStatus, error: Option<&str>) {
        if let Some(start_us) = self.pass_start_us.take() {
            let duration_ms = self.time_us.saturating_sub(start_us) / 1000;
            self.add(&JsonEvent::PassEnd {
                pass: self.pass_count,
                status: status_name(status),
                duration_ms,
                error,
            });
        }
    }

    fn leave_running(&mut self) {
        while let Some(name) = self.running.keys().next().cloned() {
            self.finish(&FinishedOperation::without_run(name, OperationStatus::Executing));
        }
    }

    fn finish(&mut self, finished: &FinishedOperation) {
        let (operation, status) = (&*finished.operation_id, status_name(finished.status));
        self.finish_output(Some(operation));
        let start_us = self.running.remove(operation).unwrap_or(self.time_us);
        let end_us = finished.exited_us.unwrap_or(self.time_us).max(start_us);
        self.unfinished_count = self.unfinished_count.saturating_sub(1);
        self.add_slice(operation, TraceSliceKind::Operation { status }, start_us, end_us);
        self.add(&JsonEvent::OperationEnd {
            operation,
            status,
            duration_ms: (end_us - start_us) / 1000,
            error: finished.error_message.as_deref(),
            blocked_by: finished.blocked_by.as_deref(),
            log_path: finished.log_file_path.as_deref(),
        });
    }

    pub fn output(&mut self, operation: Option<&str>, stream: Stream, bytes: &[u8]) {
        let fresh = || {
            [(); 2].map(|()| {
                if self.keeps_colors {
                    TextNormalizer::keeping_colors()
                } else {
                    TextNormalizer::removing_colors()
                }
            })
        };
        let mut text = String::new();
        self.texts.entry(operation.map(str::to_owned)).or_insert_with(fresh)[stream as usize].push(bytes, &mut text);
        self.add_output(operation, stream, &text);
    }

    fn finish_output(&mut self, operation: Option<&str>) {
        let texts = self.texts.remove(&operation.map(str::to_owned)).into_iter().flatten();
        for (stream, mut normalizer) in [Stream::Stdout, Stream::Stderr].into_iter().zip(texts) {
            let mut text = String::new();
            normalizer.finish(&mut text);
            self.add_output(operation, stream, &text);
        }
    }

    fn add_output(&mut self, operation: Option<&str>, stream: Stream, text: &str) {
        if !text.is_empty() {
            self.add(&JsonEvent::Output {
                operation,
                stream: stream_name(stream),
                text,
            });
        }
    }

    /// Writes the trace and adds the last events, once. With `--json` an error becomes one of them, and exit code 1.
    pub fn end(&mut self, outcome: Result<u8>) -> Result<u8> {
        let Some((command, start_us)) = self.command.take() else {
            return outcome;
        };
        self.resume();
        self.leave_running();
        self.finish_output(None);
        self.end_pass(OperationStatus::Aborted, None);
        self.add_slice(&command, TraceSliceKind::Command, start_us, self.time_us);
        let written = self.trace.take().map_or(Ok(()), TraceFile::write);
        let exit_code = match outcome.and_then(|exit_code| written.map(|()| exit_code)) {
            Err(error) if self.is_json => {
                self.add(&JsonEvent::Error {
                    message: &error.to_string(),
                });
                1
            }
            outcome => outcome?,
        };
        self.add(&JsonEvent::End { exit_code });
        Ok(exit_code)
    }
}
