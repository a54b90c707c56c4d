//! Scripts that run in the client, because they have a terminal.

use std::io::{self, Write};
use std::path::Path;
use std::process::Stdio;

use super::child::{self, ForegroundExit};
use crate::base::{Context, Environment, Result, Stream};
use crate::platform::descriptor::raise_open_file_limit;
use crate::workspace::{
    ReadSet, Refusal, Repository, ResolvedRushx, RushxArguments, ScriptAction, ScriptSequence, request_environment,
};

pub fn resolve_rushx(
    root: Option<&Path>,
    cwd: &Path,
    argv: &[String],
    environment: Environment,
) -> Result<ResolvedRushx, Refusal> {
    let read_set = &mut ReadSet::default();
    let repository = root.map(|root| Repository::load(root, read_set)).transpose()?;
    let environment = request_environment(repository.as_ref(), environment, read_set)?;
    let mut run = RushxArguments::parse(argv).resolve(repository.as_ref(), cwd, &environment, read_set)?;
    if let Some(repository) = repository.filter(Repository::needs_node_version)
        && let Ok(mut node) = environment.command("node", cwd)
    {
        let version = node
            .arg("--version")
            .output()
            .context(|| "node --version failed")?
            .stdout;
        let warning = repository.check_node(&String::from_utf8_lossy(&version), &environment)?;
        run.stderr.extend(warning.map(|warning| warning + "\n"));
    }
    Ok(run)
}

/// Returns the exit code.
pub fn perform(mut routine: ScriptSequence) -> Result<u8> {
    raise_open_file_limit().context(|| "cannot raise the limit on open files")?;
    loop {
        let command = match routine.next_action() {
            ScriptAction::End { exit_code } => return Ok(exit_code),
            ScriptAction::Print(stream, text) => {
                // A script whose reader has left finds that out by itself.
                let _ = if stream == Stream::Stdout {
                    write!(io::stdout(), "{text}")
                } else {
                    write!(io::stderr(), "{text}")
                };
                continue;
            }
            ScriptAction::Main(script)
            | ScriptAction::Hook {
                script,
                shows_output: true,
            } => script.command()?,
            ScriptAction::Hook {
                script,
                shows_output: false,
            } => {
                let mut command = script.command()?;
                command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
                command
            }
        };
        match child::run(command)? {
            ForegroundExit::Finished(exit) => routine.script_ended(exit),
            // The signal ends native Rush whatever the script makes of it, so nothing may follow as after a success.
            ForegroundExit::Interrupted(signal, _) | ForegroundExit::Cancelled(signal) => return Ok(128 + signal as u8),
        }
    }
}
