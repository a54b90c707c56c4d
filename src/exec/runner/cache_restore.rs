//! Has a helper unpack a cache entry over an operation's outputs.

use std::task::{Poll, ready};

use nix::sys::signal::Signal;

use super::replay::Replay;
use crate::base::Result;
use crate::cache::learned::LearnedRestore;
use crate::cache::local::{ArchiveSource, CacheEntry, RestoreResult};
use crate::engine::StepStatus;
use crate::exec::entry_check::EntryKind;
use crate::helpers::{Helpers, PendingJob};
use crate::store::ObservationFile;

pub(in crate::exec) struct CacheRestore {
    job: PendingJob<RestoreResult>,
    /// `FromCache`, or how the run ended on another runner of the cobuild.
    status: StepStatus,
    pub kind: EntryKind,
    pub observation: ObservationFile,
    /// The learned outputs of the last run, which it may replace or remove.
    pub previous_outputs: Vec<String>,
}

impl CacheRestore {
    pub fn start(entry: CacheEntry, source: ArchiveSource, status: StepStatus, helpers: &mut Helpers) -> Self {
        Self {
            kind: match source {
                ArchiveSource::BuildCache | ArchiveSource::OtherWorktree(_) => EntryKind::ArchiveById,
                ArchiveSource::Observed { .. } => EntryKind::ArchiveByObservation,
            },
            observation: entry.unpacked_observation(),
            previous_outputs: Vec::new(),
            job: helpers.restore_entry(entry, source),
            status,
        }
    }

    pub fn start_learned(restore: LearnedRestore, helpers: &mut Helpers) -> Self {
        Self {
            kind: EntryKind::Learned,
            observation: restore.unpacked_observation(),
            previous_outputs: restore.previous.files.keys().cloned().collect(),
            job: helpers.restore_learned(restore),
            status: StepStatus::FromCache,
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
