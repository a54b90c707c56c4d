//! Reads and writes one accepted socket, with a byte budget for each turn and a queue for what its peer has not read.

use std::io::{self, ErrorKind, Read};

use mio::net::UnixStream;

use super::Readiness;
use super::spill_buffer::SpillBuffer;

/// What one peer may send or receive in a turn, so that it cannot hold up the others.
const BYTES_PER_TURN_MAX: usize = 1024 * 1024;

pub struct Socket {
    stream: UnixStream,
    readable: bool,
    writable: bool,
    pub outbox: SpillBuffer,
}

impl Socket {
    /// A new socket counts as ready, so that a request is read in the turn of its connection.
    pub fn new(stream: UnixStream, outbox: SpillBuffer) -> Self {
        Self {
            stream,
            readable: true,
            writable: true,
            outbox,
        }
    }

    pub fn note_ready(&mut self, readiness: Readiness) {
        if readiness.readable {
            self.readable = true;
        }
        if readiness.writable {
            self.writable = true;
        }
    }

    /// Whether a budget ran out, in which case mio will not report the socket again.
    pub fn has_work(&self) -> bool {
        self.readable || (self.writable && !self.outbox.is_empty())
    }

    /// Appends what has arrived to `inbox`. Returns false at the end of the peer's bytes.
    pub fn receive(&mut self, inbox: &mut Vec<u8>) -> bool {
        if !self.readable {
            return true;
        }
        match (&self.stream).take(BYTES_PER_TURN_MAX as u64).read_to_end(inbox) {
            // More may be waiting, for the next turn.
            Ok(BYTES_PER_TURN_MAX) => true,
            Ok(_) => {
                self.readable = false;
                false
            }
            Err(error) => {
                self.readable = false;
                error.kind() == ErrorKind::WouldBlock
            }
        }
    }

    pub fn flush(&mut self) -> io::Result<()> {
        let mut sent_bytes = 0;
        while self.writable && !self.outbox.is_empty() && sent_bytes < BYTES_PER_TURN_MAX {
            match self.outbox.write_to(&mut self.stream) {
                Ok(count) => sent_bytes += count,
                Err(error) if error.kind() == ErrorKind::WouldBlock => self.writable = false,
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }
}
