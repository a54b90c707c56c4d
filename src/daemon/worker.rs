//! Work that blocks runs in a copy of this program, which takes a job on stdin and answers on stdout.

use std::io;
use std::marker::PhantomData;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::task::{Poll, ready};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::services::Services;
use crate::base::{Context, Digest, Result};
use crate::inputs::{ChangeRequest, changed_projects, survey};
use crate::reactor::{ChildId, Input};
use crate::store::cache::{self, Entry, Restored};

#[derive(Serialize, Deserialize)]
enum Job {
    ChangedProjects(ChangeRequest),
    Restore(Entry),
    Save { entry: Entry, duration_ms: u32, outputs: Digest },
}

/// A job under way, which will give a `T`.
pub struct Worker<T> {
    pub child: ChildId,
    answer: PhantomData<T>,
}

pub fn find_changed_projects(services: &mut Services, request: ChangeRequest) -> Result<Worker<Vec<usize>>> {
    start(services, &Job::ChangedProjects(request))
}

pub fn restore(services: &mut Services, entry: Entry) -> Result<Worker<Restored>> {
    start(services, &Job::Restore(entry))
}

/// Consumers run meanwhile, so the entry is dropped unless the output folders still have the digest `outputs`.
pub fn save(services: &mut Services, entry: Entry, duration_ms: u32, outputs: Digest) -> Result<Worker<()>> {
    start(services, &Job::Save { entry, duration_ms, outputs })
}

fn start<T>(services: &mut Services, job: &Job) -> Result<Worker<T>> {
    // This path names our own build even after the file has been replaced.
    let mut command = Command::new("/proc/self/exe");
    command.arg0("rushd").arg("--worker").env_clear();
    let job = serde_json::to_vec(job).context(|| "cannot describe a job to a worker")?;
    Ok(Worker { child: services.start_errand(command, Input::Bytes(job))?, answer: PhantomData })
}

impl<T: DeserializeOwned> Worker<T> {
    pub fn poll(&self, services: &mut Services) -> Poll<Result<T>> {
        let output = ready!(services.errand_output(self.child)).context(|| "a worker process failed")?;
        Poll::Ready(serde_json::from_slice(&output).context(|| "a worker's answer cannot be read")?)
    }
}

pub fn work() -> Result<()> {
    match serde_json::from_reader(io::stdin().lock()).context(|| "the job cannot be read")? {
        Job::ChangedProjects(request) => answer(changed_projects(&request)),
        Job::Restore(entry) => answer(Ok(cache::restore(&entry))),
        Job::Save { entry, duration_ms, outputs } => {
            let is_unchanged = || survey(&entry.project_folder, &entry.output_folders).digest == outputs;
            answer(cache::save(&entry, duration_ms.into(), is_unchanged))
        }
    }
}

fn answer(result: Result<impl Serialize>) -> Result<()> {
    serde_json::to_writer(io::stdout().lock(), &result).context(|| "the answer cannot be written")
}
