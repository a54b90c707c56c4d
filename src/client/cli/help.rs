//! Holds the text of `--help`, and adds the commands of the repository to it.

use std::path::Path;

use crate::workspace::{Commands, ReadSet, Repository, command_overview};

pub const HELP: &str = "\
Runs Rush commands through a daemon that keeps the workspace warm.

usage: rushd-client [OPTIONS] <rush command> [its arguments]
       rushd-client [OPTIONS] rushx [-q] <script> [its arguments]
       rushd-client daemon start | stop [--all] | restart | cancel | logs [--follow]
       rushd-client daemon status [--json] [--watch]
       rushd-client daemon wait-idle [--timeout SECONDS]
       rushd-client daemon cache [--json]
       rushd-client daemon cache prune [--all | --megabytes N]
       rushd-client daemon history [last | NUMBER] [--json] [--trace FILE]
       rushd-client daemon list [--json]
       rushd-client daemon doctor [SELECTORS]
       rushd-client daemon shim DIR
       rushd-client daemon completion bash | fish | zsh

Options, before the command, or after one that has no such parameter:
  --no-daemon             Run this one command without leaving a daemon behind
  --no-wait               Fail instead of waiting for the workspace
  --wait-timeout SECONDS  Fail after waiting that long
  --fail-early            Return once a failure is settled (the default, except on CI)
  --no-fail-early         Stay until independent operations have ended too
  --explain               Say why each operation runs
  --dry-run               Print what would run, and run nothing
  --reset-state           Rerun opaque and partial operations with their state moved aside
  --json                  Print one JSON event per line instead of text
  --trace FILE            Write a Chrome trace of the command, for Perfetto
  --native                Hand the command to native Rush
  -C DIR                  Start in DIR (only before the command)
  -q, --quiet             Report a build in short, and do not show a rushx script before running it
  -d, --debug             Show the output of event hooks
  -h, --help              Show this help, and the commands of the repository
  -V, --version           Show the version
";

/// Each name with its description.
pub const DAEMON_COMMANDS: [(&str, &str); 13] = [
    ("cache", "Show the size and hit rate of the local caches, or prune them"),
    ("cancel", "End the work that continues without a client"),
    ("completion", "Print the completion script for a shell"),
    ("doctor", "Say which commands are served, and what is wrong"),
    (
        "history",
        "List the recent builds, or say why each operation of one ran",
    ),
    ("list", "List the daemons of all your workspaces"),
    ("logs", "Print the daemon's log"),
    ("restart", "Stop the daemon and start a new one"),
    ("shim", "Put a rush and a rushx that run rushd into a folder"),
    ("start", "Start the daemon"),
    ("status", "Say what the daemon is doing"),
    ("stop", "Stop the daemon and its work"),
    ("wait-idle", "Wait until the repository lock is free"),
];

/// Help must work in a broken repository too, so an error only leaves the repository's commands out.
pub fn help_text(root: Option<&Path>) -> String {
    match root.and_then(load_commands) {
        Some((_, commands)) => format!("{HELP}\n{}", command_overview(&commands)),
        None => HELP.to_owned(),
    }
}

/// `None` if the configuration is broken. Running a command will say what is wrong with it.
pub fn load_commands(root: &Path) -> Option<(Repository, Commands)> {
    let mut read_set = ReadSet::default();
    let repository = Repository::load(root, &mut read_set).ok()?;
    let commands = Commands::load(&repository, &mut read_set).ok()?;
    Some((repository, commands))
}
