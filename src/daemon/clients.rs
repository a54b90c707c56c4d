//! The connections: their handshakes, what they ask for, and what is sent to them.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::io;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::rc::Rc;
use std::time::{Duration, Instant};

use nix::sys::signal::Signal;

use super::plain::PlainReporter;
use crate::base::now_us;
use crate::engine::RequestId;
use crate::protocol::{
    EXTENSION, EventSequence, Fault, Frame, Inbox, Message, PROTOCOL_VERSION, Progress, RequestStart, Subscription,
    trusted_peer,
};
use crate::reactor::{Backlog, ConnectionId, Reactor, STOP_SIGNALS, Socket, Source, Stream};

/// Sixteen times as many as the largest burst of scripts that we measure.
const CONNECTIONS_MAX: usize = 4096;

/// A peer that has not said hello by then, or has not read an error, only takes up a descriptor.
const HANDSHAKE_TIME_MAX: Duration = Duration::from_secs(10);

/// The protocol's own limit, which bounds the ids that a connection remembers.
const REQUESTS_PER_CONNECTION_MAX: usize = 256;

const TEXT_FRAME_BYTES_MAX: usize = 256 * 1024;

/// What a client asks of the daemon.
pub enum Demand {
    Start {
        request: RequestId,
        peer: Peer,
        start: Box<RequestStart>,
    },
    /// A disconnect is a cancel too.
    Cancel {
        request: RequestId,
        signal: Signal,
    },
    Input {
        request: RequestId,
        bytes: Vec<u8>,
    },
    InputEnd {
        request: RequestId,
    },
    Estimate(RequestId),
    Ping(ConnectionId),
    Status {
        connection: ConnectionId,
        watch: bool,
    },
    CancelContinuing(ConnectionId),
    Shutdown(ConnectionId),
}

#[derive(Clone, Copy)]
pub struct Peer {
    /// 0 in another PID namespace.
    pub pid: u32,
    pub is_extended: bool,
    pub sends_input: bool,
}

pub struct Clients {
    connections: BTreeMap<ConnectionId, Connection>,
    /// The requests whose clients still wait for a result.
    routes: HashMap<RequestId, ConnectionId>,
    spill_folder: Rc<Path>,
    connection_count: usize,
    request_count: u64,
}

struct Connection {
    socket: Socket,
    inbox: Inbox,
    session: Session,
}

struct Session {
    pid: u32,
    stage: Stage,
    subscription: Option<Subscription>,
    request: Option<(RequestId, String)>,
    used_ids: HashSet<String>,
    watches_status: bool,
    wants_clock: bool,
    plain: PlainReporter,
}

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    AwaitingHello {
        until: Instant,
    },
    Open,
    /// It is closed once an error has been sent.
    Closing {
        until: Instant,
    },
    Gone,
}

impl Clients {
    pub fn new(spill_folder: Rc<Path>) -> Self {
        Self {
            connections: BTreeMap::new(),
            routes: HashMap::new(),
            spill_folder,
            connection_count: 0,
            request_count: 0,
        }
    }

    pub fn add(&mut self, reactor: &Reactor, stream: UnixStream, now: Instant) -> io::Result<()> {
        let pid = trusted_peer(&stream)?;
        self.connection_count += 1;
        let id = ConnectionId(self.connection_count);
        stream.set_nonblocking(true)?;
        reactor.register(stream.as_fd(), Source::Connection(id))?;
        let session = Session {
            pid,
            stage: Stage::AwaitingHello { until: now + HANDSHAKE_TIME_MAX },
            subscription: None,
            request: None,
            used_ids: HashSet::new(),
            watches_status: false,
            wants_clock: false,
            plain: PlainReporter::new(EventSequence::new(format!("{}-{}", std::process::id(), id.0))),
        };
        let socket = Socket::new(mio::net::UnixStream::from_std(stream), Backlog::new(self.spill_folder.clone()));
        let mut connection = Connection { socket, inbox: Inbox::default(), session };
        if self.connections.len() >= CONNECTIONS_MAX {
            let message = format!("the daemon has reached its limit of {CONNECTIONS_MAX} connections");
            connection.fail(Fault { code: "tooManyConnections", message }, now);
        }
        self.connections.insert(id, connection);
        Ok(())
    }

    pub fn socket(&mut self, id: ConnectionId) -> Option<&mut Socket> {
        self.connections.get_mut(&id).map(|connection| &mut connection.socket)
    }

    pub fn is_empty(&self) -> bool {
        self.connections.is_empty()
    }

    pub fn has_unsent_output(&self) -> bool {
        self.connections.values().any(|connection| !connection.socket.outbox.is_empty())
    }

    /// Output that its client would lose if the daemon left. A watcher's status does not count.
    pub fn has_unsent_result(&self) -> bool {
        self.connections.values().any(|it| !it.session.used_ids.is_empty() && !it.socket.outbox.is_empty())
    }

