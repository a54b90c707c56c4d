//! The connections: their handshakes, what they ask for, and what is sent to them.

use std::collections::HashMap;
use std::io;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::rc::Rc;
use std::time::{Duration, Instant};

use nix::sys::signal::Signal;

use super::session::{Demand, Meaning, Session, Stage};
use crate::base::{Stream, now_us};
use crate::engine::RequestId;
use crate::protocol::wording::printable;
use crate::protocol::{Frame, FrameDecoder, Message, Progress, ProtocolError, trusted_peer};
use crate::reactor::{ConnectionId, EventSource, Reactor, Readiness, Socket, SpillBuffer, Table};

/// Sixteen times as many as the largest burst of scripts that we measure.
const CONNECTIONS_MAX: usize = 4096;

/// A peer that has not said hello by then, or has not read an error, only takes up a descriptor.
const HANDSHAKE_TIME_MAX: Duration = Duration::from_secs(10);

/// Each question or status adds to what is kept for a peer, and a real one asks again only after it has read.
const EXCHANGES_UNREAD_MAX: usize = 1024;

/// Too short for a person to notice. Waking every client for each quick operation would slow the build itself.
const NEWS_DELAY: Duration = Duration::from_millis(50);

const TEXT_FRAME_BYTES_MAX: usize = 256 * 1024;

pub struct Clients {
    connections: Table<ConnectionId, Connection>,
    /// The requests whose clients still wait for a result.
    routes: HashMap<RequestId, ConnectionId>,
    spill_folder: Rc<Path>,
    request_count: u64,
}

struct Connection {
    socket: Socket,
    inbox: FrameDecoder,
    session: Session,
    /// The frames received and the statuses sent since the peer last caught up.
    unread_exchanges: usize,
    /// Set while the outbox holds only news of operations, which can wait to be sent together.
    held_until: Option<Instant>,
}

impl Clients {
    pub fn new(spill_folder: Rc<Path>) -> Self {
        Self {
            connections: Table::new(),
            routes: HashMap::new(),
            spill_folder,
            request_count: 0,
        }
    }

    pub fn add(&mut self, reactor: &Reactor, stream: UnixStream, now: Instant) -> io::Result<()> {
        let pid = trusted_peer(&stream)?;
        let is_full = self.connections.len() >= CONNECTIONS_MAX;
        self.connections.try_insert_with(|id| {
            stream.set_nonblocking(true)?;
            reactor.register(stream.as_fd(), EventSource::Connection(id))?;
            let session = Session::new(id, pid, now + HANDSHAKE_TIME_MAX);
            let socket = Socket::new(
                mio::net::UnixStream::from_std(stream),
                SpillBuffer::new(self.spill_folder.clone()),
            );
            let mut connection = Connection {
                socket,
                inbox: FrameDecoder::default(),
                session,
                unread_exchanges: 0,
                held_until: None,
            };
            if is_full {
                let message = format!("the daemon has reached its limit of {CONNECTIONS_MAX} connections");
                connection.fail(
                    ProtocolError {
                        code: "tooManyConnections",
                        message,
                    },
                    now,
                );
            }
            io::Result::Ok(connection)
        })?;
        Ok(())
    }

    pub fn note_ready(&mut self, id: ConnectionId, readiness: Readiness) {
        let Some(connection) = self.connections.get_mut(id) else {
            return;
        };
        connection.socket.note_ready(readiness);
        if readiness.writable {
            connection.unread_exchanges = 0;
        }
    }

    pub fn is_empty(&self) -> bool {
        self.connections.is_empty()
    }

    pub fn has_unsent_output(&self) -> bool {
        self.connections
            .values()
            .any(|connection| !connection.socket.outbox.is_empty())
    }

    /// Output that its client would lose if the daemon left. Statuses and a new request's handshake do not count.
    pub fn has_unsent_result(&self) -> bool {
        let has_finished = |session: &Session| session.request.is_none() && !session.used_ids.is_empty();
        self.connections
            .values()
            .any(|it| has_finished(&it.session) && !it.socket.outbox.is_empty())
    }

    pub fn deadline(&self, now: Instant) -> Option<Instant> {
        let deadline = |connection: &Connection| match connection.session.stage {
            Stage::Open if connection.held_until.is_some() => connection.held_until,
            _ if connection.socket.has_work() => Some(now),
            Stage::Gone => Some(now),
            Stage::AwaitingHello { until } | Stage::Closing { until } => Some(until),
            Stage::Open => None,
        };
        self.connections.values().filter_map(deadline).min()
    }

