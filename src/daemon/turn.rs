//! The loop: poll, gather in a fixed order, decide, act, flush. It also decides when the daemon's life ends.

use std::io;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::{Duration, Instant};

use nix::sys::signal::Signal;

use super::dispatcher::Dispatcher;
use super::ending::Ending;
use super::presence::Presence;
use super::services::Services;
use super::session::{Demand, Peer};
use super::suitability::Suitability;
use crate::base::{Error, error};
use crate::engine::{EngineEvent, RequestId};
use crate::platform::memory::{resident_memory_bytes, return_free_pages};
use crate::protocol::{Fallback, Message, PROTOCOL_VERSION, RequestStart, TerminalRequirement};
use crate::reactor::{EventSource, STOP_SIGNALS, Signals};

const DEFAULT_IDLE_TIMEOUT: Duration = Duration::from_secs(900);

/// How long clients get to read their results once a stopping daemon's work has ended.
const FAREWELL_TIME_MAX: Duration = Duration::from_secs(2);

/// However short the idle timeout, the client that has started the daemon gets this long to connect.
const FIRST_REQUEST_WAIT: Duration = Duration::from_secs(1);

/// Work this long has left enough free memory behind to be worth returning.
const LONG_WORK: Duration = Duration::from_millis(50);

const SLOW_TURN: Duration = Duration::from_millis(100);

pub struct Daemon {
    dispatcher: Dispatcher,
    signals: Signals,
    suitability: Suitability,
    /// `None` for a private engine.
    presence: Option<Presence>,
    /// From the command line, which wins over rushd.json.
    idle_timeout: Option<Duration>,
    is_stopping: bool,
    last_busy_at: Instant,
    working_since: Option<Instant>,
    watches_files: bool,
}

impl Daemon {
    pub fn new(
        services: Services,
        suitability: Suitability,
        mut presence: Option<Presence>,
        idle_timeout: Option<Duration>,
    ) -> io::Result<Self> {
        let signals = Signals::catch(&[&STOP_SIGNALS[..], &[Signal::SIGIO]].concat())?;
        services.reactor.register(signals.as_fd(), EventSource::Signals)?;
        presence
            .as_mut()
            .map(|presence| presence.establish(&services))
            .transpose()?;
        let dispatcher = Dispatcher::new(
            services,
            presence.as_ref().map(Presence::socket_path).unwrap_or_default(),
        );
        Ok(Self {
            dispatcher,
            signals,
            suitability,
            presence,
            idle_timeout,
            is_stopping: false,
            working_since: None,
            last_busy_at: Instant::now() + FIRST_REQUEST_WAIT,
            watches_files: false,
        })
    }

    pub fn welcome(&mut self, stream: UnixStream) -> io::Result<()> {
        let services = &mut self.dispatcher.services;
        services.clients.add(&services.reactor, stream, services.now)
    }

    pub fn run(mut self) -> io::Result<()> {
        while self.exit_at().is_none_or(|exit_at| Instant::now() < exit_at) {
            self.turn()?;
        }
        log::info!(
            "exiting{}",
            if self.is_stopping {
                ""
            } else {
                " after the idle timeout"
            }
        );
        // A client that sees its connection close must find the endpoint free.
        self.presence = None;
        Ok(())
    }

    fn turn(&mut self) -> io::Result<()> {
        let (now, exit_at) = (Instant::now(), self.exit_at());
        let deadlines = [
            exit_at,
            self.dispatcher.deadline(),
            self.presence.as_ref().and_then(Presence::deadline),
        ];
        let services = &mut self.dispatcher.services;
        let at_once = std::mem::take(&mut services.wants_another_turn).then_some(now);
        let ready = services.reactor.poll(
            deadlines
                .into_iter()
                .chain([at_once, services.clients.deadline(now)])
                .flatten()
                .min(),
        )?;
        let now = Instant::now();
        services.now = now;
        for event in &ready {
            if let EventSource::Connection(id) = event.source {
                services.clients.note_ready(id, *event);
            }
        }
        let is_ready = |source| ready.iter().any(|event| event.source == source);

        if is_ready(EventSource::Signals) {
            self.signals
                .take()
                .into_iter()
                .for_each(|signal| self.handle_signal(signal));
        }
        self.accept(is_ready(EventSource::Listener));
        for demand in self.dispatcher.services.clients.gather(now) {
            self.serve(demand);
        }
        for event in self.dispatcher.services.reactor.children.gather(now) {
            self.dispatcher.handle_child(event);
        }
        self.gather_surroundings(is_ready(EventSource::FileEvents), is_ready(EventSource::ForeignExit));

        let had_work = self.dispatcher.has_work();
        self.dispatcher.advance();
        if self.is_stopping && !self.dispatcher.has_work() {
            let services = &mut self.dispatcher.services;
            services.tracker.stop(&mut services.reactor.children);
        }
        self.dispatcher.services.clients.flush();
        self.dispatcher.apply_backpressure();

        self.watch_files()?;
        if had_work || (!self.is_stopping && self.dispatcher.services.clients.has_unsent_result()) {
            self.last_busy_at = Instant::now();
        }
        self.tidy_up_after_work();
        if now.elapsed() > SLOW_TURN {
            log::info!(
                "a turn took {:?}, with {} requests",
                now.elapsed(),
                self.dispatcher.request_count()
            );
        }
        Ok(())
    }

