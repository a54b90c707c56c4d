//! The payloads with which a request ends: its result, or its rejection.

use std::rc::Rc;

use serde::{Deserialize, Serialize};

use super::progress::OperationStatus;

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
    /// Only with our extension: the time queued or behind other builds, for a request that had to wait.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub waited_ms: Option<u64>,
    /// Only with our extension: the rest of its time.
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
    /// Only with our extension: who can do what this daemon cannot.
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
    /// A private daemon, for a reason that the user should hear.
    #[serde(rename = "noDaemon")]
    PrivateDaemonWithNotice,
    /// A private daemon, because the command shares nothing with others.
    #[serde(rename = "alone")]
    PrivateDaemon,
    /// The next daemon, since this one is leaving.
    #[serde(rename = "successor")]
    NextDaemon,
}
