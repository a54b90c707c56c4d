//! Sends the daemon what follows the start of a request: its input, and its cancellation when a signal arrives.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::Instant;

use nix::sys::signal::Signal;

use super::connection::{DaemonConnection, send_bytes};
use crate::protocol::{Frame, Message, WatchCommand};
use crate::reactor::{STOP_SIGNALS, Signals};

/// The id of a connection's one request. No package can have this name, so it is never the id of an operation.
pub const REQUEST_ID: &str = "#1";

pub struct RequestSender {
    stop_signals: MutexGuard<'static, Signals>,
    socket: UnixStream,
    cancellation: Option<RequestCancellation>,
}

/// The first signal that cancelled a request.
#[derive(Clone, Copy)]
pub struct RequestCancellation {
    pub signal: Signal,
    pub cancelled_at: Instant,
}

impl RequestSender {
    /// From now on Ctrl+C and its like no longer end the client. They wait for [`Self::forward_signals`].
    pub fn new(connection: &DaemonConnection) -> io::Result<Self> {
        let socket = connection.clone_socket()?;
        Ok(Self {
            stop_signals: catch_stop_signals()?,
            socket,
            cancellation: None,
        })
    }

    pub fn cancellation(&self) -> Option<RequestCancellation> {
        self.cancellation
    }

    /// Readable when there is a signal to forward.
    pub fn signal_descriptor(&self) -> BorrowedFd<'_> {
        self.stop_signals.as_fd()
    }

    pub fn forward_signals(&mut self) {
        for signal in self.stop_signals.take() {
            self.cancel(signal);
        }
    }

    /// Has the daemon send `signal` to the request's processes.
    pub fn cancel(&mut self, signal: Signal) {
        if self.cancellation.is_none() {
            self.cancellation = Some(RequestCancellation {
                signal,
                cancelled_at: Instant::now(),
            });
        }

        // Node ignores SIGPIPE, so it would not end a script.
        let signal_for_scripts = match signal {
            Signal::SIGPIPE => Signal::SIGTERM,
            other => other,
        };
        self.send(&Message::RequestCancel {
            request_id: REQUEST_ID.into(),
            signal: Some(signal_for_scripts.to_string()),
            exit_code: None,
        });
    }

    /// Ends a request that only held its admission for a program in the client.
    pub fn release_admission(&self, exit_code: Option<u8>) {
        self.send(&Message::RequestCancel {
            request_id: REQUEST_ID.into(),
            signal: None,
            exit_code,
        });
    }

    pub fn ask_for_estimate(&self) {
        self.send(&Message::GetEstimate {
            request_id: REQUEST_ID.into(),
        });
    }

    pub fn control_watch(&self, command: WatchCommand) {
        self.send(&Message::ControlWatch {
            request_id: REQUEST_ID.into(),
            command,
        });
    }

    pub fn send_stdin(&self, bytes: &[u8]) {
        let frame = Frame::Stdin { id: REQUEST_ID, bytes };
        send_bytes(&self.socket, &frame.encode());
    }

    pub fn send_stdin_end(&self) {
        self.send(&Message::StdinEnd {
            request_id: REQUEST_ID.into(),
        });
    }

    fn send(&self, message: &Message) {
        send_bytes(&self.socket, &message.encode());
    }
}

/// One for the whole process. A caught signal stays caught, so one that comes between two attempts must reach the next.
fn catch_stop_signals() -> io::Result<MutexGuard<'static, Signals>> {
    static SIGNALS: OnceLock<io::Result<Mutex<Signals>>> = OnceLock::new();
    match SIGNALS.get_or_init(|| Signals::catch(&STOP_SIGNALS).map(Mutex::new)) {
        Ok(signals) => Ok(signals.lock().unwrap_or_else(PoisonError::into_inner)),
        Err(error) => Err(io::Error::other(error.to_string())),
    }
}

/// One that has come between two requests.
pub fn take_stop_signal() -> Option<Signal> {
    catch_stop_signals().ok()?.take().first().copied()
}
