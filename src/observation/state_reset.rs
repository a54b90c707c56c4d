//! Moves an operation's state aside for one run, so that the run is as a first one and its observation is complete.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use super::scope::Scope;
use crate::base::{Context, Result, now_us};
use crate::inputs::{RemovalKind, Tracker};
use crate::store::{Observation, files};

/// Nothing is deleted: a file that a script has made may hold a person's edits by now.
pub struct MovedState {
    pub folder: PathBuf,
    files: Vec<MovedFile>,
}

struct MovedFile {
    path: PathBuf,
    moved_to: PathBuf,
    /// As the observation spells it, if no run is known to have written it. Then it may be an input.
    name_if_unknown: Option<String>,
}

impl MovedState {
    pub fn new(scope: &Scope) -> Self {
        let graph = scope.context.graph();
        let name = format!(
            ".rush/temp/rushd-state_{}_{}",
            graph.operation(scope.step).log_id,
            now_us()
        );
        Self {
            folder: graph.project_folder(scope.step).join(name),
            files: Vec::new(),
        }
    }

    /// Moves the ignored files of the project that `previous` has read as state, or has written.
    pub fn move_aside(&mut self, previous: &Observation, scope: &Scope, tracker: &Tracker) -> Result<()> {
        let context = &scope.context;
        let project_folder = context.graph().project_folder(scope.step);
        let mut written = BTreeSet::new();
        for observed in &previous.paths {
            if observed.role.is_write() {
                written.insert(observed.path.as_str());
            }
        }
        let read = previous.state_files.iter().map(String::as_str).collect();

        for &name in written.union(&read) {
            let path = scope.path_of(name);
            let Ok(in_project) = path.strip_prefix(&project_folder) else {
                continue;
            };
            let is_file = path.symlink_metadata().is_ok_and(|metadata| !metadata.is_dir());
            if !is_file
                || context.is_named_as_input(scope.step, &path, Path::new(name))
                || tracker
                    .check_removal(&context.git_view, &path, RemovalKind::File)
                    .is_err()
            {
                continue;
            }
            let moved = self.folder.join(in_project);
            let attempt = || format!("cannot move {} aside", path.display());
            files::create_parent_below(&project_folder, &moved, context.umask()).context(attempt)?;
            fs::rename(&path, &moved).context(attempt)?;
            self.files.push(MovedFile {
                path,
                moved_to: moved,
                name_if_unknown: if written.contains(name) {
                    None
                } else {
                    Some(name.to_owned())
                },
            });
        }
        Ok(())
    }

    pub fn is_empty(&self) -> bool {
        self.files.is_empty()
    }

    /// Puts back what the run has not made again. Returns one such file that may be an input.
    pub fn put_back(self) -> Option<String> {
        let mut possible_input = None;
        for file in self.files {
            if file.path.symlink_metadata().is_ok() {
                continue;
            }
            match fs::rename(&file.moved_to, &file.path) {
                Ok(()) => possible_input = possible_input.or(file.name_if_unknown),
                Err(error) => log::info!("{} stays where it is: {error}", file.moved_to.display()),
            }
        }
        possible_input
    }
}
