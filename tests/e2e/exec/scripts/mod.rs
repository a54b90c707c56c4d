//! Tests `rushx` scripts and global commands.

mod cancel;
mod completion;
mod global_commands;
mod resolution;
mod streams;
mod terminal;

use std::os::unix::fs::symlink;
use std::process::Command;

use nix::unistd::Pid;
use serde_json::{Value, json};

use crate::support::{Builder, CLIENT, Workspace};

const COMMAND_LINE: &str = "common/config/rush/command-line.json";
const EVAL: &str = r#"eval "$SCRIPT""#;

/// The script `eval` of the project `a`, and the global commands `exclusive` and `safe`, all run `$SCRIPT`.
fn builder() -> Builder {
    let mut safe = global("safe", EVAL);
    safe["safeForSimultaneousRushProcesses"] = true.into();
    let commands = json!({ "commands": [global("exclusive", EVAL), safe] });
    Workspace::builder("a").script("a", "eval", EVAL).command_line(commands)
}

fn global(name: &str, script: &str) -> Value {
    json!({ "commandKind": "global", "name": name, "summary": name, "shellCommand": script })
}

/// Puts the client on the `PATH` under each of its names.
fn create(builder: Builder) -> Workspace {
    let workspace = builder.create();
    for name in ["rushd-client", "rushx", "rushx-client"] {
        symlink(CLIENT, workspace.base().join("bin").join(name)).unwrap();
    }
    workspace
}

fn workspace() -> Workspace {
    create(builder())
}

/// A line of shell, typed in the project's folder.
fn shell(workspace: &Workspace, line: &str, script: &str) -> Command {
    let mut command = workspace.command("sh");
    command
        .args(["-c", line])
        .current_dir(workspace.path("a"))
        .env("SCRIPT", script)
        .env("RUSHD_LOG", "debug");
    command
}

fn rushx(workspace: &Workspace, script: &str) -> Command {
    shell(workspace, "exec rushx -q eval", script)
}

fn exclusive(workspace: &Workspace, script: &str) -> Command {
    shell(workspace, "exec rushd-client exclusive", script)
}

#[track_caller]
fn pid_in(text: &str) -> Pid {
    Pid::from_raw(
        text.split_whitespace()
            .next()
            .and_then(|word| word.parse().ok())
            .expect(text),
    )
}
