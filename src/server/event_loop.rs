//! The event loop. Each turn polls, gathers what has happened, lets the dispatcher act, and flushes the sockets.
//!
//! It also decides when the daemon exits.

use std::io;
use std::num::NonZeroUsize;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use nix::sys::signal::Signal;

use super::client_check::{ClientCheck, Inherited};
use super::clients::{ClientEvent, Peer};
use super::dispatcher::Dispatcher;
use super::listener::Listener;
use super::request_context::{RequestContext, invalid_request_reason};
use super::response::Response;
use super::root_watch::RootWatch;
use crate::base::{Error, Umask, error};
use crate::engine::RequestId;
use crate::platform::memory::{resident_memory_bytes, return_free_pages};
use crate::platform::script_limits::ScriptLimits;
use crate::protocol::{Fallback, Message, PROTOCOL_VERSION, RequestStart, TerminalRequirement};
use crate::reactor::{ConnectionId, EventSource, Readiness, STOP_SIGNALS, Signals};

const DEFAULT_IDLE_TIMEOUT: Duration = Duration::from_secs(900);

/// How long clients get to read their results once a stopping daemon's work has ended.
const LAST_OUTPUT_TIME_MAX: Duration = Duration::from_secs(2);

/// However short the idle timeout, the client that has started the daemon gets this long to connect.
const FIRST_REQUEST_WAIT: Duration = Duration::from_secs(1);

/// Work this long has left enough free memory behind to be worth returning.
const LONG_WORK: Duration = Duration::from_millis(50);

const SLOW_TURN: Duration = Duration::from_millis(100);

pub struct Server {
    /// `None` for a private daemon. It is first, so that a client that sees its connection close finds the socket free.
    listener: Option<Listener>,
    dispatcher: Dispatcher,
    signals: Signals,
    client_check: ClientCheck,
    /// `None` for a private daemon, and once the daemon is stopping.
    root_watch: Option<RootWatch>,
    /// From the command line or the environment, which win over rushd.json.
    idle_timeout: Option<Duration>,
    is_stopping: bool,
    last_busy_at: Instant,
    working_since: Option<Instant>,
    is_tracker_registered: bool,
}

impl Server {
    /// The daemon of the workspace at `root`.
    pub fn shared(
        root: PathBuf,
        client_check: ClientCheck,
        listener: Listener,
        idle_timeout: Option<Duration>,
    ) -> io::Result<Self> {
        let mut server = Self::new(root.clone(), client_check)?;
        listener.register(&server.dispatcher.reactor)?;
        server.dispatcher.set_socket_path(listener.socket_path());
        server.listener = Some(listener);
        server.root_watch = Some(RootWatch::new(root));
        server.idle_timeout = idle_timeout;
        Ok(server)
    }

    /// A daemon that serves the one client at `stream`, and then exits.
    pub fn private(folder: PathBuf, client_check: ClientCheck, stream: UnixStream) -> io::Result<Self> {
        let mut server = Self::new(folder, client_check)?;
        server.dispatcher.is_private = true;
        server.dispatcher.tracker.set_is_for_one_build(true);
        server.dispatcher.add_client(stream)?;
        Ok(server)
    }

    fn new(root: PathBuf, client_check: ClientCheck) -> io::Result<Self> {
        let dispatcher = Dispatcher::new(root)?;
        let signals = Signals::catch(&[&STOP_SIGNALS[..], &[Signal::SIGIO]].concat())?;
        dispatcher.reactor.register(signals.as_fd(), EventSource::Signals)?;
        Ok(Self {
            listener: None,
            dispatcher,
            signals,
            client_check,
            root_watch: None,
            idle_timeout: None,
            is_stopping: false,
            last_busy_at: Instant::now() + FIRST_REQUEST_WAIT,
            working_since: None,
            is_tracker_registered: false,
        })
    }

    pub fn run(mut self) -> io::Result<()> {
        if self.listener.is_some() {
            // The idle timeout of rushd.json must hold even if no request ever comes.
            self.dispatcher.preload_config();
        }
        while self.exit_at().is_none_or(|exit_at| Instant::now() < exit_at) {
            self.turn()?;
        }
        if self.is_stopping {
            log::info!("exiting");
        } else {
            log::info!("exiting after the idle timeout");
        }
        drop(self.listener);
        self.dispatcher.close();
        Ok(())
    }

    fn turn(&mut self) -> io::Result<()> {
        let deadline = self.deadline();
        let ready = self.dispatcher.reactor.poll(deadline)?;
        let now = self.dispatcher.start_turn();

        self.gather(ready, now);
        let had_work = self.dispatcher.has_work();
        self.dispatcher.advance();
        if self.is_stopping && !self.dispatcher.has_work() {
            self.dispatcher.stop_tracker();
        }
        self.dispatcher.flush();

        self.register_tracker()?;
        if had_work || (!self.is_stopping && self.dispatcher.clients.has_unsent_result()) {
            self.last_busy_at = Instant::now();
        }
        self.return_memory_after_work(now);
        if now.elapsed() > SLOW_TURN {
            let request_count = self.dispatcher.request_count();
            log::info!("a turn took {:?}, with {request_count} requests", now.elapsed());
        }
        Ok(())
    }

