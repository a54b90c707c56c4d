//! The daemon's place in the world: its socket and its workspace folder, either of which can vanish.

use std::fs::File;
use std::io::{self, ErrorKind, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};

use nix::errno::Errno;

use super::services::Services;
use crate::base::{Context, FileStamp, Result, bail};
use crate::inputs::PathWatchId;
use crate::platform::descriptor_signals::signal_removals;
use crate::protocol::{BoundEndpoint, Endpoint, Message};
use crate::reactor::{EventSource, Reactor};

const ACCEPTS_PER_TURN_MAX: usize = 256;

/// After an error the listener stays ready, and nothing tells us when the cause has gone.
const ACCEPT_RETRY_DELAY: Duration = Duration::from_millis(50);

/// A branch switch removes rush.json for a moment, and `rm -r` takes a while to reach the root itself.
const MISSING_ROOT_PROBE_INTERVAL: Duration = Duration::from_millis(500);
const MISSING_ROOT_TIME_MAX: Duration = Duration::from_secs(3);

/// Lets an `rm -r` of the runtime folder finish before the socket is put back.
const SOCKET_REPAIR_DELAY: Duration = Duration::from_millis(100);

pub struct Presence {
    endpoint: Endpoint,
    /// `None` once the endpoint is lost for good.
    claim: Option<BoundEndpoint>,
    root: Option<FolderIdentity>,
    /// Trips when rush.json changes.
    guard: Option<PathWatchId>,
    /// Closed when descriptors run out, so that a client can still be told.
    spare_descriptor: Option<File>,
    accept_at: Option<Instant>,
    missing_since: Option<Instant>,
    probe_at: Option<Instant>,
}

/// The device, the inode and the time of creation, since a deleted folder's inode is soon used again.
type FolderIdentity = (u64, u64, Option<SystemTime>);

impl Presence {
    pub fn new(endpoint: Endpoint, claim: BoundEndpoint, root: &Path) -> Self {
        Self {
            endpoint,
            claim: Some(claim),
            root: identity(root),
            guard: None,
            spare_descriptor: spare_descriptor(),
            accept_at: None,
            missing_since: None,
            probe_at: None,
        }
    }

    pub fn socket_path(&self) -> PathBuf {
        self.claim.as_ref().map(BoundEndpoint::address).unwrap_or_default()
    }

    pub fn is_reachable(&self) -> bool {
        self.claim.is_some()
    }

    /// SIGIO must be caught by now.
    pub fn establish(&mut self, services: &Services) -> io::Result<()> {
        self.probe_at = Some(services.now);
        self.claim.iter().try_for_each(|claim| attend(claim, &services.reactor))
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.accept_at.into_iter().chain(self.probe_at).min()
    }

    pub fn accept(&mut self, now: Instant, is_ready: bool) -> Vec<UnixStream> {
        let is_due = self.accept_at.take_if(|time| *time <= now).is_some();
        let mut streams = Vec::new();
        let Some(claim) = self.claim.as_ref().filter(|_| is_ready || is_due) else {
            return streams;
        };
        for _ in 0..ACCEPTS_PER_TURN_MAX {
            let accepted = claim.listener.accept().map(|(stream, _)| streams.push(stream));
            match accepted.or_else(|error| turn_away(&claim.listener, &mut self.spare_descriptor, error)) {
                Ok(()) => {}
                Err(error) if error.kind() == ErrorKind::WouldBlock => return streams,
                Err(error) => {
                    log::debug!("cannot accept a connection: {error}");
                    self.accept_at = Some(now + ACCEPT_RETRY_DELAY);
                    return streams;
                }
            }
        }
        self.accept_at = Some(now);
        streams
    }

    /// Something has left the runtime folder.
    pub fn note_removal(&mut self, now: Instant) {
        self.probe_at.get_or_insert(now + SOCKET_REPAIR_DELAY);
    }

    /// Where folders cannot be watched no event tells of a move, so each request asks too.
    pub fn check_root(&self, services: &Services) -> Result<()> {
        let is_overdue = self
            .missing_since
            .is_some_and(|since| since + MISSING_ROOT_TIME_MAX < services.now);
        if is_overdue || identity(&services.root) != self.root {
            bail!(
                "The workspace {} was deleted, moved or replaced.",
                services.root.display()
            );
        }
        Ok(())
    }

    pub fn is_due(&self, services: &Services) -> bool {
        self.guard.is_some_and(|guard| services.has_tripped(guard))
            || self.probe_at.is_some_and(|time| time <= services.now)
    }

    /// A stopping daemon maintains nothing, and a deadline that stayed in the past would make it spin.
    pub fn stop_probing(&mut self) {
        self.probe_at = None;
    }

    /// Puts a deleted socket back. The error says why the daemon must stop.
    pub fn maintain(&mut self, services: &mut Services) -> Result<()> {
        self.guard
            .take()
            .into_iter()
            .for_each(|guard| services.release_guard(guard));
        let rush_json = services.root.join("rush.json");
        let stamp = FileStamp::at(&rush_json);
        self.missing_since = stamp.is_none().then(|| self.missing_since.unwrap_or(services.now));
        self.check_root(services)?;
        self.probe_at = self.missing_since.map(|_| services.now + MISSING_ROOT_PROBE_INTERVAL);
        if self.claim.take_if(|claim| !claim.has_socket()).is_some() {
            match self.claim_again(&services.reactor) {
                Ok(()) => log::warn!(
                    "{} was removed; listening there again",
                    self.endpoint.socket_path().display()
                ),
                Err(error) => log::warn!("the socket was removed, so this daemon ends with its work: {error}"),
            }
        }
        self.guard = Some(services.tracker.watch_files(vec![(rush_json, stamp)]));
        Ok(())
    }

    fn claim_again(&mut self, reactor: &Reactor) -> Result<()> {
        let Some(claim) = self.endpoint.bind()? else {
            bail!("another daemon has taken over")
        };
        attend(&claim, reactor).context(|| "cannot listen")?;
        self.claim = Some(claim);
        Ok(())
    }
}

fn attend(claim: &BoundEndpoint, reactor: &Reactor) -> io::Result<()> {
    // The tracker reports no changes outside the repository, and inotify instances are scarce.
    if let Err(error) = signal_removals(claim.folder.as_fd()) {
        log::info!("a removal of the socket would go unnoticed: {error}");
    }
    reactor.register(claim.listener.as_fd(), EventSource::Listener)
}

/// A client that was left in the listener's queue would wait without a word, for as long as the others stay.
fn turn_away(listener: &UnixListener, spare: &mut Option<File>, error: io::Error) -> io::Result<()> {
    if !matches!(
        error.raw_os_error().map(Errno::from_raw),
        Some(Errno::EMFILE | Errno::ENFILE)
    ) {
        return Err(error);
    }
    *spare = None;
    let refusal = listener.accept().map(|(mut stream, _)| {
        let pid = std::process::id();
        let message = format!("its process (pid {pid}) cannot take another client: {error}. Try again when one ends.");
        let _ = stream.write(
            &Message::Error {
                code: "tooManyConnections".into(),
                message,
            }
            .encode(),
        );
    });
    *spare = spare_descriptor();
    refusal
}

fn spare_descriptor() -> Option<File> {
    File::open("/dev/null").ok()
}

fn identity(folder: &Path) -> Option<FolderIdentity> {
    folder
        .metadata()
        .ok()
        .map(|folder| (folder.dev(), folder.ino(), folder.created().ok()))
}
