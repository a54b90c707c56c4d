//! Entries of the local build cache, in Rush's format. These functions block, so a worker process runs them.

#[cfg(test)]
mod tests;

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::archive;
use super::pending_entry::{PendingEntry, entry_path};
use crate::base::{Context, Environment, Error, Result, bail, error};
use crate::store::{LogPaths, files};

const RUSH_TEMP_FOLDER: &str = ".rush/temp";
/// Holds a folder for each log id, with the logs and the duration of the run that made an entry.
const METADATA_FOLDER: &str = ".rush/temp/operation";
const STATE_FILE: &str = "state.json";
const TEXT_LOG: &str = "all.log";
const ERROR_LOG: &str = "error.log";
const CHUNK_LOG: &str = "log-chunks.jsonl";

/// One operation's entry. Folders are absolute, apart from the outputs, which start at the project.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CacheEntry {
    pub cache_folder: PathBuf,
    pub id: String,
    pub project_folder: PathBuf,
    pub output_folders: Vec<String>,
    pub log_id: String,
    pub log_base: String,
    pub environment: Environment,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub enum RestoreResult {
    Hit {
        non_cached_duration_ms: Option<f64>,
        /// For a `ChunkReader`.
        chunk_log: Option<PathBuf>,
    },
    Miss,
    /// The script must run. A damaged entry leaves the outputs untouched; a failing disk may not.
    Failed(Error),
}

/// What an entry tells of the run that made it.
#[derive(Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct OperationMetadata {
    pub non_cached_duration_ms: f64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cobuild_context_id: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cobuild_runner_id: Option<String>,
}

pub fn contains(cache_folder: &Path, id: &str) -> bool {
    entry_path(cache_folder, id).is_ok_and(|path| path.is_file())
}

/// Replaces the output folders with the entry's.
pub fn restore(entry: &CacheEntry) -> RestoreResult {
    try_restore(entry).unwrap_or_else(RestoreResult::Failed)
}

fn try_restore(entry: &CacheEntry) -> Result<RestoreResult> {
    let path = entry_path(&entry.cache_folder, &entry.id)?;
    let attempt = || format!("cannot restore {}", path.display());
    let archive = match File::open(&path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(RestoreResult::Miss),
        opened => opened.context(attempt)?,
    };
    let folders = entry.folders()?;
    let staging = entry
        .project_folder
        .join(format!("{RUSH_TEMP_FOLDER}/rushd-restore_{}", entry.log_id));
    let replaced = unpack(entry, archive, &folders, &staging).and_then(|()| move_into_place(entry, &folders, &staging));
    let _ = files::remove_tree(&staging);
    replaced.context(attempt)?;

    let metadata = entry.project_folder.join(entry.metadata_folder());
    if metadata.join(ERROR_LOG).exists() {
        let error_log = LogPaths::new(&entry.project_folder, &entry.log_base).errors;
        copy_log(entry, &metadata.join(ERROR_LOG), &error_log)?;
    }
    entry.write_cache_log("Build cache hit.");
    let state = File::open(metadata.join(STATE_FILE)).ok().map(io::BufReader::new);
    let state = state.and_then(|reader| serde_json::from_reader::<_, OperationMetadata>(reader).ok());
    Ok(RestoreResult::Hit {
        non_cached_duration_ms: state.map(|state| state.non_cached_duration_ms),
        chunk_log: Some(metadata.join(CHUNK_LOG)).filter(|path| path.is_file()),
    })
}

/// Unpacks beside the outputs and checks the result there, so that a bad entry harms nothing.
fn unpack(entry: &CacheEntry, archive: File, folders: &[PathBuf], staging: &Path) -> Result<()> {
    files::remove_tree(staging)?;
    files::create_folder_below(&entry.project_folder, staging).context(|| staging.display())?;
    archive::extract(archive, staging, &entry.environment)?;
    let members = list_files(staging, vec![PathBuf::new()])?;
    if members.is_empty() {
        bail!("it is empty");
    }
    // Two phases that agree in everything share an id, so the metadata may be another phase's.
    let is_expected = |member: &&PathBuf| {
        member.starts_with(METADATA_FOLDER) || folders.iter().any(|folder| member.starts_with(folder))
    };
    match members.iter().find(|member| !is_expected(member)) {
        Some(member) => bail!("it holds {member:?}, which is in no output folder"),
        None => Ok(()),
    }
}

fn move_into_place(entry: &CacheEntry, folders: &[PathBuf], staging: &Path) -> Result<()> {
    for folder in folders {
        let (staged, output) = (staging.join(folder), entry.project_folder.join(folder));
        files::remove_tree(&output)?;
        if staged.exists() {
            files::create_folder_below(&entry.project_folder, output.parent().unwrap_or(&output))
                .and_then(|()| fs::rename(&staged, &output))
                .context(|| format!("cannot create {}", output.display()))?;
        }
    }
    Ok(())
}

