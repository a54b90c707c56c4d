//! One build's transfers in one direction between the local cache and the remote one.

use std::collections::VecDeque;
use std::task::Poll;

use super::remote_store::{ActiveTransfer, RemoteStore, TransferResult};
use crate::cache::RemoteCacheError;
use crate::helpers::{Helpers, Transfer};
use crate::reactor::Turn;

#[derive(Clone, Copy)]
pub struct TransferId(usize);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Direction {
    Download,
    Upload,
}

pub struct TransferQueue {
    direction: Direction,
    store: RemoteStore,
    queued: VecDeque<(TransferId, Transfer)>,
    active: Vec<(TransferId, ActiveTransfer)>,
    /// By transfer: whether its entry has arrived, once that is known.
    arrivals: Vec<Poll<bool>>,
    /// Whether the build has given up on this direction.
    is_closed: bool,
    has_warned_of_entry: bool,
    warnings: Vec<String>,
}

impl TransferQueue {
    pub fn new(direction: Direction, store: RemoteStore) -> Self {
        Self {
            direction,
            store,
            queued: VecDeque::new(),
            active: Vec::new(),
            arrivals: Vec::new(),
            is_closed: false,
            has_warned_of_entry: false,
            warnings: Vec::new(),
        }
    }

    /// `None` if the remote cache is not for such transfers.
    pub fn push(&mut self, transfer: Transfer) -> Option<TransferId> {
        if !self.store.accepts(&transfer) {
            return None;
        }
        let id = TransferId(self.arrivals.len());
        if self.is_closed {
            self.arrivals.push(Poll::Ready(false));
        } else {
            self.arrivals.push(Poll::Pending);
            self.queued.push_back((id, transfer));
        }
        Some(id)
    }

    /// Whether the entry has arrived.
    pub fn poll(&self, transfer: TransferId) -> Poll<bool> {
        self.arrivals[transfer.0]
    }

    pub fn is_usable(&self) -> bool {
        !self.is_closed && self.store.is_usable()
    }

    pub fn active_count(&self) -> usize {
        self.active.len()
    }

    pub fn unfinished(&self) -> impl Iterator<Item = TransferId> {
        let active = self.active.iter().map(|(transfer, _)| *transfer);
        active.chain(self.queued.iter().map(|(transfer, _)| *transfer))
    }

    /// Returns whether one was queued.
    pub fn start_next(&mut self, helpers: &mut Helpers, turn: &Turn) -> bool {
        let Some((id, transfer)) = self.queued.pop_front() else {
            return false;
        };
        match self.store.start(transfer, helpers) {
            Ok(active) => self.active.push((id, active)),
            Err(error) => {
                self.finish(id, Err(error), helpers);
                turn.request_another();
            }
        }
        true
    }

    pub fn receive(&mut self, helpers: &mut Helpers) {
        let mut finished = Vec::new();
        for (transfer, mut job) in std::mem::take(&mut self.active) {
            match job.poll(helpers) {
                Poll::Ready(result) => finished.push((transfer, result)),
                Poll::Pending => self.active.push((transfer, job)),
            }
        }
        for (transfer, result) in finished {
            self.finish(transfer, result, helpers);
        }
    }

    fn finish(&mut self, transfer: TransferId, result: TransferResult, helpers: &mut Helpers) {
        self.arrivals[transfer.0] = Poll::Ready(result == Ok(true));
        let verb = match self.direction {
            Direction::Download => "download",
            Direction::Upload => "upload",
        };
        match result {
            Ok(_) => {}
            Err(RemoteCacheError::Unavailable(error)) if !self.is_closed => {
                self.warnings.push(format!("no more {verb}s for this build: {error}"));
                self.close(helpers);
            }
            Err(RemoteCacheError::Entry(error)) if !self.has_warned_of_entry => {
                self.has_warned_of_entry = true;
                self.warnings.push(format!("cannot {verb} a cache entry: {error}"));
            }
            Err(error) => log::info!("cannot {verb} a cache entry: {error}"),
        }
    }

    /// Ends all that is unfinished, and starts no more.
    pub fn close(&mut self, helpers: &mut Helpers) {
        self.is_closed = true;
        for (transfer, _) in self.queued.drain(..) {
            self.arrivals[transfer.0] = Poll::Ready(false);
        }
        for (transfer, job) in self.active.drain(..) {
            self.arrivals[transfer.0] = Poll::Ready(false);
            job.cancel(helpers);
        }
    }

    pub fn take_warnings(&mut self) -> Vec<String> {
        std::mem::take(&mut self.warnings)
    }
}
