//! The clients' connections: reads what they ask for, and sends them messages and output.
//!
//! Only this module knows whether a client speaks plain protocol 0.14, or has our extension too.

mod connection;
mod protocol_state;

use std::collections::HashMap;
use std::io;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::rc::Rc;
use std::time::Instant;

use nix::sys::signal::Signal;

use self::connection::Connection;
pub use self::protocol_state::{ClientEvent, Peer};
use crate::base::Stream;
use crate::engine::RequestId;
use crate::protocol::wording::printable;
use crate::protocol::{Message, Progress, ProtocolError, QueuePosition, trusted_peer};
use crate::reactor::{ConnectionId, EventSource, Reactor, Readiness, SpillBuffer, Table};
use crate::report::ReportMessage;

/// Sixteen times as many as the largest burst of scripts that we measure.
const CONNECTIONS_MAX: usize = 4096;

/// What is sent for a request whose client has left is dropped.
pub struct Clients {
    connections: Table<ConnectionId, Connection>,
    /// The requests whose clients still wait for a result.
    routes: HashMap<RequestId, ConnectionId>,
    /// Where output waits for a slow reader.
    spill_folder: Rc<Path>,
    last_request_id: u64,
}

impl Clients {
    pub fn new(spill_folder: Rc<Path>) -> Self {
        Self {
            connections: Table::new(),
            routes: HashMap::new(),
            spill_folder,
            last_request_id: 0,
        }
    }

    pub fn add(&mut self, stream: UnixStream, reactor: &Reactor, now: Instant) -> io::Result<()> {
        let pid = trusted_peer(&stream)?;
        stream.set_nonblocking(true)?;
        let outbox = SpillBuffer::new(self.spill_folder.clone());
        let id = self.connections.try_insert_with(|id| {
            reactor.register(stream.as_fd(), EventSource::Connection(id))?;
            io::Result::Ok(Connection::new(id, pid, stream, outbox, now))
        })?;

        if self.connections.len() > CONNECTIONS_MAX
            && let Some(connection) = self.connections.get_mut(id)
        {
            let error = ProtocolError {
                code: "tooManyConnections",
                message: format!("the daemon has reached its limit of {CONNECTIONS_MAX} connections"),
            };
            connection.fail(error, now);
        }
        Ok(())
    }

    pub fn note_ready(&mut self, id: ConnectionId, readiness: Readiness) {
        if let Some(connection) = self.connections.get_mut(id) {
            connection.note_ready(readiness);
        }
    }

    /// Reads from the connections, oldest first, and drops those that have ended.
    pub fn receive(&mut self, now: Instant) -> Vec<ClientEvent> {
        let mut events = Vec::new();
        for id in self.connections.ids() {
            let Some(connection) = self.connections.get_mut(id) else {
                continue;
            };
            let earlier_count = events.len();
            connection.receive(&mut self.last_request_id, &mut events, now);
            let awaits_answer = events.len() > earlier_count;

            if let Some(request) = connection.request() {
                if connection.is_open() {
                    self.routes.insert(request, id);
                } else {
                    connection.end_request();
                    self.routes.remove(&request);
                    let signal = Signal::SIGTERM;
                    events.push(ClientEvent::Cancel {
                        request,
                        signal,
                        exit_code: None,
                    });
                }
            }
            let has_ended = connection.has_expired(now) || (connection.is_drained() && !awaits_answer);
            if has_ended {
                self.connections.remove(id);
            }
        }
        events
    }

    pub fn flush(&mut self) {
        let now = Instant::now();
        for connection in self.connections.values_mut() {
            connection.flush_if_due(now);
        }
    }

    pub fn deadline(&self, now: Instant) -> Option<Instant> {
        let deadlines = self
            .connections
            .values()
            .filter_map(|connection| connection.deadline(now));
        deadlines.min()
    }

    pub fn is_empty(&self) -> bool {
        self.connections.is_empty()
    }

    pub fn has_unsent_output(&self) -> bool {
        self.connections.values().any(Connection::has_unsent_output)
    }

    /// Output that its client would lose if the daemon left. Statuses and a new request's handshake do not count.
    pub fn has_unsent_result(&self) -> bool {
        self.connections.values().any(Connection::has_unsent_result)
    }

    /// Whether the request's client still waits for its result.
    pub fn has_client(&self, request: RequestId) -> bool {
        self.routes.contains_key(&request)
    }

