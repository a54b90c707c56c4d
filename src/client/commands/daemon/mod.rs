//! Carries out the `daemon` commands that concern a workspace or its daemon.

mod all_daemons;
mod cache;
mod doctor;
mod history;
mod status;
mod stop;

use std::io::{self, Seek, Write};
use std::path::Path;
use std::time::Duration;

use nix::sys::signal::Signal;

pub use self::all_daemons::{list_all, stop_all};
use self::stop::{stop, stop_for_successor};
use crate::base::{Context, Environment, Error, Result, bail, regular_file};
use crate::client::cli::command::{DaemonCommand, LogsOptions, StatusOptions};
use crate::client::connect::launch::connect_or_launch;
use crate::client::connect::query;
use crate::client::exit_code;
use crate::client::render::status_text::NOT_RUNNING;
use crate::protocol::wording::counted;
use crate::protocol::{Endpoint, Message, WorkspaceActivity};

/// For what sends no event: a daemon that has not started, a lock with no daemon to watch it, a growing log.
const POLL_INTERVAL: Duration = Duration::from_millis(100);

struct DaemonCommandContext<'a> {
    root: &'a Path,
    endpoint: Endpoint,
    environment: &'a Environment,
}

enum DaemonCommandError {
    Failed(Error),
    /// Nobody reads stdout any more, as after `| head`.
    BrokenPipe,
}

impl From<Error> for DaemonCommandError {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

impl From<io::Error> for DaemonCommandError {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::BrokenPipe => Self::BrokenPipe,
            _ => Self::Failed(Error::new(error.to_string())),
        }
    }
}

/// The exit code, or why the command stopped short.
type DaemonCommandResult = Result<u8, DaemonCommandError>;

/// Returns the exit code.
pub fn execute(command: DaemonCommand, root: &Path, cwd: &Path, environment: &Environment) -> Result<u8> {
    let context = DaemonCommandContext {
        root,
        endpoint: Endpoint::new(Endpoint::runtime_folder(environment), root),
        environment,
    };

    let result = match command {
        DaemonCommand::Start => context.start(),
        DaemonCommand::Stop => stop(&context.endpoint),
        DaemonCommand::Restart => context.restart(),
        DaemonCommand::Cancel => context.cancel(),
        DaemonCommand::Doctor { selectors } => context.doctor(&selectors, cwd),
        DaemonCommand::History(options) => context.show_history(options, cwd),
        DaemonCommand::Cache { json } => context.show_cache(json),
        DaemonCommand::PruneCache(extent) => context.prune_cache(extent),
        DaemonCommand::Logs(options) => context.logs(options),
        DaemonCommand::Status(options) if options.watch => context.watch_status(options),
        DaemonCommand::Status(options) => context.print_status(options),
        DaemonCommand::WaitIdle { timeout } => context.wait_idle(timeout),
    };
    exit_code_of(result)
}

fn exit_code_of(result: DaemonCommandResult) -> Result<u8> {
    match result {
        Ok(exit_code) => Ok(exit_code),
        Err(DaemonCommandError::BrokenPipe) => Ok(exit_code::for_signal(Signal::SIGPIPE)),
        Err(DaemonCommandError::Failed(error)) => Err(error),
    }
}

impl DaemonCommandContext<'_> {
    fn start(&self) -> DaemonCommandResult {
        connect_or_launch(&self.endpoint, self.root, self.environment)?;
        self.print_status(StatusOptions::default())
    }

    fn restart(&self) -> DaemonCommandResult {
        stop_for_successor(&self.endpoint)?;
        self.start()
    }

    fn cancel(&self) -> DaemonCommandResult {
        let answer = query::ask(&self.endpoint, &Message::CancelContinuing {})?;
        let Some((_, Message::ContinuingCancelled { operation_count })) = answer else {
            return print_not_running();
        };
        if operation_count == 0 {
            print_line("No work continues without a client.")?;
            return Ok(0);
        }

        query::wait_for_status(&self.endpoint, None, |status| {
            !matches!(
                status.workspace.state,
                WorkspaceActivity::Draining | WorkspaceActivity::Cleanup
            )
        })?;
        let operations = counted(operation_count, "continuing operation");
        print_line(&format!("Cancelled {operations}."))?;
        Ok(0)
    }

    fn doctor(&self, selectors: &[String], cwd: &Path) -> DaemonCommandResult {
        let report = doctor::examine(
            self.root,
            self.environment,
            &self.endpoint,
            doctor::Selection { selectors, cwd },
        );
        print_line(report.to_text().trim_end())?;
        Ok(if report.has_problems() { 1 } else { 0 })
    }

    fn logs(&self, options: LogsOptions) -> DaemonCommandResult {
        let path = self.endpoint.log_path();
        let mut log = match regular_file::open(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => bail!(
                "there is no log yet. Only a daemon that the client has started keeps one; rushd itself prints to stderr."
            ),
            result => result.context(|| format!("cannot read {}", path.display()))?,
        };

        loop {
            io::copy(&mut log, &mut io::stdout())?;
            if !options.follow {
                return Ok(0);
            }
            std::thread::sleep(POLL_INTERVAL);
            // The daemon starts a log afresh when it reaches its limit.
            if log.metadata()?.len() < log.stream_position()? {
                log.rewind()?;
            }
        }
    }
}

/// For a command that has nothing to do without a daemon, which is no failure.
fn print_not_running() -> DaemonCommandResult {
    print_line(NOT_RUNNING)?;
    Ok(0)
}

fn print_line(text: &str) -> io::Result<()> {
    writeln!(io::stdout(), "{text}")
}
