//! Runs a `rushx` script or a global command in the client, where it has the user's terminal.

use std::io::{self, Write};
use std::path::Path;
use std::process::{Command, Stdio};

use super::child::{ForegroundExit, run_in_foreground};
use crate::base::{Context, Environment, Result, Stream};
use crate::client::exit_code;
use crate::platform::descriptor::raise_open_file_limit;
use crate::protocol::FifoVariables;
use crate::workspace::{
    ReadSet, Refusal, Repository, ResolvedRushx, RushxArguments, ScriptAction, ScriptSequence, request_environment,
};

/// Finds the script that `argv` names, and its hooks.
pub fn resolve_rushx(
    root: Option<&Path>,
    cwd: &Path,
    argv: &[String],
    environment: Environment,
    fifo_variables: &FifoVariables,
) -> Result<ResolvedRushx, Refusal> {
    let mut read_set = ReadSet::default();
    let repository = match root {
        Some(root) => Some(Repository::load(root, &mut read_set).map_err(Refusal::without_lock)?),
        None => None,
    };
    let environment = request_environment(repository.as_ref(), environment, fifo_variables, &mut read_set)?;
    let mut resolved = RushxArguments::parse(argv).resolve(repository.as_ref(), cwd, &environment, &mut read_set)?;

    if let Some(repository) = &repository
        && repository.needs_node_version()
        && let Ok(node) = environment.command("node", cwd)
        && let Some(warning) = repository.check_node(&node_version(node)?, &environment)?
    {
        resolved.stderr += &format!("{warning}\n");
    }
    Ok(resolved)
}

/// What `node --version` prints.
pub fn node_version(mut node: Command) -> Result<String> {
    let output = node.arg("--version").output().context(|| "node --version failed")?;
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

/// Runs a script and its hooks, one after the other. Returns the exit code.
pub fn run_scripts(mut sequence: ScriptSequence) -> Result<u8> {
    raise_open_file_limit().context(|| "cannot raise the limit on open files")?;
    loop {
        let command = match sequence.next_action() {
            ScriptAction::End { exit_code } => return Ok(exit_code),
            ScriptAction::Print(stream, text) => {
                print(stream, &text);
                continue;
            }
            ScriptAction::Main(script) => script.command()?,
            ScriptAction::Hook { script, shows_output } => {
                let mut command = script.command()?;
                if !shows_output {
                    command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
                }
                command
            }
        };

        match run_in_foreground(command)? {
            ForegroundExit::Finished(exit) => sequence.script_ended(exit),
            // The signal ends native Rush whatever the script makes of it, so nothing may follow as after a success.
            ForegroundExit::Interrupted(signal, _) | ForegroundExit::Cancelled(signal) => {
                return Ok(exit_code::for_signal(signal));
            }
        }
    }
}

/// Ignores a failure, because a script whose reader has left finds that out by itself.
fn print(stream: Stream, text: &str) {
    let _ = match stream {
        Stream::Stdout => write!(io::stdout(), "{text}"),
        Stream::Stderr => write!(io::stderr(), "{text}"),
    };
}