    pub fn deadline(&self, now: Instant) -> Option<Instant> {
        let deadline = |connection: &Connection| match connection.session.stage {
            _ if connection.socket.has_work() => Some(now),
            Stage::Gone => Some(now),
            Stage::AwaitingHello { until } | Stage::Closing { until } => Some(until),
            Stage::Open => None,
        };
        self.connections.values().filter_map(deadline).min()
    }

    pub fn gather(&mut self, now: Instant) -> Vec<Demand> {
        let mut demands = Vec::new();
        self.connections.retain(|&id, connection| {
            let is_there = connection.socket.receive(connection.inbox.buffer());
            if let Err(fault) = connection.read_frames(id, now, &mut self.request_count, &mut demands) {
                connection.fail(fault, now);
            }
            let session = &mut connection.session;
            if let Some((request, _)) = session.request {
                self.routes.insert(request, id);
                if !is_there || session.stage != Stage::Open {
                    session.request = None;
                    self.routes.remove(&request);
                    demands.push(Demand::Cancel { request, signal: Signal::SIGTERM });
                }
            }
            is_there
                && match session.stage {
                    Stage::Closing { until } => now < until && !connection.socket.outbox.is_empty(),
                    stage => stage != Stage::Gone,
                }
        });
        demands
    }

    pub fn flush(&mut self) {
        self.connections.values_mut().for_each(Connection::flush);
    }

    fn of(&mut self, request: RequestId) -> Option<&mut Connection> {
        self.connections.get_mut(self.routes.get(&request)?)
    }

    pub fn is_attended(&self, request: RequestId) -> bool {
        self.routes.contains_key(&request)
    }

    pub fn is_congested(&mut self, request: RequestId) -> bool {
        self.of(request).is_some_and(|connection| connection.socket.outbox.is_congested())
    }

    pub fn answer(&mut self, id: ConnectionId, message: &Message) {
        self.connections.get_mut(&id).map(|connection| connection.push(message.encode()));
    }

    pub fn set_watching(&mut self, id: ConnectionId, watches_status: bool) {
        self.connections.entry(id).and_modify(|connection| connection.session.watches_status = watches_status);
    }

    pub fn has_status_watchers(&self) -> bool {
        self.connections.values().any(|connection| connection.session.watches_status)
    }

    pub fn tell_status_watchers(&mut self, message: &Message) {
        for connection in self.connections.values_mut().filter(|connection| connection.session.watches_status) {
            connection.push(message.encode());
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
            let Session { request: Some((_, id)), plain, .. } = &mut connection.session else { return };
            let frame = plain.activity(stream, bytes).unwrap_or_else(|| Frame::Log { stream, id, bytes }.encode());
            connection.push(frame);
        }
    }

    /// Sends frames that are the same for every client.
    pub fn forward(&mut self, request: RequestId, frames: Vec<u8>) {
        self.of(request).map(|connection| connection.push(frames));
    }

    pub fn replay(&mut self, request: RequestId, transcript: &Backlog) {
        self.of(request).map(|connection| connection.queue(|outbox| outbox.push_copy(transcript)));
    }

    /// Opens a build's report. `names` are its visible operations.
    pub fn announce<'a>(&mut self, request: RequestId, names: impl Iterator<Item = &'a str>, is_verbose: bool) {
        let Some(connection) = self.of(request) else { return };
        let frames = match connection.session.is_extended() {
            true => Message::Progress(Progress::Planned { operation_count: names.count(), is_verbose }).encode(),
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
        connection.push(frames);
    }
}

impl Connection {
    fn push(&mut self, frames: Vec<u8>) {
        self.queue(|outbox| outbox.push(frames));
    }

    fn queue(&mut self, add: impl FnOnce(&mut Backlog) -> io::Result<()>) {
        let outbox = &mut self.socket.outbox;
        let clock = self.session.wants_clock.then(|| Message::Clock { time_us: now_us() }.encode());
        if let Err(error) = clock.map_or(Ok(()), |frame| outbox.push(frame)).and_then(|()| add(outbox)) {
            log::warn!("dropping the client with pid {}, whose output cannot be kept: {error}", self.session.pid);
            self.session.stage = Stage::Gone;
        }
    }

    fn flush(&mut self) {
        let is_closing = matches!(self.session.stage, Stage::Closing { .. });
        if self.socket.flush().is_err() || (is_closing && self.socket.outbox.is_empty()) {
            self.session.stage = Stage::Gone;
        }
    }

    fn fail(&mut self, fault: Fault, now: Instant) {
        log::info!("closing the connection of pid {}: {fault}", self.session.pid);
        self.session.stage = Stage::Closing { until: now + HANDSHAKE_TIME_MAX };
        self.push(Message::Error { code: fault.code.into(), message: fault.message }.encode());
    }

    fn read_frames(
        &mut self,
        id: ConnectionId,
        now: Instant,
        request_count: &mut u64,
        demands: &mut Vec<Demand>,
    ) -> Result<(), Fault> {
        if matches!(self.session.stage, Stage::Closing { .. } | Stage::Gone) {
            self.inbox = Inbox::default();
        }
        while let Some(frame) = self.inbox.next_frame()? {
            match self.session.interpret(id, frame, request_count)? {
                Meaning::Demand(demand) => demands.push(demand),
                Meaning::Reply(message) => self.push(message.encode()),
                Meaning::Nothing => {}
            }
        }
        match self.session.stage {
            Stage::AwaitingHello { until } if until <= now => Err(Fault::control("no hello came in time")),
            _ => Ok(()),
        }
    }
}

