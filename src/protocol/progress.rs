//! The progress of a build, in compact form. A build with nothing to do takes two of these, not five per operation.

use std::fmt::{self, Display};
use std::rc::Rc;

use serde::{Deserialize, Serialize};

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum Progress {
    Planned {
        operation_count: usize,
        is_verbose: bool,
    },
    /// Operations that needed no run.
    #[serde(rename = "passed")]
    FinishedWithoutRun {
        status: OperationStatus,
        operation_ids: Vec<Rc<str>>,
        /// Only if they are unaffected: how long each took when it last ran.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        saved_ms: Vec<u32>,
    },
    Started {
        operation_id: Rc<str>,
        /// Why it runs, if the client asked.
        #[serde(skip_serializing_if = "Option::is_none")]
        cause: Option<String>,
    },
    Finished(FinishedOperation),
    /// A dry run would have run the operation.
    Predicted {
        operation_id: Rc<str>,
        cause: String,
        #[serde(rename = "prospect")]
        prediction: Prediction,
        /// If that is not certain, the operation whose outputs will decide it.
        #[serde(skip_serializing_if = "Option::is_none")]
        depending_on: Option<Rc<str>>,
    },
    /// No more messages about operations follow, only the summary.
    #[serde(rename = "concluded")]
    AllFinished {
        #[serde(skip_serializing_if = "Option::is_none")]
        unaffected: Option<UnaffectedTotal>,
    },
    Watch(WatchProgress),
}

/// The operations of a build that Rush would have run, and that needed no run.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct UnaffectedTotal {
    pub count: usize,
    /// The sum of what each took when it last ran.
    pub saved_ms: u64,
}

/// What would become of an operation that cannot be skipped.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Prediction {
    Run,
    /// The local build cache has it.
    Restore,
    /// A dry run does not ask the remote cache.
    RunOrDownload,
}

/// What a watch reports before and after each pass.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum WatchProgress {
    /// The first pass has no cause.
    PassStarted {
        cause: Option<String>,
    },
    /// The pass has come to its end, and the watch waits for changes.
    PassEnded {
        has_succeeded: bool,
        project_count: usize,
        /// Whether it has left work undone: for the pass that follows, or because the user asked.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        was_aborted: bool,
    },
    /// The pass had nothing that it could build, and the watch waits for changes.
    PassUnplanned {
        error: String,
    },
    Notice {
        message: String,
    },
}

/// What a key does in a watch.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum WatchCommand {
    AbortPass,
    Build,
    Invalidate,
    EndIpcWorkers,
    TogglePause,
    ToggleVerbose,
    ToggleExplain,
    RaiseParallelism,
    LowerParallelism,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct FinishedOperation {
    pub operation_id: Rc<str>,
    pub status: OperationStatus,
    pub duration_ms: u64,
    /// When its run gave up its slot, in microseconds since the Unix epoch.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub exited_us: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error_message: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub blocked_by: Option<Rc<str>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub log_file_path: Option<String>,
    /// After a failure or a warning, whole lines of its output that the client does not print as they come.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub excerpt: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
pub enum OperationStatus {
    Waiting,
    Executing,
    Skipped,
    #[serde(rename = "NO OP")]
    NoOp,
    #[serde(rename = "FROM CACHE")]
    FromCache,
    Success,
    #[serde(rename = "SUCCESS WITH WARNINGS")]
    SuccessWithWarnings,
    Aborted,
    Blocked,
    Failure,
}

impl OperationStatus {
    /// As `--json` and the history of builds spell it.
    pub fn json_name(self) -> &'static str {
        match self {
            Self::Skipped => "skipped",
            Self::NoOp => "noOp",
            Self::FromCache => "fromCache",
            Self::Success => "success",
            Self::SuccessWithWarnings => "successWithWarnings",
            Self::Aborted => "aborted",
            Self::Blocked => "blocked",
            Self::Failure => "failure",
            Self::Waiting | Self::Executing => "unfinished",
        }
    }
}

impl Display for OperationStatus {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(formatter)
    }
}
