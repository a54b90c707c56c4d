//! Accepts connections on the daemon's socket, and binds it again if somebody removes it.

use std::fs::File;
use std::io::{self, ErrorKind, Write};
use std::os::fd::AsFd;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use nix::errno::Errno;

use crate::base::{Context, Result, bail, regular_file};
use crate::platform::descriptor_signals::signal_removals;
use crate::protocol::{BoundEndpoint, Endpoint, Message};
use crate::reactor::{EventSource, Reactor};

const ACCEPTS_PER_TURN_MAX: usize = 256;

/// After an error the listener stays ready, and nothing tells us when the cause has gone.
const ACCEPT_RETRY_DELAY: Duration = Duration::from_millis(50);

/// Lets an `rm -r` of the runtime folder finish before the socket is put back.
const REPAIR_DELAY: Duration = Duration::from_millis(100);

pub struct Listener {
    endpoint: Endpoint,
    /// `None` once the socket is lost for good.
    bound: Option<BoundEndpoint>,
    /// Closed when descriptors run out, so that a client can still be told.
    spare_descriptor: Option<File>,
    accept_at: Option<Instant>,
    repair_at: Option<Instant>,
}

impl Listener {
    pub fn new(endpoint: Endpoint, bound: BoundEndpoint) -> Self {
        Self {
            endpoint,
            bound: Some(bound),
            spare_descriptor: open_spare_descriptor(),
            accept_at: None,
            // A removal before the registration raises no signal.
            repair_at: Some(Instant::now()),
        }
    }

    /// SIGIO must be caught by now. It comes when something is removed from the socket's folder.
    pub fn register(&self, reactor: &Reactor) -> io::Result<()> {
        match &self.bound {
            Some(bound) => register(bound, reactor),
            None => Ok(()),
        }
    }

    pub fn socket_path(&self) -> PathBuf {
        self.bound.as_ref().map(BoundEndpoint::address).unwrap_or_default()
    }

    pub fn is_reachable(&self) -> bool {
        self.bound.is_some()
    }

    pub fn note_ready(&mut self, now: Instant) {
        self.accept_at = Some(now);
    }

    pub fn accept(&mut self, now: Instant) -> Vec<UnixStream> {
        let mut streams = Vec::new();
        if self.accept_at.is_none_or(|time| now < time) {
            return streams;
        }
        self.accept_at = None;
        let Some(bound) = &self.bound else { return streams };

        for _ in 0..ACCEPTS_PER_TURN_MAX {
            let result = match bound.listener.accept() {
                Ok((stream, _)) => {
                    streams.push(stream);
                    Ok(())
                }
                Err(error) if is_out_of_descriptors(&error) => {
                    refuse_next(&bound.listener, &mut self.spare_descriptor, &error)
                }
                Err(error) => Err(error),
            };
            if let Err(error) = result {
                if error.kind() != ErrorKind::WouldBlock {
                    log::debug!("cannot accept a connection: {error}");
                    self.accept_at = Some(now + ACCEPT_RETRY_DELAY);
                }
                return streams;
            }
        }
        self.accept_at = Some(now);
        streams
    }

    pub fn note_removal(&mut self, now: Instant) {
        self.repair_at.get_or_insert(now + REPAIR_DELAY);
    }

    /// A stopping daemon leaves its socket as it is.
    pub fn cancel_repair(&mut self) {
        self.repair_at = None;
    }

    /// Returns whether the socket had gone, so that its path may be another now.
    pub fn repair(&mut self, reactor: &Reactor, now: Instant) -> bool {
        if self.repair_at.is_none_or(|time| now < time) {
            return false;
        }
        self.repair_at = None;
        if self.bound.as_ref().is_none_or(BoundEndpoint::has_socket) {
            return false;
        }
        self.bound = None;
        match self.bind_again(reactor) {
            Ok(()) => log::warn!(
                "{} was removed; listening there again",
                self.endpoint.socket_path().display()
            ),
            Err(error) => log::warn!("the socket was removed, so this daemon ends with its work: {error}"),
        }
        true
    }

    fn bind_again(&mut self, reactor: &Reactor) -> Result<()> {
        let Some(bound) = self.endpoint.bind()? else {
            bail!("another daemon has taken over");
        };
        register(&bound, reactor).context(|| "cannot listen")?;
        self.bound = Some(bound);
        Ok(())
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.accept_at.into_iter().chain(self.repair_at).min()
    }
}

fn register(bound: &BoundEndpoint, reactor: &Reactor) -> io::Result<()> {
    // The tracker reports no changes outside the repository, and the kernel allows a user only a few watchers.
    if let Err(error) = signal_removals(bound.folder.as_fd()) {
        log::info!("a removal of the socket would go unnoticed: {error}");
    }
    reactor.register(bound.listener.as_fd(), EventSource::Listener)
}

fn is_out_of_descriptors(error: &io::Error) -> bool {
    let errno = error.raw_os_error().map(Errno::from_raw);
    matches!(errno, Some(Errno::EMFILE | Errno::ENFILE))
}

/// A client that was left in the listener's queue would wait without a word, for as long as the others stay.
fn refuse_next(listener: &UnixListener, spare_descriptor: &mut Option<File>, cause: &io::Error) -> io::Result<()> {
    *spare_descriptor = None;
    let result = send_refusal(listener, cause);
    *spare_descriptor = open_spare_descriptor();
    result
}

fn send_refusal(listener: &UnixListener, cause: &io::Error) -> io::Result<()> {
    let (mut stream, _) = listener.accept()?;
    let pid = std::process::id();
    let refusal = Message::Error {
        code: "tooManyConnections".into(),
        message: format!("its process (pid {pid}) cannot take another client: {cause}. Try again when one ends."),
    };
    let _ = stream.write(&refusal.encode());
    Ok(())
}

fn open_spare_descriptor() -> Option<File> {
    regular_file::open_folder(Path::new("/")).ok()
}
