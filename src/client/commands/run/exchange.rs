//! Runs the loop of one request: prints the daemon's frames, and sends it stdin and signals.

use std::io;
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::sys::signal::Signal;

use super::alerts::{AlertOutcome, alert_text};
use super::watch_keys::{KEYS_HELP, Key, WatchKeys};
use crate::base::{Context, Result, Stream, bail};
use crate::client::connect::connection::{DaemonConnection, SocketState, decode_message};
use crate::client::connect::request_sender::{REQUEST_ID, RequestSender};
use crate::client::exit_code;
use crate::client::poll::{WaitFor, wait_for_any};
use crate::client::render::event_log::EventLog;
use crate::client::render::request_printer::RequestPrinter;
use crate::client::render::style::OutputStyle;
use crate::protocol::wording::{Palette, printable};
use crate::protocol::{Frame, Message, Progress, Rejection, RequestResult};
use crate::workspace::Script;

/// What the protocol allows after one `stdinReady`.
const STDIN_CHUNK_BYTES: usize = 64 * 1024;

/// How long a cancelled request waits for its result. More than the daemon's grace period and drain together.
const CANCEL_TIME_MAX: Duration = Duration::from_secs(10);

pub struct RequestExchange<'a> {
    connection: DaemonConnection,
    printer: RequestPrinter<'a>,
    /// Whether the daemon has asked for the next chunk of stdin.
    may_send_stdin: bool,
    takes_keys: bool,
    /// Whether the request has turned out to be a watch.
    pub is_watch: bool,
    keys: Option<WatchKeys>,
    has_user_quit: bool,
}

/// A point at which the caller must act.
pub enum ExchangeEvent {
    /// The daemon has admitted the request.
    Started,
    /// The client is to run this global command on its terminal.
    RunScript(Script),
    Rejected(Rejection),
    /// The result has been printed.
    Finished {
        exit_code: u8,
    },
    /// The daemon has gone without a result.
    ConnectionLost,
}

impl<'a> RequestExchange<'a> {
    /// `connection` has sent the request already.
    pub fn new(connection: DaemonConnection, style: OutputStyle, event_log: &'a mut EventLog) -> Result<Self> {
        let sender = RequestSender::new(&connection).context(|| "cannot catch signals")?;
        let mut printer = RequestPrinter::new(sender, style, event_log);
        printer.wait_for_first_answer(connection.daemon_pid());
        Ok(Self {
            connection,
            printer,
            may_send_stdin: false,
            takes_keys: style.takes_keys,
            is_watch: false,
            keys: None,
            has_user_quit: false,
        })
    }

    /// Prints what the daemon sends until the caller must act.
    pub fn next_event(&mut self) -> Result<ExchangeEvent> {
        loop {
            let result = self.run_until_event();
            self.printer.close_panel();
            self.printer.flush();
            let event = result?;

            // The printer holds the sender, so that it can cancel while it is blocked on a slow reader.
            let Some(cancellation) = self.printer.sender().cancellation() else {
                return Ok(event);
            };
            // Whatever came of a request that the user has cancelled, nothing more is to be run or tried.
            let has_ended = !matches!(event, ExchangeEvent::Started | ExchangeEvent::RunScript(_));
            if has_ended && self.has_user_quit {
                return Ok(ExchangeEvent::Finished { exit_code: 0 });
            } else if has_ended {
                let exit_code = exit_code::for_signal(cancellation.signal);
                return Ok(ExchangeEvent::Finished { exit_code });
            }
        }
    }

    /// After a successful build. Returns the exit code.
    pub fn print_alert(&mut self, outcome: AlertOutcome, palette: Palette) -> u8 {
        match outcome {
            AlertOutcome::Nothing => 0,
            AlertOutcome::Show(alert) => {
                let text = alert_text(&alert, palette);
                self.printer.print_request_output(Stream::Stdout, text.as_bytes());
                0
            }
            AlertOutcome::Fault {
                message,
                is_fatal: true,
            } => {
                self.printer.print_result(&RequestResult::error(message));
                1
            }
            AlertOutcome::Fault { message, .. } => {
                self.printer.print_notice(&printable(&message));
                0
            }
            AlertOutcome::Interrupted { exit_code } => exit_code,
        }
    }

    /// Ends the event log here, where a reader that is stuck cannot keep a cancelled client. Returns the exit code.
    pub fn finish(mut self, exit_code: u8) -> Result<u8> {
        self.printer.end_event_log(exit_code)
    }

    /// Ends a request that was admitted so that the client could run a program itself.
    pub fn release_admission(mut self, script_exit_code: Option<u8>) {
        self.printer.sender().release_admission(script_exit_code);
        // The answer only confirms it. The exit code is that of the client's own program.
        let _ = self.next_event();
    }

    fn run_until_event(&mut self) -> Result<ExchangeEvent> {
        loop {
            if let Some(event) = self.handle_frames()? {
                return Ok(event);
            }
            self.printer.refresh();

            let give_up_at = self.give_up_at();
            if self.wait_for_activity(give_up_at) == SocketState::Closed {
                return Ok(ExchangeEvent::ConnectionLost);
            }
            if give_up_at.is_some_and(|deadline| deadline <= Instant::now()) {
                return Ok(ExchangeEvent::ConnectionLost);
            }
        }
    }

