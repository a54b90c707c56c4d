//! Works out which files a restore replaces or removes, and refuses if any may be a person's. Then it makes the changes.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::LearnedEntry;
use super::disk_state::{DiskState, MODE_BITS, has_content};
use super::entry_file::Member;
use crate::base::{Context, FileStamp, Result, bail};
use crate::cache::tree;
use crate::store::{Observation, PathState, Role, files};

/// What the operation's last run or restore in this checkout has left.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct PreviousOutputs {
    pub files: BTreeMap<String, PathState>,
    pub folders: Vec<String>,
    /// Its state files, and the folders that it may have emptied.
    pub read_first: Vec<String>,
}

pub(super) struct Replacement<'a> {
    entry: &'a LearnedEntry,
    previous: &'a PreviousOutputs,
    /// The files of the entry.
    outputs: BTreeMap<&'a str, PathState>,
    /// The folders that its run has made.
    folders: Vec<&'a str>,
    /// What either run has read of its own files and folders.
    read_first: HashSet<&'a str>,
    /// Where the entry's run has found or left nothing.
    absent: Vec<&'a str>,
    changes: Vec<FileChange>,
}

struct FileChange {
    name: String,
    /// Of the file that is there now.
    stamp: Option<FileStamp>,
    /// `None` for a removal.
    staged: Option<PathBuf>,
}

impl<'a> Replacement<'a> {
    /// The error says why the script must run instead.
    pub fn new(entry: &'a LearnedEntry, observation: &'a Observation, previous: &'a PreviousOutputs) -> Result<Self> {
        let read_first = [
            &observation.read_before_written,
            &observation.state_files,
            &previous.read_first,
        ];
        let mut replacement = Self {
            entry,
            previous,
            outputs: BTreeMap::new(),
            folders: Vec::new(),
            read_first: read_first.into_iter().flatten().map(String::as_str).collect(),
            absent: Vec::new(),
            changes: Vec::new(),
        };
        replacement.read_first.retain(|name| entry.is_in_project(name));

        for observed in &observation.paths {
            let name = observed.path.as_str();
            match (observed.role, observed.state) {
                (Role::ScratchOutput, state) if !entry.is_in_project(name) => check_scratch_output(entry, name, state)?,
                (Role::Output | Role::ScratchOutput, state) => {
                    if !entry.is_in_project(name) || !has_content(state) {
                        bail!("it holds {name:?}, which cannot be an output");
                    }
                    replacement.outputs.insert(name, state);
                }
                _ if !entry.is_in_project(name) => {}
                (Role::OtherWrite, PathState::Folder) => replacement.folders.push(name),
                (Role::Input | Role::WeakInput, PathState::Absent) => replacement.absent.push(name),
                _ => {}
            }
        }

        replacement.plan_removals()?;
        replacement.check_folders()?;
        Ok(replacement)
    }

    pub fn output_count(&self) -> usize {
        self.outputs.len()
    }

    fn plan_removals(&mut self) -> Result<()> {
        for (name, &left) in &self.previous.files {
            if self.outputs.contains_key(name.as_str()) || !self.entry.is_in_project(name) {
                continue;
            }
            let now = self.read(name);
            if now.state == left {
                self.changes.push(FileChange {
                    name: name.clone(),
                    stamp: now.stamp,
                    staged: None,
                });
            } else if now.state != PathState::Absent {
                bail!("{name} has been changed since a run made it");
            }
        }
        Ok(())
    }

    fn check_folders(&self) -> Result<()> {
        let mut needed: BTreeSet<&Path> = self.folders.iter().map(Path::new).collect();
        for name in self.outputs.keys().chain(&self.folders) {
            needed.extend(Path::new(name).ancestors().skip(1));
        }
        for folder in needed {
            let name = folder.to_str().unwrap_or_default();
            if self.outputs.contains_key(name) {
                bail!("it holds {name:?} as a file and as a folder");
            }
            let is_other_kind = !matches!(self.read(name).state, PathState::Folder | PathState::Absent);
            if is_other_kind && !self.previous.files.contains_key(name) {
                bail!("{name} is not a folder");
            }
        }

        let mut checked: Vec<&str> = self.read_first.iter().chain(&self.absent).copied().collect();
        checked.sort_unstable_by_key(|name| Path::new(*name));
        checked.dedup_by(|later, earlier| Path::new(later).starts_with(earlier));
        for name in checked {
            self.check_holds_only_known_files(name)?;
        }
        Ok(())
    }

    /// The script might remove such a file, or behave otherwise for it.
    fn check_holds_only_known_files(&self, name: &str) -> Result<()> {
        let mut paths = vec![self.entry.path_of(name)];
        while let Some(path) = paths.pop() {
            let Ok(metadata) = path.symlink_metadata() else {
                continue;
            };
            let name = path.strip_prefix(self.entry.checkout()).unwrap_or(&path);
            if metadata.is_dir() {
                let attempt = || format!("cannot list {}", name.display());
                for child in fs::read_dir(&path).context(attempt)? {
                    paths.push(child.context(attempt)?.path());
                }
                continue;
            }
            let is_known = |name: &str| self.outputs.contains_key(name) || self.previous.files.contains_key(name);
            if !name.to_str().is_some_and(is_known) {
                bail!("{} is not from its last run", name.display());
            }
        }
        Ok(())
    }

