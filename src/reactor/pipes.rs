//! Writes to a child's stdin and reads its stdout and stderr, without blocking.

use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::AsFd;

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
