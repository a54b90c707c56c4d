//! Opens a connection to the daemon with the handshake, and reads and writes its bytes.

use std::io::{self, ErrorKind, Read, Write};
use std::net::Shutdown;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::process::Child;
use std::time::Instant;

use crate::base::{Context, Result, bail};
use crate::client::poll::{WaitFor, wait_for};
use crate::protocol::{EXTENSION, Frame, FrameDecoder, Message, PROTOCOL_VERSION, Subscription, trusted_peer};

/// Bounds the client's memory while the daemon sends faster than we print.
const READ_BYTES_MAX: u64 = 512 * 1024;

const NOT_UNDERSTOOD: &str = "the daemon cannot be understood";

pub struct DaemonConnection {
    socket: UnixStream,
    decoder: FrameDecoder,
    /// A daemon that serves only this connection, and ends with it.
    private_daemon: Option<Child>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum SocketState {
    Open,
    /// The daemon has gone, and all that it sent has been read.
    Closed,
}

#[derive(Debug)]
pub enum Received {
    Message(Message),
    TimedOut,
    Closed,
}

impl DaemonConnection {
    /// Sends the handshake and `first_message` in one write. If the daemon has gone, that shows when we next read.
    pub fn open(socket: UnixStream, first_message: &Message) -> Result<Self> {
        socket
            .set_nonblocking(true)
            .context(|| "cannot use the daemon's socket")?;

        let hello = Message::Hello {
            protocol_version: PROTOCOL_VERSION,
        };
        let subscribe = Message::Subscribe(Subscription {
            supports_interactive_io: true,
            supports_request_admission: true,
            supports_request_lifecycle: true,
            supports_input_lifecycle: true,
            supports_request_started: true,
            extensions: vec![EXTENSION.to_owned()],
            ..Subscription::default()
        });
        let frames = [hello.encode(), subscribe.encode(), first_message.encode()];
        send_bytes(&socket, &frames.concat());

        Ok(Self {
            socket,
            decoder: FrameDecoder::default(),
            private_daemon: None,
        })
    }

    /// As [`Self::open`], but dropping the connection waits until `daemon` has exited.
    pub fn open_private(socket: UnixStream, daemon: Child, first_message: &Message) -> Result<Self> {
        let mut connection = Self::open(socket, first_message)?;
        connection.private_daemon = Some(daemon);
        Ok(connection)
    }

    /// For messages to the user. It is 0 if it cannot be found out.
    pub fn daemon_pid(&self) -> u32 {
        trusted_peer(&self.socket).unwrap_or_default()
    }

    pub fn clone_socket(&self) -> io::Result<UnixStream> {
        self.socket.try_clone()
    }

    /// Reads what has arrived, without blocking. [`Self::next_frame`] then returns it.
    pub fn read_available(&mut self) -> SocketState {
        let buffer = self.decoder.buffer();
        let length_before = buffer.len();
        let result = (&self.socket).take(READ_BYTES_MAX).read_to_end(buffer);

        let has_read = buffer.len() > length_before;
        let would_block = result.is_err_and(|error| error.kind() == ErrorKind::WouldBlock);
        if has_read || would_block {
            SocketState::Open
        } else {
            SocketState::Closed
        }
    }

    /// The next whole frame among the bytes that have been read.
    pub fn next_frame(&mut self) -> Result<Option<Frame<'_>>> {
        self.decoder.next_frame().context(|| NOT_UNDERSTOOD)
    }

    /// Waits for the next control message after the handshake, and ignores other frames.
    pub fn receive_message(&mut self, deadline: Option<Instant>) -> Result<Received> {
        loop {
            while let Some(frame) = self.next_frame()? {
                let Frame::Control(json) = frame else { continue };
                match decode_message(json)? {
                    Message::HelloAck { .. } => {}
                    Message::Error { message, .. } => bail!("the daemon refused: {message}"),
                    message => return Ok(Received::Message(message)),
                }
            }

            if !wait_for(WaitFor::Readable(self.as_fd()), deadline) {
                return Ok(Received::TimedOut);
            }
            if self.read_available() == SocketState::Closed {
                return Ok(Received::Closed);
            }
        }
    }
}

impl AsFd for DaemonConnection {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

impl Drop for DaemonConnection {
    fn drop(&mut self) {
        if let Some(daemon) = &mut self.private_daemon {
            let _ = self.socket.shutdown(Shutdown::Both);
            let _ = daemon.wait();
        }
    }
}

/// Decodes the payload of a control frame.
pub fn decode_message(json: &[u8]) -> Result<Message> {
    Message::decode(json).context(|| NOT_UNDERSTOOD)
}

/// Blocks until all is sent. A failure means that the daemon has gone, which the reading side finds out and reports.
pub(super) fn send_bytes(mut socket: &UnixStream, mut bytes: &[u8]) {
    while !bytes.is_empty() {
        match socket.write(bytes) {
            Ok(count) => bytes = &bytes[count..],
            Err(error) if error.kind() == ErrorKind::WouldBlock => {
                wait_for(WaitFor::Writable(socket.as_fd()), None);
            }
            Err(_) => return,
        }
    }
}
