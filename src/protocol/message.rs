//! Control messages. Fields that we have no use for are left out, and so are ignored when they arrive.

use std::fs::File;
use std::io::Read;
use std::rc::Rc;

use serde::{Deserialize, Serialize};

use super::frame::{Frame, ProtocolError, to_json};
use super::progress::{OperationStatus, Progress};
use super::status::DaemonStatus;
use crate::base::{Digest, Environment};
use crate::platform::this_process;

pub const PROTOCOL_VERSION: ProtocolVersion = ProtocolVersion { major: 0, minor: 14 };

/// Listed by both sides before any message or field that is marked as an addition is sent.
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
        /// An addition: the name of the signal for the request's processes.
        #[serde(skip_serializing_if = "Option::is_none")]
        signal: Option<String>,
    },
    RequestResult(RequestResult),
    RequestRejected(Rejection),
    TerminalPolicy {
        request_id: String,
        decision: String,
        reason: String,
    },
    Shutdown {},
    ShutdownAck {
        active_requests: usize,
        /// Uploads to the remote cache, which get a moment to end.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        active_uploads: Option<std::num::NonZeroUsize>,
    },

    // The rest are additions.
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
            let fault = if error.is_data() {
                "has an unknown kind or an invalid field"
            } else {
                "is not valid JSON"
            };
            ProtocolError::control(format!(
                "the message {fault} at line {}, column {}",
                error.line(),
                error.column()
            ))
        })
    }

    pub fn invalid_request(request_id: String, message: &str) -> Self {
        let (code, message) = (RejectionCode::InvalidRequest, message.to_owned());
        Self::RequestRejected(Rejection {
            request_id,
            code,
            message,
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

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct RequestStart {
    pub request_id: String,
    pub argv: Vec<String>,
    pub command_name: String,
    pub command_origin: CommandOrigin,
    #[serde(default)]
    pub invocation_kind: InvocationKind,
    pub cwd: String,
    pub environment: Environment,
    pub terminal: Terminal,
    #[serde(default)]
    pub admission: AdmissionOptions,
    #[serde(default)]
    pub return_early_on_failure: bool,
    /// An addition.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub client: Option<ClientDetails>,
}

impl RequestStart {
    pub fn command_name_of(argv: &[String]) -> &str {
        argv.iter()
            .find(|word| !word.starts_with('-'))
            .map_or("", String::as_str)
    }
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum CommandOrigin {
    BuiltIn,
    Custom,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum InvocationKind {
    #[default]
    Rush,
    Rushx,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Terminal {
    #[serde(rename = "isTTY")]
    pub is_tty: bool,
    pub supports_color: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub columns: Option<u32>,
    #[serde(default)]
    pub accepts_stdin: bool,
    #[serde(default)]
    pub terminal_requirement: TerminalRequirement,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum TerminalRequirement {
    #[default]
    None,
    InteractiveInput,
    ControllingTerminal,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct AdmissionOptions {
    pub no_wait: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub wait_timeout_ms: Option<u32>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct ClientDetails {
    /// Given by our own client, which a daemon of another build must not serve.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub executable: Option<Executable>,
    /// Whether a global command is to be answered with `runScript`.
    pub runs_scripts: bool,
    /// The client's stdout and stderr are one file, in which a script's lines must keep their order.
    pub merges_output: bool,
    /// The client runs native Rush once `requestStarted` arrives, and then sends `requestCancel`.
    pub runs_native_rush: bool,
    pub explain: bool,
    pub dry_run: bool,
    /// Whether `clock` is to precede whatever the daemon sends.
    pub wants_clock: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Executable {
    pub version: String,
    /// Tells two builds of one version apart.
    pub build: Digest,
}

impl Executable {
    pub fn of_this_process() -> Self {
        // Linkers put the build id into the first page, after the sizes of all segments.
        let mut first_page = [0; 4096];
        let _ = File::open(this_process::executable()).and_then(|mut file| file.read_exact(&mut first_page));
        Self {
            version: env!("CARGO_PKG_VERSION").into(),
            build: Digest::of(first_page),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct QueuePosition {
    pub request_id: String,
    pub position: usize,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub native_lock_holder: Option<NativeLockHolder>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub continuing_operations: Option<super::status::NameList>,
    /// An addition: what the request waits for, in words.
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

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct RequestResult {
    pub request_id: String,
    pub outcome: RequestOutcome,
    pub exit_code: u8,
    pub aborted: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error_message: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub admission_error_code: Option<AdmissionError>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub scheduled: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub operation_results: Option<Vec<OperationResult>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub usage: Option<String>,
    /// An addition: the time before admission, for a request that had to wait.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub waited_ms: Option<u64>,
    /// An addition: the time since admission.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub executed_ms: Option<u64>,
}

impl RequestResult {
    pub fn exit(exit_code: u8) -> Self {
        let outcome = if exit_code == 0 {
            RequestOutcome::Success
        } else {
            RequestOutcome::Failure
        };
        Self {
            outcome,
            exit_code,
            ..Self::default()
        }
    }

    pub fn error(message: impl ToString) -> Self {
        Self {
            error_message: Some(message.to_string()),
            ..Self::exit(1)
        }
    }

    pub fn aborted() -> Self {
        Self {
            outcome: RequestOutcome::Aborted,
            aborted: true,
            ..Self::exit(1)
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum RequestOutcome {
    #[default]
    Success,
    SuccessWithWarning,
    Failure,
    Aborted,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum AdmissionError {
    Aborted,
    NoWait,
    WaitTimeout,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct OperationResult {
    pub operation_id: Rc<str>,
    pub status: OperationStatus,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error_message: Option<String>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Rejection {
    pub request_id: String,
    pub code: RejectionCode,
    pub message: String,
    /// An addition: who can do what this daemon cannot.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fallback: Option<Fallback>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum RejectionCode {
    InvalidRequest,
    Unsupported,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Fallback {
    NativeRush,
    /// Native Rush, which will take the repository lock.
    NativeRushWithLock,
    /// An engine of the client's own, for a reason that the user should hear.
    NoDaemon,
    /// An engine of the client's own, because the command shares nothing with others.
    #[serde(rename = "alone")]
    PrivateEngine,
    /// The next daemon, since this one is leaving.
    #[serde(rename = "successor")]
    NextDaemon,
}
