//! Saves and restores entries of the local build cache, in Rush's format. This blocks, so a helper runs it.

mod destination;
mod sharing;
#[cfg(test)]
mod tests;

use std::fs::{self, File, Permissions};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use self::destination::Destination;
pub use self::sharing::{ArchiveSharing, ArchiveSource, ObservedArchive};
use super::pending_entry::{PendingEntry, entry_path};
use super::shared::mark_used;
use super::{archive, tree};
use crate::base::{Context, Digest, Environment, Error, Result, Stream, Umask, bail, error, regular_file};
use crate::store::{ChunkReader, LogPaths, ObservationFile, files};

const PROJECT_TEMP_FOLDER: &str = ".rush/temp";
/// Holds a folder for each log id, with the logs and the duration of the run that made an entry.
const METADATA_FOLDER: &str = ".rush/temp/operation";
const STATE_FILE: &str = "state.json";
const TEXT_LOG: &str = "all.log";
const ERROR_LOG: &str = "error.log";
const CHUNK_LOG: &str = "log-chunks.jsonl";
const OBSERVATION_FILE: &str = "rushd-observation";
const UNPACKED_FOLDER: &str = "entry";
const SET_ID_BITS: u32 = 0o6000;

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
    /// What a new entry is to carry.
    pub observation: Option<ObservationFile>,
    /// `None` if the shared cache cannot be written.
    pub sharing: Option<ArchiveSharing>,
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

