//! Has a helper unpack a cache entry over an operation's outputs.

use std::task::{Poll, ready};

use nix::sys::signal::Signal;

use super::replay::Replay;
use crate::base::Result;
use crate::cache::local::{CacheEntry, RestoreResult};
use crate::engine::StepStatus;
use crate::helpers::{Helpers, PendingJob};

pub struct CacheRestore {
    job: PendingJob<RestoreResult>,
    /// `FromCache`, or how the run ended on another runner of the cobuild.
    status: StepStatus,
}

impl CacheRestore {
    pub fn start(entry: CacheEntry, status: StepStatus, helpers: &mut Helpers) -> Self {
        Self {
            job: helpers.restore_entry(entry),
            status,
        }
    }

    /// `None` if the entry has gone.
    pub fn poll(&self, helpers: &mut Helpers) -> Poll<Result<Option<Replay>>> {
        Poll::Ready(match ready!(self.job.poll_reply(helpers))? {
            RestoreResult::Hit {
                non_cached_duration_ms,
                chunk_log,
            } => {
                let duration_ms = non_cached_duration_ms.unwrap_or_default() as u32;
                Ok(Some(Replay::new(self.status, duration_ms, chunk_log.as_deref())))
            }
            RestoreResult::Miss => Ok(None),
            RestoreResult::Failed(error) => Err(error),
        })
    }

    pub fn stop(&self, signal: Signal, helpers: &mut Helpers) {
        self.job.signal(helpers, signal);
    }
}
