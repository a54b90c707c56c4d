//! The client's end of a connection.

use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::process::Child;
use std::time::Instant;

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

use crate::base::{Result, error};
use crate::protocol::{EXTENSION, Frame, FrameDecoder, Message, PROTOCOL_VERSION, Subscription};

/// Bounds the client's memory while the daemon sends faster than we print.
const READ_BYTES_MAX: u64 = 512 * 1024;

pub struct DaemonConnection {
    stream: UnixStream,
    pub inbox: FrameDecoder,
    /// An engine that serves only this link, and ends with it.
    private_engine: Option<Child>,
}

#[derive(Debug)]
pub enum Received {
    Message(Message),
    TimedOut,
    Closed,
}

impl DaemonConnection {
    /// Sends the handshake and `first` in one write. If the daemon has gone, that shows when we next read.
    pub fn open(stream: UnixStream, private_engine: Option<Child>, first: &Message) -> Result<Self> {
        let subscription = Subscription {
            supports_interactive_io: true,
            supports_request_admission: true,
            supports_request_lifecycle: true,
            supports_input_lifecycle: true,
            supports_request_started: true,
            extensions: vec![EXTENSION.to_owned()],
            ..Subscription::default()
        };
        let opening = [
            &Message::Hello {
                protocol_version: PROTOCOL_VERSION,
            },
            &Message::Subscribe(subscription),
            first,
        ];
        stream
            .set_nonblocking(true)
            .map_err(|cause| error!("cannot use the daemon's socket: {cause}"))?;
        send(&stream, &opening.map(Message::encode).concat());
        Ok(Self {
            stream,
            inbox: FrameDecoder::default(),
            private_engine,
        })
    }

    pub fn sender(&self) -> io::Result<UnixStream> {
        self.stream.try_clone()
    }

    /// Reads what has arrived. Returns false if there is nothing because the daemon has gone.
    pub fn receive(&mut self) -> bool {
        let buffer = self.inbox.buffer();
        let length = buffer.len();
        let result = (&self.stream).take(READ_BYTES_MAX).read_to_end(buffer);
        buffer.len() > length || result.is_err_and(|error| error.kind() == ErrorKind::WouldBlock)
    }

    /// Waits for the next control message after the handshake.
    pub fn receive_message(&mut self, deadline: Option<Instant>) -> Result<Received> {
        loop {
            let misunderstood = |fault| error!("the daemon cannot be understood: {fault}");
            match self.inbox.next_frame().map_err(misunderstood)? {
                Some(Frame::Control(json)) => match Message::decode(json).map_err(misunderstood)? {
                    Message::HelloAck { .. } => {}
                    Message::Error { message, .. } => return Err(error!("the daemon refused: {message}")),
                    message => return Ok(Received::Message(message)),
                },
                Some(_) => {}
                None => {
                    if wait([Some((self.as_fd(), PollFlags::POLLIN))], deadline) == [false] {
                        return Ok(Received::TimedOut);
                    }
                    if !self.receive() {
                        return Ok(Received::Closed);
                    }
                }
            }
        }
    }
}

impl AsFd for DaemonConnection {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.stream.as_fd()
    }
}

impl Drop for DaemonConnection {
    fn drop(&mut self) {
        if let Some(engine) = &mut self.private_engine {
            let _ = self.stream.shutdown(std::net::Shutdown::Both);
            let _ = engine.wait();
        }
    }
}

/// A failure means that the daemon has gone, which the reading side finds out with more to say.
pub fn send(mut stream: &UnixStream, mut bytes: &[u8]) {
    while !bytes.is_empty() {
        match stream.write(bytes) {
            Ok(count) => bytes = &bytes[count..],
            Err(error) if error.kind() == ErrorKind::WouldBlock => {
                wait([Some((stream.as_fd(), PollFlags::POLLOUT))], None);
            }
            Err(_) => return,
        }
    }
}

/// Sleeps until one of `sources` is ready or broken, or until `deadline`. Returns which are.
pub fn wait<const N: usize>(sources: [Option<(BorrowedFd<'_>, PollFlags)>; N], deadline: Option<Instant>) -> [bool; N] {
    let mut polled: Vec<_> = sources
        .iter()
        .flatten()
        .map(|&(source, flags)| PollFd::new(source, flags))
        .collect();
    let timeout = |deadline: Instant| {
        let milliseconds = deadline
            .saturating_duration_since(Instant::now())
            .as_micros()
            .div_ceil(1000);
        PollTimeout::try_from(milliseconds).unwrap_or(PollTimeout::MAX)
    };
    while poll(&mut polled, deadline.map_or(PollTimeout::NONE, timeout)) == Err(Errno::EINTR) {}
    let mut results = polled.iter().map(|source| source.any().unwrap_or(true));
    sources.map(|source| source.is_some() && results.next().unwrap_or_default())
}
