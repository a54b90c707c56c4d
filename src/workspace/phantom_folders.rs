//! Finds the `node_modules` folders in which every project could find packages that it has not declared.

use std::fs;
use std::path::{Path, PathBuf};

/// The agent of Azure Pipelines installs this above every checkout.
const HARMLESS_PACKAGE: &str = "vso-task-lib";

/// Those that Rush warns of: above its temp folder, and in or above the root.
pub fn phantom_folders(root: &Path, temp_folder: &Path) -> Vec<PathBuf> {
    let temp_folder = temp_folder.canonicalize().unwrap_or_else(|_| temp_folder.to_owned());
    let above_temp_folder_only = temp_folder
        .ancestors()
        .skip(1)
        .take_while(|folder| !root.starts_with(folder));
    above_temp_folder_only
        .chain(root.ancestors())
        .map(|folder| folder.join("node_modules"))
        .filter(|folder| has_packages(folder))
        .collect()
}

fn has_packages(folder: &Path) -> bool {
    let Ok(entries) = fs::read_dir(folder) else {
        return false;
    };
    let mut names = entries.map_while(Result::ok).map(|entry| entry.file_name());
    names.any(|name| name != HARMLESS_PACKAGE && !name.as_encoded_bytes().starts_with(b"."))
}
