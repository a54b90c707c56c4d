//! Lists the commands that the client has.

use std::path::PathBuf;
use std::time::Duration;

use crate::protocol::InvocationKind;

#[derive(Debug, PartialEq)]
pub enum ClientCommand {
    Help,
    Version,
    /// A Rush command or a `rushx` script. `argv` is what `rush` or `rushx` itself would be given.
    Run {
        kind: InvocationKind,
        argv: Vec<String>,
    },
    Daemon(DaemonCommand),
    /// `daemon list`
    ListDaemons {
        json: bool,
    },
    /// `daemon stop --all`
    StopAllDaemons,
    /// `daemon shim`
    Shim {
        folder: PathBuf,
    },
    /// `daemon completion`
    CompletionScript {
        shell: String,
    },
    /// `daemon complete`, which the completion scripts call.
    Complete {
        line: String,
        replaced_by_bash: Option<String>,
    },
}

#[derive(Clone, Debug, PartialEq)]
pub enum DaemonCommand {
    Start,
    Stop,
    Restart,
    Cancel,
    Doctor { selectors: Vec<String> },
    History(HistoryOptions),
    Cache { json: bool },
    PruneCache(PruneExtent),
    Logs(LogsOptions),
    Status(StatusOptions),
    WaitIdle { timeout: Option<Duration> },
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct HistoryOptions {
    /// Without one, it lists the builds.
    pub build: Option<BuildChoice>,
    pub json: bool,
    pub trace: Option<PathBuf>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum BuildChoice {
    /// The latest in which an operation ran or was restored.
    Last,
    Id(u64),
}

/// How much `daemon cache prune` leaves.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum PruneExtent {
    ToLimit,
    ToMegabytes(u64),
    All,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct LogsOptions {
    pub follow: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct StatusOptions {
    pub json: bool,
    pub watch: bool,
}
