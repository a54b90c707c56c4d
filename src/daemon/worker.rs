//! Work that blocks runs in a copy of this program, which takes a job on stdin and answers on stdout.

use std::io::{self, Write};
use std::marker::PhantomData;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::task::{Poll, ready};
use std::thread;
use std::time::Instant;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::services::Services;
use crate::base::{Context, Digest, Result, Umask, error};
use crate::cache::cobuild::{
    CobuildLockProvider, CobuildOperation, CobuildQuery, CobuildReply, CobuildRunner, RENEWAL_INTERVAL,
};
use crate::cache::local::{self as cache, CacheEntry, OperationMetadata, RestoreResult};
use crate::cache::{RemoteCache, RemoteCacheError};
use crate::inputs::{ChangeRequest, changed_projects, stat_outputs};
use crate::platform::this_process;
use crate::reactor::{ChildId, ChildInput};

/// One line of JSON, which can hold secrets.
#[derive(Serialize, Deserialize)]
enum Job {
    ChangedProjects(ChangeRequest),
    Restore(CacheEntry),
    Save {
        entry: CacheEntry,
        state: OperationMetadata,
        outputs: Digest,
    },
    Transfer {
        direction: Direction,
        remote: RemoteCache,
        id: String,
        cache_folder: PathBuf,
        umask: Umask,
    },
    Cobuild(CobuildRunner),
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Direction {
    Download,
    Upload,
}

/// A job under way, which will give a `T`.
pub struct Worker<T> {
    pub child: ChildId,
    answer: PhantomData<T>,
}

/// A worker that stays, and answers one line for each that it is told.
pub struct Conversation {
    pub child: ChildId,
}

pub fn find_changed_projects(services: &mut Services, request: ChangeRequest) -> Result<Worker<Vec<usize>>> {
    start(services, &Job::ChangedProjects(request))
}

pub fn restore(services: &mut Services, entry: CacheEntry) -> Result<Worker<RestoreResult>> {
    start(services, &Job::Restore(entry))
}

/// Consumers run meanwhile, so the entry is dropped unless the output folders still have the digest `outputs`.
/// The answer is whether it was stored.
pub fn save(
    services: &mut Services,
    entry: CacheEntry,
    state: OperationMetadata,
    outputs: Digest,
) -> Result<Worker<bool>> {
    start(services, &Job::Save { entry, state, outputs })
}

/// The answer `false` is a miss.
pub fn transfer(
    services: &mut Services,
    direction: Direction,
    remote: RemoteCache,
    id: String,
    cache_folder: PathBuf,
    umask: Umask,
) -> Result<Worker<Result<bool, RemoteCacheError>>> {
    start(
        services,
        &Job::Transfer {
            direction,
            remote,
            id,
            cache_folder,
            umask,
        },
    )
}

fn start<T>(services: &mut Services, job: &Job) -> Result<Worker<T>> {
    Ok(Worker {
        child: services.start_errand(command(), ChildInput::Bytes(line(job)?))?,
        answer: PhantomData,
    })
}

fn command() -> Command {
    // This path names our own build even after the file has been replaced.
    let mut command = Command::new(this_process::executable());
    command.arg0("rushd").arg("--worker").env_clear();
    command
}

fn line(message: &impl Serialize) -> Result<Vec<u8>> {
    Ok((serde_json::to_string(message).context(|| "cannot put a message into JSON")? + "\n").into())
}

fn read_answer<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    serde_json::from_slice(bytes).context(|| "a worker's answer cannot be read")?
}

impl<T: DeserializeOwned> Worker<T> {
    pub fn poll(&self, services: &mut Services) -> Poll<Result<T>> {
        let output = ready!(services.errand_output(self.child)).context(|| "a worker process failed")?;
        Poll::Ready(read_answer(&output))
    }
}

impl Conversation {
    pub fn with_redis(services: &mut Services, runner: CobuildRunner) -> Result<Self> {
        let job = line(&Job::Cobuild(runner))?;
        let child = services.start_errand(command(), ChildInput::Open)?;
        services.reactor.children.write_input(child, job);
        Ok(Self { child })
    }

    pub fn say(&self, services: &mut Services, subject: &CobuildOperation, query: CobuildQuery) -> Result<()> {
        line(&(subject, query)).map(|line| services.reactor.children.write_input(self.child, line))
    }

    /// An error is the worker's last word, and may come unasked.
    pub fn hear(&self, services: &mut Services) -> Poll<Result<CobuildReply>> {
        if let Some(line) = services.errand_line(self.child) {
            return Poll::Ready(read_answer(&line));
        }
        ready!(services.errand_output(self.child)).context(|| "a worker process failed")?;
        Poll::Ready(Err(error!("a worker process ended early")))
    }
}

pub fn work() -> Result<()> {
    match receive().unwrap_or_else(|| Err(error!("there is no job")))? {
        Job::ChangedProjects(request) => answer(changed_projects(&request)),
        Job::Restore(entry) => answer(Ok(cache::restore(&entry))),
        Job::Save { entry, state, outputs } => {
            let mut is_unchanged = false;
            let saved = cache::save(&entry, &state, || {
                is_unchanged = stat_outputs(&entry.project_folder, &entry.output_folders).digest == outputs;
                is_unchanged
            });
            answer(saved.map(|()| is_unchanged))
        }
        Job::Transfer {
            direction,
            remote,
            id,
            cache_folder,
            umask,
        } => answer(Ok(match direction {
            Direction::Download => remote.download(&id, &cache_folder, umask),
            Direction::Upload => remote.upload(&id, &cache_folder).map(|()| true),
        })),
        Job::Cobuild(runner) => {
            coordinate(CobuildLockProvider::new(runner)).or_else(|error| answer(Err::<CobuildReply, _>(error)))
        }
    }
}

/// It ends with its stdin, so the locks of a daemon that has died expire.
fn coordinate(mut coordinator: CobuildLockProvider) -> Result<()> {
    let (sender, queries) = mpsc::channel();
    thread::spawn(move || std::iter::from_fn(receive).try_for_each(|query| sender.send(query)));
    let mut renewed_at = Instant::now();
    loop {
        if renewed_at.elapsed() >= RENEWAL_INTERVAL {
            renewed_at = Instant::now();
            coordinator.renew()?;
        }
        match queries.recv_timeout(RENEWAL_INTERVAL.saturating_sub(renewed_at.elapsed())) {
            Ok(received) => {
                let (subject, query) = received?;
                answer(Ok(coordinator.answer(subject, query)?))?;
            }
            Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => return Ok(()),
        }
    }
}

/// `None` at the end of stdin.
fn receive<T: DeserializeOwned>() -> Option<Result<T>> {
    let attempt = || "the job cannot be read";
    Some(
        io::stdin()
            .lines()
            .next()?
            .context(attempt)
            .and_then(|line| serde_json::from_str(&line).context(attempt)),
    )
}

fn answer(result: Result<impl Serialize>) -> Result<()> {
    io::stdout()
        .write_all(&line(&result)?)
        .context(|| "the answer cannot be written")
}