    fn deadline(&self) -> Option<Instant> {
        let now = Instant::now();
        let tracker = &self.dispatcher.tracker;
        let deadlines = [
            self.exit_at(),
            self.dispatcher.deadline(now),
            self.listener.as_ref().and_then(Listener::deadline),
            self.root_watch.as_ref().and_then(|watch| watch.deadline(tracker, now)),
        ];
        deadlines.into_iter().flatten().min()
    }

    /// In a fixed order: signals, connections, clients' frames, children, and the daemon's own folders.
    fn gather(&mut self, ready: Vec<Readiness>, now: Instant) {
        for readiness in ready {
            self.note_ready(readiness, now);
        }
        if let Some(listener) = &mut self.listener {
            for stream in listener.accept(now) {
                if let Err(error) = self.dispatcher.add_client(stream) {
                    log::warn!("refused a connection: {error}");
                }
            }
        }
        for event in self.dispatcher.clients.receive(now) {
            self.handle_client_event(event, now);
        }
        for event in self.dispatcher.reactor.children.gather(now) {
            self.dispatcher.handle_child_event(event);
        }
        self.check_own_folders(now);

        // Its client's leaving has cancelled the request, and a second cancel would cut the grace period short.
        if self.dispatcher.is_private && self.dispatcher.clients.is_empty() {
            self.is_stopping = true;
        }
    }

    fn note_ready(&mut self, readiness: Readiness, now: Instant) {
        match readiness.source {
            EventSource::Connection(id) => self.dispatcher.clients.note_ready(id, readiness),
            EventSource::FileEvents => self.dispatcher.tracker.read_events(),
            EventSource::ForeignExit => self.dispatcher.lock.note_holder_exited(now),
            EventSource::Signals => {
                for signal in self.signals.take() {
                    self.handle_signal(signal, now);
                }
            }
            EventSource::Listener => {
                if let Some(listener) = &mut self.listener {
                    listener.note_ready(now);
                }
            }
            // The reactor has taken these itself.
            EventSource::Child(..) | EventSource::ChildSignal => {}
        }
    }

    fn handle_signal(&mut self, signal: Signal, now: Instant) {
        if signal != Signal::SIGIO {
            let pid = std::process::id();
            self.stop(&error!(
                "The daemon (pid {pid}) was stopped by {signal}. See \"daemon logs\", or run the command again."
            ));
        } else if let Some(listener) = &mut self.listener
            && !self.is_stopping
        {
            listener.note_removal(now);
        }
    }

    /// The workspace and the socket can each be removed under a running daemon.
    fn check_own_folders(&mut self, now: Instant) {
        if let Some(watch) = &mut self.root_watch
            && let Err(reason) = watch.advance(&mut self.dispatcher.tracker, now)
        {
            self.stop(&reason);
        }
        if let Some(listener) = &mut self.listener
            && listener.repair(&self.dispatcher.reactor, now)
        {
            self.dispatcher.set_socket_path(listener.socket_path());
        }
    }

    /// The tracker may get its descriptor late, or never.
    fn register_tracker(&mut self) -> io::Result<()> {
        if !self.is_tracker_registered
            && let Some(descriptor) = self.dispatcher.tracker.descriptor()
        {
            self.dispatcher.reactor.register(descriptor, EventSource::FileEvents)?;
            self.is_tracker_registered = true;
        }
        Ok(())
    }

    fn handle_client_event(&mut self, event: ClientEvent, now: Instant) {
        let dispatcher = &mut self.dispatcher;
        match event {
            ClientEvent::Start { request, peer, start } => self.start_request(request, peer, *start, now),
            ClientEvent::Cancel {
                request,
                signal,
                exit_code,
            } => {
                if let Some(exit_code) = exit_code {
                    dispatcher.note_script_exit(request, exit_code);
                }
                dispatcher.cancel_for_client(request, signal);
            }
            ClientEvent::Input { request, bytes } => dispatcher.write_input(request, bytes),
            ClientEvent::InputEnd(request) => dispatcher.close_input(request),
            ClientEvent::Estimate(request) => dispatcher.send_estimate(request),
            ClientEvent::ControlWatch(request, command) => dispatcher.control_watch(request, command),
            ClientEvent::Status {
                connection,
                wants_updates,
            } => {
                let status = dispatcher.status_message();
                dispatcher.clients.answer_status(connection, &status, wants_updates);
            }
            ClientEvent::CancelContinuing(connection) => {
                let operation_count = dispatcher.cancel_builds_without_client();
                let answer = Message::ContinuingCancelled { operation_count };
                dispatcher.clients.answer(connection, &answer);
            }
            ClientEvent::Ping(connection) => {
                let answer = Message::Pong {
                    uptime_ms: dispatcher.uptime_ms(),
                    daemon_version: env!("CARGO_PKG_VERSION").to_owned(),
                    protocol_version: PROTOCOL_VERSION,
                    pid: std::process::id(),
                    resident_memory_bytes: resident_memory_bytes(),
                };
                dispatcher.clients.answer(connection, &answer);
            }
            ClientEvent::Shutdown {
                connection,
                has_successor,
            } => {
                if has_successor {
                    dispatcher.send_watches_to_successor();
                }
                self.shut_down(connection);
            }
        }
    }

