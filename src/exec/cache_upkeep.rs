//! What follows a build that has used a cache: its hits are counted, and a helper evicts old entries.

use std::rc::Rc;
use std::task::Poll;

use crate::cache::Statistics;
use crate::cache::eviction::Size;
use crate::helpers::{Helpers, PendingJob};
use crate::plan::BuildContext;

#[derive(Default)]
pub struct CacheUpkeep {
    /// The latest build that has left something to do. Its settings apply.
    context: Option<Rc<BuildContext>>,
    statistics: Statistics,
    has_stored: bool,
    is_eviction_due: bool,
    eviction: Option<PendingJob<Size>>,
}

/// What one run has done with the caches.
#[derive(Default, PartialEq)]
pub(super) struct CacheActivity {
    pub statistics: Statistics,
    /// Whether it may have added a file, by a save or by a download.
    pub may_have_stored: bool,
}

impl CacheUpkeep {
    pub(super) fn note(&mut self, context: &Rc<BuildContext>, used: CacheActivity) {
        if used != CacheActivity::default() {
            self.context = Some(context.clone());
            self.statistics.add(used.statistics);
            self.has_stored |= used.may_have_stored;
        }
    }

    pub(super) fn note_build_finished(&mut self) {
        self.is_eviction_due = self.has_stored;
        let statistics = std::mem::take(&mut self.statistics);
        if statistics != Statistics::default()
            && let Some(context) = &self.context
            && let Some(shared) = &context.shared_cache
            && let Err(error) = statistics.add_to_file(shared, context.umask())
        {
            log::debug!("{error}");
        }
        if !self.has_stored {
            self.context = None;
        }
    }

    /// An entry that waits for its upload must not go before that.
    pub(super) fn advance(&mut self, has_uploads: bool, helpers: &mut Helpers) {
        if let Some(eviction) = &self.eviction {
            match eviction.poll_reply(helpers) {
                Poll::Ready(Ok(removed)) => log::debug!("evicted {} cache entries", removed.entries),
                Poll::Ready(Err(error)) => log::warn!("cannot evict cache entries: {error}"),
                Poll::Pending => return,
            }
            self.eviction = None;
        }
        if self.is_eviction_due && !has_uploads {
            self.is_eviction_due = false;
            self.has_stored = false;
            if let Some(caches) = self.context.as_ref().and_then(|context| context.local_caches()) {
                self.eviction = Some(helpers.evict(caches));
            }
            // Another build may have hits that are still to be written.
            if self.statistics == Statistics::default() {
                self.context = None;
            }
        }
    }
}
