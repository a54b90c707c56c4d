//! The protocol's rules for one connection: which frame may come when, and what it asks for.

use std::collections::HashSet;
use std::time::Instant;

use nix::sys::signal::Signal;

use super::plain::{self, PlainReporter};
use crate::base::Umask;
use crate::engine::RequestId;
use crate::protocol::{
    EXTENSION, Frame, Message, PROTOCOL_VERSION, PlainEventEncoder, ProtocolError, RequestStart, Subscription,
};
use crate::reactor::{ConnectionId, STOP_SIGNALS};

/// The protocol's own limit, which bounds the ids that a connection remembers.
const REQUESTS_PER_CONNECTION_MAX: usize = 256;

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
    /// Filled in once the daemon has looked at the process.
    pub umask: Umask,
}

pub struct Session {
    pub pid: u32,
    pub stage: Stage,
    /// The minor version that the client speaks.
    minor: u32,
    pub subscription: Option<Subscription>,
    pub request: Option<(RequestId, String)>,
    has_input_ended: bool,
    pub used_ids: HashSet<String>,
    pub watches_status: bool,
    pub wants_clock: bool,
    pub plain: PlainReporter,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Stage {
    AwaitingHello {
        until: Instant,
    },
    Open,
    /// Nothing more is read, and it is closed once all is sent.
    Closing {
        until: Instant,
    },
    Gone,
}

pub enum Meaning {
    Demand(Demand),
    Reply(Message),
    Nothing,
}

impl Session {
    pub fn new(id: ConnectionId, pid: u32, hello_deadline: Instant) -> Self {
        Self {
            pid,
            stage: Stage::AwaitingHello { until: hello_deadline },
            minor: 0,
            subscription: None,
            request: None,
            has_input_ended: false,
            used_ids: HashSet::new(),
            watches_status: false,
            wants_clock: false,
            plain: PlainReporter::new(PlainEventEncoder::new(id.number())),
        }
    }

    pub fn is_extended(&self) -> bool {
        self.subscription
            .as_ref()
            .is_some_and(|subscription| subscription.extensions.iter().any(|it| it == EXTENSION))
    }

    pub fn interpret(
        &mut self,
        id: ConnectionId,
        frame: Frame<'_>,
        request_count: &mut u64,
    ) -> Result<Meaning, ProtocolError> {
        let message = match frame {
            Frame::Control(json) => Message::decode(json)?,
            Frame::Stdin { id, bytes } => {
                self.check_input_is_open(id)?;
                return self.about(id, |request| Demand::Input {
                    request,
                    bytes: bytes.into(),
                });
            }
            Frame::Log { .. } | Frame::Event(_) => {
                return Err(ProtocolError::control("only the daemon sends this frame type"));
            }
        };
        let demand = match message {
            Message::Hello { protocol_version } if self.stage != Stage::Open => {
                if protocol_version.major != PROTOCOL_VERSION.major {
                    let message = format!("this daemon speaks protocol 0.14, not {}.x", protocol_version.major);
                    return Err(ProtocolError {
                        code: "protocolVersionMismatch",
                        message,
                    });
                }
                (self.stage, self.minor) = (Stage::Open, protocol_version.minor);
                let (session_id, extensions) = (self.plain.session_id().to_owned(), vec![EXTENSION.to_owned()]);
                return Ok(Meaning::Reply(Message::HelloAck {
                    protocol_version: PROTOCOL_VERSION,
                    session_id,
                    extensions,
                }));
            }
            _ if self.stage != Stage::Open => return Err(ProtocolError::control("hello must be the first frame")),
            Message::Subscribe(subscription) if self.subscription.is_none() => {
                self.subscription = Some(plain::within_minor(subscription, self.minor));
                return Ok(Meaning::Nothing);
            }
            Message::RequestStart(start) => return self.start(start, request_count),
            Message::RequestCancel { request_id, signal } => {
                let named = signal
                    .and_then(|name| name.parse().ok())
                    .filter(|signal| STOP_SIGNALS.contains(signal));
                return self.about(&request_id, |request| Demand::Cancel {
                    request,
                    signal: named.unwrap_or(Signal::SIGTERM),
                });
            }
            Message::StdinEnd { request_id } => {
                self.has_input_ended |= self.check_input_is_open(&request_id)?;
                return self.about(&request_id, |request| Demand::InputEnd { request });
            }
            Message::GetEstimate { request_id } if self.is_extended() => {
                return self.about(&request_id, Demand::Estimate);
            }
            Message::Ping {} => Demand::Ping(id),
            Message::Shutdown {} => Demand::Shutdown(id),
            Message::GetStatus { watch } if self.is_extended() => Demand::Status { connection: id, watch },
            Message::CancelContinuing {} if self.is_extended() => Demand::CancelContinuing(id),
            _ => return Err(ProtocolError::control("a client may not send this message now")),
        };
        Ok(Meaning::Demand(demand))
    }

    /// Returns whether `id` is the running request.
    fn check_input_is_open(&self, id: &str) -> Result<bool, ProtocolError> {
        match self.request.as_ref().is_some_and(|(_, current)| current == id) {
            true if self.has_input_ended => Err(ProtocolError::control("the request's input has already ended")),
            is_running => Ok(is_running),
        }
    }

    /// What concerns a finished request has merely crossed its result.
    fn about(&self, id: &str, demand: impl FnOnce(RequestId) -> Demand) -> Result<Meaning, ProtocolError> {
        match &self.request {
            Some((request, current)) if current == id => Ok(Meaning::Demand(demand(*request))),
            _ if self.used_ids.contains(id) => Ok(Meaning::Nothing),
            _ => Err(ProtocolError::control("there is no request with that id")),
        }
    }

    fn start(&mut self, mut start: Box<RequestStart>, request_count: &mut u64) -> Result<Meaning, ProtocolError> {
        let Some(subscription) = self.subscription.as_ref().filter(|it| it.supports_request_lifecycle) else {
            return Err(ProtocolError::control(
                "a request needs a subscription with supportsRequestLifecycle",
            ));
        };
        let id = &start.request_id;
        if id.is_empty() || id.len() > u16::MAX.into() || id.trim() != id {
            return Err(ProtocolError::control(
                "the request id is empty, too long, or has white space at an end",
            ));
        }
        if self.used_ids.len() == REQUESTS_PER_CONNECTION_MAX || !self.used_ids.insert(id.clone()) {
            let limit = REQUESTS_PER_CONNECTION_MAX;
            return Err(ProtocolError::control(format!(
                "a connection takes {limit} requests, each with an id of its own"
            )));
        }
        if self.request.is_some() {
            return Ok(Meaning::Reply(Message::invalid_request(
                id.clone(),
                "a connection runs one request at a time",
            )));
        }
        *request_count += 1;
        let request = RequestId(*request_count);
        (self.request, self.has_input_ended) = (Some((request, id.clone())), false);
        let sends_input = start.terminal.accepts_stdin && subscription.supports_input_lifecycle;
        let peer = Peer {
            pid: self.pid,
            is_extended: self.is_extended(),
            sends_input,
            umask: Umask::DEFAULT,
        };
        if !peer.is_extended {
            plain::adapt(&mut start);
        }
        self.wants_clock = start.client.as_ref().is_some_and(|details| details.wants_clock);
        Ok(Meaning::Demand(Demand::Start { request, peer, start }))
    }
}
