//! Finding and running native Rush.

use std::ffi::OsString;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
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
    let suffix = if kind == InvocationKind::Rushx { "x" } else { "" };
    let name = format!("rush{suffix}");
    let chosen = environment
        .non_empty("RUSHD_NATIVE_RUSH")
        .map(|program| format!("{program}{suffix}"));
    let find = |program| {
        environment
            .programs(program, cwd)
            .find(|candidate| !is_this_executable(candidate))
    };
    let installer = root.map(|root| root.join(format!("common/scripts/install-run-{name}.js")));

    let words: Vec<OsString> = if let Some(program) = chosen.as_deref().and_then(find) {
        vec![program.into()]
    } else if let Some(program) = chosen.as_ref().filter(|_| suffix.is_empty()) {
        bail!("RUSHD_NATIVE_RUSH names {program}, which is not a program other than rushd");
    } else if let Some(program) = find(&name) {
        vec![program.into()]
    } else if let Some((node, installer)) = find("node").zip(installer.filter(|path| path.is_file())) {
        vec![node.into(), installer.into()]
    } else {
        bail!("native {name} was not found. Install @microsoft/rush, or set RUSHD_NATIVE_RUSH to its rush program.");
    };
    let mut command = Command::new(&words[0]);
    command.args(&words[1..]).args(argv).current_dir(cwd);
    Ok(command)
}

fn is_this_executable(program: &Path) -> bool {
    let identity = |path: &Path| path.metadata().ok().map(|file| (file.dev(), file.ino()));
    identity(program) == identity(this_process::executable())
}
