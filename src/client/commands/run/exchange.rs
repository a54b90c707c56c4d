//! One request, from the client's side: its output, its input, its waits and its signals.

use std::io;
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::poll::PollFlags;

use crate::base::{Context, Result, Stream, bail, error};
use crate::client::connect::connection::{DaemonConnection, wait};
use crate::client::render::collator::Collator;
use crate::client::render::console::{Console, REQUEST_ID};
use crate::client::render::event_log::EventLog;
use crate::client::render::json_event::JsonEvent;
use crate::client::render::progress_panel::ProgressPanel;
use crate::protocol::wording::{Color, Palette, elapsed, printable};
use crate::protocol::{Frame, Message, Progress, Rejection, RequestResult, trusted_peer};
use crate::workspace::Script;

/// What the protocol allows for one credit.
const INPUT_CHUNK_BYTES: usize = 64 * 1024;

/// More than the daemon's grace period and drain together.
const CANCEL_WAIT: Duration = Duration::from_secs(10);

/// A wait is explained again this often, and at most this often when the explanation changes.
const REMINDER_INTERVAL: Duration = Duration::from_secs(10);
const UPDATE_INTERVAL: Duration = Duration::from_secs(1);

pub struct RequestExchange<'a> {
    connection: DaemonConnection,
    console: Console,
    collator: Collator,
    event_log: &'a mut EventLog,
    style: OutputStyle,
    /// While a plan is carried out.
    panel: Option<ProgressPanel>,
    has_started: bool,
    has_input_credit: bool,
    wait: Option<WaitNotice>,
}

/// How output for people looks.
#[derive(Clone, Copy)]
pub struct OutputStyle {
    pub palette: Palette,
    /// Whether both streams go to a terminal that can move its cursor.
    pub is_live: bool,
}

struct WaitNotice {
    explanation: String,
    since: Instant,
    told_at: Option<Instant>,
    tell_at: Instant,
}

/// A point at which the caller must act.
pub enum ExchangeEvent {
    Started,
    RunScript(Script),
    Rejected(Rejection),
    /// The result is printed, and this is the exit code.
    Ended(u8),
    /// The daemon has gone. A request that has not started has had no effect.
    Lost {
        has_started: bool,
    },
}

impl<'a> RequestExchange<'a> {
    pub fn new(connection: DaemonConnection, style: OutputStyle, event_log: &'a mut EventLog) -> Result<Self> {
        let console = connection
            .sender()
            .and_then(Console::new)
            .context(|| "cannot catch signals")?;
        let collator = Collator::new(style.palette);
        let (now, pid) = (Instant::now(), trusted_peer(&connection).unwrap_or_default());
        let explanation = format!("waiting for the daemon (pid {pid}) to answer; if it is stuck, end that process");
        let wait = WaitNotice {
            explanation,
            since: now,
            told_at: None,
            tell_at: now + REMINDER_INTERVAL,
        };
        let wait = (!event_log.is_json).then_some(wait);
        Ok(Self {
            connection,
            console,
            collator,
            event_log,
            style,
            panel: None,
            has_started: false,
            has_input_credit: false,
            wait,
        })
    }

    /// Keeps the request's admission while the client runs something itself, and then gives it back.
    pub fn hold_while<T>(mut self, run: impl FnOnce() -> T) -> T {
        let result = run();
        self.console.send(
            &Message::RequestCancel {
                request_id: REQUEST_ID.into(),
                signal: None,
            }
            .encode(),
        );
        let _ = self.next_event();
        result
    }

    /// Ends the command's account here, where a reader that is stuck cannot keep a cancelled client.
    pub fn end(mut self, exit_code: u8) -> Result<u8> {
        let outcome = self.event_log.end(Ok(exit_code));
        self.flush();
        outcome
    }

    fn flush(&mut self) {
        if !self.event_log.lines.is_empty() {
            self.console.write(Stream::Stdout, &self.event_log.lines);
            self.event_log.lines.clear();
        }
        self.console.flush();
    }

    fn close_panel(&mut self) {
        if let Some(mut panel) = self.panel.take().filter(|_| self.console.has_overlay()) {
            panel.withdraw(&mut self.console);
        }
    }

