//! The worker's side of a job: `rushd --worker` reads it from stdin, does it with blocking code, and replies on stdout.

use std::io::{self, Write};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Instant;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::job::{Direction, Job, TransferJob, json_line};
use crate::base::{Context, Digest, Result, bail};
use crate::cache::RemoteCacheError;
use crate::cache::cobuild::{CobuildLockProvider, CobuildReply, RENEWAL_INTERVAL};
use crate::cache::local::{self, CacheEntry, OperationMetadata};
use crate::inputs::{changed_projects, stat_outputs};

pub fn worker_main() -> Result<()> {
    let Some(job) = receive() else {
        bail!("there is no job");
    };
    match job? {
        Job::ChangedProjects(request) => reply(changed_projects(&request)),
        Job::Restore(entry) => reply(Ok(local::restore(&entry, ask_for_removal_check))),
        Job::Save {
            entry,
            metadata,
            outputs,
        } => reply(save(&entry, &metadata, outputs)),
        Job::Transfer(job) => reply(Ok(transfer(&job))),
        Job::Cobuild(runner) => match answer_queries(CobuildLockProvider::new(runner)) {
            Ok(()) => Ok(()),
            Err(error) => reply::<CobuildReply>(Err(error)),
        },
    }
}

/// Only the daemon knows which files are git's. An empty line asks it.
fn ask_for_removal_check() -> Result<()> {
    io::stdout().write_all(b"\n").context(|| "the daemon cannot be asked")?;
    match receive() {
        Some(answer) => answer?,
        None => bail!("the daemon has not answered"),
    }
}

/// Returns whether the outputs still had that digest once they were archived, and so were stored.
fn save(entry: &CacheEntry, metadata: &OperationMetadata, outputs: Digest) -> Result<bool> {
    let mut is_unchanged = false;
    local::save(entry, metadata, || {
        is_unchanged = stat_outputs(&entry.project_folder, &entry.output_folders).digest == outputs;
        is_unchanged
    })?;
    Ok(is_unchanged)
}

fn transfer(job: &TransferJob) -> Result<bool, RemoteCacheError> {
    match job.direction {
        Direction::Download => job.remote.download(&job.id, &job.cache_folder, job.umask),
        Direction::Upload => {
            job.remote.upload(&job.id, &job.cache_folder)?;
            Ok(true)
        }
    }
}

/// It ends with its stdin, so the locks of a daemon that has died expire.
fn answer_queries(mut provider: CobuildLockProvider) -> Result<()> {
    // Reading stdin blocks, and the locks must be renewed meanwhile.
    let (sender, queries) = mpsc::channel();
    thread::spawn(move || {
        while let Some(query) = receive() {
            if sender.send(query).is_err() {
                break;
            }
        }
    });

    let mut renewed_at = Instant::now();
    loop {
        if renewed_at.elapsed() >= RENEWAL_INTERVAL {
            renewed_at = Instant::now();
            provider.renew()?;
        }
        match queries.recv_timeout(RENEWAL_INTERVAL.saturating_sub(renewed_at.elapsed())) {
            Ok(received) => {
                let (operation, query) = received?;
                let answer = provider.answer(operation, query)?;
                reply(Ok(answer))?;
            }
            Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => return Ok(()),
        }
    }
}

/// `None` at the end of stdin.
fn receive<T: DeserializeOwned>() -> Option<Result<T>> {
    let attempt = || "the job cannot be read";
    let line = io::stdin().lines().next()?.context(attempt);
    Some(line.and_then(|line| serde_json::from_str(&line).context(attempt)))
}

fn reply<T: Serialize>(result: Result<T>) -> Result<()> {
    let line = json_line(&result)?;
    io::stdout().write_all(&line).context(|| "the answer cannot be written")
}
