//! Saves and restores entries of the local build cache, in Rush's format. This blocks, so a helper runs it.

#[cfg(test)]
mod tests;

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::archive;
use super::pending_entry::{PendingEntry, entry_path};
use crate::base::{Context, Environment, Error, Result, Umask, bail, error, regular_file};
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
    /// For the entry, and for the files that are restored from it.
    pub umask: Umask,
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

/// All that a restore or a save replaces in the project, besides the output folders and the logs of a run.
pub fn state_paths(project_folder: &Path, log_id: &str, log_base: &str) -> [PathBuf; 3] {
    [
        project_folder.join(METADATA_FOLDER).join(log_id),
        staging_folder(project_folder, log_id),
        cache_log(project_folder, log_base),
    ]
}

fn staging_folder(project_folder: &Path, log_id: &str) -> PathBuf {
    project_folder.join(format!("{RUSH_TEMP_FOLDER}/rushd-restore_{log_id}"))
}

fn cache_log(project_folder: &Path, log_base: &str) -> PathBuf {
    project_folder.join(format!("rush-logs/{log_base}.cache.log"))
}

/// Replaces the output folders with the entry's, unless `check_removal` fails. That is called at the last moment.
pub fn restore(entry: &CacheEntry, check_removal: impl FnOnce() -> Result<()>) -> RestoreResult {
    try_restore(entry, check_removal).unwrap_or_else(RestoreResult::Failed)
}

fn try_restore(entry: &CacheEntry, check_removal: impl FnOnce() -> Result<()>) -> Result<RestoreResult> {
    let path = entry_path(&entry.cache_folder, &entry.id)?;
    let attempt = || format!("cannot restore {}", path.display());
    let archive = match regular_file::open(&path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(RestoreResult::Miss),
        opened => opened.context(attempt)?,
    };

    let folders = entry.folders()?;
    let staging = staging_folder(&entry.project_folder, &entry.log_id);
    let replaced = unpack(entry, archive, &folders, &staging)
        .and_then(|()| check_removal())
        .and_then(|()| move_into_place(entry, &folders, &staging));
    let _ = files::remove_tree(&staging);
    replaced.context(attempt)?;

    let metadata_folder = entry.project_folder.join(entry.metadata_folder());
    let error_log = metadata_folder.join(ERROR_LOG);
    if error_log.exists() {
        copy_log(entry, &error_log, &entry.log_paths().errors)?;
    }
    entry.write_cache_log("Build cache hit.");

    let chunk_log = metadata_folder.join(CHUNK_LOG);
    Ok(RestoreResult::Hit {
        non_cached_duration_ms: read_metadata(&metadata_folder).map(|metadata| metadata.non_cached_duration_ms),
        chunk_log: if chunk_log.is_file() { Some(chunk_log) } else { None },
    })
}

fn read_metadata(metadata_folder: &Path) -> Option<OperationMetadata> {
    let file = regular_file::open(&metadata_folder.join(STATE_FILE)).ok()?;
    serde_json::from_reader(io::BufReader::new(file)).ok()
}

/// Unpacks beside the outputs and checks the result there, so that a bad entry harms nothing.
fn unpack(entry: &CacheEntry, archive: File, folders: &[PathBuf], staging: &Path) -> Result<()> {
    files::remove_tree(staging)?;
    files::create_folder_below(&entry.project_folder, staging, entry.umask).context(|| staging.display())?;
    archive::extract(archive, staging, &entry.environment, entry.umask)?;

    let members = list_files(staging, vec![PathBuf::new()])?;
    if members.is_empty() {
        bail!("it is empty");
    }
    for member in members {
        // Two phases that agree in everything share an id, so the metadata may be another phase's.
        let is_metadata = member.starts_with(METADATA_FOLDER);
        if !is_metadata && !folders.iter().any(|folder| member.starts_with(folder)) {
            bail!("it holds {member:?}, which is in no output folder");
        }
    }
    Ok(())
}

fn move_into_place(entry: &CacheEntry, folders: &[PathBuf], staging: &Path) -> Result<()> {
    for folder in folders {
        let staged = staging.join(folder);
        let output = entry.project_folder.join(folder);
        files::remove_tree(&output)?;
        if staged.exists() {
            let attempt = || format!("cannot create {}", output.display());
            files::create_parent_below(&entry.project_folder, &output, entry.umask).context(attempt)?;
            fs::rename(&staged, &output).context(attempt)?;
        }
    }
    Ok(())
}

/// Archives the outputs and the logs. If `is_still_valid` says no, nothing is stored, and that is not an error.
pub fn save(entry: &CacheEntry, metadata: &OperationMetadata, is_still_valid: impl FnOnce() -> bool) -> Result<()> {
    let folders = entry.folders()?;
    fill_metadata_folder(entry, metadata)?;
    let mut members = list_files(&entry.project_folder, folders)?;
    members.sort_unstable_by(|left, right| left.as_os_str().cmp(right.as_os_str()));

    let pending = PendingEntry::create(&entry.cache_folder, &entry.id, entry.umask)?;
    archive::create(&pending.file, &entry.project_folder, &members, &entry.environment)?;
    if is_still_valid() {
        pending.commit()?;
        entry.write_cache_log("Successfully set cache entry.");
    }
    Ok(())
}

fn fill_metadata_folder(entry: &CacheEntry, metadata: &OperationMetadata) -> Result<()> {
    let metadata_folder = entry.project_folder.join(entry.metadata_folder());
    // Otherwise the error log of an earlier run would be replayed with this one.
    files::remove_tree(&metadata_folder)?;

    let path = metadata_folder.join(STATE_FILE);
    let attempt = || format!("cannot write {}", path.display());
    let json = serde_json::to_string_pretty(metadata).context(attempt)? + "\n";
    let mut file = files::create_below(&entry.project_folder, &path, entry.umask)?;
    file.write_all(json.as_bytes()).context(attempt)?;

    let logs = entry.log_paths();
    for (log, name) in [
        (logs.text, TEXT_LOG),
        (logs.errors, ERROR_LOG),
        (logs.chunks, CHUNK_LOG),
    ] {
        if log.exists() {
            copy_log(entry, &log, &metadata_folder.join(name))?;
        }
    }
    Ok(())
}

/// The copy gets the mode of the original, whatever the umask.
fn copy_log(entry: &CacheEntry, from: &Path, to: &Path) -> Result<()> {
    let attempt = || format!("cannot copy {} to {}", from.display(), to.display());
    files::create_parent_below(&entry.project_folder, to, entry.umask).context(attempt)?;
    regular_file::copy(from, to).context(attempt)?;
    Ok(())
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
            let name = folder.join(child.file_name());
            let kind = child.file_type().context(attempt)?;
            if kind.is_dir() {
                folders.push(name);
            } else if kind.is_file() {
                found.push(name);
            } else if kind.is_symlink() {
                bail!("{name:?} is a symbolic link, which the build cache cannot hold");
            } else {
                bail!("{name:?} is a special file, which the build cache cannot hold");
            }
        }
    }
    Ok(found)
}

impl CacheEntry {
    fn metadata_folder(&self) -> String {
        format!("{METADATA_FOLDER}/{}", self.log_id)
    }

    fn log_paths(&self) -> LogPaths {
        LogPaths::new(&self.project_folder, &self.log_base)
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
        let path = cache_log(&self.project_folder, &self.log_base);
        if let Ok(mut file) = files::create_below(&self.project_folder, &path, self.umask) {
            let _ = file.write_all(format!("{message}\nCache key: {}\n", self.id).as_bytes());
        }
    }
}