    pub fn gather(&mut self, now: Instant) -> Vec<Demand> {
        let mut demands = Vec::new();
        self.connections.retain(|id, connection| {
            let (earlier_count, is_sending) = (demands.len(), connection.socket.receive(connection.inbox.buffer()));
            if let Err(fault) = connection.read_frames(id, now, &mut self.request_count, &mut demands) {
                connection.fail(fault, now);
            }
            let session = &mut connection.session;
            // A peer that has closed only its sending half still gets its answers.
            if !is_sending && matches!(session.stage, Stage::AwaitingHello { .. } | Stage::Open) {
                session.stage = Stage::Closing {
                    until: now + HANDSHAKE_TIME_MAX,
                };
            }
            let awaits_answer = demands.len() > earlier_count;
            if let Some((request, _)) = session.request {
                self.routes.insert(request, id);
                if session.stage != Stage::Open {
                    session.request = None;
                    self.routes.remove(&request);
                    demands.push(Demand::Cancel {
                        request,
                        signal: Signal::SIGTERM,
                    });
                }
            }
            match session.stage {
                Stage::Closing { until } => now < until && (awaits_answer || !connection.socket.outbox.is_empty()),
                stage => stage != Stage::Gone,
            }
        });
        demands
    }

    pub fn flush(&mut self) {
        let now = Instant::now();
        for connection in self.connections.values_mut() {
            connection.held_until.take_if(|until| *until <= now);
            if connection.held_until.is_none() {
                connection.flush();
            }
        }
    }

    fn of(&mut self, request: RequestId) -> Option<&mut Connection> {
        self.connections.get_mut(*self.routes.get(&request)?)
    }

    pub fn is_attended(&self, request: RequestId) -> bool {
        self.routes.contains_key(&request)
    }

    pub fn is_congested(&mut self, request: RequestId) -> bool {
        self.of(request)
            .is_some_and(|connection| connection.socket.outbox.is_congested())
    }

    /// It does not wait for the rest of the turn, which may be a busy one.
    pub fn answer(&mut self, id: ConnectionId, message: &Message) {
        if let Some(connection) = self.connections.get_mut(id) {
            connection.push(message.encode());
            // One that is closing would end here, before its further answers.
            if connection.session.stage == Stage::Open {
                connection.flush();
            }
        }
    }

    pub fn set_watching(&mut self, id: ConnectionId, watches_status: bool) {
        if let Some(connection) = self.connections.get_mut(id) {
            connection.session.watches_status = watches_status;
        }
    }

    pub fn has_status_watchers(&self) -> bool {
        self.connections
            .values()
            .any(|connection| connection.session.watches_status)
    }

    pub fn tell_status_watchers(&mut self, message: &Message) {
        for connection in self
            .connections
            .values_mut()
            .filter(|connection| connection.session.watches_status)
        {
            match count_exchange(&mut connection.unread_exchanges) {
                Ok(()) => connection.push(message.encode()),
                Err(_) => connection.session.stage = Stage::Gone,
            }
        }
    }

    /// Sends what `compose` makes of the request's id on the wire, if the client can take that kind of message.
    pub fn send(&mut self, request: RequestId, compose: impl FnOnce(String) -> Message) {
        let Some(connection) = self.of(request) else { return };
        let (Some((_, id)), Some(subscription)) = (&connection.session.request, &connection.session.subscription)
        else {
            return;
        };
        match compose(id.clone()) {
            Message::QueuePosition(_) if !subscription.supports_request_admission => {}
            Message::RequestStarted { .. } if !subscription.supports_request_started => {}
            // A client that loses the daemon before this message may safely try again.
            message @ Message::RequestStarted { .. } => {
                connection.push(message.encode());
                connection.flush();
            }
            message => connection.push(message.encode()),
        }
    }

    /// Sends the request's last message.
    pub fn conclude(&mut self, request: RequestId, compose: impl FnOnce(String) -> Message) {
        self.send(request, compose);
        if let Some(connection) = self.of(request) {
            connection.session.request = None;
            connection.session.plain.reset();
        }
        self.routes.remove(&request);
    }

    /// Sends output that belongs to no operation.
    pub fn print(&mut self, request: RequestId, stream: Stream, bytes: impl AsRef<[u8]>) {
        let Some(connection) = self.of(request) else { return };
        for bytes in bytes.as_ref().chunks(TEXT_FRAME_BYTES_MAX) {
            let Session {
                request: Some((_, id)),
                plain,
                ..
            } = &mut connection.session
            else {
                return;
            };
            let frame = plain
                .activity(stream, bytes)
                .unwrap_or_else(|| Frame::Log { stream, id, bytes }.encode());
            connection.push(frame);
        }
    }

