//! One connection: reads frames from its socket, and queues what is sent to it.

use std::io;
use std::os::unix::net::UnixStream;
use std::rc::Rc;
use std::time::{Duration, Instant};

use super::protocol_state::{ClientEvent, FrameEffect, ProtocolState};
use crate::base::{Stream, now_us};
use crate::engine::RequestId;
use crate::protocol::wording::Palette;
use crate::protocol::{Frame, FrameDecoder, Message, PlainEventEncoder, Progress, ProtocolError};
use crate::reactor::{ConnectionId, Readiness, Socket, SpillBuffer};
use crate::report::PlainReporter;

/// A peer that has not said hello by then, or has not read an error, only takes up a descriptor.
const HANDSHAKE_TIME_MAX: Duration = Duration::from_secs(10);

/// Each question or status adds to what is kept for a peer, and a real one asks again only after it has read.
const UNREAD_EXCHANGES_MAX: usize = 1024;

/// Too short for a person to notice. Waking every client for each quick operation would slow the build itself.
const PROGRESS_DELAY: Duration = Duration::from_millis(50);

const TEXT_FRAME_BYTES_MAX: usize = 256 * 1024;

pub struct Connection {
    socket: Socket,
    decoder: FrameDecoder,
    state: ConnectionState,
    hello_deadline: Instant,
    protocol: ProtocolState,
    /// Used only if the client speaks Rush's own protocol 0.14, without our extension.
    plain: PlainReporter,
    pub wants_status_updates: bool,
    /// As the client has said of its request.
    hides_quiet_stdout: bool,
    /// Of the request's latest build.
    is_verbose: bool,
    /// The frames received and the statuses sent since the peer last caught up.
    unread_exchanges: usize,
    /// Set while the outbox holds only progress and operations' output, which can wait to be sent together.
    delayed_until: Option<Instant>,
}

#[derive(Clone, Copy, PartialEq)]
enum ConnectionState {
    Open,
    /// Nothing more is read, and it is closed once all is sent.
    Closing {
        until: Instant,
    },
    Closed,
}

impl Connection {
    pub fn new(id: ConnectionId, pid: u32, stream: UnixStream, outbox: SpillBuffer, now: Instant) -> Self {
        let encoder = PlainEventEncoder::new(id.number());
        Self {
            socket: Socket::new(mio::net::UnixStream::from_std(stream), outbox),
            decoder: FrameDecoder::default(),
            state: ConnectionState::Open,
            hello_deadline: now + HANDSHAKE_TIME_MAX,
            protocol: ProtocolState::new(id, pid, encoder.session_id.clone()),
            plain: PlainReporter::new(encoder),
            wants_status_updates: false,
            hides_quiet_stdout: false,
            is_verbose: false,
            unread_exchanges: 0,
            delayed_until: None,
        }
    }

    pub fn note_ready(&mut self, readiness: Readiness) {
        self.socket.note_ready(readiness);
        if readiness.writable {
            self.unread_exchanges = 0;
        }
    }

    pub fn receive(&mut self, last_request_id: &mut u64, events: &mut Vec<ClientEvent>, now: Instant) {
        let is_peer_sending = self.socket.receive(self.decoder.buffer());
        if !self.is_open() {
            self.decoder = FrameDecoder::default();
        } else if let Err(error) = self.read_frames(last_request_id, events, now) {
            self.fail(error, now);
        } else if !is_peer_sending && self.is_open() {
            // A peer that has closed only its sending half still gets its answers.
            self.start_closing(now);
        }
    }

    fn read_frames(
        &mut self,
        last_request_id: &mut u64,
        events: &mut Vec<ClientEvent>,
        now: Instant,
    ) -> Result<(), ProtocolError> {
        while let Some(frame) = self.decoder.next_frame()? {
            self.unread_exchanges += 1;
            if self.unread_exchanges > UNREAD_EXCHANGES_MAX {
                let message = format!("more than {UNREAD_EXCHANGES_MAX} frames came before an answer was read");
                return Err(ProtocolError::control(message));
            }
            match self.protocol.handle(frame, last_request_id)? {
                FrameEffect::Event(event) => {
                    if let ClientEvent::Start { start, .. } = &event {
                        let has_color = start.terminal.supports_color;
                        self.plain.begin_request(Palette { has_color });
                        self.hides_quiet_stdout = start.client.as_ref().is_some_and(|client| client.hides_quiet_stdout);
                    }
                    events.push(event);
                }
                FrameEffect::Reply(message) => self.push(message.encode()),
                FrameEffect::Nothing => {}
            }
        }
        if !self.protocol.has_said_hello() && self.hello_deadline <= now {
            return Err(ProtocolError::control("no hello came in time"));
        }
        Ok(())
    }

    pub fn fail(&mut self, error: ProtocolError, now: Instant) {
        log::info!("closing the connection of pid {}: {error}", self.protocol.pid);
        self.start_closing(now);
        let message = Message::Error {
            code: error.code.into(),
            message: error.message,
        };
        self.push(message.encode());
    }

    fn start_closing(&mut self, now: Instant) {
        let until = now + HANDSHAKE_TIME_MAX;
        self.state = ConnectionState::Closing { until };
    }

    pub fn is_open(&self) -> bool {
        self.state == ConnectionState::Open
    }

    /// Whether it is closing, and has nothing left to send.
    pub fn is_drained(&self) -> bool {
        !self.is_open() && !self.has_unsent_output()
    }

