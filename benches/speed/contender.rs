//! Runs, times and checks the builds of one tool, in a copy of the workload of its own.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;
use std::{fs, thread};

use serde_json::Value;

use crate::peer_configuration::{configure_ninja, configure_nx, configure_turborepo};
use crate::support::tools;
use crate::timing::{cores, silent, time, time_with_output};
use crate::tool::{Tool, node_modules};
use crate::workload::{SCRIPT, Workload};

pub struct Contender {
    pub tool: Tool,
    pub workload: Workload,
    program: PathBuf,
}

impl Contender {
    pub fn new(tool: Tool, program: PathBuf, size: usize) -> Self {
        let has_cache = matches!(tool, Tool::Rushd { cache: true } | Tool::Rush { cache: true });
        let workload = Workload::uncommitted(size, |builder| builder.cache(has_cache));
        match tool {
            Tool::Ninja => configure_ninja(&workload),
            Tool::Turborepo => configure_turborepo(&workload),
            Tool::Nx => configure_nx(&workload, node_modules(&program)),
            Tool::Rushd { .. } | Tool::Rush { .. } => {}
        }
        workload.commit();
        Self {
            tool,
            workload,
            program,
        }
    }

    pub fn version(&self) -> String {
        if matches!(self.tool, Tool::Rush { .. }) {
            return tools::RUSH_VERSION.to_owned();
        }
        let (_, output) = self.time(&mut self.command(&["--version"]));
        let version = output.split_whitespace().find(|word| word.contains('.'));
        version.unwrap_or_default().to_owned()
    }

    fn command(&self, arguments: &[&str]) -> Command {
        let mut command = self.workload.workspace.command(&self.program);
        let variables: &[_] = match self.tool {
            Tool::Turborepo => &[("TURBO_TELEMETRY_DISABLED", "1"), ("DO_NOT_TRACK", "1")],
            // Without the last, the daemon installs the latest Nx in the background.
            Tool::Nx => &[("NX_DAEMON", "true"), ("NX_NO_CLOUD", "true"), ("NX_USE_LOCAL", "true")],
            // A daemon must stay warm while a slow peer has its turn.
            Tool::Rushd { .. } => &[("RUSHD_IDLE_TIMEOUT_SECONDS", "86400")],
            _ => &[],
        };
        command.args(arguments).envs(variables.iter().copied());
        command
    }

    fn build_command(&self) -> Command {
        let cores = cores().to_string();
        match self.tool {
            Tool::Rushd { .. } | Tool::Rush { .. } => self.command(&["build"]),
            Tool::Ninja => self.command(&[]),
            Tool::Turborepo => self.command(&["run", "build", "--output-logs=errors-only"]),
            Tool::Nx => self.command(&[
                "run-many",
                "--target=build",
                "--output-style=static",
                "--parallel",
                &cores,
            ]),
        }
    }

    fn time(&self, command: &mut Command) -> (f64, String) {
        time_with_output(command, &self.workload.workspace.base().join("output"))
    }

    /// Times a build, which must run the scripts of exactly these projects.
    pub fn time_build(&self, arguments: &[&str], expected: &BTreeSet<usize>) -> f64 {
        let mut command = self.build_command();
        command.args(arguments);
        let (written, (milliseconds, output)) = self.workload.outputs_written_by(|| self.time(&mut command));
        // These also write outputs when they restore them, so we take their word for what they restored.
        let restored = match self.tool {
            Tool::Turborepo => Some(number_after(&output, "Cached:")),
            Tool::Nx => Some(number_after(&output, "Cache:")),
            Tool::Rush { cache: true } => Some(number_after(&output, "==[ FROM CACHE:")),
            _ => None,
        };
        let is_right = match restored {
            Some(restored) => written.is_superset(expected) && restored + expected.len() == self.workload.size(),
            None => written == *expected,
        };
        let name = self.tool.name();
        assert!(
            is_right,
            "{name} had {} to build, and wrote {} outputs:\n{output}",
            expected.len(),
            written.len()
        );
        milliseconds
    }

    /// Builds everything with a stand-in for npm, through which Turborepo starts each script. npm reads every
    /// project's package.json each time, which at 1,000 projects would take longer than the rest of the benchmark.
    pub fn build_without_npm(&self) {
        let workspace = &self.workload.workspace;
        workspace.install_program("npm", SCRIPT);
        self.time_build(&[], &(0..self.workload.size()).collect());
        workspace.remove("../bin/npm");
    }

    pub fn stop_daemon(&self) {
        let arguments = match self.tool {
            Tool::Rushd { .. } => ["daemon", "stop"],
            Tool::Nx => ["daemon", "--stop"],
            _ => return,
        };
        // There may be none to stop.
        time(&mut silent(self.command(&arguments)));
    }

    /// What a warm daemon holds; without one, the peak of a build with nothing to do.
    pub fn resident_mebibytes(&self) -> f64 {
        let workspace = &self.workload.workspace;
        match self.tool {
            Tool::Rushd { .. } => memory_mebibytes(workspace.daemon_pid(), "VmRSS:").unwrap(),
            Tool::Nx => {
                let record = workspace.read(".nx/workspace-data/d/server-process.json");
                memory_mebibytes(&serde_json::from_str::<Value>(&record).unwrap()["processId"], "VmRSS:").unwrap()
            }
            _ => {
                let mut child = silent(self.build_command()).spawn().unwrap();
                let mut peak = 0.0;
                while let Some(mebibytes) = memory_mebibytes(child.id(), "VmHWM:") {
                    peak = mebibytes;
                    thread::sleep(Duration::from_millis(1));
                }
                assert!(child.wait().unwrap().success());
                peak
            }
        }
    }
}

impl Drop for Contender {
    fn drop(&mut self) {
        self.stop_daemon();
    }
}

/// `None` once the process has exited.
fn memory_mebibytes(pid: impl std::fmt::Display, field: &str) -> Option<f64> {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
    if !status.contains(field) {
        return None;
    }
    Some(number_after(&status, field) as f64 / 1024.0)
}

/// Zero if the label does not occur.
fn number_after(text: &str, label: &str) -> usize {
    let Some((_, rest)) = text.rsplit_once(label) else {
        return 0;
    };
    let digits: String = rest.trim_start().chars().take_while(char::is_ascii_digit).collect();
    digits.parse().unwrap_or(0)
}
