//! Moves an operation's state aside for one run, so that the run is as a first one and its observation is complete.
//!
//! Nothing is deleted: a file that a script has made may hold a person's edits by now. Until the files are put back, a
//! link names their folder, so that the next run can put them back after a crash.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use super::scope::Scope;
use crate::base::{Context, Result, Umask, now_us};
use crate::history::ObservationIndex;
use crate::inputs::{RemovalKind, Tracker};
use crate::plan::BuildContext;
use crate::store::{Observation, files};

pub struct MovedState {
    project_folder: PathBuf,
    link: PathBuf,
    pub folder: PathBuf,
    /// The moved files that no run is known to have written, from the project's folder. They may be inputs.
    pub unknown_files: BTreeSet<PathBuf>,
    umask: Umask,
}

impl MovedState {
    pub fn new(context: &BuildContext, step: usize) -> Self {
        let project_folder = context.graph().project_folder(step);
        let name = format!(".rush/temp/rushd-state_{}", context.graph().operation(step).log_id);
        Self {
            link: project_folder.join(&name),
            folder: project_folder.join(format!("{name}_{}", now_us())),
            project_folder,
            unknown_files: BTreeSet::new(),
            umask: context.umask(),
        }
    }

    /// What a daemon that was killed has left aside.
    pub fn left_behind(context: &BuildContext, step: usize) -> Option<Self> {
        let mut moved = Self::new(context, step);
        moved.folder = moved.link.with_file_name(fs::read_link(&moved.link).ok()?.file_name()?);
        Some(moved)
    }

    /// Moves the ignored files of the project that `previous` has read as state, or has written.
    pub fn move_aside(
        &mut self,
        previous: &Observation,
        scope: &Scope,
        index: &ObservationIndex,
        tracker: &Tracker,
    ) -> Result<()> {
        let context = &scope.context;
        let mut written = BTreeSet::new();
        for observed in &previous.paths {
            if observed.role.is_write() {
                written.insert(observed.path.as_str());
            }
        }
        let read = previous.state_files.iter().map(String::as_str).collect();

        for &name in written.union(&read) {
            let path = scope.path_of(name);
            let Ok(in_project) = path.strip_prefix(&self.project_folder) else {
                continue;
            };
            let is_file = path.symlink_metadata().is_ok_and(|metadata| !metadata.is_dir());
            if !is_file
                || scope.is_dependency_output(&path, index)
                || context.is_named_as_input(scope.step, &path, Path::new(name))
            {
                continue;
            }
            if tracker
                .check_removal(&context.git_view, &path, RemovalKind::File)
                .is_ok()
            {
                self.move_file_aside(in_project)?;
                if !written.contains(name) {
                    self.unknown_files.insert(in_project.to_owned());
                }
            }
        }
        Ok(())
    }

    fn move_file_aside(&self, file: &Path) -> Result<()> {
        let path = self.project_folder.join(file);
        let moved = self.folder.join(file);
        let attempt = || format!("cannot move {} aside", path.display());
        files::create_parent_below(&self.project_folder, &moved, self.umask).context(attempt)?;
        if self.is_empty() {
            symlink(self.folder.file_name().unwrap_or_default(), &self.link).context(attempt)?;
        }
        fs::rename(&path, &moved).context(attempt)
    }

    pub fn is_empty(&self) -> bool {
        !self.link.is_symlink()
    }

    /// Puts back what has not been made again. Returns one such file that may be an input.
    pub fn put_back(self) -> Result<Option<PathBuf>> {
        let mut possible_input = None;
        let mut failure = Ok(());
        for file in self.moved_files() {
            let path = self.project_folder.join(&file);
            if path.symlink_metadata().is_ok() {
                continue;
            }
            let moved = self.folder.join(&file);
            let renamed = files::create_parent_below(&self.project_folder, &path, self.umask)
                .and_then(|()| fs::rename(&moved, &path));
            failure = failure.and(renamed.context(|| format!("cannot put {} back", moved.display())));
            if self.unknown_files.contains(&file) {
                possible_input = Some(file);
            }
        }
        files::remove_file(&self.link)?;
        failure?;
        Ok(possible_input)
    }

    /// From the folder that they were moved to.
    fn moved_files(&self) -> Vec<PathBuf> {
        let mut found = Vec::new();
        let mut folders = vec![PathBuf::new()];
        while let Some(folder) = folders.pop() {
            for entry in fs::read_dir(self.folder.join(&folder)).into_iter().flatten().flatten() {
                let name = folder.join(entry.file_name());
                if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                    folders.push(name);
                } else {
                    found.push(name);
                }
            }
        }
        found
    }
}
