//! Takes a script's output to its log files and its clients, and gives its result in the end.

use std::time::{Duration, Instant};

use crate::base::{Exit, Result, Stream};
use crate::engine::StepStatus;
use crate::exec::events::{RunDetails, RunEvents};
use crate::store::OperationLog;

/// How far the log files may lag behind, for someone who follows them.
const FLUSH_DELAY: Duration = Duration::from_millis(500);

pub struct ScriptOutput {
    log: OperationLog,
    pub flush_at: Option<Instant>,
}

impl ScriptOutput {
    pub fn new(log: OperationLog) -> Self {
        Self { log, flush_at: None }
    }

    pub fn has_files(&self) -> bool {
        self.log.path().is_some()
    }

    pub fn write(&mut self, stream: Stream, bytes: &[u8], events: &mut RunEvents, now: Instant) {
        self.log.write(stream, bytes);
        events.output(stream, bytes);
        self.flush_at.get_or_insert(now + FLUSH_DELAY);
    }

    /// For lines of our own, each of which is a chunk of the log, as in Rush.
    pub fn write_lines(&mut self, text: &str, events: &mut RunEvents, now: Instant) {
        for line in text.split_inclusive('\n') {
            self.write(Stream::Stdout, line.as_bytes(), events, now);
        }
    }

    pub fn flush_if_due(&mut self, now: Instant) {
        if self.flush_at.take_if(|time| *time <= now).is_some() {
            self.log.flush();
        }
    }

    /// An error says why the script could not be started.
    pub fn finish(
        self,
        name: &str,
        exit: Result<Exit>,
        started_at: Instant,
        events: &mut RunEvents,
    ) -> (StepStatus, RunDetails) {
        let mut log = self.log;
        log.flush();
        if log.is_cut_off() {
            events.notice(format!(
                "the logs of {name} are cut off by the file-size limit (ulimit -f)"
            ));
        }
        let mut details = RunDetails {
            duration_ms: (started_at.elapsed().as_millis() as u32).max(1),
            log_path: log.path().map(|path| path.to_string_lossy().into_owned()),
            ..RunDetails::default()
        };
        if let Ok(exit) = exit
            && !exit.is_success()
        {
            log.failure_line = Some(format!("{exit}\n"));
        }
        let (exit, summary) = match (exit, log.finish()) {
            (Ok(exit), Ok(summary)) => (exit, summary),
            (Err(error), _) | (_, Err(error)) => {
                details.add_error(&error);
                return (StepStatus::Failure, details);
            }
        };
        details.excerpt = summary.excerpt;
        details.stream_ends = summary.stream_ends;

        let status = if !exit.is_success() {
            details.error_message = Some(exit.to_string());
            StepStatus::Failure
        } else if summary.wrote_stderr {
            StepStatus::SuccessWithWarnings
        } else {
            StepStatus::Success
        };
        (status, details)
    }
}
