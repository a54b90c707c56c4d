//! Finds the entry point of rush-lib, for `@rushstack/rush-sdk` in scripts and for our own programs in Node.js.

use std::path::{Path, PathBuf};

use serde_json::Value;

use crate::base::Environment;
use crate::workspace::config::json;
use crate::workspace::config::repository::Repository;
use crate::workspace::read_set::ReadSet;
use crate::workspace::support::{HandOverReason, Refusal};

/// Prefers the version that the repository pins to the one on `PATH`.
pub fn find_rush_lib(repository: Option<&Repository>, environment: &Environment, cwd: &Path) -> Option<PathBuf> {
    if let Some(repository) = repository
        && let Some(path) = pinned_rush_lib(repository, environment)
    {
        return Some(path);
    }
    environment.programs("rush", cwd).find_map(rush_lib_of_launcher)
}

/// Takes no other version than the one that would run. Native Rush installs that if it is missing.
pub fn require_rush_lib(
    repository: &Repository,
    environment: &Environment,
    needed_by: &str,
) -> Result<PathBuf, Refusal> {
    if let Some(path) = pinned_rush_lib(repository, environment) {
        return Ok(path);
    }
    let version = &repository.rush_version(environment);
    let programs = environment.non_empty("RUSHD_NATIVE_RUSH").into_iter().chain(["rush"]);
    programs
        .flat_map(|program| environment.programs(program, &repository.root))
        .filter_map(rush_lib_of_launcher)
        .find(|path| version_of(path) == Some(version.to_string()))
        .ok_or_else(|| HandOverReason::RushNotInstalled { version, needed_by }.into())
}

fn rush_lib_of_launcher(launcher: PathBuf) -> Option<PathBuf> {
    let launcher = launcher.canonicalize().ok()?;
    // The first two are the launcher and its `bin` folder.
    launcher.ancestors().skip(2).find_map(rush_lib_in)
}

fn version_of(entry_point: &Path) -> Option<String> {
    let path = entry_point.parent()?.with_file_name("package.json");
    let package: Value = json::load(&path, &mut ReadSet::default()).ok()??;
    Some(package["version"].as_str()?.to_owned())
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