    /// Whether the request's client has fallen behind in reading.
    pub fn is_congested(&mut self, request: RequestId) -> bool {
        self.connection_of(request)
            .is_some_and(|connection| connection.is_congested())
    }

    fn connection_of(&mut self, request: RequestId) -> Option<&mut Connection> {
        self.connections.get_mut(*self.routes.get(&request)?)
    }

    /// Answers a question that belongs to no request.
    pub fn answer(&mut self, id: ConnectionId, message: &Message) {
        if let Some(connection) = self.connections.get_mut(id) {
            connection.answer(message);
        }
    }

    pub fn has_status_subscribers(&self) -> bool {
        self.connections
            .values()
            .any(|connection| connection.wants_status_updates)
    }

    pub fn publish_status(&mut self, message: &Message) {
        for connection in self.connections.values_mut() {
            if connection.wants_status_updates {
                connection.send_status(message);
            }
        }
    }

    /// Answers `getStatus`, and starts or ends the connection's subscription to later changes.
    pub fn answer_status(&mut self, id: ConnectionId, message: &Message, wants_updates: bool) {
        if let Some(connection) = self.connections.get_mut(id) {
            connection.wants_status_updates = wants_updates;
            connection.answer(message);
        }
    }

    /// Sends what `compose` makes of the id that the client has given its request.
    pub fn send(&mut self, request: RequestId, compose: impl FnOnce(String) -> Message) {
        if let Some(connection) = self.connection_of(request) {
            connection.send(compose);
        }
    }

    /// Sends the request's last message.
    pub fn send_last(&mut self, request: RequestId, compose: impl FnOnce(String) -> Message) {
        if let Some(connection) = self.connection_of(request) {
            connection.send(compose);
            connection.end_request();
        }
        self.routes.remove(&request);
    }

    pub fn send_queue_position(&mut self, request: RequestId, position: QueuePosition) {
        self.send(request, |request_id| {
            Message::QueuePosition(QueuePosition { request_id, ..position })
        });
    }

    /// The same for a request that has started. The plain protocol has no way to say that it waits again.
    pub fn send_stall(&mut self, request: RequestId, position: QueuePosition) {
        if self.is_extended(request) {
            self.send_queue_position(request, position);
        }
    }

    /// Sends output that belongs to no operation.
    pub fn print(&mut self, request: RequestId, stream: Stream, bytes: impl AsRef<[u8]>) {
        if let Some(connection) = self.connection_of(request) {
            connection.print(stream, bytes.as_ref());
        }
    }

    /// Sends a line of our own.
    pub fn notify(&mut self, request: RequestId, notice: &str) {
        self.print(request, Stream::Stderr, format!("rushd: {}\n", printable(notice)));
    }

    /// A plain client says this by itself.
    pub fn print_cancelled(&mut self, request: RequestId, command: &str) {
        if self.is_extended(request) {
            self.print(
                request,
                Stream::Stdout,
                format!("rush {}: cancelled\n", printable(command)),
            );
        }
    }

    fn is_extended(&mut self, request: RequestId) -> bool {
        self.connection_of(request)
            .is_some_and(|connection| connection.is_extended())
    }

    pub fn send_report(&mut self, request: RequestId, messages: Vec<ReportMessage>) {
        let Some(connection) = self.connection_of(request) else {
            return;
        };
        for message in messages {
            match message {
                ReportMessage::Planned { names, is_verbose } => connection.send_plan(names, is_verbose),
                ReportMessage::Progress(progress) => connection.send_progress(progress),
                ReportMessage::Text(stream, text) => connection.print(stream, text.as_bytes()),
            }
        }
    }

    pub fn send_progress(&mut self, request: RequestId, progress: Progress) {
        if let Some(connection) = self.connection_of(request) {
            connection.send_progress(progress);
        }
    }

    /// Sends an operation's output, whose frames are the same for every client.
    pub fn send_log_frame(&mut self, request: RequestId, stream: Stream, frame: &[u8]) {
        if let Some(connection) = self.connection_of(request)
            && connection.wants_output(stream)
        {
            connection.push_delayed(frame.to_vec());
        }
    }

    pub fn send_log_frames(&mut self, request: RequestId, frames: &SpillBuffer) {
        if let Some(connection) = self.connection_of(request) {
            connection.push_copy(frames);
        }
    }
}
