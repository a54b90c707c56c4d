//! Finds native Rush: through `RUSHD_NATIVE_RUSH`, on `PATH`, or as the repository's `install-run-rush.js`.
//!
//! What it finds may be a wrapper that calls rushd again. That call knows the wrapper from a variable, and looks further.

use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use crate::base::{Context, Environment, Error, Result, bail, error, regular_file};
use crate::platform::this_process;
use crate::protocol::InvocationKind;
use crate::workspace::find_root;

/// The programs that this command has been handed to, as a JSON array.
const TRIED_VARIABLE: &str = "RUSHD_HANDED_TO";
/// Rush sets it as it starts, so a hand-over that arrives without it has not been through Rush.
const SET_BY_RUSH: &str = "RUSH_INVOKED_FOLDER";
/// Has rushd answer `--version` itself, under any name.
const PROBE_VARIABLE: &str = "RUSHD_PROBE";
const WRAPPER_BYTES_MAX: u64 = 16 << 10;

/// Whether this process was started by a hand-over that was meant for native Rush.
pub fn has_come_back(environment: &Environment) -> bool {
    environment.get(TRIED_VARIABLE).is_some() && !is_called_by_rush(environment)
}

/// Whether a script or a hook of Rush's, or of ours, is among this process's ancestors.
pub fn is_called_by_rush(environment: &Environment) -> bool {
    environment.get(SET_BY_RUSH).is_some()
}

pub fn is_probed(environment: &Environment) -> bool {
    environment.get(PROBE_VARIABLE).is_some()
}

/// Replaces this process with native Rush, and returns only if that fails.
pub fn execute(kind: InvocationKind, argv: &[String], environment: &Environment) -> Error {
    let cwd = Path::new(".")
        .canonicalize()
        .context(|| "The current folder cannot be used");
    match cwd.and_then(|cwd| native_command(kind, argv, find_root(&cwd).as_deref(), &cwd, environment)) {
        Ok(command) => replace_process(command),
        Err(error) => error,
    }
}

pub fn replace_process(mut command: Command) -> Error {
    let error = command.exec();
    error!("cannot run {}: {error}", command.get_program().display())
}

/// The command that runs `argv` in native Rush, with this process's own environment.
pub fn native_command(
    kind: InvocationKind,
    argv: &[String],
    root: Option<&Path>,
    cwd: &Path,
    environment: &Environment,
) -> Result<Command> {
    let mut search = NativeRushSearch::new(root, cwd, environment);
    let mut command = search.find(kind)?;
    search.pass_over(command.get_program().as_ref());
    let tried = serde_json::to_string(&search.passed_over).context(|| "cannot note the hand-over")?;
    command.args(argv).current_dir(cwd);
    command.env(TRIED_VARIABLE, tried).env_remove(SET_BY_RUSH);
    Ok(command)
}

pub struct NativeRushSearch<'a> {
    root: Option<&'a Path>,
    cwd: &'a Path,
    environment: &'a Environment,
    /// The programs that lead back to rushd.
    pub passed_over: Vec<String>,
}

impl<'a> NativeRushSearch<'a> {
    pub fn new(root: Option<&'a Path>, cwd: &'a Path, environment: &'a Environment) -> Self {
        let tried = environment.get(TRIED_VARIABLE).filter(|_| has_come_back(environment));
        Self {
            root,
            cwd,
            environment,
            passed_over: tried
                .and_then(|json| serde_json::from_str(json).ok())
                .unwrap_or_default(),
        }
    }

    fn pass_over(&mut self, program: &Path) {
        self.passed_over.push(program.to_string_lossy().into_owned());
    }

    /// Finds `rush` as a hand-over would in the end, by asking each candidate for its version.
    pub fn find_by_probing(&mut self) -> Result<Command> {
        loop {
            let command = self.find(InvocationKind::Rush)?;
            let program = Path::new(command.get_program());
            if command.get_args().next().is_some() || !leads_back(program) {
                return Ok(command);
            }
            self.pass_over(program);
        }
    }

    fn find(&mut self, kind: InvocationKind) -> Result<Command> {
        // The variable names `rush`. Its `rushx` is expected beside it, but need not be there.
        if let Some(rush) = self.environment.non_empty("RUSHD_NATIVE_RUSH") {
            let program = match kind {
                InvocationKind::Rush => rush.to_owned(),
                InvocationKind::Rushx => format!("{rush}x"),
            };
            if let Some(path) = self.find_program(&program) {
                return Ok(Command::new(path));
            }
            if kind == InvocationKind::Rush {
                bail!("RUSHD_NATIVE_RUSH names {program}, which is not a program other than rushd");
            }
        }

        let name = match kind {
            InvocationKind::Rush => "rush",
            InvocationKind::Rushx => "rushx",
        };
        if let Some(path) = self.find_program(name) {
            return Ok(Command::new(path));
        }

        if let Some(root) = self.root
            && let Some(node) = self.find_program("node")
        {
            let script = root.join(format!("common/scripts/install-run-{name}.js"));
            if script.is_file() {
                let mut command = Command::new(node);
                command.arg(script);
                return Ok(command);
            }
        }

        bail!("native {name} was not found. Install @microsoft/rush, or set RUSHD_NATIVE_RUSH to its rush program.")
    }

    /// Skips this executable, which may be installed under the name `rush` or `rushx`.
    fn find_program(&mut self, program: &str) -> Option<PathBuf> {
        for candidate in self.environment.programs(program, self.cwd) {
            let name = candidate.to_string_lossy();
            if is_this_executable(&candidate) || self.passed_over.iter().any(|passed| *passed == name) {
                continue;
            }
            if !names_our_client(&candidate) {
                return Some(candidate);
            }
            self.pass_over(&candidate);
        }
        None
    }
}

/// Such a wrapper is not even tried, since it may clear the variable by which we would know it again.
fn names_our_client(program: &Path) -> bool {
    let mut script = String::new();
    let read = regular_file::open(program).and_then(|file| file.take(WRAPPER_BYTES_MAX).read_to_string(&mut script));
    read.is_ok() && (script.contains("rushd-client") || script.contains("rushx-client"))
}

/// It is asked outside any repository, where Rush itself would install nothing.
fn leads_back(program: &Path) -> bool {
    if program
        .canonicalize()
        .is_ok_and(|real| real.ends_with("@microsoft/rush/bin/rush"))
    {
        return false;
    }
    let mut command = Command::new(program);
    command.arg("--version").env(PROBE_VARIABLE, "1");
    let output = command.current_dir("/").stdin(Stdio::null()).output();
    output.is_ok_and(|output| output.stdout.starts_with(b"rushd "))
}

pub fn is_this_executable(program: &Path) -> bool {
    device_and_inode(program) == device_and_inode(this_process::executable())
}

fn device_and_inode(path: &Path) -> Option<(u64, u64)> {
    let metadata = path.metadata().ok()?;
    Some((metadata.dev(), metadata.ino()))
}
