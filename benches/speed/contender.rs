//! Runs, times and checks the builds of one tool, in a copy of the workload of its own.

use std::collections::BTreeSet;
use std::time::Duration;
use std::{fs, thread};

use serde_json::Value;

use crate::figures::Subject;
use crate::peer_configuration::{configure_ninja, configure_nx, configure_turborepo};
use crate::timing::silent;
use crate::tool::Tool;
use crate::tool_driver::{ToolDriver, time_in};
use crate::workload::{SCRIPT, Workload};

pub struct Contender {
    pub driver: ToolDriver,
    pub workload: Workload,
}

impl Subject for Contender {
    fn tool(&self) -> Tool {
        self.driver.tool
    }
}

impl Contender {
    pub fn new(driver: ToolDriver, size: usize) -> Self {
        let workload = Workload::uncommitted(size, |builder| builder.cache(driver.tool.uses_rushs_cache()));
        let workspace = &workload.workspace;
        match driver.tool {
            Tool::Ninja => configure_ninja(&workload),
            Tool::Turborepo => configure_turborepo(workspace, &workload.graph()),
            Tool::Nx => configure_nx(workspace, &workload.graph(), SCRIPT, driver.node_modules()),
            _ => {}
        }
        workload.commit();
        driver.print_version(workspace);
        Self { driver, workload }
    }

    /// Times a build, which must run the scripts of exactly these projects.
    pub fn time_build(&self, arguments: &[&str], expected: &BTreeSet<usize>) -> f64 {
        let workspace = &self.workload.workspace;
        let mut command = self.driver.build_command(workspace);
        command.args(arguments);
        let (written, (milliseconds, output)) = self.workload.outputs_written_by(|| time_in(workspace, &mut command));
        // These also write outputs when they restore them, so we take their word for what they restored.
        let restored = match self.tool() {
            Tool::Turborepo => Some(number_after(&output, "Cached:")),
            Tool::Nx => Some(number_after(&output, "Cache:")),
            Tool::Rush { cache: true } => Some(number_after(&output, "==[ FROM CACHE:")),
            _ => None,
        };
        let is_right = match restored {
            Some(restored) => written.is_superset(expected) && restored + expected.len() == self.workload.size(),
            None => written == *expected,
        };
        let name = self.tool().name();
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
        self.driver.stop_daemon(&self.workload.workspace);
    }

    /// What a warm daemon holds; without one, the peak of a build with nothing to do.
    pub fn resident_mebibytes(&self) -> f64 {
        let workspace = &self.workload.workspace;
        match self.tool() {
            Tool::Rushd { .. } | Tool::RushdUnobserved => memory_mebibytes(workspace.daemon_pid(), "VmRSS:").unwrap(),
            Tool::Nx => {
                let record = workspace.read(".nx/workspace-data/d/server-process.json");
                memory_mebibytes(&serde_json::from_str::<Value>(&record).unwrap()["processId"], "VmRSS:").unwrap()
            }
            _ => {
                let mut child = silent(self.driver.build_command(workspace)).spawn().unwrap();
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