    fn shut_down(&mut self, connection: ConnectionId) {
        let answer = Message::ShutdownAck {
            active_requests: self.dispatcher.request_count(),
            active_uploads: NonZeroUsize::new(self.dispatcher.upload_count()),
        };
        if !self.is_stopping {
            self.stop(&error!(
                "The daemon was stopped by \"daemon stop\" or \"daemon restart\". Run the command again."
            ));
        }
        self.dispatcher.clients.answer(connection, &answer);
    }

    fn start_request(&mut self, id: RequestId, peer: Peer, start: RequestStart, now: Instant) {
        let inherited = match self.check_client(peer, &start, now) {
            Ok(inherited) => inherited,
            Err(rejection) => {
                self.dispatcher
                    .clients
                    .send_last(id, |wire_id| rejection.into_message(wire_id));
                return;
            }
        };

        let dispatcher = &mut self.dispatcher;
        if let Some(reason) = invalid_request_reason(&start, dispatcher.root()) {
            dispatcher
                .clients
                .send_last(id, |wire_id| Message::invalid_request(wire_id, reason));
        } else if start.terminal.terminal_requirement == TerminalRequirement::ControllingTerminal {
            dispatcher.clients.send_last(id, |request_id| Message::TerminalPolicy {
                request_id,
                decision: "requiresInProcess".to_owned(),
                reason: "controllingTerminalRequired".to_owned(),
            });
        } else {
            match RequestContext::new(id, peer, inherited, start) {
                Ok(context) => dispatcher.add_request(context),
                Err(error) => dispatcher
                    .clients
                    .send_last(id, |wire_id| Response::from(error).into_message(wire_id)),
            }
        }
    }

    /// Returns what the client's scripts inherit from it, or the rejection that sends it to another daemon.
    fn check_client(&mut self, peer: Peer, start: &RequestStart, now: Instant) -> Result<Inherited, Response> {
        let mut checked = self.client_check.check(peer.pid, start.client.as_ref());
        if self.dispatcher.is_private && checked.is_err() {
            // There is no other daemon to go to.
            checked = Ok(Inherited {
                umask: Umask::DEFAULT,
                limits: ScriptLimits::default(),
            });
        }

        let is_idle = self.dispatcher.has_only_resting_watches() && !self.dispatcher.clients.has_unsent_result();
        let should_yield = checked.as_ref().is_err_and(|mismatch| mismatch.should_yield);
        if should_yield && is_idle && !self.is_stopping {
            self.dispatcher.send_watches_to_successor();
            self.stop(&error!("Making way for a client's own daemon."));
        }
        if let Some(watch) = &self.root_watch
            && let Err(reason) = watch.check(now)
        {
            self.stop(&reason);
        }

        if self.is_stopping {
            return Err(Response::Declined(
                Fallback::NextDaemon,
                "the daemon is stopping".to_owned(),
            ));
        }
        checked.map_err(|mismatch| Response::Declined(Fallback::PrivateDaemonWithNotice, mismatch.reason))
    }

    /// A second call kills what the first has only signalled.
    fn stop(&mut self, reason: &Error) {
        log::info!("{reason}");
        self.is_stopping = true;
        self.last_busy_at = Instant::now();
        self.root_watch = None;
        if let Some(listener) = &mut self.listener {
            listener.cancel_repair();
        }
        self.dispatcher.abort_all(reason);
    }

    fn return_memory_after_work(&mut self, now: Instant) {
        if self.dispatcher.has_work() || self.dispatcher.wants_another_turn() {
            self.working_since.get_or_insert(now);
        } else if let Some(since) = self.working_since.take()
            && since + LONG_WORK < now
        {
            return_free_pages();
        }
    }

    /// `None` while there is a reason to stay.
    fn exit_at(&self) -> Option<Instant> {
        let dispatcher = &self.dispatcher;
        if dispatcher.has_work() || !dispatcher.reactor.children.is_empty() {
            return None;
        }
        let delay = if !self.is_stopping {
            self.idle_time_max()?
        } else if dispatcher.clients.has_unsent_output() {
            LAST_OUTPUT_TIME_MAX
        } else {
            Duration::ZERO
        };
        self.last_busy_at.checked_add(delay)
    }

    fn idle_time_max(&self) -> Option<Duration> {
        let listener = self.listener.as_ref()?;
        if self.dispatcher.clients.has_unsent_result() {
            return None;
        }
        if !listener.is_reachable() {
            return Some(Duration::ZERO);
        }
        let configured = self.idle_timeout.or(self.dispatcher.configured_idle_timeout());
        Some(configured.unwrap_or(DEFAULT_IDLE_TIMEOUT))
    }
}