    pub fn next_event(&mut self) -> Result<ExchangeEvent> {
        let turn = self.exchange();
        self.close_panel();
        self.flush();
        // Whatever came of a request that the user has cancelled, nothing more is to be tried.
        match (turn?, self.console.cancelled) {
            (ExchangeEvent::Started | ExchangeEvent::RunScript(_), Some(_)) => self.next_event(),
            (_, Some((signal, _))) => Ok(ExchangeEvent::Ended(128 + signal as u8)),
            (turn, None) => Ok(turn),
        }
    }

    fn exchange(&mut self) -> Result<ExchangeEvent> {
        let stdin = io::stdin();
        loop {
            if let Some(turn) = self.handle_frames()? {
                return Ok(turn);
            }
            self.explain_wait();
            if let Some(panel) = &mut self.panel {
                panel.refresh(&mut self.console, self.collator.has_open_line());
            }
            self.flush();
            let give_up_at = self.console.cancelled.map(|(_, since)| since + CANCEL_WAIT);
            let deadlines = [
                give_up_at,
                self.wait.as_ref().map(|wait| wait.tell_at),
                self.panel.as_ref().map(|panel| panel.draw_at),
            ];
            let sources = [
                Some(self.console.signals()),
                Some(self.connection.as_fd()),
                self.has_input_credit.then(|| stdin.as_fd()),
                self.panel.as_ref().and_then(ProgressPanel::stop_key),
            ];
            let [signals, daemon, input, stop_key] = wait(
                sources.map(|source| Some((source?, PollFlags::POLLIN))),
                deadlines.into_iter().flatten().min(),
            );
            if let Some(panel) = self.panel.as_mut().filter(|_| stop_key) {
                panel.withdraw(&mut self.console);
            }
            if signals {
                self.console.forward_signals();
            }
            if input {
                self.send_input();
            }
            if (daemon && !self.connection.receive()) || give_up_at.is_some_and(|time| time <= Instant::now()) {
                return Ok(ExchangeEvent::Lost {
                    has_started: self.has_started,
                });
            }
        }
    }

    fn handle_frames(&mut self) -> Result<Option<ExchangeEvent>> {
        let misunderstood = |fault| error!("the daemon cannot be understood: {fault}");
        while let Some(frame) = self.connection.inbox.next_frame().map_err(misunderstood)? {
            match frame {
                Frame::Log { stream, id, bytes } if self.event_log.is_json => {
                    self.event_log.output((id != REQUEST_ID).then_some(id), stream, bytes);
                }
                Frame::Log {
                    stream,
                    id: REQUEST_ID,
                    bytes,
                } => {
                    self.collator.interrupt(&mut self.console);
                    self.console.write(stream, bytes);
                }
                Frame::Log { stream, id, bytes } => {
                    self.collator
                        .output(&mut self.console, id, stream, bytes)
                        .context(|| "cannot hold output back")?;
                }
                Frame::Control(json) => {
                    let message = Message::decode(json).map_err(misunderstood)?;
                    if let Some(turn) = self.handle(message)? {
                        return Ok(Some(turn));
                    }
                }
                Frame::Stdin { .. } | Frame::Event(_) => {}
            }
        }
        Ok(None)
    }

