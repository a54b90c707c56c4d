//! The `daemon` commands.

mod doctor;

use std::fs::File;
use std::io::{self, Seek, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::{Duration, Instant};

use nix::poll::PollFlags;

use self::doctor::examine;
use crate::base::{Context, Environment, Error, Result, bail};
use crate::client::cli::arguments::DaemonCommand;
use crate::client::connect::connection::{DaemonConnection, Received, wait};
use crate::client::connect::launch::connect_or_launch;
use crate::client::render::status_view::{
    LiveStatusView, NOT_RUNNING, columns, daemon_lines, is_free, workspace_lines,
};
use crate::platform::process::ProcessExitWatch;
use crate::protocol::wording::counted;
use crate::protocol::{DaemonStatus, Endpoint, Message, WorkspaceActivity, trusted_peer};
use crate::store::Lease;
use crate::workspace::temp_folder;

/// For what sends no event: a daemon that has not started, a lock with no daemon to watch it, a growing log.
const LOOK_AGAIN_INTERVAL: Duration = Duration::from_millis(100);

/// A daemon answers within a turn, and ends its children within their grace period.
const ANSWER_WAIT: Duration = Duration::from_secs(15);

const NOT_RUNNING_JSON: &str = r#"{"state":"notRunning"}"#;

pub struct DaemonCommandContext<'a> {
    pub root: &'a Path,
    pub endpoint: Endpoint,
    pub environment: &'a Environment,
}

/// Why a command ended before its end.
enum DaemonCommandError {
    Failed(Error),
    ReaderLeft,
}

impl From<Error> for DaemonCommandError {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

impl From<io::Error> for DaemonCommandError {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::BrokenPipe => Self::ReaderLeft,
            _ => Self::Failed(Error::new(error.to_string())),
        }
    }
}

type DaemonCommandResult = Result<u8, DaemonCommandError>;

