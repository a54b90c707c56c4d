//! The `daemon` commands.

use std::fs::File;
use std::io::{self, Seek, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::{Duration, Instant};

use nix::poll::PollFlags;

use super::doctor::examine;
use crate::base::{Context, Environment, Error, Result, bail};
use crate::client::cli::options::Control;
use crate::client::connect::connection::{Heard, Link, wait};
use crate::client::connect::launch::connect_or_launch;
use crate::client::render::status_view::{LiveView, NOT_RUNNING, columns, daemon_lines, is_free, workspace_lines};
use crate::platform::process::open_pidfd;
use crate::protocol::wording::counted;
use crate::protocol::{DaemonStatus, Endpoint, Message, Phase, trusted_peer};
use crate::store::Lease;
use crate::workspace::temp_folder;

/// For what sends no event: a daemon that has not started, a lock with no daemon to watch it, a growing log.
const LOOK_AGAIN_INTERVAL: Duration = Duration::from_millis(100);

/// A daemon answers within a turn, and ends its children within their grace period.
const ANSWER_WAIT: Duration = Duration::from_secs(15);

const NOT_RUNNING_JSON: &str = r#"{"state":"notRunning"}"#;

pub struct Controller<'a> {
    pub root: &'a Path,
    pub endpoint: Endpoint,
    pub environment: &'a Environment,
}

/// Why a command ended before its end.
enum Stop {
    Failed(Error),
    ReaderLeft,
}

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

impl From<io::Error> for Stop {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::BrokenPipe => Self::ReaderLeft,
            _ => Self::Failed(Error::new(error.to_string())),
        }
    }
}

type Outcome = Result<u8, Stop>;

