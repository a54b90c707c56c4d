//! Writes to stdout and stderr during a request. A signal cancels the request even while a reader is stuck.

use std::fmt::Display;
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::sys::signal::Signal;

use crate::base::Stream;
use crate::client::connect::request_sender::RequestSender;
use crate::client::poll::{WaitFor, wait_for_any};

/// Smaller writes are joined.
const BUFFER_BYTES: usize = 32 * 1024;

/// How long a cancelled request waits for a reader before it drops its output.
const STUCK_READER_WAIT: Duration = Duration::from_secs(1);

/// What a pipe that polls as writable takes without blocking.
const PIPE_ATOMIC_BYTES: usize = 4096;

/// Erases the cursor's row, then all below it, and goes back up. Erasing a whole screen in one step from its first cell
/// would copy it into the history of some terminals.
const ERASE_FROM_CURSOR_ROW: &[u8] = b"\r\x1b[K\n\x1b[J\x1b[A";

pub struct Console {
    pub sender: RequestSender,
    buffer: Vec<u8>,
    /// Where `buffer` goes. Writing to the other stream flushes it, which keeps the order between the two.
    buffered_stream: Stream,
    /// Output to these is dropped.
    broken_streams: Vec<Stream>,
    /// Whether something is drawn below the cursor.
    has_overlay: bool,
}

impl Console {
    pub fn new(sender: RequestSender) -> Self {
        Self {
            sender,
            buffer: Vec::new(),
            buffered_stream: Stream::Stdout,
            broken_streams: Vec::new(),
            has_overlay: false,
        }
    }

    pub fn print(&mut self, stream: Stream, text: impl Display) {
        self.prepare_write(stream, 0);
        // Writing to a vector cannot fail.
        let _ = write!(self.buffer, "{text}");
    }

    pub fn print_line(&mut self, stream: Stream, line: impl Display) {
        self.print(stream, format_args!("{line}\n"));
    }

    pub fn write(&mut self, stream: Stream, bytes: &[u8]) {
        self.prepare_write(stream, bytes.len());
        if bytes.len() > BUFFER_BYTES {
            self.write_unbuffered(stream, bytes);
        } else {
            self.buffer.extend(bytes);
        }
    }

    /// Draws below the cursor of a terminal, over the last drawing. The next output erases it.
    pub fn draw_overlay(&mut self, drawing: &str) {
        // Or else `write` would erase the last drawing first.
        self.has_overlay = false;
        self.write(Stream::Stdout, drawing.as_bytes());
        self.has_overlay = true;
    }

    pub fn has_overlay(&self) -> bool {
        self.has_overlay
    }

    pub fn erase_overlay(&mut self) {
        if self.has_overlay {
            self.has_overlay = false;
            self.write(Stream::Stdout, ERASE_FROM_CURSOR_ROW);
        }
    }

    fn prepare_write(&mut self, stream: Stream, length: usize) {
        self.erase_overlay();
        if stream != self.buffered_stream || self.buffer.len() + length > BUFFER_BYTES {
            self.flush();
            self.buffered_stream = stream;
        }
    }

    pub fn flush(&mut self) {
        // The buffer is put back afterwards, to keep its capacity.
        let mut buffer = std::mem::take(&mut self.buffer);
        self.write_unbuffered(self.buffered_stream, &buffer);
        buffer.clear();
        self.buffer = buffer;
    }

    /// Polls before each write. A write that has moved some bytes returns when a signal comes, but one that has not
    /// would start again.
    fn write_unbuffered(&mut self, stream: Stream, mut bytes: &[u8]) {
        let stdout = io::stdout();
        let stderr = io::stderr();
        let descriptor = match stream {
            Stream::Stdout => stdout.as_fd(),
            Stream::Stderr => stderr.as_fd(),
        };

        while !bytes.is_empty() && !self.broken_streams.contains(&stream) {
            let mut deadline = None;
            let mut length = bytes.len();
            // After a cancel, a stuck reader must block neither the poll nor the write for long.
            if self.sender.cancellation().is_some() {
                deadline = Some(Instant::now() + STUCK_READER_WAIT);
                length = length.min(PIPE_ATOMIC_BYTES);
            }

            let sources = [
                Some(WaitFor::Readable(self.sender.signal_descriptor())),
                Some(WaitFor::Writable(descriptor)),
            ];
            let [has_signal, is_writable] = wait_for_any(sources, deadline);

            if has_signal {
                self.sender.forward_signals();
            } else if is_writable {
                match nix::unistd::write(descriptor, &bytes[..length]) {
                    Ok(count) => bytes = &bytes[count..],
                    Err(Errno::EAGAIN | Errno::EINTR) => {}
                    Err(error) => self.handle_write_error(stream, error),
                }
            } else {
                self.broken_streams.push(stream);
            }
        }
    }

    /// Cancels the request, as SIGPIPE would end a program that wrote there itself.
    fn handle_write_error(&mut self, stream: Stream, error: Errno) {
        self.broken_streams.push(stream);
        if error != Errno::EPIPE {
            let message = format!("rushd: cannot write the output: {}\n", error.desc());
            self.write_unbuffered(Stream::Stderr, message.as_bytes());
        }
        if self.sender.cancellation().is_none() {
            self.sender.cancel(Signal::SIGPIPE);
        }
    }
}