impl DaemonCommandContext<'_> {
    pub fn perform(&self, control: &DaemonCommand) -> Result<u8> {
        let outcome = match *control {
            DaemonCommand::Start => self.start(),
            DaemonCommand::Stop => self.stop(),
            DaemonCommand::Restart => self.stop().and_then(|_| self.start()),
            DaemonCommand::Cancel => self.cancel(),
            DaemonCommand::Doctor => self.doctor(),
            DaemonCommand::Logs { follow } => self.logs(follow),
            DaemonCommand::Status { json, watch: false } => self.status(json),
            DaemonCommand::Status { json, watch: true } => self.watch(json),
            DaemonCommand::WaitIdle { timeout } => self.wait_idle(timeout),
        };
        match outcome {
            Ok(exit_code) => Ok(exit_code),
            Err(DaemonCommandError::ReaderLeft) => Ok(141),
            Err(DaemonCommandError::Failed(error)) => Err(error),
        }
    }

    fn open(&self, first: &Message) -> Result<Option<DaemonConnection>> {
        self.endpoint
            .connect()?
            .map(|stream| DaemonConnection::open(stream, None, first))
            .transpose()
    }

    /// `None` if no daemon runs, or if it leaves before it answers.
    fn ask(&self, question: &Message) -> Result<Option<(DaemonConnection, Message)>> {
        let Some(mut connection) = self.open(question)? else {
            return Ok(None);
        };
        match connection.receive_message(Some(Instant::now() + ANSWER_WAIT))? {
            Received::Message(answer) => Ok(Some((connection, answer))),
            Received::Closed => Ok(None),
            Received::TimedOut => Err(self.silence(&connection)),
        }
    }

    fn silence(&self, connection: &DaemonConnection) -> Error {
        let (pid, log) = (trusted_peer(connection).unwrap_or_default(), self.endpoint.log_path());
        Error::new(format!(
            "the daemon (pid {pid}) does not answer. See {}, or end that process.",
            log.display()
        ))
    }

    fn ask_status(&self, watch: bool) -> Result<Option<(DaemonConnection, Box<DaemonStatus>)>> {
        match self.ask(&Message::GetStatus { watch })? {
            Some((connection, Message::Status(status))) => Ok(Some((connection, status))),
            _ => Ok(None),
        }
    }

    fn start(&self) -> DaemonCommandResult {
        connect_or_launch(&self.endpoint, self.root, self.environment)?;
        self.status(false)
    }

    fn stop(&self) -> DaemonCommandResult {
        let Some((
            mut connection,
            Message::ShutdownAck {
                active_requests,
                active_uploads,
            },
        )) = self.ask(&Message::Shutdown {})?
        else {
            return print_line(NOT_RUNNING, 0);
        };
        let deadline = Some(Instant::now() + ANSWER_WAIT);
        if let Some(count) = active_uploads {
            let uploads = counted(count.get(), "upload");
            print_line(
                &format!(
                    "Waiting a moment for {uploads} to the remote cache; \"daemon logs\" tells of any that are lost."
                ),
                0,
            )?;
        }
        let exit = trusted_peer(&connection).and_then(ProcessExitWatch::open).ok();
        if !matches!(connection.receive_message(deadline)?, Received::Closed) {
            return Err(self.silence(&connection).into());
        }
        // The socket closes a moment before the process is gone.
        exit.map(|exit| wait([Some((exit.as_fd(), PollFlags::POLLIN))], deadline));
        match active_requests {
            0 => print_line("The daemon has stopped.", 0),
            count => print_line(
                &format!("The daemon has stopped, and cancelled {}.", counted(count, "request")),
                0,
            ),
        }
    }

    fn cancel(&self) -> DaemonCommandResult {
        let Some((_, Message::ContinuingCancelled { operation_count })) = self.ask(&Message::CancelContinuing {})?
        else {
            return print_line(NOT_RUNNING, 0);
        };
        if operation_count == 0 {
            return print_line("No work continues without a client.", 0);
        }
        self.await_status(None, |status| {
            !matches!(
                status.workspace.state,
                WorkspaceActivity::Draining | WorkspaceActivity::Cleanup
            )
        })?;
        print_line(
            &format!("Cancelled {}.", counted(operation_count, "continuing operation")),
            0,
        )
    }

    fn doctor(&self) -> DaemonCommandResult {
        let daemon = self.ask_status(false).map(|answer| answer.map(|(_, status)| status));
        let (report, exit_code) = examine(self.root, self.environment, daemon);
        print_line(report.trim_end(), exit_code)
    }

    fn status(&self, json: bool) -> DaemonCommandResult {
        match self.ask_status(false)? {
            None if json => print_line(NOT_RUNNING_JSON, 1),
            None => print_line(
                &format!(
                    "{NOT_RUNNING}{}",
                    self.lock_holder().map(|it| format!("\n{it}")).unwrap_or_default()
                ),
                1,
            ),
            Some((_, status)) if json => print_line(&to_json(&status)?, 0),
            Some((_, status)) => {
                let lines = workspace_lines(&status.workspace, Duration::ZERO, columns());
                print_line(&format!("{}\n{}", daemon_lines(&status), lines.join("\n")), 0)
            }
        }
    }

    fn watch(&self, json: bool) -> DaemonCommandResult {
        let Some((connection, status)) = self.ask_status(true)? else {
            return self.status(json);
        };
        let (mut connection, mut news, mut view) = (Some(connection), Some(Some(status)), LiveStatusView::new());
        loop {
            match news {
                Some(Some(status)) if json => drop(print_line(&to_json(&status)?, 0)?),
                Some(None) if json => drop(print_line(NOT_RUNNING_JSON, 0)?),
                Some(status) => view.update(status.map(|status| status.workspace))?,
                None if !json && view.deadline() <= Instant::now() => view.draw()?,
                None => {}
            }
            news = match connection
                .as_mut()
                .map(|connection| connection.receive_message((!json).then(|| view.deadline())))
                .transpose()?
            {
                Some(Received::Message(Message::Status(status))) => Some(Some(status)),
                Some(Received::Message(_) | Received::TimedOut) => None,
                Some(Received::Closed) => connection.take().map(|_| None),
                None => {
                    std::thread::sleep(LOOK_AGAIN_INTERVAL);
                    let status;
                    (connection, status) = self.ask_status(true)?.unzip();
                    status.map(Some)
                }
            };
        }
    }

    fn wait_idle(&self, timeout: Option<Duration>) -> DaemonCommandResult {
        let deadline = timeout.map(|timeout| Instant::now() + timeout);
        loop {
            let obstacle = match self.await_status(deadline, |status| is_free(&status.workspace))? {
                Some(status) if is_free(&status.workspace) => None,
                Some(status) => Some(workspace_lines(&status.workspace, Duration::ZERO, usize::MAX).join("\n")),
                None => self.lock_holder(),
            };
            match obstacle {
                None => return Ok(0),
                Some(obstacle) if deadline.is_some_and(|deadline| deadline <= Instant::now()) => {
                    bail!("the workspace is still in use.\n{obstacle}")
                }
                Some(_) => std::thread::sleep(LOOK_AGAIN_INTERVAL),
            }
        }
    }

    /// The first status that fits, or the last before `deadline`. `None` if there is no daemon any more.
    fn await_status(
        &self,
        deadline: Option<Instant>,
        fits: impl Fn(&DaemonStatus) -> bool,
    ) -> Result<Option<Box<DaemonStatus>>> {
        let Some((mut connection, mut status)) = self.ask_status(true)? else {
            return Ok(None);
        };
        while !fits(&status) {
            match connection.receive_message(deadline)? {
                Received::Message(Message::Status(next)) => status = next,
                Received::Message(_) => {}
                Received::TimedOut => break,
                Received::Closed => return Ok(None),
            }
        }
        Ok(Some(status))
    }

    fn lock_holder(&self) -> Option<String> {
        let holder = Lease::holder(&temp_folder(self.root, self.environment))?;
        Some(format!("The repository lock is held by {holder}."))
    }

    fn logs(&self, follow: bool) -> DaemonCommandResult {
        let path = self.endpoint.log_path();
        let mut log = match File::open(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => bail!(
                "there is no log yet. Only a daemon that the client has started keeps one; rushd itself prints to stderr."
            ),
            result => result.context(|| format!("cannot read {}", path.display()))?,
        };
        loop {
            io::copy(&mut log, &mut io::stdout())?;
            if !follow {
                return Ok(0);
            }
            std::thread::sleep(LOOK_AGAIN_INTERVAL);
            // The daemon starts a log afresh when it reaches its limit.
            if log.metadata()?.size() < log.stream_position()? {
                log.rewind()?;
            }
        }
    }
}

fn print_line(text: &str, exit_code: u8) -> DaemonCommandResult {
    writeln!(io::stdout(), "{text}")?;
    Ok(exit_code)
}

fn to_json(status: &DaemonStatus) -> Result<String> {
    serde_json::to_string(status).context(|| "cannot print the status")
}
