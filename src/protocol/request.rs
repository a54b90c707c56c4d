//! The payload of `requestStart`: a command, and what the daemon must know about its client.

use std::collections::BTreeMap;
use std::io::Read;

use serde::{Deserialize, Serialize};

use crate::base::{Digest, Environment, regular_file};
use crate::platform::this_process;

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
    /// Only with our extension.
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
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub reset_state: bool,
    /// Unless the build is verbose, its report leaves out what needed no run.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub wants_short_report: bool,
    /// Whether `clock` is to precede whatever the daemon sends.
    pub wants_clock: bool,
    /// The client prints an operation's stdout only in a verbose build, and need not get it in others.
    pub hides_quiet_stdout: bool,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub fifo_variables: FifoVariables,
}

/// What the client has read from each `.env` that is a FIFO, by its path.
pub type FifoVariables = BTreeMap<String, Environment>;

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
        if let Ok(mut file) = regular_file::open(this_process::executable()) {
            let _ = file.read_exact(&mut first_page);
        }
        Self {
            version: env!("CARGO_PKG_VERSION").into(),
            build: Digest::of(first_page),
        }
    }
}
