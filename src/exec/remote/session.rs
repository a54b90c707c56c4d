//! All that one build has to do with other machines: its downloads, its uploads and its cobuild.

use std::collections::{HashMap, HashSet};
use std::rc::Rc;
use std::task::Poll;

use super::cobuild::{Cobuild, QueryId};
use super::remote_store::RemoteStore;
use super::transfer_queue::{Direction, TransferId, TransferQueue};
use crate::base::{Result, error};
use crate::cache::cobuild::CobuildReply;
use crate::engine::{Engine, RequestId, StepKind};
use crate::helpers::{Helpers, Transfer};
use crate::plan::BuildContext;
use crate::reactor::Turn;
use crate::workspace::CacheProvider;

/// Each costs a few hashes and a look at the local cache.
const PREFETCH_STEPS_PER_CALL: usize = 64;

pub struct RemoteSession {
    pub(super) request: RequestId,
    /// `None` once the session is closed. Only uploads go on after that.
    context: Option<Rc<BuildContext>>,
    is_build_finished: bool,
    /// `None` for a cache that is only local.
    downloads: Option<TransferQueue>,
    /// Also `None` if the remote cache may not be written.
    uploads: Option<TransferQueue>,
    pub cobuild: Option<Cobuild>,
    /// By entry id, so that a miss costs one request.
    known_downloads: HashMap<String, TransferId>,
    /// The first step that prefetching has not come to.
    next_prefetch_step: usize,
    /// Whom the user has been told that the build waits for.
    pub announced_waits: HashSet<String>,
}

impl RemoteSession {
    /// `None` for a build that needs no other machine.
    pub(super) fn open(request: RequestId, context: &Rc<BuildContext>, helpers: &mut Helpers) -> Option<Self> {
        let cache = context.cache()?;
        if cache.provider == CacheProvider::LocalOnly && cache.cobuild.is_none() {
            return None;
        }
        let mut session = Self {
            request,
            context: Some(context.clone()),
            is_build_finished: false,
            downloads: None,
            uploads: None,
            cobuild: None,
            known_downloads: HashMap::new(),
            next_prefetch_step: 0,
            announced_waits: HashSet::new(),
        };
        if let Some(store) = RemoteStore::new(cache, context) {
            if store.may_write {
                session.uploads = Some(TransferQueue::new(Direction::Upload, store.clone()));
            }
            session.downloads = Some(TransferQueue::new(Direction::Download, store));
        }
        if let Some(configuration) = &cache.cobuild {
            session.cobuild = Some(Cobuild::join(context, cache, configuration, helpers));
        }
        Some(session)
    }

    /// `None` if there is no remote cache.
    pub fn download(&mut self, transfer: Transfer) -> Option<TransferId> {
        self.downloads.as_mut()?.push(transfer)
    }

    /// The same for an entry of Rush's. One that the build has asked for before is not asked for again.
    pub fn download_once(&mut self, id: &str) -> Option<TransferId> {
        if let Some(&known) = self.known_downloads.get(id) {
            return Some(known);
        }
        let transfer = self.download(Transfer::Download(id.to_owned()))?;
        self.known_downloads.insert(id.to_owned(), transfer);
        Some(transfer)
    }

    /// `None` if there is no remote cache to write to.
    pub fn upload(&mut self, transfer: Transfer) -> Option<TransferId> {
        self.uploads.as_mut()?.push(transfer)
    }

    pub fn can_download(&self) -> bool {
        self.downloads.as_ref().is_some_and(TransferQueue::is_usable)
    }

    /// Whether the entry has arrived.
    pub fn poll_download(&self, transfer: TransferId) -> Poll<bool> {
        self.downloads
            .as_ref()
            .map_or(Poll::Ready(false), |queue| queue.poll(transfer))
    }

    pub fn poll_upload(&self, transfer: TransferId) -> Poll<bool> {
        self.uploads
            .as_ref()
            .map_or(Poll::Ready(false), |queue| queue.poll(transfer))
    }

    pub fn poll_cobuild_reply(&mut self, query: QueryId) -> Poll<Result<CobuildReply>> {
        match &mut self.cobuild {
            Some(cobuild) => cobuild.poll_reply(query),
            None => Poll::Ready(Err(error!("The build has left its cobuild"))),
        }
    }

    /// Whether an entry that is saved here can reach other runners, by upload or through a folder that they share.
    pub fn can_share_entries(&self) -> bool {
        self.downloads.is_none() || self.uploads.as_ref().is_some_and(TransferQueue::is_usable)
    }

    pub(super) fn queue(&mut self, direction: Direction) -> Option<&mut TransferQueue> {
        match direction {
            Direction::Download => self.downloads.as_mut(),
            Direction::Upload => self.uploads.as_mut(),
        }
    }

    fn queues(&mut self) -> impl Iterator<Item = &mut TransferQueue> {
        self.downloads.iter_mut().chain(&mut self.uploads)
    }

    pub(super) fn receive(&mut self, helpers: &mut Helpers) {
        for queue in self.queues() {
            queue.receive(helpers);
        }
        if let Some(cobuild) = &mut self.cobuild {
            cobuild.receive(helpers);
        }
    }

    pub(super) fn take_warnings(&mut self) -> Vec<String> {
        self.queues().flat_map(TransferQueue::take_warnings).collect()
    }

    /// Starts the download for the next step that will need one, and returns whether it found one.
    pub(super) fn prefetch_next(&mut self, engine: &Engine, helpers: &mut Helpers, turn: &Turn) -> bool {
        let Some(id) = self.next_missing_entry(engine, turn) else {
            return false;
        };
        self.download_once(&id);
        let downloads = self.downloads.as_mut();
        downloads.is_some_and(|downloads| downloads.start_next(helpers, turn))
    }

    fn next_missing_entry(&mut self, engine: &Engine, turn: &Turn) -> Option<String> {
        let context = self.context.as_ref()?;
        if !context.arguments().command.incremental || !self.can_download() {
            return None;
        }
        let plan = context.plan();
        for step in (self.next_prefetch_step..plan.steps.len()).take(PREFETCH_STEPS_PER_CALL) {
            self.next_prefetch_step = step + 1;
            if plan.steps[step].kind == StepKind::Script
                && !engine.has_record_of(plan, step)
                && let Some(id) = context.cache_id_if_cacheable(step)
                && !self.known_downloads.contains_key(&id)
                && context.find_archive(&id).is_none()
            {
                return Some(id);
            }
        }
        if self.next_prefetch_step < plan.steps.len() {
            turn.request_another();
        }
        None
    }

    pub fn note_build_finished(&mut self) {
        self.is_build_finished = true;
    }

    pub(super) fn is_build_finished(&self) -> bool {
        self.is_build_finished
    }

    /// Ends all but the uploads.
    pub(super) fn close(&mut self, helpers: &mut Helpers) {
        self.context = None;
        if let Some(downloads) = &mut self.downloads {
            downloads.close(helpers);
        }
        if let Some(mut cobuild) = self.cobuild.take() {
            cobuild.leave(helpers);
        }
    }

    pub(super) fn cancel_uploads(&mut self, helpers: &mut Helpers) {
        if let Some(uploads) = &mut self.uploads {
            uploads.close(helpers);
        }
    }

    pub(super) fn unfinished_uploads(&self) -> impl Iterator<Item = TransferId> {
        self.uploads.iter().flat_map(TransferQueue::unfinished)
    }

    pub(super) fn is_done(&self) -> bool {
        self.context.is_none() && self.unfinished_uploads().next().is_none()
    }
}
