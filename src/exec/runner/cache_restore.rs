//! Has a helper unpack a cache entry over an operation's outputs.

use std::task::{Poll, ready};

use nix::sys::signal::Signal;

use super::replay::Replay;
use crate::base::Result;
use crate::cache::local::{CacheEntry, RestoreResult};
use crate::engine::StepStatus;
use crate::helpers::{Helpers, PendingJob};
use crate::store::ObservationFile;

pub struct CacheRestore {
    job: PendingJob<RestoreResult>,
    /// `FromCache`, or how the run ended on another runner of the cobuild.
    status: StepStatus,
    pub observation: ObservationFile,
}

impl CacheRestore {
    pub fn start(entry: CacheEntry, status: StepStatus, helpers: &mut Helpers) -> Self {
        Self {
            observation: entry.unpacked_observation(),
            job: helpers.restore_entry(entry),
            status,
        }
    }

    /// Whether the entry is unpacked, and is about to replace the outputs.
    pub fn waits_for_removal_check(&self, helpers: &Helpers) -> bool {
        self.job.waits_for_removal_check(helpers)
    }

    pub fn answer_removal_check(&self, answer: &Result<()>, helpers: &mut Helpers) {
        self.job.answer_removal_check(answer, helpers);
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
