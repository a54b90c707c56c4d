//! Repeats the output and the status of a run that happened earlier, or on another machine.

use std::path::Path;
use std::task::Poll;

use crate::engine::StepStatus;
use crate::exec::events::{RunDetails, RunEvents};
use crate::reactor::{TimeBudget, Turn};
use crate::store::{ChunkReader, LogExcerpt, LogPaths, StreamEnds};

pub struct Replay {
    status: StepStatus,
    duration_ms: u32,
    chunks: Option<ChunkReader>,
    excerpt: LogExcerpt,
    stream_ends: StreamEnds,
    log_path: Option<String>,
    is_from_other_cobuild_runner: bool,
}

impl Replay {
    /// `status` is `FromCache`, or how the run ended on another runner of the cobuild.
    pub fn new(status: StepStatus, duration_ms: u32, chunk_log: Option<&Path>) -> Self {
        Self {
            status,
            duration_ms,
            chunks: chunk_log.and_then(|path| ChunkReader::open(path).ok()),
            excerpt: LogExcerpt::default(),
            stream_ends: StreamEnds::default(),
            log_path: None,
            is_from_other_cobuild_runner: status != StepStatus::FromCache,
        }
    }

    /// For an operation whose last run had warnings, and left these logs.
    pub fn of_warnings(logs: &LogPaths) -> Self {
        Self {
            log_path: Some(logs.text.to_string_lossy().into_owned()),
            is_from_other_cobuild_runner: false,
            ..Self::new(StepStatus::SuccessWithWarnings, 0, Some(&logs.chunks))
        }
    }

    pub fn without_output(status: StepStatus) -> Self {
        Self::new(status, 0, None)
    }

    pub fn poll(&mut self, events: &mut RunEvents, turn: &Turn) -> Poll<(StepStatus, RunDetails)> {
        let budget = TimeBudget::start();
        while !budget.is_spent() {
            let Some(chunk) = self.chunks.as_mut().and_then(Iterator::next) else {
                return Poll::Ready((self.status, self.details()));
            };
            events.output(chunk.stream, chunk.text.as_bytes());
            for line in chunk.text.split_inclusive('\n') {
                self.excerpt.add_line(chunk.stream, line);
                self.stream_ends.add_line(chunk.stream, line);
            }
        }
        turn.request_another();
        Poll::Pending
    }

    fn details(&mut self) -> RunDetails {
        let mut details = RunDetails {
            duration_ms: self.duration_ms,
            excerpt: std::mem::take(&mut self.excerpt).render(),
            log_path: self.log_path.take(),
            is_from_other_cobuild_runner: self.is_from_other_cobuild_runner,
            ..RunDetails::default()
        };
        if self.status == StepStatus::Failure {
            details.stream_ends = std::mem::take(&mut self.stream_ends).render();
            details.add_error(&"It has failed on a runner of the cobuild");
        }
        details
    }
}