    /// Nothing counts as being behind a link, since nothing is written or removed there.
    fn read(&self, name: &str) -> DiskState {
        let path = self.entry.path_of(name);
        let folders = path.ancestors().skip(1);
        let mut folders = folders.take_while(|folder| folder.starts_with(&self.entry.project_folder));
        if folders.any(Path::is_symlink) {
            return DiskState::without_file(PathState::Absent);
        }
        DiskState::read(&path)
    }

    /// Returns the state that `staged` must be given, or `None` if the file is as the entry has it already.
    pub fn plan_member(&mut self, member: &Member, staged: &Path) -> Result<Option<PathState>> {
        let name = member.name.as_str();
        let Some(&wanted) = self.outputs.get(name) else {
            bail!("it holds {name:?}, which is no output");
        };
        let mut now = self.read(name);
        if now.state == wanted && now.mode == member.mode {
            return Ok(None);
        }

        if now.state == PathState::Folder {
            self.check_holds_only_known_files(name)?;
            now.stamp = None;
        } else if now.state != PathState::Absent && now.state != wanted {
            match self.previous.files.get(name) {
                Some(&left) if left == now.state => {}
                Some(_) => bail!("{name} has been changed since a run made it"),
                None => bail!("{name} is not from its last run"),
            }
        }
        self.changes.push(FileChange {
            name: name.to_owned(),
            stamp: now.stamp,
            staged: Some(staged.to_owned()),
        });
        Ok(Some(wanted))
    }

    /// State goes first and comes back last. So if this is killed, no tool finds state that speaks of other outputs.
    pub fn apply(self, folder_modes: &BTreeMap<String, u32>) -> Result<()> {
        for change in &self.changes {
            let now = self.entry.path_of(&change.name).symlink_metadata().ok();
            let now = now.filter(|metadata| !metadata.is_dir());
            if now.as_ref().map(FileStamp::from) != change.stamp {
                bail!("{} has just been changed", change.name);
            }
        }
        let is_state = |change: &&FileChange| self.read_first.contains(change.name.as_str());
        let (state, others): (Vec<_>, Vec<_>) = self.changes.iter().partition(is_state);

        for change in state.iter().chain(&others) {
            if change.stamp.is_some() {
                files::remove_file(&self.entry.path_of(&change.name))?;
            }
        }
        for name in &self.absent {
            if self.read(name).state == PathState::Folder {
                remove_empty_folders(&self.entry.path_of(name));
            }
        }
        for name in &self.folders {
            let folder = self.entry.path_of(name);
            let attempt = || format!("cannot create {name}");
            files::create_folder_below(&self.entry.project_folder, &folder, self.entry.umask).context(attempt)?;
            if let Some(mode) = folder_modes.get(*name) {
                // We must be able to fill it, and later to empty it.
                fs::set_permissions(&folder, Permissions::from_mode(mode & MODE_BITS | 0o700)).context(attempt)?;
            }
        }
        for change in others.iter().chain(&state) {
            self.install(change)?;
        }
        self.remove_unused_folders();
        Ok(())
    }

    fn install(&self, change: &FileChange) -> Result<()> {
        let Some(staged) = &change.staged else {
            return Ok(());
        };
        let path = self.entry.path_of(&change.name);
        remove_empty_folders(&path);
        files::create_parent_below(&self.entry.project_folder, &path, self.entry.umask)
            .context(|| format!("cannot create {}", change.name))?;
        tree::move_file_to(staged, &path)
    }

    /// Those that only the previous outputs needed. One that still holds anything stays.
    fn remove_unused_folders(&self) {
        let mut unused: BTreeSet<&Path> = self.previous.folders.iter().map(Path::new).collect();
        for change in self.changes.iter().filter(|change| change.staged.is_none()) {
            unused.extend(Path::new(&change.name).ancestors().skip(1));
        }
        for name in &self.folders {
            unused.remove(Path::new(name));
        }
        for name in unused.iter().rev().filter_map(|folder| folder.to_str()) {
            if self.entry.is_in_project(name) && self.read(name).state == PathState::Folder {
                let _ = fs::remove_dir(self.entry.path_of(name));
            }
        }
    }
}

/// It is not restored outside the project. Nobody would miss it, but another run's would mislead its readers.
fn check_scratch_output(entry: &LearnedEntry, name: &str, state: PathState) -> Result<()> {
    let now = DiskState::read(&entry.path_of(name)).state;
    if now != state && now != PathState::Absent {
        bail!("{name} is another run's, and lies outside the project");
    }
    Ok(())
}

/// Removes the folder and those in it, as far as they hold no file.
fn remove_empty_folders(folder: &Path) {
    if !folder.symlink_metadata().is_ok_and(|metadata| metadata.is_dir()) {
        return;
    }
    for child in fs::read_dir(folder).into_iter().flatten().flatten() {
        remove_empty_folders(&child.path());
    }
    let _ = fs::remove_dir(folder);
}
