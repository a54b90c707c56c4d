//! Standard output and error during a request. A signal cancels the request even while a reader is stuck.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::poll::PollFlags;
use nix::sys::signal::Signal;

use crate::base::Stream;
use crate::client::connect::connection::{send, wait};
use crate::protocol::Message;
use crate::reactor::{STOP_SIGNALS, Signals};

/// No package can have this name, so it never collides with the id of an operation.
pub const REQUEST_ID: &str = "#1";

/// Smaller writes are joined.
const BUFFER_BYTES: usize = 32 * 1024;

/// How long a cancelled request waits for a reader before it drops its output.
const STUCK_READER_WAIT: Duration = Duration::from_secs(1);

/// What a pipe that polls as writable takes without blocking.
const PIPE_ATOMIC_BYTES: usize = 4096;

pub struct Console {
    signals: MutexGuard<'static, Signals>,
    daemon: UnixStream,
    buffer: Vec<u8>,
    buffered_stream: Stream,
    is_broken: [bool; 2],
    has_overlay: bool,
    /// The signal that cancelled the request, and when.
    pub cancelled: Option<(Signal, Instant)>,
}

impl Console {
    pub fn new(daemon: UnixStream) -> io::Result<Self> {
        let signals = stop_signals()?;
        let (buffer, buffered_stream) = (Vec::new(), Stream::Stdout);
        Ok(Self {
            signals,
            daemon,
            buffer,
            buffered_stream,
            is_broken: [false; 2],
            has_overlay: false,
            cancelled: None,
        })
    }

    pub fn send(&self, frame: &[u8]) {
        send(&self.daemon, frame);
    }

    pub fn signals(&self) -> BorrowedFd<'_> {
        self.signals.as_fd()
    }

    pub fn forward_signals(&mut self) {
        for signal in self.signals.take() {
            self.cancel(signal);
        }
    }

    fn cancel(&mut self, signal: Signal) {
        self.cancelled.get_or_insert((signal, Instant::now()));
        // Node ignores SIGPIPE, so a script would hardly hear of it.
        let signal = if signal == Signal::SIGPIPE {
            Signal::SIGTERM
        } else {
            signal
        };
        self.send(
            &Message::RequestCancel {
                request_id: REQUEST_ID.into(),
                signal: Some(signal.to_string()),
            }
            .encode(),
        );
    }

    pub fn print(&mut self, stream: Stream, text: std::fmt::Arguments<'_>) {
        self.make_room(stream, 0);
        // Writing to a vector cannot fail.
        let _ = io::Write::write_fmt(&mut self.buffer, text);
    }

    pub fn write(&mut self, stream: Stream, bytes: &[u8]) {
        self.make_room(stream, bytes.len());
        if bytes.len() > BUFFER_BYTES {
            self.write_through(stream, bytes)
        } else {
            self.buffer.extend(bytes)
        }
    }

    /// Draws below the cursor of a terminal, over the last drawing. The next output erases it.
    pub fn overlay(&mut self, drawing: &str) {
        self.has_overlay = false;
        self.write(Stream::Stdout, drawing.as_bytes());
        self.has_overlay = true;
    }

    pub fn has_overlay(&self) -> bool {
        self.has_overlay
    }

    pub fn erase_overlay(&mut self) {
        if std::mem::take(&mut self.has_overlay) {
            // Erasing a whole screen from its first cell would copy it into the history of some terminals.
            self.write(Stream::Stdout, b"\r\x1b[K\n\x1b[J\x1b[A");
        }
    }

    fn make_room(&mut self, stream: Stream, length: usize) {
        self.erase_overlay();
        if stream != self.buffered_stream || self.buffer.len() + length > BUFFER_BYTES {
            self.flush();
            self.buffered_stream = stream;
        }
    }

    pub fn flush(&mut self) {
        let mut buffer = std::mem::take(&mut self.buffer);
        self.write_through(self.buffered_stream, &buffer);
        buffer.clear();
        self.buffer = buffer;
    }

    fn write_through(&mut self, stream: Stream, mut bytes: &[u8]) {
        let (stdout, stderr) = (io::stdout(), io::stderr());
        let target = if stream == Stream::Stdout {
            stdout.as_fd()
        } else {
            stderr.as_fd()
        };
        while !bytes.is_empty() && !self.is_broken[stream as usize] {
            // A write that has moved some bytes returns when a signal comes; one that has not would start again.
            let deadline = self.cancelled.map(|_| Instant::now() + STUCK_READER_WAIT);
            let sources = [
                Some((self.signals(), PollFlags::POLLIN)),
                Some((target, PollFlags::POLLOUT)),
            ];
            match wait(sources, deadline) {
                [true, _] => self.forward_signals(),
                [false, false] => self.is_broken[stream as usize] = true,
                [false, true] => {
                    let length = if deadline.is_some() {
                        bytes.len().min(PIPE_ATOMIC_BYTES)
                    } else {
                        bytes.len()
                    };
                    match nix::unistd::write(target, &bytes[..length]) {
                        Ok(count) => bytes = &bytes[count..],
                        Err(Errno::EAGAIN | Errno::EINTR) => {}
                        Err(cause) => self.give_up(stream, cause),
                    }
                }
            }
        }
    }

    fn give_up(&mut self, stream: Stream, cause: Errno) {
        self.is_broken[stream as usize] = true;
        if cause != Errno::EPIPE {
            self.write_through(
                Stream::Stderr,
                format!("rushd: cannot write the output: {}\n", cause.desc()).as_bytes(),
            );
        }
        if self.cancelled.is_none() {
            self.cancel(Signal::SIGPIPE);
        }
    }
}

/// One for the whole process. A caught signal stays caught, so one that comes between two attempts must reach the next.
fn stop_signals() -> io::Result<MutexGuard<'static, Signals>> {
    static SIGNALS: OnceLock<io::Result<Mutex<Signals>>> = OnceLock::new();
    let signals = SIGNALS.get_or_init(|| Signals::catch(&STOP_SIGNALS).map(Mutex::new));
    Ok(signals
        .as_ref()
        .map_err(|error| io::Error::other(error.to_string()))?
        .lock()
        .unwrap_or_else(PoisonError::into_inner))
}