/// Archives the outputs and the logs. If `still_valid` says no, nothing is stored, and that is not an error.
pub fn save(entry: &CacheEntry, state: &OperationMetadata, still_valid: impl FnOnce() -> bool) -> Result<()> {
    let folders = entry.folders()?;
    fill_metadata(entry, state)?;
    let mut members = list_files(&entry.project_folder, folders)?;
    members.sort_unstable_by(|left, right| left.as_os_str().cmp(right.as_os_str()));
    let pending = PendingEntry::create(&entry.cache_folder, &entry.id)?;
    archive::create(&pending.file, &entry.project_folder, &members, &entry.environment)?;
    if still_valid() {
        pending.commit()?;
        entry.write_cache_log("Successfully set cache entry.");
    }
    Ok(())
}

fn fill_metadata(entry: &CacheEntry, state: &OperationMetadata) -> Result<()> {
    let metadata = entry.project_folder.join(entry.metadata_folder());
    // Otherwise the error log of an earlier run would be replayed with this one.
    files::remove_tree(&metadata)?;
    let path = metadata.join(STATE_FILE);
    let attempt = || format!("cannot write {}", path.display());
    let state = serde_json::to_string_pretty(state).context(attempt)? + "\n";
    files::create_below(&entry.project_folder, &path)?
        .write_all(state.as_bytes())
        .context(attempt)?;
    let logs = LogPaths::new(&entry.project_folder, &entry.log_base);
    [
        (logs.text, TEXT_LOG),
        (logs.errors, ERROR_LOG),
        (logs.chunks, CHUNK_LOG),
    ]
    .iter()
    .filter(|(log, _)| log.exists())
    .try_for_each(|(log, name)| copy_log(entry, log, &metadata.join(name)))
}

fn copy_log(entry: &CacheEntry, from: &Path, to: &Path) -> Result<()> {
    files::create_folder_below(&entry.project_folder, to.parent().unwrap_or(to))
        .and_then(|()| fs::copy(from, to).map(drop))
        .context(|| format!("cannot copy {} to {}", from.display(), to.display()))
}

/// The files at or below `starts`, named from `base`. As in Rush, a start may be missing or a link; nothing below may.
fn list_files(base: &Path, starts: Vec<PathBuf>) -> Result<Vec<PathBuf>> {
    let (mut found, mut folders): (Vec<_>, Vec<_>) = starts.into_iter().partition(|start| base.join(start).is_file());
    while let Some(folder) = folders.pop() {
        let path = base.join(&folder);
        let attempt = || format!("cannot list {}", path.display());
        let children = match fs::read_dir(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => continue,
            listed => listed.context(attempt)?,
        };
        for child in children {
            let child = child.context(attempt)?;
            let (name, kind) = (folder.join(child.file_name()), child.file_type().context(attempt)?);
            if kind.is_dir() {
                folders.push(name);
            } else if kind.is_file() {
                found.push(name);
            } else {
                let kind = if kind.is_symlink() {
                    "a symbolic link"
                } else {
                    "a special file"
                };
                bail!("{name:?} is {kind}, which the build cache cannot hold");
            }
        }
    }
    Ok(found)
}

impl CacheEntry {
    fn metadata_folder(&self) -> String {
        format!("{METADATA_FOLDER}/{}", self.log_id)
    }

    /// The folders that the entry stands for, each inside the project and none inside another.
    fn folders(&self) -> Result<Vec<PathBuf>> {
        let mut folders = Vec::new();
        for name in self.output_folders.iter().chain([&self.metadata_folder()]) {
            let folder = files::inner_path(name)
                .ok_or_else(|| error!("the output folder {name:?} cannot be cached: it is not inside the project"))?;
            if Path::new(RUSH_TEMP_FOLDER).starts_with(&folder) {
                bail!("the output folder {name:?} cannot be cached: it holds Rush's own state");
            }
            folders.push(folder);
        }
        folders.sort_unstable();
        folders.dedup_by(|later, earlier| later.starts_with(earlier));
        for folder in &folders {
            let mut parents = folder.ancestors().skip(1).filter(|parent| parent.file_name().is_some());
            if let Some(link) = parents.find(|parent| self.project_folder.join(parent).is_symlink()) {
                bail!("the output folder {folder:?} cannot be cached: {link:?} is a symbolic link");
            }
        }
        Ok(folders)
    }

    /// This log is only for people, so a build does not fail over it.
    fn write_cache_log(&self, message: &str) {
        let path = self
            .project_folder
            .join(format!("rush-logs/{}.cache.log", self.log_base));
        if let Ok(mut file) = files::create_below(&self.project_folder, &path) {
            let _ = file.write_all(format!("{message}\nCache key: {}\n", self.id).as_bytes());
        }
    }
}
