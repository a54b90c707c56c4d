//! Carries out the command that the command line asks for.

mod daemon;
mod run;
mod shim;

use std::io::{self, Write};
use std::path::Path;

use self::run::RushInvocation;
use super::cli::arguments::ClientArguments;
use super::cli::command::ClientCommand;
use super::cli::completion;
use super::cli::help::help_text;
use super::render::event_log::EventLog;
use super::render::trace::TraceFile;
use crate::base::{Context, Environment, Result};
use crate::protocol::FifoVariables;
use crate::workspace::{find_root, missing_root};

/// Returns the exit code.
pub fn execute(arguments: ClientArguments, environment: Environment, event_log: &mut EventLog) -> Result<u8> {
    let ClientArguments { options, command } = arguments;
    let folder = Path::new(".").join(&options.folder);
    let cwd = folder
        .canonicalize()
        .context(|| format!("The folder {} cannot be used", folder.display()))?;
    let root = find_root(&cwd);

    match command {
        ClientCommand::Run { kind, argv } => {
            if let Some(path) = &options.trace {
                event_log.record_trace(TraceFile::create(cwd.join(path))?);
            }
            let mut invocation = RushInvocation {
                event_log,
                options,
                kind,
                argv,
                cwd,
                root,
                environment,
                fifo_variables: FifoVariables::new(),
            };
            invocation.run()
        }
        ClientCommand::Daemon(command) => {
            let root = root.ok_or_else(|| missing_root(&cwd))?;
            daemon::execute(command, &root, &cwd, &environment)
        }
        ClientCommand::ListDaemons { json } => daemon::list_all(json, &environment),
        ClientCommand::StopAllDaemons => daemon::stop_all(&environment),
        ClientCommand::Shim { folder } => print(&shim::install(&cwd.join(folder), &environment)?),
        ClientCommand::Version => print(concat!("rushd ", env!("CARGO_PKG_VERSION"), "\n")),
        ClientCommand::Help => print(&help_text(root.as_deref())),
        ClientCommand::CompletionScript { shell } => print(completion::script(&shell)?),
        ClientCommand::Complete { line, replaced_by_bash } => {
            let home = environment.non_empty("HOME");
            print(&completion::complete(&cwd, home, &line, replaced_by_bash.as_deref()))
        }
    }
}

/// Returns the exit code of a command that only prints `text`.
fn print(text: &str) -> Result<u8> {
    io::stdout().write_all(text.as_bytes()).context(|| "cannot print")?;
    Ok(0)
}