impl Controller<'_> {
    pub fn perform(&self, control: &Control) -> Result<u8> {
        let outcome = match *control {
            Control::Start => self.start(),
            Control::Stop => self.stop(),
            Control::Restart => self.stop().and_then(|_| self.start()),
            Control::Cancel => self.cancel(),
            Control::Doctor => self.doctor(),
            Control::Logs { follow } => self.logs(follow),
            Control::Status { json, watch: false } => self.status(json),
            Control::Status { json, watch: true } => self.watch(json),
            Control::WaitIdle { timeout } => self.wait_idle(timeout),
        };
        match outcome {
            Ok(exit_code) => Ok(exit_code),
            Err(Stop::ReaderLeft) => Ok(141),
            Err(Stop::Failed(error)) => Err(error),
        }
    }

    fn open(&self, first: &Message) -> Result<Option<Link>> {
        self.endpoint
            .connect()?
            .map(|stream| Link::open(stream, None, first))
            .transpose()
    }

    /// `None` if no daemon runs, or if it leaves before it answers.
    fn ask(&self, question: &Message) -> Result<Option<(Link, Message)>> {
        let Some(mut link) = self.open(question)? else {
            return Ok(None);
        };
        match link.hear(Some(Instant::now() + ANSWER_WAIT))? {
            Heard::Message(answer) => Ok(Some((link, answer))),
            Heard::Closed => Ok(None),
            Heard::Nothing => Err(self.silence(&link)),
        }
    }

    fn silence(&self, link: &Link) -> Error {
        let (pid, log) = (trusted_peer(link).unwrap_or_default(), self.endpoint.log_path());
        Error::new(format!(
            "the daemon (pid {pid}) does not answer. See {}, or end that process.",
            log.display()
        ))
    }

    fn ask_status(&self, watch: bool) -> Result<Option<(Link, Box<DaemonStatus>)>> {
        match self.ask(&Message::GetStatus { watch })? {
            Some((link, Message::Status(status))) => Ok(Some((link, status))),
            _ => Ok(None),
        }
    }

    fn start(&self) -> Outcome {
        connect_or_launch(&self.endpoint, self.root, self.environment)?;
        self.status(false)
    }

    fn stop(&self) -> Outcome {
        let Some((
            mut link,
            Message::ShutdownAck {
                active_requests,
                active_uploads,
            },
        )) = self.ask(&Message::Shutdown {})?
        else {
            return say(NOT_RUNNING, 0);
        };
        let deadline = Some(Instant::now() + ANSWER_WAIT);
        if let Some(count) = active_uploads {
            let uploads = counted(count.get(), "upload");
            say(
                &format!(
                    "Waiting a moment for {uploads} to the remote cache; \"daemon logs\" tells of any that are lost."
                ),
                0,
            )?;
        }
        let exit = trusted_peer(&link).and_then(open_pidfd).ok();
        if !matches!(link.hear(deadline)?, Heard::Closed) {
            return Err(self.silence(&link).into());
        }
        // The socket closes a moment before the process is gone.
        exit.map(|exit| wait([Some((exit.as_fd(), PollFlags::POLLIN))], deadline));
        match active_requests {
            0 => say("The daemon has stopped.", 0),
            count => say(
                &format!("The daemon has stopped, and cancelled {}.", counted(count, "request")),
                0,
            ),
        }
    }

    fn cancel(&self) -> Outcome {
        let Some((_, Message::ContinuingCancelled { operation_count })) = self.ask(&Message::CancelContinuing {})?
        else {
            return say(NOT_RUNNING, 0);
        };
        if operation_count == 0 {
            return say("No work continues without a client.", 0);
        }
        self.await_status(None, |status| {
            !matches!(status.workspace.state, Phase::Draining | Phase::Cleanup)
        })?;
        say(
            &format!("Cancelled {}.", counted(operation_count, "continuing operation")),
            0,
        )
    }

    fn doctor(&self) -> Outcome {
        let daemon = self.ask_status(false).map(|answer| answer.map(|(_, status)| status));
        let (report, exit_code) = examine(self.root, self.environment, daemon);
        say(report.trim_end(), exit_code)
    }

    fn status(&self, json: bool) -> Outcome {
        match self.ask_status(false)? {
            None if json => say(NOT_RUNNING_JSON, 1),
            None => say(
                &format!(
                    "{NOT_RUNNING}{}",
                    self.lock_holder().map(|it| format!("\n{it}")).unwrap_or_default()
                ),
                1,
            ),
            Some((_, status)) if json => say(&to_json(&status)?, 0),
            Some((_, status)) => {
                let lines = workspace_lines(&status.workspace, Duration::ZERO, columns());
                say(&format!("{}\n{}", daemon_lines(&status), lines.join("\n")), 0)
            }
        }
    }

    fn watch(&self, json: bool) -> Outcome {
        let Some((link, status)) = self.ask_status(true)? else {
            return self.status(json);
        };
        let (mut link, mut news, mut view) = (Some(link), Some(Some(status)), LiveView::new());
        loop {
            match news {
                Some(Some(status)) if json => drop(say(&to_json(&status)?, 0)?),
                Some(None) if json => drop(say(NOT_RUNNING_JSON, 0)?),
                Some(status) => view.update(status.map(|status| status.workspace))?,
                None if !json && view.deadline() <= Instant::now() => view.draw()?,
                None => {}
            }
            news = match link
                .as_mut()
                .map(|link| link.hear((!json).then(|| view.deadline())))
                .transpose()?
            {
                Some(Heard::Message(Message::Status(status))) => Some(Some(status)),
                Some(Heard::Message(_) | Heard::Nothing) => None,
                Some(Heard::Closed) => link.take().map(|_| None),
                None => {
                    std::thread::sleep(LOOK_AGAIN_INTERVAL);
                    let status;
                    (link, status) = self.ask_status(true)?.unzip();
                    status.map(Some)
                }
            };
        }
    }

    fn wait_idle(&self, timeout: Option<Duration>) -> Outcome {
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
        let Some((mut link, mut status)) = self.ask_status(true)? else {
            return Ok(None);
        };
        while !fits(&status) {
            match link.hear(deadline)? {
                Heard::Message(Message::Status(next)) => status = next,
                Heard::Message(_) => {}
                Heard::Nothing => break,
                Heard::Closed => return Ok(None),
            }
        }
        Ok(Some(status))
    }

    fn lock_holder(&self) -> Option<String> {
        let holder = Lease::holder(&temp_folder(self.root, self.environment))?;
        Some(format!("The repository lock is held by {holder}."))
    }

    fn logs(&self, follow: bool) -> Outcome {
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

fn say(text: &str, exit_code: u8) -> Outcome {
    writeln!(io::stdout(), "{text}")?;
    Ok(exit_code)
}

fn to_json(status: &DaemonStatus) -> Result<String> {
    serde_json::to_string(status).context(|| "cannot print the status")
}
