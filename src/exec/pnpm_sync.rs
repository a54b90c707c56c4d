//! Updates the injected copies of projects, one at a time, since two phases of a project would replace the same links.

use std::collections::{HashMap, VecDeque};
use std::rc::Rc;
use std::task::{Poll, ready};

use crate::base::{Context, Result};
use crate::engine::OperationKey;
use crate::helpers::{Helpers, PnpmSyncHelper};
use crate::plan::BuildContext;
use crate::store::InjectedCopies;

/// An operation has one sync at most, for its run or for a step that is skipped.
#[derive(Default)]
pub struct PnpmSyncQueue {
    queued: VecDeque<PnpmSync>,
    active: Option<PnpmSync>,
    results: HashMap<OperationKey, Result<()>>,
    helper: Option<PnpmSyncHelper>,
    /// Whether a build may yet ask for another.
    keeps_helper: bool,
}

struct PnpmSync {
    key: OperationKey,
    context: Rc<BuildContext>,
    copies: InjectedCopies,
}

impl PnpmSyncQueue {
    /// It must be polled until it is ready, or cancelled.
    pub fn push(&mut self, context: Rc<BuildContext>, step: usize, copies: InjectedCopies) {
        let key = context.graph().key(step);
        self.queued.push_back(PnpmSync { key, context, copies });
        self.keeps_helper = true;
    }

    pub fn poll(&mut self, key: OperationKey) -> Poll<Result<()>> {
        self.results.remove(&key).map_or(Poll::Pending, Poll::Ready)
    }

    pub fn cancel(&mut self, key: OperationKey, helpers: &mut Helpers) {
        self.results.remove(&key);
        self.queued.retain(|sync| sync.key != key);
        if self.active.as_ref().is_some_and(|sync| sync.key == key) {
            self.active = None;
            self.end_helper(helpers);
        }
    }

    pub fn note_build_finished(&mut self) {
        self.keeps_helper = false;
    }

    /// Returns whether a sync has ended.
    pub fn advance(&mut self, helpers: &mut Helpers) -> bool {
        let result_count = self.results.len();
        if let Poll::Ready(result) = self.poll_active(helpers)
            && let Some(sync) = self.active.take()
        {
            self.finish(&sync, result, helpers);
        }
        while self.active.is_none()
            && let Some(sync) = self.queued.pop_front()
        {
            match self.start(&sync, helpers) {
                Ok(()) => self.active = Some(sync),
                Err(error) => self.finish(&sync, Err(error), helpers),
            }
        }
        if self.active.is_none() && !self.keeps_helper {
            self.end_helper(helpers);
        }
        self.results.len() > result_count
    }

    fn start(&mut self, sync: &PnpmSync, helpers: &mut Helpers) -> Result<()> {
        let context = &sync.context;
        let script = context.graph().repository.pnpm_sync_script(context.environment())?;
        if let Some(helper) = &self.helper
            && !helper.can_serve(&script, context.umask(), helpers)
        {
            self.end_helper(helpers);
        }
        sync.copies.forget_sync()?;
        self.helper
            .get_or_insert_with(|| PnpmSyncHelper::start(script, context.umask(), helpers))
            .send(&sync.copies.sync_file, helpers)
    }

    fn poll_active(&self, helpers: &mut Helpers) -> Poll<Result<()>> {
        let (Some(sync), Some(helper)) = (&self.active, &self.helper) else {
            return Poll::Pending;
        };
        let folders = ready!(helper.poll_reply(helpers))?;
        // Without the note, the next build only syncs again.
        if let Err(error) = sync.copies.note_sync(folders, sync.context.umask()) {
            log::warn!("{error}");
        }
        Poll::Ready(Ok(()))
    }

    fn finish(&mut self, sync: &PnpmSync, result: Result<()>, helpers: &mut Helpers) {
        if result.is_err() {
            // It may still be linking the other files.
            self.end_helper(helpers);
        }
        self.results.insert(sync.key, result.context(|| "pnpm-sync failed"));
    }

    fn end_helper(&mut self, helpers: &mut Helpers) {
        if let Some(helper) = self.helper.take() {
            helper.cancel(helpers);
        }
    }
}
