//! The environment of one request. The daemon's own is never used for anything that a request starts.

use std::collections::BTreeMap;
use std::fmt;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde::{Deserialize, Serialize};

use super::digest::Digest;
use super::error::{Result, error};

const CI_MARKERS: [&str; 5] = ["CI", "TF_BUILD", "GITHUB_ACTIONS", "JENKINS_URL", "TEAMCITY_VERSION"];
const DEFAULT_PATH: &str = "/usr/bin:/bin";

/// These differ between terminals and between commands of one user, and do not keep builds from sharing a run.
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

/// Variables as Node sees them: bytes that are not UTF-8 have become U+FFFD.
#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Environment(pub BTreeMap<String, String>);

impl Environment {
    pub fn of_this_process() -> Self {
        let text = |bytes: std::ffi::OsString| bytes.to_string_lossy().into_owned();
        Self(
            std::env::vars_os()
                .map(|(name, value)| (text(name), text(value)))
                .collect(),
        )
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(String::as_str)
    }

    /// The value, where an empty one counts as unset.
    pub fn non_empty(&self, name: &str) -> Option<&str> {
        self.get(name).filter(|value| !value.is_empty())
    }

    /// Whether it is set to anything but nothing, `0` or `false`.
    pub fn is_on(&self, name: &str) -> bool {
        self.non_empty(name)
            .is_some_and(|value| !matches!(value, "0" | "false"))
    }

    pub fn is_ci(&self) -> bool {
        CI_MARKERS.iter().any(|marker| self.is_on(marker))
    }

    /// Equal for environments in which a program would behave alike.
    pub fn digest(&self) -> Digest {
        let mut words = Vec::new();
        for (name, value) in &self.0 {
            if !PER_TERMINAL_VARIABLES.contains(&name.as_str()) {
                words.extend([name, value]);
            }
        }
        Digest::of_parts(words)
    }

    pub fn set(&mut self, name: impl Into<String>, value: impl Into<String>) {
        self.0.insert(name.into(), value.into());
    }

    /// Every executable `program` on this `PATH`, in order. Relative entries start at `folder`.
    pub fn programs<'a>(&'a self, program: &'a str, folder: &'a Path) -> impl Iterator<Item = PathBuf> + 'a {
        // A program with a slash is not searched for. One empty entry stands for `folder` itself.
        let search_path = if program.contains('/') {
            ""
        } else {
            self.get("PATH").unwrap_or(DEFAULT_PATH)
        };
        let candidates = search_path
            .split(':')
            .map(move |entry| folder.join(entry).join(program));
        candidates.filter(|candidate| is_executable(candidate))
    }

    /// A command that runs in `folder` with exactly these variables.
    ///
    /// The program is looked up here because std leaves its `posix_spawn` path when it must search a changed `PATH`.
    pub fn command(&self, program: &str, folder: &Path) -> Result<Command> {
        let path = self
            .programs(program, folder)
            .next()
            .ok_or_else(|| error!("{program} was not found on PATH"))?;
        let mut command = Command::new(path);
        command.env_clear().envs(&self.0).current_dir(folder);
        Ok(command)
    }
}

fn is_executable(path: &Path) -> bool {
    path.metadata()
        .is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0)
}

/// Shows names only, because values can be secrets.
impl fmt::Debug for Environment {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_set().entries(self.0.keys()).finish()
    }
}
