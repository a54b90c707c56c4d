//! Who asks: the command line, environment and process settings that belong to one request.

use std::path::PathBuf;
use std::time::Duration;

use super::session::Peer;
use crate::base::Umask;
use crate::base::{Digest, Environment};
use crate::engine::{Fingerprint, RequestId};
use crate::protocol::wording::Palette;
use crate::protocol::{AdmissionOptions, ClientDetails};
use crate::workspace::BuildArguments;

/// These differ between terminals and between commands of one user, and do not keep requests from sharing a run.
const PER_TERMINAL_VARIABLES: [&str; 27] = [
    "_",
    "COLORTERM",
    "COLUMNS",
    "GPG_TTY",
    "ITERM_SESSION_ID",
    "KITTY_WINDOW_ID",
    "LINES",
    "OLDPWD",
    "PWD",
    "SHLVL",
    "SSH_AUTH_SOCK",
    "SSH_CLIENT",
    "SSH_CONNECTION",
    "SSH_TTY",
    "STY",
    "TERM",
    "TERM_PROGRAM",
    "TERM_PROGRAM_VERSION",
    "TERM_SESSION_ID",
    "TMUX",
    "TMUX_PANE",
    "VSCODE_GIT_IPC_HANDLE",
    "VSCODE_IPC_HOOK_CLI",
    "WEZTERM_PANE",
    "WINDOWID",
    "WT_SESSION",
    "XDG_SESSION_ID",
];

pub struct Caller {
    pub request: RequestId,
    pub peer: Peer,
    pub argv: Vec<String>,
    /// A real path.
    pub cwd: PathBuf,
    /// With the `.env` files applied.
    pub environment: Environment,
    pub umask: Umask,
    pub palette: Palette,
    pub columns: Option<u32>,
    pub admission: AdmissionOptions,
    pub fails_early: bool,
    pub details: ClientDetails,
}

impl Caller {
    pub fn wait_timeout(&self) -> Option<Duration> {
        let milliseconds = if self.admission.no_wait {
            Some(0)
        } else {
            self.admission.wait_timeout_ms
        };
        milliseconds.map(|milliseconds| Duration::from_millis(milliseconds.into()))
    }

    /// Equal for callers whose scripts would behave alike.
    pub fn context(&self, build: &BuildArguments) -> Fingerprint {
        let diagnostics = build.diagnostics_folder(&self.cwd).unwrap_or_default();
        let variables = self
            .environment
            .0
            .iter()
            .filter(|(name, _)| !PER_TERMINAL_VARIABLES.contains(&name.as_str()));
        let words = variables.flat_map(|(name, value)| [name.as_bytes(), value.as_bytes()]);
        Digest::of_parts(words.chain([
            &self.umask.bits().to_le_bytes(),
            diagnostics.as_os_str().as_encoded_bytes(),
        ]))
        .into()
    }
}