    fn tidy_up_after_work(&mut self) {
        let services = &self.dispatcher.services;
        if self.dispatcher.has_work() || services.wants_another_turn {
            self.working_since.get_or_insert(services.now);
        } else if self
            .working_since
            .take()
            .is_some_and(|since| since + LONG_WORK < services.now)
        {
            return_free_pages();
        }
    }

    fn handle_signal(&mut self, signal: Signal) {
        if signal == Signal::SIGIO {
            let presence = self.presence.iter_mut().filter(|_| !self.is_stopping);
            return presence.for_each(|presence| presence.note_removal(Instant::now()));
        }
        let pid = std::process::id();
        self.stop(&error!(
            "The daemon (pid {pid}) was stopped by {signal}. See \"daemon logs\", or run the command again."
        ));
    }

    fn accept(&mut self, is_ready: bool) {
        let now = self.dispatcher.services.now;
        for stream in self
            .presence
            .as_mut()
            .map(|presence| presence.accept(now, is_ready))
            .unwrap_or_default()
        {
            self.welcome(stream)
                .unwrap_or_else(|error| log::warn!("refused a connection: {error}"));
        }
    }

    fn gather_surroundings(&mut self, has_file_events: bool, has_rival_exited: bool) {
        let services = &mut self.dispatcher.services;
        if has_file_events {
            services.tracker.read_events();
            services.advance_tracker();
        }
        if services.lock.forget_rival(services.now, has_rival_exited) {
            services.tell(EngineEvent::LockMayBeFree);
        }
        match &mut self.presence {
            _ if self.is_stopping => {}
            Some(presence) if presence.is_due(services) => {
                let upkeep = presence.maintain(services);
                self.dispatcher.board.socket_path = presence.socket_path();
                upkeep.unwrap_or_else(|reason| self.stop(&reason));
            }
            Some(_) => {}
            // The client's leaving has cancelled its request, and a second cancel would cut the grace period short.
            None => self.is_stopping = services.clients.is_empty(),
        }
    }

    /// The tracker may get its inotify instance late, or never.
    fn watch_files(&mut self) -> io::Result<()> {
        let services = &self.dispatcher.services;
        if let Some(descriptor) = services.tracker.descriptor().filter(|_| !self.watches_files) {
            services.reactor.register(descriptor, EventSource::FileEvents)?;
            self.watches_files = true;
        }
        Ok(())
    }

    fn serve(&mut self, demand: Demand) {
        let dispatcher = &mut self.dispatcher;
        let (connection, answer) = match demand {
            Demand::Start { request, peer, start } => return self.start(request, peer, *start),
            Demand::Cancel { request, signal } => return dispatcher.cancel(request, signal),
            Demand::Input { request, bytes } => {
                return dispatcher.with_performance(request, |performance, services| {
                    performance.write_input(services, bytes)
                });
            }
            Demand::InputEnd { request } => {
                return dispatcher.with_performance(request, |performance, services| performance.close_input(services));
            }
            Demand::Estimate(request) => return dispatcher.estimate(request),
            Demand::Status { connection, watch } => {
                let status = dispatcher.status();
                dispatcher.services.clients.set_watching(connection, watch);
                (connection, status)
            }
            Demand::CancelContinuing(connection) => (
                connection,
                Message::ContinuingCancelled {
                    operation_count: dispatcher.cancel_continuing(),
                },
            ),
            Demand::Ping(connection) => (
                connection,
                Message::Pong {
                    uptime_ms: dispatcher.board.uptime_ms(),
                    daemon_version: env!("CARGO_PKG_VERSION").to_owned(),
                    protocol_version: PROTOCOL_VERSION,
                    pid: std::process::id(),
                    resident_memory_bytes: resident_memory_bytes(),
                },
            ),
            Demand::Shutdown(connection) => {
                let active_requests = dispatcher.request_count();
                let active_uploads = dispatcher.fleet.unfinished_uploads().len().try_into().ok();
                if !self.is_stopping {
                    self.stop(&error!(
                        "The daemon was stopped by \"daemon stop\" or \"daemon restart\". Run the command again."
                    ));
                }
                (
                    connection,
                    Message::ShutdownAck {
                        active_requests,
                        active_uploads,
                    },
                )
            }
        };
        self.dispatcher.services.clients.answer(connection, &answer);
    }

