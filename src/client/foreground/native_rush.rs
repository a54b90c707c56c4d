//! Finds native Rush: through `RUSHD_NATIVE_RUSH`, on `PATH`, or as the repository's `install-run-rush.js`.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::base::{Environment, Result, bail};
use crate::platform::this_process;
use crate::protocol::InvocationKind;

/// The command that runs `argv` in native Rush, with this process's own environment.
pub fn native_command(
    kind: InvocationKind,
    argv: &[String],
    root: Option<&Path>,
    cwd: &Path,
    environment: &Environment,
) -> Result<Command> {
    let mut command = find_native_rush(kind, root, cwd, environment)?;
    command.args(argv).current_dir(cwd);
    Ok(command)
}

fn find_native_rush(
    kind: InvocationKind,
    root: Option<&Path>,
    cwd: &Path,
    environment: &Environment,
) -> Result<Command> {
    // The variable names `rush`. Its `rushx` is expected beside it, but need not be there.
    if let Some(rush) = environment.non_empty("RUSHD_NATIVE_RUSH") {
        let program = match kind {
            InvocationKind::Rush => rush.to_owned(),
            InvocationKind::Rushx => format!("{rush}x"),
        };
        if let Some(path) = find_program(&program, cwd, environment) {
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
    if let Some(path) = find_program(name, cwd, environment) {
        return Ok(Command::new(path));
    }

    if let Some(root) = root
        && let Some(node) = find_program("node", cwd, environment)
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
fn find_program(program: &str, cwd: &Path, environment: &Environment) -> Option<PathBuf> {
    environment
        .programs(program, cwd)
        .find(|candidate| !is_this_executable(candidate))
}

fn is_this_executable(program: &Path) -> bool {
    device_and_inode(program) == device_and_inode(this_process::executable())
}

fn device_and_inode(path: &Path) -> Option<(u64, u64)> {
    let metadata = path.metadata().ok()?;
    Some((metadata.dev(), metadata.ino()))
}
