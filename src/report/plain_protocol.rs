//! Rewrites what we send for a client of plain protocol 0.14, which does not know our extension.

use std::rc::Rc;

use crate::base::Stream;
use crate::protocol::wording::Palette;
use crate::protocol::{
    FinishedOperation, Message, OperationResult, OperationStatus, PlainEvent, PlainEventEncoder, Progress,
    WatchProgress,
};

/// One for each connection.
pub struct PlainReporter {
    encoder: PlainEventEncoder,
    request: PlainRequest,
}

#[derive(Default)]
struct PlainRequest {
    palette: Palette,
    has_started: bool,
    /// From the request's first plan on.
    build: Option<PlainBuild>,
}

struct PlainBuild {
    /// In the order of their names.
    operations: Vec<OperationResult>,
    header_count: usize,
    has_started_a_run: bool,
}

impl PlainReporter {
    pub fn new(encoder: PlainEventEncoder) -> Self {
        Self {
            encoder,
            request: PlainRequest::default(),
        }
    }

    pub fn begin_request(&mut self, palette: Palette) {
        self.request = PlainRequest {
            palette,
            ..PlainRequest::default()
        };
    }

    /// `None` for a message that it does not get.
    pub fn downgrade(&mut self, mut message: Message) -> Option<Message> {
        match &mut message {
            // Our own client takes it for the end of a wait, and gets it for each pass of a watch.
            Message::RequestStarted { .. } if self.request.has_started => return None,
            Message::RequestStarted { .. } => self.request.has_started = true,
            Message::QueuePosition(position) => position.explanation = None,
            Message::RequestRejected(rejection) => rejection.fallback = None,
            Message::RequestResult(result) => {
                result.waited_ms = None;
                result.executed_ms = None;
                // What is cancelled after its build, in a hook or between two passes, has no operations to list.
                if let Some(build) = self.request.build.take()
                    && (!result.aborted || build.was_aborted())
                {
                    result.scheduled = Some(build.has_started_a_run);
                    result.operation_results = Some(build.operations);
                }
            }
            _ => {}
        }
        Some(message)
    }

    /// The frames that open a build. `names` are in order.
    pub fn plan(&mut self, names: Vec<Rc<str>>) -> Vec<u8> {
        let mut frames = Vec::new();
        let mut operations = Vec::with_capacity(names.len());
        for name in names {
            frames.extend(self.encoder.encode(&PlainEvent::Registered { operation: &name }));
            operations.push(OperationResult {
                operation_id: name,
                status: OperationStatus::Waiting,
                error_message: None,
            });
        }
        self.request.build = Some(PlainBuild {
            operations,
            header_count: 0,
            has_started_a_run: false,
        });
        frames
    }

    /// Once a build has begun, the daemon's own text travels as events. Before that, this gives `None`.
    pub fn text(&mut self, stream: Stream, bytes: &[u8]) -> Option<Vec<u8>> {
        self.request.build.as_ref()?;
        let text = String::from_utf8_lossy(bytes);
        Some(self.encoder.encode(&PlainEvent::Activity {
            operation: None,
            stream,
            text: text.strip_suffix('\n').unwrap_or(&text),
        }))
    }

    /// The lines for stderr that stand in for a watch's progress.
    pub fn watch_text(&self, progress: &WatchProgress) -> Option<String> {
        match progress {
            WatchProgress::PassStarted { cause: None } => None,
            _ => Some(progress.lines(self.request.palette)),
        }
    }

    /// The frames of the events that spell `progress` out.
    pub fn progress(&mut self, progress: Progress) -> Vec<u8> {
        let Some(build) = &mut self.request.build else {
            return Vec::new();
        };
        let encoder = &mut self.encoder;
        match progress {
            Progress::Started { operation_id, .. } => build.start(&operation_id, encoder),
            Progress::Finished(finished) => build.finish(&finished, encoder),
            Progress::FinishedWithoutRun {
                status, operation_ids, ..
            } => {
                let mut frames = Vec::new();
                for name in operation_ids {
                    frames.extend(build.finish(&FinishedOperation::without_run(name, status), encoder));
                }
                frames
            }
            Progress::Planned { .. }
            | Progress::Predicted { .. }
            | Progress::AllFinished { .. }
            | Progress::Watch(_) => Vec::new(),
        }
    }
}

impl PlainBuild {
    fn was_aborted(&self) -> bool {
        let mut operations = self.operations.iter();
        operations.any(|operation| operation.status == OperationStatus::Aborted)
    }

    fn find(&mut self, name: &str) -> Option<&mut OperationResult> {
        let found = self
            .operations
            .binary_search_by(|known| (*known.operation_id).cmp(name));
        self.operations.get_mut(found.ok()?)
    }

    fn start(&mut self, operation: &str, encoder: &mut PlainEventEncoder) -> Vec<u8> {
        self.has_started_a_run = true;
        if let Some(result) = self.find(operation) {
            result.status = OperationStatus::Executing;
        }
        let mut frames = encoder.encode(&PlainEvent::StatusChanged {
            operation,
            status: OperationStatus::Executing,
            log_file_path: None,
        });
        frames.extend(self.header(operation, encoder));
        frames
    }

    fn finish(&mut self, finished: &FinishedOperation, encoder: &mut PlainEventEncoder) -> Vec<u8> {
        let operation = &*finished.operation_id;
        let mut has_header = false;
        if let Some(result) = self.find(operation) {
            has_header = result.status == OperationStatus::Executing;
            result.status = finished.status;
            if finished.blocked_by.is_none() {
                result.error_message = finished.error_message.clone();
            }
        }

        let mut frames = Vec::new();
        if !has_header {
            frames.extend(self.header(operation, encoder));
        }
        let log_file_path = match finished.status {
            OperationStatus::Failure | OperationStatus::SuccessWithWarnings => finished.log_file_path.as_deref(),
            _ => None,
        };
        frames.extend(encoder.encode(&PlainEvent::StatusChanged {
            operation,
            status: finished.status,
            log_file_path,
        }));
        let (stream, line) = finished.closing_line();
        frames.extend(encoder.encode(&PlainEvent::Activity {
            operation: Some(operation),
            stream,
            text: &line.to_string(),
        }));
        frames.extend(encoder.encode(&PlainEvent::StreamClosed { operation }));
        frames
    }

    fn header(&mut self, operation: &str, encoder: &mut PlainEventEncoder) -> Vec<u8> {
        self.header_count += 1;
        encoder.encode(&PlainEvent::Header {
            operation,
            number: self.header_count,
            total: self.operations.len(),
        })
    }
}
