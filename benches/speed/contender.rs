//! rushd and its peers, each with its best ordinary configuration, in a copy of the workload of its own.

use std::collections::BTreeSet;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;
use std::{env, fs, thread};

use serde_json::{Value, json};

use crate::options::Options;
use crate::support::{CLIENT, tools};
use crate::timing::{cores, silent, time, time_with_output};
use crate::workload::{self, SCRIPT, Workload};

#[derive(Clone, Copy, PartialEq)]
pub enum Tool {
    Rushd { cache: bool },
    Ninja,
    Turborepo,
    Nx,
    Rush { cache: bool },
}

impl Tool {
    pub const ALL: [Self; 7] = [
        Self::Rushd { cache: false },
        Self::Rushd { cache: true },
        Self::Ninja,
        Self::Nx,
        Self::Rush { cache: false },
        Self::Rush { cache: true },
        Self::Turborepo,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Rushd { cache: false } => "rushd",
            Self::Rushd { cache: true } => "rushd, cache on",
            Self::Ninja => "Ninja",
            Self::Turborepo => "Turborepo",
            Self::Nx => "Nx",
            Self::Rush { cache: false } => "Rush",
            Self::Rush { cache: true } => "Rush, cache on",
        }
    }

    pub fn is_slow(self) -> bool {
        !matches!(self, Self::Rushd { .. } | Self::Ninja)
    }

    /// Says why, if the tool cannot take part at this size.
    pub fn program(self, options: &Options, size: usize) -> Option<PathBuf> {
        let (peer, program) = match self {
            Self::Rushd { .. } => return Some(CLIENT.into()),
            Self::Ninja => ("ninja", on_path("ninja")),
            Self::Turborepo => (
                "turbo",
                tools::find("peers", "turbo").and_then(|launcher| turbo_binary(&launcher)),
            ),
            Self::Nx => ("nx", tools::find("peers", "nx")),
            Self::Rush { cache } => (
                if cache { "rush-cache" } else { "rush" },
                tools::find(&format!("rush-{}", tools::RUSH_VERSION), "rush"),
            ),
        };
        if !options.peers.iter().any(|name| name == peer) || self.is_slow() && size > options.slow_peers_size_max {
            println!("  {}: left out", self.name());
            return None;
        }
        if program.is_none() {
            println!("  {}: MISSING", self.name());
        }
        program
    }
}

fn on_path(program: &str) -> Option<PathBuf> {
    env::split_paths(&env::var_os("PATH")?)
        .map(|folder| folder.join(program))
        .find(|path| path.is_file())
}

/// The executable itself, which spares Turborepo the start of its Node launcher.
fn turbo_binary(launcher: &Path) -> Option<PathBuf> {
    let platforms = fs::read_dir(node_modules(launcher).join("@turbo")).ok()?;
    platforms
        .flatten()
        .map(|platform| platform.path().join("bin/turbo"))
        .find(|path| path.is_file())
}

fn node_modules(launcher: &Path) -> &Path {
    launcher.ancestors().nth(2).unwrap()
}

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
        let output = match self.tool {
            Tool::Rush { .. } => return tools::RUSH_VERSION.to_owned(),
            _ => self.time(&mut self.command(&["--version"])).1,
        };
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
    status
        .contains(field)
        .then(|| number_after(&status, field) as f64 / 1024.0)
}

/// Zero if the label does not occur.
fn number_after(text: &str, label: &str) -> usize {
    let Some((_, rest)) = text.rsplit_once(label) else {
        return 0;
    };
    rest.trim_start()
        .split(|c: char| !c.is_ascii_digit())
        .next()
        .unwrap()
        .parse()
        .unwrap_or(0)
}

fn configure_ninja(workload: &Workload) {
    let mut text = format!("rule script\n  command = cd $project && {SCRIPT}\n  description = $project\n");
    for (project, below) in workload.dependencies.iter().enumerate() {
        let (name, output) = (workload::name(project), workload::output(project));
        let inputs: Vec<_> = workload::sources(project)
            .chain(below.iter().copied().map(workload::output))
            .collect();
        text += &format!(
            "build {output}: script {name}/package.json {}\n  project = {name}\n",
            inputs.join(" ")
        );
    }
    workload.workspace.write("build.ninja", text);
}

fn configure_turborepo(workload: &Workload) {
    let workspace = &workload.workspace;
    let root = json!({ "name": "root", "private": true, "packageManager": "npm@10.0.0", "workspaces": ["p*"] });
    let mut packages = json!({ "": root });
    for name in (0..workload.size()).map(workload::name) {
        packages[format!("node_modules/{name}")] = json!({ "resolved": name, "link": true });
        packages[name] = json!({ "version": "1.0.0" });
    }
    let tasks = json!({ "build": { "dependsOn": ["^build"], "outputs": ["lib/**"] } });
    workspace.write("package.json", root.to_string());
    workspace.write(
        "package-lock.json",
        json!({ "lockfileVersion": 3, "packages": packages }).to_string(),
    );
    workspace.write(
        "turbo.json",
        json!({ "noUpdateNotifier": true, "tasks": tasks }).to_string(),
    );
    workspace.write("../home/.npmrc", "update-notifier=false\n");
}

/// A `command` target runs the script with no package manager in between.
fn configure_nx(workload: &Workload, node_modules: &Path) {
    let workspace = &workload.workspace;
    for (project, below) in workload.dependencies.iter().enumerate() {
        let name = workload::name(project);
        let build = json!({ "command": SCRIPT, "options": { "cwd": name }, "dependsOn": ["^build"], "cache": true,
                            "outputs": ["{projectRoot}/lib"] });
        let below: Value = below.iter().copied().map(workload::name).collect();
        let content = json!({ "name": name, "implicitDependencies": below, "targets": { "build": build } });
        workspace.write(format!("{name}/project.json"), content.to_string());
        workspace.remove(format!("{name}/package.json"));
    }
    workspace.write("package.json", json!({ "name": "root", "private": true }).to_string());
    workspace.write(
        "nx.json",
        json!({ "neverConnectToCloud": true, "analytics": false }).to_string(),
    );
    symlink(node_modules, workspace.path("node_modules")).unwrap();
}
