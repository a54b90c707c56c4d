//! Tests that what was stored by the last release, or written against it, still works. They run a build of that release.

mod commands;
mod state;

use std::process::Command;

use crate::support::{Workspace, tools};

fn released(workspace: &Workspace, arguments: &str) -> Command {
    let mut command = workspace.command(tools::released_client());
    command.args(arguments.split_whitespace());
    command
}
