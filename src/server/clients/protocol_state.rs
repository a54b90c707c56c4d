//! Applies the protocol's rules to one connection: which frame may come when, and what it asks for.

use std::collections::HashSet;

use nix::sys::signal::Signal;

use crate::engine::RequestId;
use crate::protocol::{
    EXTENSION, Frame, InvocationKind, Message, PROTOCOL_VERSION, ProtocolError, ProtocolVersion, RequestStart,
    Subscription, WatchCommand,
};
use crate::reactor::{ConnectionId, STOP_SIGNALS};

/// The protocol's own limit, which bounds the ids that a connection remembers.
const REQUESTS_PER_CONNECTION_MAX: usize = 256;

/// What a client asks of the daemon.
pub enum ClientEvent {
    Start {
        request: RequestId,
        peer: Peer,
        start: Box<RequestStart>,
    },
    /// A disconnect is a cancel too.
    Cancel {
        request: RequestId,
        signal: Signal,
        /// Of a script that the client has run itself.
        exit_code: Option<u8>,
    },
    Input {
        request: RequestId,
        bytes: Vec<u8>,
    },
    InputEnd(RequestId),
    Estimate(RequestId),
    ControlWatch(RequestId, WatchCommand),
    Ping(ConnectionId),
    Status {
        connection: ConnectionId,
        wants_updates: bool,
    },
    /// Stop the builds whose clients have left.
    CancelContinuing(ConnectionId),
    Shutdown {
        connection: ConnectionId,
        has_successor: bool,
    },
}

/// The process at the other end.
#[derive(Clone, Copy)]
pub struct Peer {
    /// 0 in another PID namespace.
    pub pid: u32,
    pub sends_input: bool,
}

pub enum FrameEffect {
    Event(ClientEvent),
    Reply(Message),
    Nothing,
}

pub struct ProtocolState {
    connection: ConnectionId,
    pub pid: u32,
    session_id: String,
    /// What the client speaks, once it has said hello.
    minor_version: Option<u32>,
    subscription: Option<Subscription>,
    pub request: Option<OpenRequest>,
    used_wire_ids: HashSet<String>,
    pub wants_clock: bool,
}

pub struct OpenRequest {
    pub id: RequestId,
    /// What the client calls it.
    pub wire_id: String,
    has_input_ended: bool,
}

impl ProtocolState {
    pub fn new(connection: ConnectionId, pid: u32, session_id: String) -> Self {
        Self {
            connection,
            pid,
            session_id,
            minor_version: None,
            subscription: None,
            request: None,
            used_wire_ids: HashSet::new(),
            wants_clock: false,
        }
    }

    pub fn has_said_hello(&self) -> bool {
        self.minor_version.is_some()
    }

    pub fn is_extended(&self) -> bool {
        let Some(subscription) = &self.subscription else {
            return false;
        };
        subscription.extensions.iter().any(|name| name == EXTENSION)
    }

    pub fn has_finished_a_request(&self) -> bool {
        self.request.is_none() && !self.used_wire_ids.is_empty()
    }

    pub fn is_subscribed_to(&self, message: &Message) -> bool {
        let Some(subscription) = &self.subscription else {
            return false;
        };
        match message {
            Message::QueuePosition(_) => subscription.supports_request_admission,
            Message::RequestStarted { .. } => subscription.supports_request_started,
            _ => true,
        }
    }

    /// `last_request_id` is shared by all connections.
    pub fn handle(&mut self, frame: Frame<'_>, last_request_id: &mut u64) -> Result<FrameEffect, ProtocolError> {
        match frame {
            Frame::Control(json) => self.handle_message(Message::decode(json)?, last_request_id),
            Frame::Stdin { id, bytes } => {
                self.check_input_is_open(id)?;
                let bytes = bytes.to_vec();
                self.event_for(id, |request| ClientEvent::Input { request, bytes })
            }
            Frame::Log { .. } | Frame::Event(_) => Err(ProtocolError::control("only the daemon sends this frame type")),
        }
    }

    fn handle_message(&mut self, message: Message, last_request_id: &mut u64) -> Result<FrameEffect, ProtocolError> {
        let Some(minor_version) = self.minor_version else {
            return match message {
                Message::Hello { protocol_version } => self.greet(protocol_version),
                _ => Err(ProtocolError::control("hello must be the first frame")),
            };
        };
        let connection = self.connection;
        match message {
            Message::Subscribe(subscription) if self.subscription.is_none() => {
                self.subscription = Some(limit_to_version(subscription, minor_version));
                Ok(FrameEffect::Nothing)
            }
            Message::RequestStart(start) => self.start_request(start, last_request_id),
            Message::RequestCancel {
                request_id,
                signal,
                exit_code,
            } => {
                let signal = stop_signal(signal.as_deref());
                self.event_for(&request_id, |request| ClientEvent::Cancel {
                    request,
                    signal,
                    exit_code,
                })
            }
            Message::StdinEnd { request_id } => {
                self.check_input_is_open(&request_id)?;
                if let Some(request) = &mut self.request
                    && request.wire_id == request_id
                {
                    request.has_input_ended = true;
                }
                self.event_for(&request_id, ClientEvent::InputEnd)
            }
            Message::Ping {} => Ok(FrameEffect::Event(ClientEvent::Ping(connection))),
            Message::Shutdown { has_successor } => Ok(FrameEffect::Event(ClientEvent::Shutdown {
                connection,
                has_successor,
            })),
            Message::ControlWatch { request_id, command } if self.is_extended() => {
                self.event_for(&request_id, |request| ClientEvent::ControlWatch(request, command))
            }
            Message::GetEstimate { request_id } if self.is_extended() => {
                self.event_for(&request_id, ClientEvent::Estimate)
            }
            Message::GetStatus { watch } if self.is_extended() => Ok(FrameEffect::Event(ClientEvent::Status {
                connection,
                wants_updates: watch,
            })),
            Message::CancelContinuing {} if self.is_extended() => {
                Ok(FrameEffect::Event(ClientEvent::CancelContinuing(connection)))
            }
            _ => Err(ProtocolError::control("a client may not send this message now")),
        }
    }

