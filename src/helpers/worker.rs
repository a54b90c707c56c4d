//! The worker's side of a job: `rushd --worker` reads it from stdin, does it with blocking code, and replies on stdout.

use std::io::{self, Write};
use std::path::Path;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Instant;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::job::{Job, Transfer, TransferJob, json_line};
use crate::base::{Context, Result, bail};
use crate::cache::cobuild::{CobuildLockProvider, CobuildReply, RENEWAL_INTERVAL};
use crate::cache::{RemoteCacheError, learned, local};
use crate::inputs::{changed_projects, stat_outputs};

pub fn worker_main() -> Result<()> {
    let Some(job) = receive() else {
        bail!("there is no job");
    };
    match job? {
        Job::ChangedProjects(request) => reply(changed_projects(&request)),
        Job::Restore(entry, source) => reply(Ok(local::restore(&entry, &source, ask_for_removal_check))),
        Job::RestoreLearned(restore) => reply(Ok(learned::restore(&restore, ask_for_removal_check))),
        Job::Save {
            entry,
            metadata,
            outputs,
        } => reply(local::save(&entry, &metadata, || {
            stat_outputs(&entry.project_folder, &entry.output_folders).digest == outputs
        })),
        Job::SaveLearned {
            entry,
            observation,
            duration_ms,
            caches,
        } => reply(learned::save(&entry, &observation, duration_ms, caches.bytes_max())),
        Job::Evict(caches) => reply(caches.evict()),
        Job::Transfer(job) => reply(Ok(transfer(&job))),
        Job::PluginDownload(download) => reply(download.receive(ask_for_download)),
        Job::Cobuild(runner) => match answer_queries(CobuildLockProvider::new(runner)) {
            Ok(()) => Ok(()),
            Err(error) => reply::<CobuildReply>(Err(error)),
        },
    }
}

/// Only the daemon knows which files are git's. An empty line asks it.
fn ask_for_removal_check() -> Result<()> {
    io::stdout().write_all(b"\n").context(|| "the daemon cannot be asked")?;
    receive_answer()
}

fn receive_answer<T: DeserializeOwned>() -> Result<T> {
    match receive() {
        Some(answer) => answer?,
        None => bail!("the daemon has not answered"),
    }
}

/// Only the daemon speaks to the plugin host. It answers whether the entry has been written to `path`.
fn ask_for_download(path: &Path) -> Result<bool> {
    reply(Ok(path))?;
    receive_answer()
}

fn transfer(job: &TransferJob) -> Result<bool, RemoteCacheError> {
    let TransferJob { remote, umask, .. } = job;
    let observed = match &job.transfer {
        Transfer::Download(id) => return remote.download(id, &job.cache_folder, *umask),
        Transfer::Upload(id) => return remote.upload(id, &job.cache_folder).map(|()| true),
        Transfer::DownloadLists(key) => remote.download_lists(key, *umask),
        Transfer::DownloadObserved(key, hashes) => remote.download_observed(key, hashes, *umask),
        Transfer::UploadObserved(archive) => remote.upload_observed(archive, *umask),
    };
    observed.map(|()| true).map_err(RemoteCacheError::ByObservation)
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
