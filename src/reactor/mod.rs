//! Polls signals, children and sockets for the event loop. It knows nothing of Rush.

mod adopted;
mod child;
mod children;
mod drain;
mod event_source;
mod pipes;
mod signals;
mod socket;
mod spawn;
mod spill_buffer;
mod table;
mod turn;

#[cfg(test)]
mod tests;

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::time::Instant;

use mio::unix::SourceFd;
use mio::{Events, Interest, Poll};

pub use child::GRACE_PERIOD;
pub use children::Children;
pub use event_source::{ChildId, ConnectionId, EventSource};
pub use signals::{STOP_SIGNALS, Signals};
pub use socket::Socket;
pub use spawn::{ChildEvent, ChildInput, Completion, Spawn};
pub use spill_buffer::SpillBuffer;
pub use table::Table;
pub use turn::{TimeBudget, Turn};

/// Sources past this many stay with the kernel until the next turn.
const EVENTS_PER_TURN_MAX: usize = 1024;

pub struct Reactor {
    poll: Poll,
    events: Events,
    pub children: Children,
}

/// A source that can make progress. mio is edge-triggered, so its owner remembers this until a call would block.
#[derive(Clone, Copy, Debug)]
pub struct Readiness {
    pub source: EventSource,
    pub readable: bool,
    pub writable: bool,
}

impl Reactor {
    pub fn new() -> io::Result<Self> {
        let poll = Poll::new()?;
        let children = Children::new(poll.registry().try_clone()?);
        Ok(Self {
            poll,
            events: Events::with_capacity(EVENTS_PER_TURN_MAX),
            children,
        })
    }

    /// Reports `source` whenever `descriptor` becomes ready, until the descriptor is closed.
    pub fn register(&self, descriptor: BorrowedFd<'_>, source: EventSource) -> io::Result<()> {
        let interest = match source {
            EventSource::Connection(_) => Interest::READABLE | Interest::WRITABLE,
            _ => Interest::READABLE,
        };
        self.poll
            .registry()
            .register(&mut SourceFd(&descriptor.as_raw_fd()), source.into(), interest)
    }

    /// Sleeps until a source is ready or `deadline` passes. What concerns children waits in [`Children::gather`].
    pub fn poll(&mut self, deadline: Option<Instant>) -> io::Result<Vec<Readiness>> {
        let now = Instant::now();
        let earliest = [deadline, self.children.deadline(now)].into_iter().flatten().min();
        let timeout = earliest.map(|earliest| earliest.saturating_duration_since(now));
        match self.poll.poll(&mut self.events, timeout) {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => return Ok(Vec::new()),
            result => result?,
        }

        let mut ready = Vec::new();
        for event in &self.events {
            match EventSource::from(event.token()) {
                EventSource::Child(child, descriptor) => self.children.note_ready(child, descriptor),
                EventSource::ChildSignal => self.children.note_child_signal(),
                source => ready.push(Readiness {
                    source,
                    readable: event.is_readable() || event.is_read_closed() || event.is_error(),
                    writable: event.is_writable() || event.is_write_closed() || event.is_error(),
                }),
            }
        }
        Ok(ready)
    }
}