    fn greet(&mut self, version: ProtocolVersion) -> Result<FrameEffect, ProtocolError> {
        if version.major != PROTOCOL_VERSION.major {
            return Err(ProtocolError {
                code: "protocolVersionMismatch",
                message: format!("this daemon speaks protocol 0.14, not {}.x", version.major),
            });
        }
        self.minor_version = Some(version.minor);
        Ok(FrameEffect::Reply(Message::HelloAck {
            protocol_version: PROTOCOL_VERSION,
            session_id: self.session_id.clone(),
            extensions: vec![EXTENSION.to_owned()],
        }))
    }

    fn check_input_is_open(&self, wire_id: &str) -> Result<(), ProtocolError> {
        if let Some(request) = &self.request
            && request.wire_id == wire_id
            && request.has_input_ended
        {
            return Err(ProtocolError::control("the request's input has already ended"));
        }
        Ok(())
    }

    fn event_for(
        &self,
        wire_id: &str,
        event: impl FnOnce(RequestId) -> ClientEvent,
    ) -> Result<FrameEffect, ProtocolError> {
        if let Some(request) = &self.request
            && request.wire_id == wire_id
        {
            Ok(FrameEffect::Event(event(request.id)))
        } else if self.used_wire_ids.contains(wire_id) {
            // The frame has merely crossed the request's result.
            Ok(FrameEffect::Nothing)
        } else {
            Err(ProtocolError::control("there is no request with that id"))
        }
    }

    fn start_request(
        &mut self,
        mut start: Box<RequestStart>,
        last_request_id: &mut u64,
    ) -> Result<FrameEffect, ProtocolError> {
        let supports_input = match &self.subscription {
            Some(subscription) if subscription.supports_request_lifecycle => subscription.supports_input_lifecycle,
            _ => {
                let message = "a request needs a subscription with supportsRequestLifecycle";
                return Err(ProtocolError::control(message));
            }
        };
        let wire_id = start.request_id.clone();
        self.use_wire_id(&wire_id)?;
        if self.request.is_some() {
            let rejection = Message::invalid_request(wire_id, "a connection runs one request at a time");
            return Ok(FrameEffect::Reply(rejection));
        }

        *last_request_id += 1;
        let request = RequestId(*last_request_id);
        self.request = Some(OpenRequest {
            id: request,
            wire_id,
            has_input_ended: false,
        });
        if !self.is_extended() {
            adapt_plain_request(&mut start);
        }
        self.wants_clock = start.client.as_ref().is_some_and(|details| details.wants_clock);
        let peer = Peer {
            pid: self.pid,
            sends_input: start.terminal.accepts_stdin && supports_input,
        };
        Ok(FrameEffect::Event(ClientEvent::Start { request, peer, start }))
    }

    fn use_wire_id(&mut self, wire_id: &str) -> Result<(), ProtocolError> {
        if wire_id.is_empty() || wire_id.len() > u16::MAX.into() || wire_id.trim() != wire_id {
            let message = "the request id is empty, too long, or has white space at an end";
            return Err(ProtocolError::control(message));
        }
        let limit = REQUESTS_PER_CONNECTION_MAX;
        if self.used_wire_ids.len() == limit || self.used_wire_ids.contains(wire_id) {
            let message = format!("a connection takes {limit} requests, each with an id of its own");
            return Err(ProtocolError::control(message));
        }
        self.used_wire_ids.insert(wire_id.to_owned());
        Ok(())
    }
}

/// A feature needs both its flag and the minor version that brought it.
fn limit_to_version(mut subscription: Subscription, minor_version: u32) -> Subscription {
    subscription.supports_request_admission &= minor_version >= 4;
    subscription.supports_request_lifecycle &= minor_version >= 5;
    subscription.supports_input_lifecycle &= minor_version >= 7;
    subscription.supports_request_started &= minor_version >= 14;
    subscription
}

fn stop_signal(name: Option<&str>) -> Signal {
    match name.map(str::parse) {
        Some(Ok(signal)) if STOP_SIGNALS.contains(&signal) => signal,
        _ => Signal::SIGTERM,
    }
}

/// A script writes to a pipe, so it learns of a plain client's terminal from variables.
fn adapt_plain_request(start: &mut RequestStart) {
    start.client = None;
    let terminal = start.terminal;
    if !terminal.is_tty || start.invocation_kind != InvocationKind::Rushx {
        return;
    }
    if start.environment.get("FORCE_COLOR").is_none() {
        let level = if terminal.supports_color { "1" } else { "0" };
        start.environment.set("FORCE_COLOR", level);
    }
    if let Some(columns) = terminal.columns {
        start.environment.set("COLUMNS", columns.to_string());
    }
}
