//! Gives a job to a worker, which is a copy of this program, and reads its reply. Each is one line of JSON.

use std::marker::PhantomData;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;
use std::task::{Poll, ready};

use nix::sys::signal::Signal;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::table::{HelperId, Helpers};
use crate::base::{Context, Digest, Result, Umask};
use crate::cache::cobuild::CobuildRunner;
use crate::cache::eviction::{LocalCaches, Size};
use crate::cache::learned::{LearnedEntry, LearnedRestore};
use crate::cache::local::{ArchiveSource, CacheEntry, ObservedArchive, OperationMetadata, RestoreResult, SaveResult};
use crate::cache::{ObservedKey, PluginDownload, RemoteCache, RemoteCacheError};
use crate::inputs::ChangeRequest;
use crate::platform::this_process;
use crate::reactor::ChildInput;
use crate::store::ObservationFile;

/// It can hold secrets, so it travels on stdin and not in the arguments.
#[derive(Serialize, Deserialize)]
pub(super) enum Job {
    ChangedProjects(ChangeRequest),
    Restore(CacheEntry, ArchiveSource),
    RestoreLearned(LearnedRestore),
    Save {
        entry: CacheEntry,
        metadata: OperationMetadata,
        outputs: Digest,
    },
    SaveLearned {
        entry: LearnedEntry,
        observation: ObservationFile,
        duration_ms: u32,
        caches: LocalCaches,
    },
    Evict(LocalCaches),
    Transfer(TransferJob),
    PluginDownload(PluginDownload),
    Cobuild(CobuildRunner),
}

#[derive(Serialize, Deserialize)]
pub struct TransferJob {
    pub transfer: Transfer,
    pub remote: RemoteCache,
    pub cache_folder: PathBuf,
    pub umask: Umask,
}

/// What is copied between this machine and the remote cache.
#[derive(Serialize, Deserialize)]
pub enum Transfer {
    /// The entry with this id of Rush's.
    Download(String),
    Upload(String),
    DownloadLists(ObservedKey),
    /// The entries with these hashes.
    DownloadObserved(ObservedKey, Vec<Digest>),
    UploadObserved(ObservedArchive),
}

/// A job under way, whose reply is a `T`. It must be polled until it is ready, or cancelled.
pub struct PendingJob<T> {
    helper: HelperId,
    reply: PhantomData<T>,
}

impl Helpers {
    /// The reply has the indexes of the projects.
    pub fn find_changed_projects(&mut self, request: ChangeRequest) -> PendingJob<Vec<usize>> {
        self.start_job(&Job::ChangedProjects(request))
    }

    /// Once the entry is unpacked, the worker waits for [`PendingJob::answer_removal_check`].
    pub fn restore_entry(&mut self, entry: CacheEntry, source: ArchiveSource) -> PendingJob<RestoreResult> {
        self.start_restore(&Job::Restore(entry, source))
    }

    /// The same for learned outputs.
    pub fn restore_learned(&mut self, restore: LearnedRestore) -> PendingJob<RestoreResult> {
        self.start_restore(&Job::RestoreLearned(restore))
    }

    fn start_restore(&mut self, job: &Job) -> PendingJob<RestoreResult> {
        PendingJob {
            helper: self.start_open_job(job),
            reply: PhantomData,
        }
    }

    /// Its worker can be sent further messages.
    pub(super) fn start_open_job(&mut self, job: &Job) -> HelperId {
        let helper = self.start(worker_command(), ChildInput::Open);
        self.send_message(helper, job);
        helper
    }

    /// What a worker has written last, once it has exited.
    pub(super) fn poll_last_reply<T: DeserializeOwned>(&mut self, worker: HelperId) -> Poll<Result<T>> {
        let output = ready!(self.poll_output(worker)).context(|| "a worker process failed")?;
        Poll::Ready(parse_reply(&output))
    }

    /// Consumers run meanwhile, so the entry is dropped unless the output folders still have the digest `outputs`.
    pub fn save_entry(
        &mut self,
        entry: CacheEntry,
        metadata: OperationMetadata,
        outputs: Digest,
    ) -> PendingJob<SaveResult> {
        self.start_job(&Job::Save {
            entry,
            metadata,
            outputs,
        })
    }

    pub fn save_learned(
        &mut self,
        entry: LearnedEntry,
        observation: ObservationFile,
        duration_ms: u32,
        caches: LocalCaches,
    ) -> PendingJob<()> {
        self.start_job(&Job::SaveLearned {
            entry,
            observation,
            duration_ms,
            caches,
        })
    }

    /// The reply says what was removed.
    pub fn evict(&mut self, caches: LocalCaches) -> PendingJob<Size> {
        self.start_job(&Job::Evict(caches))
    }

    /// The reply `false` is a miss of Rush's id.
    pub fn transfer_entry(&mut self, job: TransferJob) -> PendingJob<Result<bool, RemoteCacheError>> {
        self.start_job(&Job::Transfer(job))
    }

    /// A worker would wait for ever for a message that cannot be made, so then it is ended and its job fails.
    pub(super) fn send_message(&mut self, helper: HelperId, message: &impl Serialize) {
        match json_line(message) {
            Ok(line) => self.send(helper, line),
            Err(error) => {
                log::warn!("{error}");
                self.signal(helper, Signal::SIGKILL);
            }
        }
    }

    fn start_job<T>(&mut self, job: &Job) -> PendingJob<T> {
        let helper = match json_line(job) {
            Ok(line) => self.start(worker_command(), ChildInput::Bytes(line)),
            Err(error) => self.fail_to_start(error),
        };
        PendingJob {
            helper,
            reply: PhantomData,
        }
    }
}

impl PendingJob<RestoreResult> {
    pub fn waits_for_removal_check(&self, helpers: &Helpers) -> bool {
        helpers.is_next_line_empty(self.helper)
    }

    /// With an error the worker replaces nothing, and replies with it.
    pub fn answer_removal_check(&self, answer: &Result<()>, helpers: &mut Helpers) {
        helpers.take_line(self.helper);
        helpers.send_message(self.helper, answer);
    }
}

impl<T: DeserializeOwned> PendingJob<T> {
    pub fn poll_reply(&self, helpers: &mut Helpers) -> Poll<Result<T>> {
        helpers.poll_last_reply(self.helper)
    }

    /// Asks the worker to stop. [`Self::poll_reply`] then tells when it has.
    pub fn signal(&self, helpers: &mut Helpers, signal: Signal) {
        helpers.signal(self.helper, signal);
    }

    pub fn cancel(self, helpers: &mut Helpers) {
        helpers.cancel(self.helper);
    }
}

fn worker_command() -> Command {
    let mut command = Command::new(this_process::executable());
    command.arg0("rushd").arg("--worker").env_clear();
    command
}

pub(super) fn json_line(message: &impl Serialize) -> Result<Vec<u8>> {
    let mut line = serde_json::to_vec(message).context(|| "cannot put a message into JSON")?;
    line.push(b'\n');
    Ok(line)
}

/// A worker replies with a `Result<T>`.
pub(super) fn parse_reply<T: DeserializeOwned>(line: &[u8]) -> Result<T> {
    serde_json::from_slice(line).context(|| "a worker's answer cannot be read")?
}