    /// When to stop waiting for the result of a cancelled request.
    fn give_up_at(&self) -> Option<Instant> {
        let cancellation = self.printer.sender().cancellation()?;
        Some(cancellation.cancelled_at + CANCEL_TIME_MAX)
    }

    /// Sleeps until there is something to do. Then it forwards signals and stdin, and reads from the daemon.
    fn wait_for_activity(&mut self, give_up_at: Option<Instant>) -> SocketState {
        let stdin = io::stdin();
        let reads_stdin = self.keys.as_ref().map_or(self.may_send_stdin, WatchKeys::can_read);
        let stdin_source = if reads_stdin {
            Some(WaitFor::Readable(stdin.as_fd()))
        } else {
            None
        };
        let sources = [
            Some(WaitFor::Readable(self.printer.sender().signal_descriptor())),
            Some(WaitFor::Readable(self.connection.as_fd())),
            stdin_source,
            self.printer.suspend_descriptor().map(WaitFor::Readable),
            self.keys
                .as_ref()
                .map(|keys| WaitFor::Readable(keys.continue_descriptor())),
        ];
        let keys_deadline = self.keys.as_ref().and_then(WatchKeys::deadline);
        let deadline = [give_up_at, self.printer.refresh_at(), keys_deadline]
            .into_iter()
            .flatten()
            .min();
        let [has_signal, has_frames, has_stdin, wants_suspend, has_continued] = wait_for_any(sources, deadline);

        if wants_suspend {
            self.printer.allow_suspend();
        }
        if has_signal {
            self.printer.sender_mut().forward_signals();
        }
        match &mut self.keys {
            Some(keys) if has_continued || !reads_stdin => keys.take_terminal(),
            Some(_) if has_stdin => self.forward_keys(),
            None if has_stdin => self.forward_stdin(),
            _ => {}
        }
        if has_frames {
            return self.connection.read_available();
        }
        SocketState::Open
    }

    fn begin_watch(&mut self) {
        self.is_watch = true;
        if self.takes_keys {
            self.keys = WatchKeys::start();
        }
        if self.keys.is_some() {
            self.printer.print_notice(KEYS_HELP);
        }
    }

    fn forward_keys(&mut self) {
        for key in self.keys.as_mut().map(WatchKeys::read).unwrap_or_default() {
            match key {
                Key::Command(command) => self.printer.sender().control_watch(command),
                Key::Quit => {
                    self.has_user_quit = true;
                    self.printer.sender_mut().cancel(Signal::SIGINT);
                }
            }
        }
    }

    fn forward_stdin(&mut self) {
        let mut bytes = vec![0; STDIN_CHUNK_BYTES];
        match nix::unistd::read(io::stdin(), &mut bytes) {
            Err(Errno::EAGAIN | Errno::EINTR) => return,
            Ok(0) | Err(_) => self.printer.sender().send_stdin_end(),
            Ok(count) => self.printer.sender().send_stdin(&bytes[..count]),
        }
        self.may_send_stdin = false;
    }

    /// Handles the frames that have been read, up to the first that the caller must act on.
    fn handle_frames(&mut self) -> Result<Option<ExchangeEvent>> {
        while let Some(frame) = self.connection.next_frame()? {
            match frame {
                Frame::Log { stream, id, bytes } => {
                    if id == REQUEST_ID {
                        self.printer.print_request_output(stream, bytes);
                    } else {
                        self.printer.print_operation_output(id, stream, bytes)?;
                    }
                }
                Frame::Control(json) => {
                    let message = decode_message(json)?;
                    if let Some(event) = self.handle_message(message)? {
                        return Ok(Some(event));
                    }
                }
                Frame::Stdin { .. } | Frame::Event(_) => {}
            }
        }
        Ok(None)
    }

    fn handle_message(&mut self, message: Message) -> Result<Option<ExchangeEvent>> {
        let may_still_wait = matches!(
            message,
            Message::QueuePosition(_) | Message::Clock { .. } | Message::Estimate { .. }
        );
        if !may_still_wait {
            self.printer.end_wait();
        }

        match message {
            Message::Clock { time_us } => self.printer.set_time(time_us),
            Message::Estimate { remaining_ms, .. } => self.printer.set_estimate(remaining_ms),
            Message::QueuePosition(position) => self.printer.update_wait(position.explanation),
            Message::StdinReady { .. } => self.may_send_stdin = true,
            Message::Progress(progress) => {
                if matches!(progress, Progress::Watch(_)) && !self.is_watch {
                    self.begin_watch();
                }
                self.printer.print_progress(progress)?;
            }
            Message::RequestStarted { .. } => return Ok(Some(ExchangeEvent::Started)),
            Message::RunScript {
                text,
                folder,
                environment,
                ..
            } => {
                let script = Script {
                    text,
                    folder: folder.into(),
                    environment,
                };
                return Ok(Some(ExchangeEvent::RunScript(script)));
            }
            Message::RequestRejected(rejection) => return Ok(Some(ExchangeEvent::Rejected(rejection))),
            Message::RequestResult(result) => {
                self.printer.print_result(&result);
                let exit_code = result.exit_code;
                return Ok(Some(ExchangeEvent::Finished { exit_code }));
            }
            Message::Error { message, .. } => bail!("the daemon refused: {message}"),
            _ => {}
        }
        Ok(None)
    }
}