    fn start(&mut self, request: RequestId, mut peer: Peer, start: RequestStart) {
        let services = &self.dispatcher.services;
        let verdict = self.suitability.check(peer.pid, start.client.as_ref());
        let mismatch = verdict
            .map(|umask| peer.umask = umask)
            .err()
            .filter(|_| !services.is_private);
        let is_idle = !self.dispatcher.has_work() && !services.clients.has_unsent_result();
        let reason_to_stop = match &mismatch {
            Some(mismatch) if mismatch.gives_way && is_idle => Some(error!("Making way for a client's own daemon.")),
            _ => self
                .presence
                .as_ref()
                .and_then(|presence| presence.check_root(services).err()),
        };
        if let Some(reason) = reason_to_stop.filter(|_| !self.is_stopping) {
            self.stop(&reason);
        }
        let elsewhere = |fallback, reason, id| Ending::Elsewhere(fallback, reason).into_message(id, peer.is_extended);
        let clients = &mut self.dispatcher.services.clients;
        if self.is_stopping {
            clients.conclude(request, |id| {
                elsewhere(Fallback::NextDaemon, "the daemon is stopping".to_owned(), id)
            });
        } else if let Some(mismatch) = mismatch {
            clients.conclude(request, |id| elsewhere(Fallback::NoDaemon, mismatch.reason, id));
        } else if let Some(reason) = invalidity(&start, &self.dispatcher.services.root) {
            self.dispatcher
                .services
                .clients
                .conclude(request, |id| Message::invalid_request(id, reason));
        } else if start.terminal.terminal_requirement == TerminalRequirement::ControllingTerminal {
            let (decision, reason) = ("requiresInProcess".to_owned(), "controllingTerminalRequired".to_owned());
            self.dispatcher
                .services
                .clients
                .conclude(request, |request_id| Message::TerminalPolicy {
                    request_id,
                    decision,
                    reason,
                });
        } else {
            self.dispatcher.begin(request, peer, start);
        }
    }

    /// A second call kills what the first has only signalled.
    fn stop(&mut self, reason: &Error) {
        log::info!("{reason}");
        (self.is_stopping, self.last_busy_at) = (true, Instant::now());
        self.presence.iter_mut().for_each(Presence::stop_probing);
        self.dispatcher.abort_all(reason);
    }

    fn exit_at(&self) -> Option<Instant> {
        let services = &self.dispatcher.services;
        if self.dispatcher.has_work() || !services.reactor.children.is_empty() {
            return None;
        }
        let linger = if self.is_stopping {
            if services.clients.has_unsent_output() {
                FAREWELL_TIME_MAX
            } else {
                Duration::ZERO
            }
        } else if services.clients.has_unsent_result() || self.presence.is_none() {
            return None;
        } else if self.presence.as_ref().is_some_and(|presence| !presence.is_reachable()) {
            Duration::ZERO
        } else {
            let settings = self
                .dispatcher
                .planner
                .configuration
                .last_repository()
                .map(|repository| &repository.settings);
            let configured = settings
                .and_then(|settings| settings.idle_timeout_seconds)
                .map(Duration::from_secs);
            self.idle_timeout.or(configured).unwrap_or(DEFAULT_IDLE_TIMEOUT)
        };
        self.last_busy_at.checked_add(linger)
    }

    /// Reads the idle timeout of rushd.json before any request has made us do so.
    pub fn preload(&mut self) {
        let _ = self
            .dispatcher
            .planner
            .configuration
            .repository(&self.dispatcher.services.root);
    }
}

fn invalidity(start: &RequestStart, root: &Path) -> Option<&'static str> {
    let is_unusable = |(name, value): (&String, &String)| name.contains('\0') || value.contains('\0');
    if RequestStart::command_name_of(&start.argv) != start.command_name {
        Some("commandName is not the command in argv")
    } else if Path::new(&start.cwd)
        .canonicalize()
        .is_ok_and(|cwd| !cwd.starts_with(root))
    {
        Some("cwd is outside the workspace")
    } else if start.environment.0.iter().any(is_unusable) {
        Some("a variable holds a NUL character")
    } else {
        None
    }
}
