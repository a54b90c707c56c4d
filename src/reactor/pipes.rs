//! Writes to a child's stdin and reads its stdout and stderr, without blocking.

use std::io::{self, BufRead, ErrorKind, Read, Write};
use std::net::Shutdown;
use std::os::fd::{AsFd, OwnedFd};

use mio::net::UnixStream;
use mio::unix::pipe;
use mio::{Interest, Registry, Token};

use crate::platform::descriptor::unread_bytes;

/// The default size of a pipe on Linux.
const PIPE_BYTES: usize = 64 * 1024;

/// A child's stdin. The default is one that is closed.
#[derive(Default)]
pub struct InputPipe {
    sender: Option<pipe::Sender>,
    /// `Some` until [`Self::flush`] has written or dropped these bytes.
    queued: Option<io::Cursor<Vec<u8>>>,
    writable: bool,
    closes_when_written: bool,
}

impl InputPipe {
    pub fn register(mut sender: pipe::Sender, registry: &Registry, token: Token) -> io::Result<Self> {
        sender.set_nonblocking(true)?;
        registry.register(&mut sender, token, Interest::WRITABLE)?;
        Ok(Self {
            sender: Some(sender),
            writable: true,
            ..Self::default()
        })
    }

    pub fn note_writable(&mut self) {
        self.writable = true;
    }

    pub fn queue(&mut self, bytes: Vec<u8>) {
        match &mut self.queued {
            Some(queued) => queued.get_mut().extend(bytes),
            None => self.queued = Some(io::Cursor::new(bytes)),
        }
    }

    /// Closes the pipe as soon as nothing is queued.
    pub fn close(&mut self) {
        self.closes_when_written = true;
        if self.queued.is_none() {
            self.sender = None;
        }
    }

    pub fn can_flush(&self) -> bool {
        self.queued.is_some() && (self.writable || self.sender.is_none())
    }

    /// Returns true if this call put the last of the queued bytes in the pipe. A closed pipe drops them.
    pub fn flush(&mut self) -> bool {
        let Some(queued) = &mut self.queued else {
            return false;
        };
        while let Some(sender) = &mut self.sender {
            let unwritten = &queued.get_ref()[queued.position() as usize..];
            if unwritten.is_empty() {
                break;
            }
            match sender.write(unwritten) {
                Ok(count) => queued.set_position(queued.position() + count as u64),
                Err(error) if error.kind() == ErrorKind::WouldBlock => {
                    self.writable = false;
                    return false;
                }
                Err(_) => self.sender = None,
            }
        }

        self.queued = None;
        let is_written = self.sender.is_some();
        if self.closes_when_written {
            self.sender = None;
        }
        is_written
    }
}

/// A child's stdout or stderr. The default is one that is closed.
#[derive(Default)]
pub struct OutputPipe {
    receiver: Option<pipe::Receiver>,
    readable: bool,
}

impl OutputPipe {
    pub fn register(mut receiver: pipe::Receiver, registry: &Registry, token: Token) -> io::Result<Self> {
        receiver.set_nonblocking(true)?;
        registry.register(&mut receiver, token, Interest::READABLE)?;
        Ok(Self {
            receiver: Some(receiver),
            readable: false,
        })
    }

    pub fn note_readable(&mut self) {
        self.readable = true;
    }

    pub fn is_closed(&self) -> bool {
        self.receiver.is_none()
    }

    pub fn can_read(&self) -> bool {
        self.readable && !self.is_closed()
    }

    pub fn unread_bytes(&self) -> usize {
        match &self.receiver {
            Some(receiver) => unread_bytes(receiver.as_fd()).unwrap_or_default(),
            None => 0,
        }
    }

    /// Makes one read. `None` means that the pipe is empty for now, or closed.
    pub fn read(&mut self) -> Option<Vec<u8>> {
        if !self.readable {
            return None;
        }
        let receiver = self.receiver.as_mut()?;
        let mut bytes = vec![0; PIPE_BYTES];
        match receiver.read(&mut bytes) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => {
                self.readable = false;
                None
            }
            Ok(0) | Err(_) => {
                self.receiver = None;
                None
            }
            Ok(count) => {
                bytes.truncate(count);
                Some(bytes)
            }
        }
    }

    pub fn into_receiver(self) -> Option<pipe::Receiver> {
        self.receiver
    }
}

/// A socket as a child's stdin. It carries a request to the child, and a reply of any length back.
pub struct StdinSocket {
    /// `None` once the other end has closed.
    socket: Option<UnixStream>,
    unsent: io::Cursor<Vec<u8>>,
    /// Whether to try both directions again.
    is_ready: bool,
}

impl StdinSocket {
    /// Also gives the child's end.
    pub fn open(request: Vec<u8>, registry: &Registry, token: Token) -> io::Result<(Self, OwnedFd)> {
        let (ours, childs) = std::os::unix::net::UnixStream::pair()?;
        ours.set_nonblocking(true)?;
        let mut socket = UnixStream::from_std(ours);
        registry.register(&mut socket, token, Interest::READABLE | Interest::WRITABLE)?;
        let mut opened = Self {
            socket: Some(socket),
            unsent: io::Cursor::new(request),
            is_ready: true,
        };
        // The child need not wait for our next turn.
        opened.send();
        Ok((opened, childs.into()))
    }

    pub fn note_ready(&mut self) {
        self.is_ready = true;
    }

    pub fn queue(&mut self, bytes: Vec<u8>) {
        let sent_count = self.unsent.position() as usize;
        self.unsent.get_mut().drain(..sent_count);
        self.unsent.set_position(0);
        self.unsent.get_mut().extend(bytes);
        self.send();
    }

    pub fn has_work(&self) -> bool {
        self.is_ready && !self.is_closed()
    }

    pub fn is_closed(&self) -> bool {
        self.socket.is_none()
    }

    /// Sends what it can of the request, and makes one read.
    pub fn exchange(&mut self) -> Option<Vec<u8>> {
        if !self.is_ready {
            return None;
        }
        self.send();
        let mut bytes = vec![0; PIPE_BYTES];
        match self.socket.as_mut()?.read(&mut bytes) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => self.is_ready = false,
            Ok(0) | Err(_) => self.socket = None,
            Ok(count) => {
                bytes.truncate(count);
                return Some(bytes);
            }
        }
        None
    }

    fn send(&mut self) {
        while let Some(socket) = &mut self.socket
            && let Ok(unsent @ [_, ..]) = self.unsent.fill_buf()
            && let Ok(count) = socket.write(unsent)
        {
            self.unsent.consume(count);
        }
    }

    /// The other end then reads the end of the file, and can still write.
    pub fn end_request(&self) {
        if let Some(socket) = &self.socket {
            let _ = socket.shutdown(Shutdown::Write);
        }
    }
}