    /// Sends a line of our own.
    pub fn notify(&mut self, request: RequestId, notice: &str) {
        self.print(request, Stream::Stderr, format!("rushd: {}\n", printable(notice)));
    }

    /// Sends frames that are the same for every client.
    pub fn forward(&mut self, request: RequestId, frames: Vec<u8>) {
        if let Some(connection) = self.of(request) {
            connection.push_news(frames);
        }
    }

    pub fn replay(&mut self, request: RequestId, transcript: &SpillBuffer) {
        if let Some(connection) = self.of(request) {
            connection.queue(|outbox| outbox.push_copy(transcript));
        }
    }

    /// Opens a build's report. `names` are its visible operations.
    pub fn announce<'a>(&mut self, request: RequestId, names: impl Iterator<Item = &'a str>, is_verbose: bool) {
        let Some(connection) = self.of(request) else { return };
        let frames = match connection.session.is_extended() {
            true => Message::Progress(Progress::Planned {
                operation_count: names.count(),
                is_verbose,
            })
            .encode(),
            false => connection.session.plain.register(names),
        };
        connection.push(frames);
    }

    pub fn report(&mut self, request: RequestId, progress: Progress) {
        let Some(connection) = self.of(request) else { return };
        let frames = match connection.session.is_extended() {
            true => Message::Progress(progress).encode(),
            false => connection.session.plain.translate(progress),
        };
        connection.push_news(frames);
    }
}

impl Connection {
    fn push_news(&mut self, frames: Vec<u8>) {
        let until = if self.socket.outbox.is_empty() {
            Some(Instant::now() + NEWS_DELAY)
        } else {
            self.held_until
        };
        self.push(frames);
        self.held_until = until.filter(|_| !self.socket.outbox.is_congested());
    }

    fn push(&mut self, frames: Vec<u8>) {
        self.queue(|outbox| outbox.push(frames));
    }

    fn queue(&mut self, add: impl FnOnce(&mut SpillBuffer) -> io::Result<()>) {
        self.held_until = None;
        let outbox = &mut self.socket.outbox;
        let clock = self
            .session
            .wants_clock
            .then(|| Message::Clock { time_us: now_us() }.encode());
        if let Err(error) = clock
            .map_or(Ok(()), |frame| outbox.push(frame))
            .and_then(|()| add(outbox))
        {
            log::warn!(
                "dropping the client with pid {}, whose output cannot be kept: {error}",
                self.session.pid
            );
            self.session.stage = Stage::Gone;
        }
    }

    fn flush(&mut self) {
        let is_closing = matches!(self.session.stage, Stage::Closing { .. });
        if self.socket.flush().is_err() || (is_closing && self.socket.outbox.is_empty()) {
            self.session.stage = Stage::Gone;
        }
        if self.socket.outbox.is_empty() {
            self.unread_exchanges = 0;
        }
    }

    fn fail(&mut self, fault: ProtocolError, now: Instant) {
        log::info!("closing the connection of pid {}: {fault}", self.session.pid);
        self.session.stage = Stage::Closing {
            until: now + HANDSHAKE_TIME_MAX,
        };
        self.push(
            Message::Error {
                code: fault.code.into(),
                message: fault.message,
            }
            .encode(),
        );
    }

    fn read_frames(
        &mut self,
        id: ConnectionId,
        now: Instant,
        request_count: &mut u64,
        demands: &mut Vec<Demand>,
    ) -> Result<(), ProtocolError> {
        if matches!(self.session.stage, Stage::Closing { .. } | Stage::Gone) {
            self.inbox = FrameDecoder::default();
        }
        while let Some(frame) = self.inbox.next_frame()? {
            count_exchange(&mut self.unread_exchanges)?;
            match self.session.interpret(id, frame, request_count)? {
                Meaning::Demand(demand) => demands.push(demand),
                Meaning::Reply(message) => self.push(message.encode()),
                Meaning::Nothing => {}
            }
        }
        match self.session.stage {
            Stage::AwaitingHello { until } if until <= now => Err(ProtocolError::control("no hello came in time")),
            _ => Ok(()),
        }
    }
}

fn count_exchange(count: &mut usize) -> Result<(), ProtocolError> {
    *count += 1;
    if *count > EXCHANGES_UNREAD_MAX {
        return Err(ProtocolError::control(format!(
            "more than {EXCHANGES_UNREAD_MAX} frames came before an answer was read"
        )));
    }
    Ok(())
}
