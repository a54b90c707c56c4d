//! Encodes the build events of plain protocol 0.14, for clients that negotiate no extension.

use std::time::SystemTime;

use serde_json::{Value, json};

use super::frame::{Frame, to_json};
use super::message::PROTOCOL_VERSION;
use super::progress::OperationStatus;
use crate::base::Stream;

pub enum PlainEvent<'a> {
    Registered {
        operation: &'a str,
    },
    StatusChanged {
        operation: &'a str,
        status: OperationStatus,
        log_file_path: Option<&'a str>,
    },
    /// One line, without its newline.
    Activity {
        operation: Option<&'a str>,
        stream: Stream,
        text: &'a str,
    },
    Header {
        operation: &'a str,
        number: usize,
        total: usize,
    },
    StreamClosed {
        operation: &'a str,
    },
}

impl PlainEvent<'_> {
    fn kind_and_payload(&self) -> (&'static str, Value) {
        let extension = |name: &str, data| ("extension", json!({ "name": name, "data": data }));
        match *self {
            Self::Registered { operation } => ("operationRegistered", json!({ "operationId": operation })),
            Self::StatusChanged {
                operation,
                status,
                log_file_path,
            } => {
                let mut payload = json!({ "operationId": operation, "status": status });
                if let Some(path) = log_file_path {
                    payload["logFilePath"] = path.into();
                }
                ("operationStatusChanged", payload)
            }
            Self::Activity { stream, text, .. } => {
                let stream = if stream == Stream::Stdout { "stdout" } else { "stderr" };
                ("activityChanged", json!({ "text": text, "stream": stream }))
            }
            Self::Header {
                operation,
                number,
                total,
            } => extension(
                "rushd.operation-header",
                json!({ "operationId": operation, "completedOperations": number, "totalOperations": total }),
            ),
            Self::StreamClosed { operation } => {
                extension("rushd.operation-stream-closed", json!({ "operationId": operation }))
            }
        }
    }
}

/// Numbers the events of one connection.
pub struct PlainEventEncoder {
    pub session_id: String,
    count: u64,
}

impl PlainEventEncoder {
    /// The session's id is a UUID of the custom version 8: the process, the connection's number and the time.
    pub fn new(connection_number: u32) -> Self {
        let pid = std::process::id();
        let high = (connection_number >> 12) as u16;
        let low = connection_number & 0xfff;
        let milliseconds = crate::base::now_us() / 1000;
        let session_id = format!("{pid:08x}-{high:04x}-8{low:03x}-8000-{milliseconds:012x}");
        Self { session_id, count: 0 }
    }

    pub fn encode(&mut self, event: &PlainEvent<'_>) -> Vec<u8> {
        let (kind, payload) = event.kind_and_payload();
        self.count += 1;

        let mut envelope = json!({
            "protocolVersion": PROTOCOL_VERSION,
            "eventId": format!("{}-{}", self.session_id, self.count),
            "sessionId": self.session_id,
            "sequence": self.count,
            "timestamp": humantime::format_rfc3339_millis(SystemTime::now()).to_string(),
            "source": { "packageName": env!("CARGO_PKG_NAME"), "packageVersion": env!("CARGO_PKG_VERSION") },
            "privacy": "public",
            "required": !matches!(event, PlainEvent::Registered { .. } | PlainEvent::StatusChanged { .. }),
            "type": kind,
            "payload": payload,
        });
        if let PlainEvent::Activity {
            operation: Some(operation),
            ..
        } = event
        {
            envelope["scope"] = json!({ "operationId": operation });
        }
        Frame::Event(&to_json(&envelope)).encode()
    }
}
