//! The client: arguments, connecting or launching, rendering, terminal scripts and hand-over.

mod cli;
mod commands;
mod connect;
mod foreground;
mod render;

use std::io::{self, Write};
use std::path::Path;

use self::cli::arguments::HELP;
pub use self::cli::arguments::{ClientCommand, ClientOptions};
use self::cli::completion;
use self::commands::daemon::DaemonCommandContext;
use self::commands::run::RushInvocation;
use self::render::event_log::EventLog;
use self::render::trace::TraceFile;
use crate::base::{Context, Environment, Result, now_us};
use crate::protocol::{Endpoint, InvocationKind};
use crate::workspace::{Commands, ReadSet, Repository, command_overview, find_root, missing_root};

/// Returns the exit code. `is_rushx` is set when the program was called through a link of that name.
pub fn main(is_rushx: bool) -> Result<u8> {
    let arguments = || {
        std::env::args_os()
            .skip(1)
            .map(|argument| argument.to_string_lossy().into_owned())
    };
    let parsed = ClientOptions::parse(is_rushx, arguments().collect());
    let (is_json, command) = match &parsed {
        Ok((options, ClientCommand::Run { kind, argv })) if options.json || options.trace.is_some() => {
            let rushx = (*kind == InvocationKind::Rushx).then(|| "rushx".to_owned());
            (options.json, rushx.into_iter().chain(argv.iter().cloned()).collect())
        }
        // Whoever asked for events gets the mistake as one too.
        Err(_) if !is_rushx && arguments().any(|argument| argument == "--json") => (true, Vec::new()),
        _ => return parsed.and_then(|(options, task)| perform(options, task, &mut EventLog::default())),
    };
    let mut event_log = EventLog::begin(is_json, &command);
    let outcome = parsed.and_then(|(options, task)| perform(options, task, &mut event_log));
    event_log.time_us = now_us();
    let outcome = event_log.end(outcome);
    event_log.print();
    outcome
}

fn perform(options: ClientOptions, task: ClientCommand, event_log: &mut EventLog) -> Result<u8> {
    let folder = Path::new(".").join(&options.folder);
    let cwd = folder
        .canonicalize()
        .context(|| format!("The folder {} cannot be used", folder.display()))?;
    let (root, environment) = (find_root(&cwd), Environment::of_this_process());
    let print = |text: &str| {
        io::stdout()
            .write_all(text.as_bytes())
            .map(|()| 0)
            .context(|| "cannot print")
    };
    match task {
        ClientCommand::Version => print(concat!("rushd ", env!("CARGO_PKG_VERSION"), "\n")),
        ClientCommand::Help => {
            print(&(HELP.to_owned() + &root.and_then(|root| repository_help(&root)).unwrap_or_default()))
        }
        ClientCommand::CompletionScript { shell } => print(completion::script(&shell)?),
        ClientCommand::Complete { line, replaced_by_bash } => print(&completion::complete(
            &cwd,
            environment.non_empty("HOME"),
            &line,
            replaced_by_bash.as_deref(),
        )),
        ClientCommand::Run { kind, argv } => {
            event_log.trace = options
                .trace
                .as_ref()
                .map(|path| TraceFile::create(cwd.join(path)))
                .transpose()?;
            RushInvocation {
                event_log,
                options,
                kind,
                argv,
                cwd,
                root,
                environment,
            }
            .run()
        }
        ClientCommand::Daemon(control) => {
            let root = root.ok_or_else(|| missing_root(&cwd))?;
            let endpoint = Endpoint::new(Endpoint::runtime_folder(&environment), &root);
            DaemonCommandContext {
                root: &root,
                endpoint,
                environment: &environment,
            }
            .perform(&control)
        }
    }
}

/// Help must work in a broken repository too, so an error only leaves this part out.
fn repository_help(root: &Path) -> Option<String> {
    let sources = &mut ReadSet::default();
    Some(format!(
        "\n{}",
        command_overview(&Commands::load(&Repository::load(root, sources).ok()?, sources).ok()?)
    ))
}
