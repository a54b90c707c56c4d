//! One build's transfers in one direction between the local cache and the remote one.

use std::collections::VecDeque;
use std::path::PathBuf;
use std::task::Poll;

use super::promise::Promise;
use crate::base::Result;
use crate::base::Umask;
use crate::cache::{RemoteCache, RemoteCacheError};
use crate::daemon::services::Services;
use crate::daemon::worker::{self, Direction, Worker};

pub struct Transfers {
    direction: Direction,
    /// An error if its address or credential is unusable.
    remote: Result<RemoteCache>,
    cache_folder: PathBuf,
    umask: Umask,
    queued: VecDeque<(String, Transfer)>,
    active: Vec<(Worker<Result<bool, RemoteCacheError>>, Transfer)>,
    /// Whether the build has given up on this direction.
    is_closed: bool,
    has_lost_an_entry: bool,
    warnings: Vec<String>,
}

/// Whether the entry has arrived.
pub type Transfer = Promise<bool>;

impl Transfers {
    pub fn new(direction: Direction, remote: Result<RemoteCache>, cache_folder: PathBuf, umask: Umask) -> Self {
        let (queued, active, warnings) = Default::default();
        Self {
            direction,
            remote,
            cache_folder,
            umask,
            queued,
            active,
            is_closed: false,
            has_lost_an_entry: false,
            warnings,
        }
    }

    pub fn add(&mut self, id: String) -> Transfer {
        let transfer = Transfer::pending();
        if self.is_closed {
            transfer.fulfil(false);
        } else {
            self.queued.push_back((id, transfer.clone()));
        }
        transfer
    }

    pub fn is_usable(&self) -> bool {
        !self.is_closed && self.remote.is_ok()
    }

    pub fn active_count(&self) -> usize {
        self.active.len()
    }

    pub fn unfinished(&self) -> impl Iterator<Item = &Transfer> {
        self.active
            .iter()
            .map(|(_, transfer)| transfer)
            .chain(self.queued.iter().map(|(_, transfer)| transfer))
    }

    /// Returns whether one was queued.
    pub fn start_next(&mut self, services: &mut Services) -> bool {
        let Some((id, transfer)) = self.queued.pop_front() else {
            return false;
        };
        let start = |remote| {
            worker::transfer(
                services,
                self.direction,
                remote,
                id,
                self.cache_folder.clone(),
                self.umask,
            )
        };
        match self.remote.clone().and_then(start) {
            Ok(worker) => self.active.push((worker, transfer)),
            Err(error) => self.finish(services, &transfer, Err(RemoteCacheError::Unavailable(error))),
        }
        true
    }

    pub fn gather(&mut self, services: &mut Services) {
        let mut finished = Vec::new();
        self.active.retain(|(worker, transfer)| {
            let Poll::Ready(answer) = worker.poll(services) else {
                return true;
            };
            finished.push((transfer.clone(), answer.map_err(RemoteCacheError::Entry).flatten()));
            false
        });
        finished
            .into_iter()
            .for_each(|(transfer, result)| self.finish(services, &transfer, result));
    }

    fn finish(&mut self, services: &mut Services, transfer: &Transfer, result: Result<bool, RemoteCacheError>) {
        services.wants_another_turn = true;
        transfer.fulfil(result == Ok(true));
        let verb = match self.direction {
            Direction::Download => "download",
            Direction::Upload => "upload",
        };
        match result {
            Err(RemoteCacheError::Unavailable(error)) if !self.is_closed => {
                self.warnings.push(format!("no more {verb}s for this build: {error}"));
                self.close(services);
            }
            Err(RemoteCacheError::Entry(error)) if !std::mem::replace(&mut self.has_lost_an_entry, true) => {
                self.warnings.push(format!("cannot {verb} a cache entry: {error}"));
            }
            Err(error) => log::info!("cannot {verb} a cache entry: {error}"),
            Ok(_) => {}
        }
    }

    /// Ends all that is unfinished, and starts no more.
    pub fn close(&mut self, services: &mut Services) {
        self.is_closed = true;
        for transfer in self.unfinished() {
            transfer.fulfil(false);
            services.wants_another_turn = true;
        }
        self.queued.clear();
        self.active
            .drain(..)
            .for_each(|(worker, _)| services.abandon_errand(worker.child));
    }

    pub fn take_warnings(&mut self) -> Vec<String> {
        std::mem::take(&mut self.warnings)
    }
}