#[derive(Debug, Serialize, Deserialize)]
pub enum SaveResult {
    /// With its second name, if it can be found by observation too.
    Stored(Option<Box<ObservedArchive>>),
    OutputsChanged,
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

pub fn staging_folder(project_folder: &Path, log_id: &str) -> PathBuf {
    project_folder.join(format!("{PROJECT_TEMP_FOLDER}/rushd-restore_{log_id}"))
}

fn cache_log(project_folder: &Path, log_base: &str) -> PathBuf {
    project_folder.join(format!("rush-logs/{log_base}.cache.log"))
}

/// Replaces the output folders with the entry's, unless `check_removal` fails. That is called at the last moment.
pub fn restore(
    entry: &CacheEntry,
    source: &ArchiveSource,
    check_removal: impl FnOnce() -> Result<()>,
) -> RestoreResult {
    try_restore(entry, source, check_removal).unwrap_or_else(RestoreResult::Failed)
}

fn try_restore(
    entry: &CacheEntry,
    source: &ArchiveSource,
    check_removal: impl FnOnce() -> Result<()>,
) -> Result<RestoreResult> {
    let path = source.path(entry)?;
    let attempt = || format!("cannot restore {}", path.display());
    let archive = match regular_file::open(&path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(RestoreResult::Miss),
        opened => opened.context(attempt)?,
    };

    mark_used(&archive);

    let folders = entry.folders()?;
    let staging = staging_folder(&entry.project_folder, &entry.log_id);
    let replaced = unpack(entry, archive, &folders, &staging).and_then(|unpacked| {
        source.check(entry, &unpacked)?;
        check_removal()?;
        move_into_place(entry, &folders, &unpacked)
    });
    let _ = tree::remove(&staging);
    replaced.context(attempt)?;
    source.note_restored(entry);

    let metadata_folder = entry.project_folder.join(entry.metadata_folder());
    restore_logs(entry, &metadata_folder)?;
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

/// Unpacks beside the outputs and checks the result there, so that a bad entry harms nothing. Returns where it is.
fn unpack(entry: &CacheEntry, archive: File, folders: &[PathBuf], staging: &Path) -> Result<PathBuf> {
    tree::remove(staging)?;
    // No other user may reach a device or a setuid program of an entry. An entry can set the mode of the folder that
    // it is unpacked in, so the private one is above that.
    let unpacked = staging.join(UNPACKED_FOLDER);
    files::create_parent_below(&entry.project_folder, staging, entry.umask).context(|| staging.display())?;
    files::create_folder_below(&entry.project_folder, &unpacked, Umask::from_bits(0o077))
        .context(|| staging.display())?;
    archive::extract(archive, &unpacked, &entry.environment, entry.umask)?;

    let members = list_members(&unpacked, vec![PathBuf::new()])?;
    if members.files.is_empty() {
        bail!("it is empty");
    }
    // Two phases that agree in everything share an id, so the metadata may be another phase's.
    let mut allowed = folders.to_vec();
    allowed.push(METADATA_FOLDER.into());
    let is_inside = |member: &Path| allowed.iter().any(|folder| member.starts_with(folder));
    for member in &members.folders {
        let is_above = allowed.iter().any(|folder| folder.starts_with(member));
        if !is_inside(member) && !is_above {
            bail!("it holds {member:?}, which is in no output folder");
        }
    }
    for member in &members.files {
        if !is_inside(member) {
            bail!("it holds {member:?}, which is in no output folder");
        }
        clear_set_id_bits(&unpacked.join(member)).context(|| member.display())?;
    }
    Ok(unpacked)
}

/// The file belongs to whoever restores it, and must not run with that user's rights.
fn clear_set_id_bits(file: &Path) -> io::Result<()> {
    let mode = file.metadata()?.permissions().mode();
    if mode & SET_ID_BITS != 0 {
        fs::set_permissions(file, Permissions::from_mode(mode & !SET_ID_BITS))?;
    }
    Ok(())
}

/// Each step is done for all folders before the next, since a link can lead from one of them into another.
fn move_into_place(entry: &CacheEntry, folders: &[PathBuf], unpacked: &Path) -> Result<()> {
    let mut destinations = Vec::new();
    for folder in folders {
        let destination = Destination::find(&entry.project_folder, folder)?;
        if destination.is_link_target && unpacked.join(folder).is_file() {
            bail!("it holds a file in place of the folder {folder:?}");
        }
        destinations.push(destination);
    }

    for destination in &destinations {
        if !destination.is_link_target {
            tree::remove(&destination.path)?;
        } else if destination.path.exists() {
            tree::remove_children(&destination.path)?;
        }
    }

    for destination in &destinations {
        let staged = unpacked.join(&destination.folder);
        if staged.exists() {
            files::create_parent_below(&destination.base, &destination.path, entry.umask)
                .context(|| format!("cannot create {}", destination.path.display()))?;
            tree::move_to(&staged, &destination.path)?;
        }
    }
    Ok(())
}

/// Puts the logs of the run that made the entry in place of those of the last run, which may have failed.
fn restore_logs(entry: &CacheEntry, metadata_folder: &Path) -> Result<()> {
    for (log, name) in entry.logs_with_stored_names() {
        let stored = metadata_folder.join(name);
        if !stored.is_file() || (name == ERROR_LOG && has_leftover_error_log(metadata_folder)) {
            files::remove_file(&log)?;
        } else {
            copy_log(entry, &stored, &log)?;
        }
    }
    Ok(())
}

/// Native Rush archives the error log of an earlier run along with a run that wrote nothing to stderr.
fn has_leftover_error_log(metadata_folder: &Path) -> bool {
    match ChunkReader::open(&metadata_folder.join(CHUNK_LOG)) {
        Ok(mut chunks) => chunks.all(|chunk| chunk.stream == Stream::Stdout),
        Err(_) => false,
    }
}

/// Archives the outputs and the logs. If `is_still_valid` says no, nothing is stored, and that is not an error.
pub fn save(
    entry: &CacheEntry,
    metadata: &OperationMetadata,
    is_still_valid: impl FnOnce() -> bool,
) -> Result<SaveResult> {
    let folders = entry.folders()?;
    fill_metadata_folder(entry, metadata)?;
    let members = list_members(&entry.project_folder, folders)?;
    // Rush archives only files. Its `tar` unpacks folders too, which keeps their modes and the empty ones.
    let mut names = [members.folders, members.files].concat();
    // Each folder comes just before all that it holds, because `tar` sets its mode as soon as it has left it.
    names.sort_unstable();

    let pending = PendingEntry::create(&entry.cache_folder, &entry.id, entry.umask)?;
    let created = archive::create(&pending.file, &entry.project_folder, &names, &entry.environment);
    let is_portable = entry.is_portable();
    // A change to the outputs can also be why `tar` has failed.
    if !is_still_valid() {
        return Ok(SaveResult::OutputsChanged);
    }
    created?;
    pending.commit()?;
    entry.write_cache_log("Successfully set cache entry.");
    // The entry serves this checkout all the same.
    Ok(SaveResult::Stored(
        entry.share(is_portable).unwrap_or_default().map(Box::new),
    ))
}

fn fill_metadata_folder(entry: &CacheEntry, metadata: &OperationMetadata) -> Result<()> {
    let metadata_folder = entry.project_folder.join(entry.metadata_folder());
    // Otherwise the error log of an earlier run would be replayed with this one.
    tree::remove(&metadata_folder)?;

    let path = metadata_folder.join(STATE_FILE);
    let attempt = || format!("cannot write {}", path.display());
    let json = serde_json::to_string_pretty(metadata).context(attempt)? + "\n";
    let mut file = files::create_below(&entry.project_folder, &path, entry.umask)?;
    file.write_all(json.as_bytes()).context(attempt)?;

    // An entry serves without one, as native Rush's do.
    if let Some(Ok(Some(observation))) = entry.observation.as_ref().map(ObservationFile::read) {
        let file = entry.observation_in(&entry.project_folder);
        file.write(&observation.for_cache_entry(), &entry.project_folder, entry.umask)?;
    }

    for (log, name) in entry.logs_with_stored_names() {
        if log.exists() {
            copy_log(entry, &log, &metadata_folder.join(name))?;
        }
    }
    Ok(())
}

fn copy_log(entry: &CacheEntry, from: &Path, to: &Path) -> Result<()> {
    let attempt = || format!("cannot copy {} to {}", from.display(), to.display());
    let mut original = regular_file::open(from).context(attempt)?;
    files::remove_file(to)?;
    let mut copy = files::create_below(&entry.project_folder, to, entry.umask)?;
    io::copy(&mut original, &mut copy).context(attempt)?;
    Ok(())
}

#[derive(Default)]
struct Members {
    files: Vec<PathBuf>,
    folders: Vec<PathBuf>,
}

/// All that is at or below `starts`, named from `base`.
///
/// As in Rush, a start may be missing or a link to a folder, and nothing below it may be a link.
fn list_members(base: &Path, starts: Vec<PathBuf>) -> Result<Members> {
    let mut found = Members::default();
    let mut folders = Vec::new();
    for start in starts {
        let path = base.join(&start);
        if !path.is_file() {
            folders.push(start);
        } else if path.is_symlink() {
            bail!("{start:?} is a symbolic link, which the build cache cannot hold");
        } else {
            found.files.push(start);
        }
    }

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
                found.files.push(name);
            } else if kind.is_symlink() {
                bail!("{name:?} is a symbolic link, which the build cache cannot hold");
            } else {
                bail!("{name:?} is a special file, which the build cache cannot hold");
            }
        }
        found.folders.push(folder);
    }
    Ok(found)
}

