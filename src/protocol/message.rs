//! Control messages. Fields that we have no use for are left out, and so are ignored when they arrive.

use std::num::NonZeroUsize;

use serde::{Deserialize, Serialize};

use super::frame::{Frame, ProtocolError, to_json};
use super::progress::{Progress, WatchCommand};
use super::request::RequestStart;
use super::result::{Rejection, RejectionCode, RequestResult};
use super::status::{DaemonStatus, NameList};
use crate::base::Environment;

pub const PROTOCOL_VERSION: ProtocolVersion = ProtocolVersion { major: 0, minor: 14 };

/// Listed by both sides before any message or field that needs the extension is sent.
pub const EXTENSION: &str = "rushd-rs.v1";

#[derive(Debug, Serialize, Deserialize)]
#[serde(
    tag = "kind",
    content = "payload",
    rename_all = "camelCase",
    rename_all_fields = "camelCase"
)]
pub enum Message {
    Hello {
        protocol_version: ProtocolVersion,
    },
    HelloAck {
        protocol_version: ProtocolVersion,
        session_id: String,
        #[serde(default)]
        extensions: Vec<String>,
    },
    Subscribe(Subscription),
    Ping {},
    Pong {
        uptime_ms: u64,
        daemon_version: String,
        protocol_version: ProtocolVersion,
        pid: u32,
        resident_memory_bytes: u64,
    },
    Error {
        code: String,
        message: String,
    },
    RequestStart(Box<RequestStart>),
    QueuePosition(QueuePosition),
    RequestStarted {
        request_id: String,
    },
    StdinReady {
        request_id: String,
    },
    StdinEnd {
        request_id: String,
    },
    RequestCancel {
        request_id: String,
        /// Only with our extension: the name of the signal for the request's processes.
        #[serde(skip_serializing_if = "Option::is_none")]
        signal: Option<String>,
        /// Only with our extension, after `runScript`: how the script has ended.
        #[serde(skip_serializing_if = "Option::is_none")]
        exit_code: Option<u8>,
    },
    RequestResult(RequestResult),
    RequestRejected(Rejection),
    TerminalPolicy {
        request_id: String,
        decision: String,
        reason: String,
    },
    Shutdown {
        /// Whether another daemon is to follow, to which the watches then move.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        has_successor: bool,
    },
    ShutdownAck {
        active_requests: usize,
        /// Uploads to the remote cache, which get a moment to end.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        active_uploads: Option<NonZeroUsize>,
    },

    // The rest come only with our extension.
    Progress(Progress),
    /// When the frames that follow were made, in microseconds since the Unix epoch.
    Clock {
        time_us: u64,
    },
    GetEstimate {
        request_id: String,
    },
    /// How long the request's build has left, if its records tell.
    Estimate {
        request_id: String,
        remaining_ms: Option<u64>,
    },
    /// The client runs this admitted script on its terminal, and then sends `requestCancel`.
    RunScript {
        request_id: String,
        text: String,
        folder: String,
        environment: Environment,
    },
    ControlWatch {
        request_id: String,
        command: WatchCommand,
    },
    GetStatus {
        watch: bool,
    },
    Status(Box<DaemonStatus>),
    CancelContinuing {},
    ContinuingCancelled {
        operation_count: usize,
    },
}

impl Message {
    pub fn decode(json: &[u8]) -> Result<Self, ProtocolError> {
        // serde's own text would quote the offending value, which may be a variable's.
        serde_json::from_slice(json).map_err(|error| {
            let problem = if error.is_data() {
                "has an unknown kind or an invalid field"
            } else {
                "is not valid JSON"
            };
            ProtocolError::control(format!(
                "the message {problem} at line {}, column {}",
                error.line(),
                error.column()
            ))
        })
    }

    pub fn invalid_request(request_id: String, message: &str) -> Self {
        Self::RequestRejected(Rejection {
            request_id,
            code: RejectionCode::InvalidRequest,
            message: message.to_owned(),
            fallback: None,
        })
    }

    pub fn encode(&self) -> Vec<u8> {
        Frame::Control(&to_json(self)).encode()
    }
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct ProtocolVersion {
    pub major: u32,
    pub minor: u32,
}

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Subscription {
    #[serde(rename = "isTTY")]
    pub is_tty: bool,
    #[serde(default, rename = "supportsInteractiveIO")]
    pub supports_interactive_io: bool,
    #[serde(default)]
    pub supports_request_admission: bool,
    #[serde(default)]
    pub supports_request_lifecycle: bool,
    #[serde(default)]
    pub supports_input_lifecycle: bool,
    #[serde(default)]
    pub supports_request_started: bool,
    #[serde(default)]
    pub extensions: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct QueuePosition {
    pub request_id: String,
    pub position: usize,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub native_lock_holder: Option<NativeLockHolder>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub continuing_operations: Option<NameList>,
    /// Only with our extension: what the request waits for, in words.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub explanation: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct NativeLockHolder {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pid: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub command: Option<String>,
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::protocol::{Fallback, OperationStatus, Prediction};

    #[test]
    fn names_that_differ_in_the_code_keep_their_spelling_on_the_wire() {
        assert_eq!(
            json!([Fallback::PrivateDaemon, Fallback::NextDaemon]),
            json!(["alone", "successor"])
        );
        assert_eq!(
            json!(Progress::AllFinished { unaffected: None }),
            json!({ "concluded": {} })
        );

        let skipped = Progress::FinishedWithoutRun {
            status: OperationStatus::Skipped,
            operation_ids: Vec::new(),
            saved_ms: Vec::new(),
        };
        assert_eq!(
            json!(skipped),
            json!({ "passed": { "status": "SKIPPED", "operationIds": [] } })
        );

        let predicted = Progress::Predicted {
            operation_id: "a".into(),
            cause: "b".into(),
            prediction: Prediction::Run,
            depending_on: None,
        };
        assert_eq!(
            json!(predicted),
            json!({ "predicted": { "operationId": "a", "cause": "b", "prospect": "run" } })
        );
    }
}