    /// Whether it is to be dropped, whatever is left to send.
    pub fn has_expired(&self, now: Instant) -> bool {
        match self.state {
            ConnectionState::Open => false,
            ConnectionState::Closing { until } => until <= now,
            ConnectionState::Closed => true,
        }
    }

    pub fn is_extended(&self) -> bool {
        self.protocol.is_extended()
    }

    pub fn request(&self) -> Option<RequestId> {
        Some(self.protocol.request.as_ref()?.id)
    }

    pub fn end_request(&mut self) {
        self.protocol.request = None;
    }

    pub fn has_unsent_output(&self) -> bool {
        !self.socket.outbox.is_empty()
    }

    pub fn has_unsent_result(&self) -> bool {
        self.protocol.has_finished_a_request() && self.has_unsent_output()
    }

    pub fn is_congested(&self) -> bool {
        self.socket.outbox.is_congested()
    }

    pub fn deadline(&self, now: Instant) -> Option<Instant> {
        match self.state {
            ConnectionState::Open if self.delayed_until.is_some() => self.delayed_until,
            _ if self.socket.has_work() => Some(now),
            ConnectionState::Open if self.protocol.has_said_hello() => None,
            ConnectionState::Open => Some(self.hello_deadline),
            ConnectionState::Closing { until } => Some(until),
            ConnectionState::Closed => Some(now),
        }
    }

    /// It does not wait for the rest of the turn, which may be a busy one.
    pub fn answer(&mut self, message: &Message) {
        self.push(message.encode());
        // One that is closing would end here, before its further answers.
        if self.is_open() {
            self.flush();
        }
    }

    pub fn send_status(&mut self, message: &Message) {
        self.unread_exchanges += 1;
        if self.unread_exchanges > UNREAD_EXCHANGES_MAX {
            self.state = ConnectionState::Closed;
        } else {
            self.push(message.encode());
        }
    }

    pub fn send(&mut self, compose: impl FnOnce(String) -> Message) {
        let Some(request) = &self.protocol.request else { return };
        let mut message = compose(request.wire_id.clone());
        if !self.protocol.is_subscribed_to(&message) {
            return;
        }
        if !self.is_extended() {
            let Some(downgraded) = self.plain.downgrade(message) else {
                return;
            };
            message = downgraded;
        }
        self.push(message.encode());
        // A client that loses the daemon before this message may safely try again.
        if matches!(message, Message::RequestStarted { .. }) {
            self.flush();
        }
    }

    pub fn print(&mut self, stream: Stream, bytes: &[u8]) {
        for bytes in bytes.chunks(TEXT_FRAME_BYTES_MAX) {
            let Some(request) = &self.protocol.request else { return };
            let id = &request.wire_id;
            let frame = match self.plain.text(stream, bytes) {
                Some(event) => event,
                None => Frame::Log { stream, id, bytes }.encode(),
            };
            self.push(frame);
        }
    }

    pub fn send_plan(&mut self, names: Vec<Rc<str>>, is_verbose: bool) {
        self.is_verbose = is_verbose;
        let frames = if self.is_extended() {
            let progress = Progress::Planned {
                operation_count: names.len(),
                is_verbose,
            };
            Message::Progress(progress).encode()
        } else {
            self.plain.plan(names)
        };
        self.push(frames);
    }

    /// Whether the client has a use for what operations write to `stream`.
    pub fn wants_output(&self, stream: Stream) -> bool {
        stream == Stream::Stderr || self.is_verbose || !self.hides_quiet_stdout
    }

    pub fn send_progress(&mut self, progress: Progress) {
        if self.is_extended() {
            self.push_delayed(Message::Progress(progress).encode());
        } else if let Progress::Watch(progress) = progress {
            if let Some(text) = self.plain.watch_text(&progress) {
                self.print(Stream::Stderr, text.as_bytes());
            }
        } else {
            let frames = self.plain.progress(progress);
            self.push_delayed(frames);
        }
    }

    /// The frames may wait a moment for more, unless something else in the outbox may not.
    pub fn push_delayed(&mut self, frames: Vec<u8>) {
        let until = if self.has_unsent_output() {
            self.delayed_until
        } else {
            Some(Instant::now() + PROGRESS_DELAY)
        };
        self.push(frames);
        if !self.is_congested() {
            self.delayed_until = until;
        }
    }

    pub fn push_copy(&mut self, frames: &SpillBuffer) {
        self.queue(|outbox| outbox.push_copy(frames));
    }

    fn push(&mut self, frames: Vec<u8>) {
        self.queue(|outbox| outbox.push(frames));
    }

    fn queue(&mut self, add: impl FnOnce(&mut SpillBuffer) -> io::Result<()>) {
        self.delayed_until = None;
        let outbox = &mut self.socket.outbox;
        let mut queued = Ok(());
        if self.protocol.wants_clock {
            queued = outbox.push(Message::Clock { time_us: now_us() }.encode());
        }
        if let Err(error) = queued.and_then(|()| add(outbox)) {
            let pid = self.protocol.pid;
            log::warn!("dropping the client with pid {pid}, whose output cannot be kept: {error}");
            self.state = ConnectionState::Closed;
        }
    }

    pub fn flush_if_due(&mut self, now: Instant) {
        if self.delayed_until.is_none_or(|until| until <= now) {
            self.delayed_until = None;
            self.flush();
        }
    }

    fn flush(&mut self) {
        if self.socket.flush().is_err() || self.is_drained() {
            self.state = ConnectionState::Closed;
        }
        if !self.has_unsent_output() {
            self.unread_exchanges = 0;
        }
    }
}
