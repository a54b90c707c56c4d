//! Lists the commands that the client has.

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

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum DaemonCommand {
    Start,
    Stop,
    Restart,
    Cancel,
    Doctor,
    Cache { json: bool },
    PruneCache(PruneExtent),
    Logs(LogsOptions),
    Status(StatusOptions),
    WaitIdle { timeout: Option<Duration> },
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
