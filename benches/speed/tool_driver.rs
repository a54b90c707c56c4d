//! Starts one tool's commands in a workspace, with the options and variables that suit it best.

use std::path::{Path, PathBuf};
use std::process::Command;

use crate::options::Options;
use crate::support::{Workspace, tools};
use crate::timing::{cores, silent, time, time_with_output};
use crate::tool::{Tool, node_modules};

#[derive(Clone)]
pub struct ToolDriver {
    pub tool: Tool,
    program: PathBuf,
}

impl ToolDriver {
    /// Those of the `tools` that can take part with so many projects.
    pub fn find_all(tools: &[Tool], options: &Options, size: usize) -> Vec<Self> {
        let mut drivers = Vec::new();
        for &tool in tools {
            if let Some(program) = tool.program(options, size) {
                drivers.push(Self { tool, program });
            }
        }
        drivers
    }

    /// The folder in which a tool from npm is installed.
    pub fn node_modules(&self) -> &Path {
        node_modules(&self.program)
    }

    pub fn print_version(&self, workspace: &Workspace) {
        let output = match self.tool {
            Tool::Rush { .. } => tools::RUSH_VERSION.to_owned(),
            _ => time_in(workspace, &mut self.command(workspace, &["--version"])).1,
        };
        let version = output.split_whitespace().find(|word| word.contains('.'));
        println!("  {}: {}", self.tool.name(), version.unwrap_or_default());
    }

    fn command(&self, workspace: &Workspace, arguments: &[&str]) -> Command {
        let mut command = workspace.command(&self.program);
        let variables: &[_] = match self.tool {
            Tool::Turborepo => &[("TURBO_TELEMETRY_DISABLED", "1"), ("DO_NOT_TRACK", "1")],
            // Without the last, the daemon installs the latest Nx in the background.
            Tool::Nx => &[("NX_DAEMON", "true"), ("NX_NO_CLOUD", "true"), ("NX_USE_LOCAL", "true")],
            Tool::RushdUnobserved => &[("RUSHD_OBSERVE", "0")],
            _ => &[],
        };
        command.args(arguments).envs(variables.iter().copied());
        if self.tool.is_rushd() {
            // A daemon must stay warm while a slow peer has its turn.
            command.env("RUSHD_IDLE_TIMEOUT_SECONDS", "86400");
            command.env_remove("RUSHD_CACHE_MILLISECONDS_MIN");
        }
        command
    }

    pub fn build_command(&self, workspace: &Workspace) -> Command {
        let cores = cores().to_string();
        let arguments: &[&str] = match self.tool {
            // What a terminal gets.
            Tool::Rushd { .. } | Tool::RushdUnobserved => &["-q", "build"],
            Tool::Rush { .. } => &["build"],
            Tool::Ninja => &[],
            Tool::TscBuild => &["--build"],
            Tool::Turborepo => &["run", "build", "--output-logs=errors-only"],
            Tool::Nx => &[
                "run-many",
                "--target=build",
                "--output-style=static",
                "--parallel",
                &cores,
            ],
        };
        self.command(workspace, arguments)
    }

    pub fn stop_daemon(&self, workspace: &Workspace) {
        let arguments = match self.tool {
            Tool::Rushd { .. } | Tool::RushdUnobserved => ["daemon", "stop"],
            Tool::Nx => ["daemon", "--stop"],
            _ => return,
        };
        // There may be none to stop.
        time(&mut silent(self.command(workspace, &arguments)));
    }
}

/// Returns the milliseconds, and what the command has printed.
pub fn time_in(workspace: &Workspace, command: &mut Command) -> (f64, String) {
    time_with_output(command, &workspace.base().join("output"))
}
