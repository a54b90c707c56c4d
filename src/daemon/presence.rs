//! The daemon's place in the world: its socket, its workspace folder and its executable, any of which can vanish.

use std::fs;
use std::io::{self, ErrorKind};
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use nodejs_semver::Version;

use super::services::Services;
use crate::base::{Context, FileStamp, Result, bail};
use crate::inputs::GuardId;
use crate::protocol::{Claim, Endpoint, Executable};
use crate::reactor::Source;

const ACCEPTS_PER_TURN_MAX: usize = 256;

/// Out of descriptors, the listener stays ready, and nothing tells us when one is free.
const ACCEPT_RETRY_DELAY: Duration = Duration::from_millis(50);

/// A branch switch removes rush.json for a moment, and `rm -r` takes a while to reach the root itself.
const MISSING_ROOT_PROBE_INTERVAL: Duration = Duration::from_millis(500);
const MISSING_ROOT_TIME_MAX: Duration = Duration::from_secs(3);

pub struct Presence {
    endpoint: Endpoint,
    claim: Option<Claim>,
    socket: Option<FileStamp>,
    root: Option<(u64, u64)>,
    /// Trips when the socket or rush.json changes.
    guard: Option<GuardId>,
    accept_at: Option<Instant>,
    missing_since: Option<Instant>,
    probe_at: Option<Instant>,
}

pub struct Mismatch {
    pub reason: String,
    /// Whether this daemon is the one that should go. Two builds that take turns must not replace each other.
    pub is_outdated: bool,
}

impl Presence {
    pub fn new(endpoint: Endpoint, claim: Claim, root: &Path) -> Self {
        let (socket, root) = (FileStamp::at(&endpoint.socket_path()), identity(root));
        Self {
            endpoint,
            claim: Some(claim),
            socket,
            root,
            guard: None,
            accept_at: None,
            missing_since: None,
            probe_at: None,
        }
    }

    pub fn socket_path(&self) -> PathBuf {
        self.endpoint.socket_path()
    }

    pub fn establish(&mut self, services: &mut Services) -> io::Result<()> {
        self.probe_at = Some(services.now);
        services.wants_another_turn = true;
        self.claim.iter().try_for_each(|claim| services.reactor.register(claim.listener.as_fd(), Source::Listener))
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.accept_at.into_iter().chain(self.probe_at).min()
    }

    pub fn accept(&mut self, now: Instant, is_ready: bool) -> Vec<UnixStream> {
        let is_due = self.accept_at.take_if(|time| *time <= now).is_some();
        let mut streams = Vec::new();
        let Some(claim) = self.claim.as_ref().filter(|_| is_ready || is_due) else { return streams };
        while streams.len() < ACCEPTS_PER_TURN_MAX {
            match claim.listener.accept() {
                Ok((stream, _)) => streams.push(stream),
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

    /// Puts a deleted socket back. The error says why the daemon must stop.
    pub fn maintain(&mut self, services: &mut Services) -> Result<()> {
        let has_tripped = self.guard.is_some_and(|guard| services.has_tripped(guard));
        if !has_tripped && self.probe_at.is_none_or(|time| services.now < time) {
            return Ok(());
        }
        self.guard.take().into_iter().for_each(|guard| services.release_guard(guard));
        let (rush_json, socket_path) = (services.root.join("rush.json"), self.endpoint.socket_path());
        let stamp = FileStamp::at(&rush_json);
        self.missing_since = stamp.is_none().then(|| self.missing_since.unwrap_or(services.now));
        self.probe_at = self.missing_since.map(|_| services.now + MISSING_ROOT_PROBE_INTERVAL);
        if identity(&services.root) != self.root
            || self.missing_since.is_some_and(|since| since + MISSING_ROOT_TIME_MAX < services.now)
        {
            bail!("The workspace {} was deleted, moved or replaced.", services.root.display());
        }
        if !self.has_socket() {
            log::warn!("{} was removed; listening there again", socket_path.display());
            self.claim = None;
            let Some(claim) = self.endpoint.claim()? else { bail!("Another daemon has taken the workspace over.") };
            services.reactor.register(claim.listener.as_fd(), Source::Listener).context(|| "cannot listen")?;
            (self.claim, self.socket) = (Some(claim), FileStamp::at(&socket_path));
        }
        let socket = (socket_path.clone(), FileStamp::at(&socket_path));
        self.guard = Some(services.tracker.guard_files(vec![(rush_json, stamp), socket]));
        Ok(())
    }

    fn has_socket(&self) -> bool {
        let inode = |stamp: FileStamp| stamp.inode;
        self.claim.is_some() && FileStamp::at(&self.endpoint.socket_path()).map(inode) == self.socket.map(inode)
    }

    pub fn withdraw(self) {
        if self.has_socket() {
            let _ = fs::remove_file(self.endpoint.socket_path());
        }
    }

    /// Why this daemon must not serve a client of that build.
    pub fn mismatch(&self, client: &Executable) -> Option<Mismatch> {
        let own = Executable::of_this_process();
        let is_replaced = fs::metadata("/proc/self/exe").is_ok_and(|file| file.nlink() == 0);
        // The foreground `rushd` is another file than the client, so only its version can be compared.
        let is_foreground = || std::env::current_exe().is_ok_and(|path| path.ends_with("rushd"));
        if !is_replaced && own.version == client.version && (own.size == client.size || is_foreground()) {
            return None;
        }
        let is_older = matches!((Version::parse(&own.version), Version::parse(&client.version)), (Ok(own), Ok(client)) if own < client);
        let reason = format!("the daemon is another build of rushd ({}); \"daemon restart\" replaces it", own.version);
        Some(Mismatch { reason, is_outdated: is_replaced || is_older })
    }
}

fn identity(folder: &Path) -> Option<(u64, u64)> {
    folder.metadata().ok().map(|folder| (folder.dev(), folder.ino()))
}
