//! What a client of plain protocol 0.14 needs: its features, its terminal, and a build's progress spelled out as events.

use std::collections::HashSet;
use std::rc::Rc;

use crate::base::Stream;
use crate::protocol::{
    FinishedOperation, InvocationKind, OperationStatus, PlainEvent, PlainEventEncoder, Progress, RequestStart,
    Subscription,
};

/// A feature needs both its flag and the minor version that brought it.
pub fn within_minor(mut subscription: Subscription, minor: u32) -> Subscription {
    subscription.supports_request_admission &= minor >= 4;
    subscription.supports_request_lifecycle &= minor >= 5;
    subscription.supports_input_lifecycle &= minor >= 7;
    subscription.supports_request_started &= minor >= 14;
    subscription
}

/// A script writes to a pipe, so it learns of the client's terminal from variables.
pub fn adapt(start: &mut RequestStart) {
    start.client = None;
    let (terminal, variables) = (start.terminal, &mut start.environment.0);
    if terminal.is_tty && start.invocation_kind == InvocationKind::Rushx {
        variables
            .entry("FORCE_COLOR".into())
            .or_insert_with(|| u8::from(terminal.supports_color).to_string());
        variables.extend(terminal.columns.map(|columns| ("COLUMNS".into(), columns.to_string())));
    }
}

pub struct PlainReporter {
    events: PlainEventEncoder,
    /// The number of operations, while a build is being reported.
    total: Option<usize>,
    header_count: usize,
    started: HashSet<Rc<str>>,
}

impl PlainReporter {
    pub fn new(events: PlainEventEncoder) -> Self {
        Self {
            events,
            total: None,
            header_count: 0,
            started: HashSet::new(),
        }
    }

    pub fn session_id(&self) -> &str {
        &self.events.session_id
    }

    pub fn reset(&mut self) {
        (self.total, self.header_count) = (None, 0);
        self.started.clear();
    }

    pub fn register<'a>(&mut self, names: impl Iterator<Item = &'a str>) -> Vec<u8> {
        let frames: Vec<_> = names
            .map(|operation| self.events.encode(&PlainEvent::Registered { operation }))
            .collect();
        self.reset();
        self.total = Some(frames.len());
        frames.concat()
    }

    /// During a build, the daemon's own text travels as events.
    pub fn activity(&mut self, stream: Stream, bytes: &[u8]) -> Option<Vec<u8>> {
        let text = self.total.map(|_| String::from_utf8_lossy(bytes))?;
        let text = text.strip_suffix('\n').unwrap_or(&text);
        Some(self.events.encode(&PlainEvent::Activity {
            operation: None,
            stream,
            text,
        }))
    }

    pub fn translate(&mut self, progress: Progress) -> Vec<u8> {
        match progress {
            Progress::Started { operation_id, .. } => {
                let frames = [
                    self.status(&operation_id, OperationStatus::Executing, None),
                    self.header(&operation_id),
                ];
                self.started.insert(operation_id);
                frames.concat()
            }
            Progress::FinishedWithoutRun { status, operation_ids } => operation_ids
                .into_iter()
                .flat_map(|name| self.finish(&FinishedOperation::without_run(name, status)))
                .collect(),
            Progress::Finished(finished) => self.finish(&finished),
            Progress::Planned { .. }
            | Progress::Predicted { .. }
            | Progress::OperationsFinished {}
            | Progress::Watch(_) => Vec::new(),
        }
    }

    fn finish(&mut self, finished: &FinishedOperation) -> Vec<u8> {
        let operation = &*finished.operation_id;
        let header = if self.started.remove(operation) {
            Vec::new()
        } else {
            self.header(operation)
        };
        let (stream, line) = finished.closing_line();
        let closing = PlainEvent::Activity {
            operation: Some(operation),
            stream,
            text: &line.to_string(),
        };
        let has_problems = matches!(
            finished.status,
            OperationStatus::Failure | OperationStatus::SuccessWithWarnings
        );
        let status = self.status(
            operation,
            finished.status,
            finished.log_file_path.as_deref().filter(|_| has_problems),
        );
        [
            header,
            status,
            self.events.encode(&closing),
            self.events.encode(&PlainEvent::StreamClosed { operation }),
        ]
        .concat()
    }

    fn header(&mut self, operation: &str) -> Vec<u8> {
        self.header_count += 1;
        self.events.encode(&PlainEvent::Header {
            operation,
            number: self.header_count,
            total: self.total.unwrap_or_default(),
        })
    }

    fn status(&mut self, operation: &str, status: OperationStatus, log_file_path: Option<&str>) -> Vec<u8> {
        self.events.encode(&PlainEvent::StatusChanged {
            operation,
            status,
            log_file_path,
        })
    }
}
