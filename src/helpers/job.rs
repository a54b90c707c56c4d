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
use crate::cache::local::{CacheEntry, OperationMetadata, RestoreResult};
use crate::cache::{RemoteCache, RemoteCacheError};
use crate::inputs::ChangeRequest;
use crate::platform::this_process;
use crate::reactor::ChildInput;

/// It can hold secrets, so it travels on stdin and not in the arguments.
#[derive(Serialize, Deserialize)]
pub(super) enum Job {
    ChangedProjects(ChangeRequest),
    Restore(CacheEntry),
    Save {
        entry: CacheEntry,
        metadata: OperationMetadata,
        outputs: Digest,
    },
    Transfer(TransferJob),
    Cobuild(CobuildRunner),
}

/// Copies the entry `id` between the local cache and the remote one.
#[derive(Serialize, Deserialize)]
pub struct TransferJob {
    pub direction: Direction,
    pub remote: RemoteCache,
    pub id: String,
    pub cache_folder: PathBuf,
    pub umask: Umask,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Direction {
    Download,
    Upload,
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
    pub fn restore_entry(&mut self, entry: CacheEntry) -> PendingJob<RestoreResult> {
        let helper = self.start(worker_command(), ChildInput::Open);
        self.send_message(helper, &Job::Restore(entry));
        PendingJob {
            helper,
            reply: PhantomData,
        }
    }

    /// Consumers run meanwhile, so the entry is dropped unless the output folders still have the digest `outputs`.
    /// The reply says whether it was stored.
    pub fn save_entry(&mut self, entry: CacheEntry, metadata: OperationMetadata, outputs: Digest) -> PendingJob<bool> {
        self.start_job(&Job::Save {
            entry,
            metadata,
            outputs,
        })
    }

    /// The reply `false` is a miss.
    pub fn transfer_entry(&mut self, job: TransferJob) -> PendingJob<Result<bool, RemoteCacheError>> {
        self.start_job(&Job::Transfer(job))
    }

    /// A worker would wait for ever for a message that cannot be made, so then it is ended and its job fails.
    fn send_message(&mut self, helper: HelperId, message: &impl Serialize) {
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
        let output = ready!(helpers.poll_output(self.helper)).context(|| "a worker process failed")?;
        Poll::Ready(parse_reply(&output))
    }

    /// Asks the worker to stop. [`Self::poll_reply`] then tells when it has.
    pub fn signal(&self, helpers: &mut Helpers, signal: Signal) {
        helpers.signal(self.helper, signal);
    }

    pub fn cancel(self, helpers: &mut Helpers) {
        helpers.cancel(self.helper);
    }
}

pub(super) fn worker_command() -> Command {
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
