//! Sorts the paths of a trace by where they lie, which decides what they mean for the operation.

use std::path::{Path, PathBuf};

use super::scope::Scope;
use super::scratch::ScratchPlaces;
use crate::base::is_within;
use crate::inputs::Tracker;
use crate::observer::TracedPath;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Place {
    OwnProject,
    DependencyProject,
    /// pnpm's copy of a workspace project.
    Injected,
    /// Anywhere else in the checkout.
    Checkout,
    /// Among the installed packages, for which `shrinkwrap-deps.json` stands.
    Installed,
    /// Logs, and Rush's and our own state.
    RushState,
    Scratch,
    CompileCache,
    Git,
    Outside,
}

pub(super) struct Places {
    pub scratch: ScratchPlaces,
    git_folders: Vec<PathBuf>,
    rush_temp_folder: PathBuf,
}

impl Places {
    pub fn new(scope: &Scope, tracker: &Tracker) -> Self {
        let context = &scope.context;
        let git_files = tracker.git_files(&context.git_view);
        Self {
            scratch: ScratchPlaces::new(context, &scope.root),
            git_folders: git_files.map(|files| files.git_folders()).unwrap_or_default(),
            rush_temp_folder: context.graph().repository.temp_folder(context.environment()),
        }
    }

    pub fn of(&self, traced: &TracedPath, scope: &Scope, tracker: &Tracker) -> Place {
        let path = &traced.path;
        let name = scope.name_of(path);
        if has_part(name, ".git") || self.git_folders.iter().any(|folder| is_within(path, folder)) {
            return Place::Git;
        }

        // Test fixtures have folders named `node_modules` or `rush-logs` too.
        if !scope.is_in_git(path, tracker)
            && let Some(place) = self.of_ignored(traced, scope)
        {
            return place;
        }
        if scope.is_in_own_project(path) {
            Place::OwnProject
        } else if scope.step_for_project_of(path).is_some() {
            Place::DependencyProject
        } else {
            Place::Checkout
        }
    }

    fn of_ignored(&self, traced: &TracedPath, scope: &Scope) -> Option<Place> {
        let path = &traced.path;
        let name = scope.name_of(path);
        if self.scratch.is_compile_cache(path) && name.is_absolute() {
            Some(Place::CompileCache)
        } else if self.scratch.contains(path, name) {
            Some(Place::Scratch)
        } else if name.is_absolute() && path.starts_with(&self.rush_temp_folder) && is_injected(name) {
            Some(Place::Injected)
        } else if name.is_absolute() {
            Some(Place::Outside)
        } else if has_part(name, "rush-logs") || is_in_rush_temp_of_project(name) {
            Some(Place::RushState)
        } else if is_injected(name) {
            Some(Place::Injected)
        } else if has_part(name, "node_modules") && !may_become_fixture(traced, scope) {
            Some(Place::Installed)
        } else if path.starts_with(&self.rush_temp_folder) {
            Some(Place::RushState)
        } else {
            None
        }
    }
}

fn has_part(name: &Path, wanted: &str) -> bool {
    // Quicker than `Path::components`.
    let mut parts = name.as_os_str().as_encoded_bytes().split(|&byte| byte == b'/');
    parts.any(|part| part == wanted.as_bytes())
}

fn is_in_rush_temp_of_project(name: &Path) -> bool {
    name.ends_with(".rush") || name.ancestors().any(|folder| folder.ends_with(".rush/temp"))
}

/// pnpm names the folder `file+PATH`, or `NAME@file+PATH` from version 9.
pub(super) fn is_injected(name: &Path) -> bool {
    let mut pairs = name.iter().zip(name.iter().skip(1));
    pairs.any(|(parent, child)| {
        let child = child.to_string_lossy();
        parent == ".pnpm" && (child.starts_with("file+") || child.contains("@file+"))
    })
}

/// Whether it is absent from a `node_modules` deep in a project. No install fills such a folder, but a commit may.
fn may_become_fixture(traced: &TracedPath, scope: &Scope) -> bool {
    let Some(project) = scope.project_of(&traced.path) else {
        return false;
    };
    let installed = scope.context.graph().folder_of(project).join("node_modules");
    traced.found.is_none() && !traced.changed && !traced.path.starts_with(installed)
}

/// Whether reading this file of git's lets git list or read the checkout on the script's behalf.
pub(super) fn is_index_ref_or_object(path: &Path) -> bool {
    let is_named = |names: &[&str]| names.iter().any(|name| path.ends_with(name));
    is_named(&["index", "HEAD", "packed-refs"])
        || ["refs", "reftable", "objects"].iter().any(|part| has_part(path, part))
}