    fn handle(&mut self, message: Message) -> Result<Option<ExchangeEvent>> {
        if !matches!(
            message,
            Message::QueuePosition(_) | Message::Clock { .. } | Message::Estimate { .. }
        ) {
            self.wait = None;
            self.event_log.resume();
        }
        match message {
            Message::Clock { time_us } => self.event_log.time_us = time_us,
            Message::Estimate { remaining_ms, .. } => {
                self.panel
                    .iter_mut()
                    .for_each(|panel| panel.expect_end_in(remaining_ms));
            }
            Message::HelloAck { .. } => self.wait = None,
            Message::QueuePosition(position) => {
                position
                    .explanation
                    .iter()
                    .for_each(|reason| self.event_log.wait(reason));
                let wait = self.wait.take();
                let (now, told_at) = (Instant::now(), wait.as_ref().and_then(|wait| wait.told_at));
                let (since, tell_at) = (
                    wait.map_or(now, |wait| wait.since),
                    told_at.map_or(now, |at| at + UPDATE_INTERVAL),
                );
                self.wait = position
                    .explanation
                    .filter(|_| !self.event_log.is_json)
                    .map(|explanation| WaitNotice {
                        explanation,
                        since,
                        told_at,
                        tell_at,
                    });
                self.explain_wait();
            }
            Message::RequestStarted { .. } => {
                self.has_started = true;
                return Ok(Some(ExchangeEvent::Started));
            }
            Message::RunScript {
                text,
                folder,
                environment,
                ..
            } => {
                return Ok(Some(ExchangeEvent::RunScript(Script {
                    text,
                    folder: folder.into(),
                    environment,
                })));
            }
            Message::StdinReady { .. } => self.has_input_credit = true,
            Message::Progress(progress) => self.progress(progress).context(|| "cannot hold output back")?,
            Message::RequestRejected(rejection) => return Ok(Some(ExchangeEvent::Rejected(rejection))),
            Message::RequestResult(result) => return Ok(Some(ExchangeEvent::Ended(self.print_result(&result)))),
            Message::Error { message, .. } => bail!("the daemon refused: {message}"),
            _ => {}
        }
        Ok(None)
    }

    fn progress(&mut self, progress: Progress) -> io::Result<()> {
        self.event_log.progress(&progress);
        if self.event_log.is_json {
            return Ok(());
        }
        match progress {
            Progress::Planned { operation_count, .. } if self.style.is_live => {
                self.panel = Some(ProgressPanel::new(self.style.palette, operation_count));
            }
            Progress::OperationsFinished {} => self.close_panel(),
            _ => self.panel.iter_mut().for_each(|panel| panel.progress(&progress)),
        }
        self.collator.progress(&mut self.console, progress)
    }

    fn explain_wait(&mut self) {
        let now = Instant::now();
        let Some(wait) = self.wait.as_mut().filter(|wait| wait.tell_at <= now) else {
            return;
        };
        let so_far = wait
            .told_at
            .map(|_| format!(" ({} s so far)", (now - wait.since).as_secs()))
            .unwrap_or_default();
        self.collator.interrupt(&mut self.console);
        self.console.print(
            Stream::Stderr,
            format_args!("rushd: {}{so_far}\n", printable(&wait.explanation)),
        );
        (wait.told_at, wait.tell_at) = (Some(now), now + REMINDER_INTERVAL);
    }

    fn send_input(&mut self) {
        let mut bytes = vec![0; INPUT_CHUNK_BYTES];
        let frame = match nix::unistd::read(io::stdin(), &mut bytes) {
            Err(Errno::EAGAIN | Errno::EINTR) => return,
            Ok(count @ 1..) => Frame::Stdin {
                id: REQUEST_ID,
                bytes: &bytes[..count],
            }
            .encode(),
            Ok(0) | Err(_) => Message::StdinEnd {
                request_id: REQUEST_ID.into(),
            }
            .encode(),
        };
        self.has_input_credit = false;
        self.console.send(&frame);
    }

    fn print_result(&mut self, result: &RequestResult) -> u8 {
        if self.event_log.is_json {
            result
                .error_message
                .iter()
                .for_each(|message| self.event_log.add(&JsonEvent::Error { message }));
            return result.exit_code;
        }
        self.close_panel();
        if let Some(usage) = &result.usage {
            self.console
                .print(Stream::Stdout, format_args!("{}\n", printable(usage)));
        }
        if let Some(message) = &result.error_message {
            let line = self
                .style
                .palette
                .paint(Color::Red, format!("ERROR: {}", printable(message)));
            self.console.print(Stream::Stderr, format_args!("{line}\n"));
        }
        if let (Some(waited), Some(executed)) = (result.waited_ms, result.executed_ms) {
            let [waited, executed] = [waited, executed].map(|time| elapsed(Duration::from_millis(time)));
            self.console.print(
                Stream::Stderr,
                format_args!("rushd: waited {waited}, then ran for {executed}.\n"),
            );
        }
        result.exit_code
    }
}
