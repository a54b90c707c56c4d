//! Finds the entry point through which `@rushstack/rush-sdk` in a script loads Rush.

use std::path::{Path, PathBuf};

use crate::base::Environment;
use crate::workspace::config::repository::Repository;

/// Prefers the version that the repository pins to the one on `PATH`.
pub fn find_rush_lib(repository: Option<&Repository>, environment: &Environment, cwd: &Path) -> Option<PathBuf> {
    if let Some(repository) = repository
        && let Some(path) = pinned_rush_lib(repository, environment)
    {
        return Some(path);
    }
    environment.programs("rush", cwd).find_map(|launcher| {
        let launcher = launcher.canonicalize().ok()?;
        // The first two are the launcher and its `bin` folder.
        launcher.ancestors().skip(2).find_map(rush_lib_in)
    })
}

/// Looks where Rush's version selector and install-run-rush.js install the version that the repository pins.
fn pinned_rush_lib(repository: &Repository, environment: &Environment) -> Option<PathBuf> {
    let version = repository.rush_version(environment);

    // The version selector has a folder for each version of Node.
    if let Some(folder) = global_folder(environment)
        && let Ok(node_folders) = folder.read_dir()
    {
        let installs = node_folders
            .flatten()
            .map(|node| node.path().join(format!("rush-{version}")));
        if let Some(path) = installs.filter_map(|install| rush_lib_in(&install)).max() {
            return Some(path);
        }
    }

    let temp_folder = repository.temp_folder(environment);
    rush_lib_in(&temp_folder.join(format!("install-run/@microsoft+rush@{version}")))
}

fn global_folder(environment: &Environment) -> Option<PathBuf> {
    match environment.non_empty("RUSH_GLOBAL_FOLDER") {
        Some(folder) => Some(PathBuf::from(folder)),
        None => Some(Path::new(environment.non_empty("HOME")?).join(".rush")),
    }
}

fn rush_lib_in(folder: &Path) -> Option<PathBuf> {
    let package = folder.join("node_modules/@microsoft/rush-lib");
    if !package.exists() {
        return None;
    }
    ["lib-commonjs/index.js", "lib/index.js"]
        .into_iter()
        .find_map(|entry| package.join(entry).canonicalize().ok())
}
