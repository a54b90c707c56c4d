//! Finds files the way Rush and Node do.

use std::path::{Component, Path, PathBuf};

use super::read_set::ReadSet;
use crate::base::{Environment, Error, error};

/// The real path of the nearest folder with a rush.json. Like Rush, this never looks in `/`.
pub fn find_root(cwd: &Path) -> Option<PathBuf> {
    let cwd = cwd.canonicalize().ok()?;
    cwd.ancestors()
        .find(|folder| folder.parent().is_some() && folder.join("rush.json").exists())
        .map(Path::to_owned)
}

/// For what needs a repository, where [`find_root`] has found none.
pub fn missing_root(cwd: &Path) -> Error {
    error!(
        "Unable to find rush.json configuration file in or above {}",
        cwd.display()
    )
}

pub fn temp_folder(root: &Path, environment: &Environment) -> PathBuf {
    let Some(path) = environment.non_empty("RUSH_TEMP_FOLDER") else {
        return root.join("common/temp");
    };
    // Rush drops the extension of the last part, such as that of a folder from `mktemp -d`.
    let folder = resolve(root, path);
    match (folder.parent(), folder.file_stem()) {
        (Some(parent), Some(stem)) => resolve(parent, stem),
        _ => folder,
    }
}

/// Joins like Node's `path.resolve`, which removes `.` and `..` without following links.
pub fn resolve(base: &Path, path: impl AsRef<Path>) -> PathBuf {
    let mut resolved = PathBuf::new();
    for component in base.join(path).components() {
        if component == Component::ParentDir {
            resolved.pop();
        } else {
            resolved.push(component);
        }
    }
    resolved
}

/// Finds what a file in `folder` names, by a path or by a package's name and a path within it.
pub fn find_module_file(folder: &Path, specifier: &str, read_set: &mut ReadSet) -> Option<PathBuf> {
    if !specifier.starts_with(['.', '/']) {
        return find_in_node_modules(folder, specifier, read_set);
    }
    let path = resolve(folder, specifier);
    if read_set.exists(&path) { Some(path) } else { None }
}

/// Looks for `file` in the node_modules folders of `folder` and above. Links in the result are not resolved.
pub fn find_in_node_modules(folder: &Path, file: &str, read_set: &mut ReadSet) -> Option<PathBuf> {
    for ancestor in folder.ancestors() {
        if ancestor.ends_with("node_modules") {
            continue;
        }
        let candidate = ancestor.join("node_modules").join(file);
        if read_set.exists(&candidate) {
            return Some(candidate);
        }
    }
    None
}

/// A file in the folder of per-user settings.
pub fn user_file(environment: &Environment, name: &str) -> Option<PathBuf> {
    Some(Path::new(environment.non_empty("HOME")?).join(".rush-user").join(name))
}