impl CacheEntry {
    fn metadata_folder(&self) -> String {
        format!("{METADATA_FOLDER}/{}", self.log_id)
    }

    /// Where the entry's observation is while a restore waits for its check.
    pub fn unpacked_observation(&self) -> ObservationFile {
        self.observation_in(&staging_folder(&self.project_folder, &self.log_id).join(UNPACKED_FOLDER))
    }

    /// It has the entry's id, because native Rush would archive a leftover one with another result.
    fn observation_in(&self, folder: &Path) -> ObservationFile {
        ObservationFile {
            path: folder.join(self.metadata_folder()).join(OBSERVATION_FILE),
            id: Digest::of(&self.id),
        }
    }

    /// Each of the operation's logs, and the name of its copy in the metadata folder.
    fn logs_with_stored_names(&self) -> [(PathBuf, &'static str); 3] {
        let logs = LogPaths::new(&self.project_folder, &self.log_base);
        [
            (logs.text, TEXT_LOG),
            (logs.errors, ERROR_LOG),
            (logs.chunks, CHUNK_LOG),
        ]
    }

    /// The folders that the entry stands for, each inside the project and none inside another.
    fn folders(&self) -> Result<Vec<PathBuf>> {
        let mut folders = Vec::new();
        for name in self.output_folders.iter().chain([&self.metadata_folder()]) {
            let folder = files::inner_path(name)
                .ok_or_else(|| error!("the output folder {name:?} cannot be cached: it is not inside the project"))?;
            if Path::new(PROJECT_TEMP_FOLDER).starts_with(&folder) {
                bail!("the output folder {name:?} cannot be cached: it holds Rush's own state");
            }
            folders.push(folder);
        }

        folders.sort_unstable();
        folders.dedup_by(|later, earlier| later.starts_with(earlier));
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