enum Meaning {
    Demand(Demand),
    Reply(Message),
    Nothing,
}

impl Session {
    fn is_extended(&self) -> bool {
        self.subscription.as_ref().is_some_and(|subscription| subscription.extensions.iter().any(|it| it == EXTENSION))
    }

    fn interpret(&mut self, id: ConnectionId, frame: Frame<'_>, request_count: &mut u64) -> Result<Meaning, Fault> {
        let message = match frame {
            Frame::Control(json) => Message::decode(json)?,
            Frame::Stdin { id, bytes } => {
                return self.about(id, |request| Demand::Input { request, bytes: bytes.into() });
            }
            Frame::Log { .. } | Frame::Event(_) => return Err(Fault::control("only the daemon sends this frame type")),
        };
        let demand = match message {
            Message::Hello { protocol_version } if self.stage != Stage::Open => {
                if protocol_version.major != PROTOCOL_VERSION.major {
                    let message = format!("this daemon speaks protocol 0.14, not {}.x", protocol_version.major);
                    return Err(Fault { code: "protocolVersionMismatch", message });
                }
                self.stage = Stage::Open;
                let (session_id, extensions) = (self.plain.session_id().to_owned(), vec![EXTENSION.to_owned()]);
                return Ok(Meaning::Reply(Message::HelloAck {
                    protocol_version: PROTOCOL_VERSION,
                    session_id,
                    extensions,
                }));
            }
            _ if self.stage != Stage::Open => return Err(Fault::control("hello must be the first frame")),
            Message::Subscribe(subscription) if self.subscription.is_none() => {
                self.subscription = Some(subscription);
                return Ok(Meaning::Nothing);
            }
            Message::RequestStart(start) => return self.start(start, request_count),
            Message::RequestCancel { request_id, signal } => {
                let named = signal.and_then(|name| name.parse().ok()).filter(|signal| STOP_SIGNALS.contains(signal));
                return self.about(&request_id, |request| Demand::Cancel {
                    request,
                    signal: named.unwrap_or(Signal::SIGTERM),
                });
            }
            Message::StdinEnd { request_id } => return self.about(&request_id, |request| Demand::InputEnd { request }),
            Message::GetEstimate { request_id } if self.is_extended() => {
                return self.about(&request_id, Demand::Estimate);
            }
            Message::Ping {} => Demand::Ping(id),
            Message::Shutdown {} => Demand::Shutdown(id),
            Message::GetStatus { watch } if self.is_extended() => Demand::Status { connection: id, watch },
            Message::CancelContinuing {} if self.is_extended() => Demand::CancelContinuing(id),
            _ => return Err(Fault::control("a client may not send this message now")),
        };
        Ok(Meaning::Demand(demand))
    }

    /// What concerns a finished request has merely crossed its result.
    fn about(&self, id: &str, demand: impl FnOnce(RequestId) -> Demand) -> Result<Meaning, Fault> {
        match &self.request {
            Some((request, current)) if current == id => Ok(Meaning::Demand(demand(*request))),
            _ if self.used_ids.contains(id) => Ok(Meaning::Nothing),
            _ => Err(Fault::control("there is no request with that id")),
        }
    }

    fn start(&mut self, mut start: Box<RequestStart>, request_count: &mut u64) -> Result<Meaning, Fault> {
        let Some(subscription) = self.subscription.as_ref().filter(|it| it.supports_request_lifecycle) else {
            return Err(Fault::control("a request needs a subscription with supportsRequestLifecycle"));
        };
        let id = &start.request_id;
        if id.is_empty() || id.len() > u16::MAX.into() || id.trim() != id {
            return Err(Fault::control("the request id is empty, too long, or has white space at an end"));
        }
        if self.used_ids.len() == REQUESTS_PER_CONNECTION_MAX || !self.used_ids.insert(id.clone()) {
            let limit = REQUESTS_PER_CONNECTION_MAX;
            return Err(Fault::control(format!("a connection takes {limit} requests, each with an id of its own")));
        }
        if self.request.is_some() {
            return Ok(Meaning::Reply(Message::invalid_request(id.clone(), "a connection runs one request at a time")));
        }
        *request_count += 1;
        let request = RequestId(*request_count);
        self.request = Some((request, id.clone()));
        let sends_input = start.terminal.accepts_stdin && subscription.supports_input_lifecycle;
        let peer = Peer { pid: self.pid, is_extended: self.is_extended(), sends_input };
        start.client.take_if(|_| !peer.is_extended);
        self.wants_clock = start.client.as_ref().is_some_and(|details| details.wants_clock);
        Ok(Meaning::Demand(Demand::Start { request, peer, start }))
    }
}
