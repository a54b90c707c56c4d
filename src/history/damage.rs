//! Finds the file to blame for an operation's damaged outputs. A record has only a digest of them all.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::History;
use super::operation_paths::OperationPaths;
use crate::store::Role;

/// This runs within a turn.
const PATHS_MAX: usize = 10_000;

/// Each path starts at the project's folder.
pub enum Damage {
    Missing(PathBuf),
    /// Or added.
    Changed(PathBuf),
    /// A name has gone from this folder, or its own attributes have changed.
    Folder(PathBuf),
}

/// `made_ns` is when the outputs were complete. `checkout` is the folder from which observations name paths.
pub fn find_damage(operation: &OperationPaths, made_ns: i64, checkout: &Path, history: &History) -> Option<Damage> {
    let mut changed_folder = None;
    let mut paths: Vec<PathBuf> = operation.output_folders.iter().map(PathBuf::from).collect();
    for _ in 0..PATHS_MAX {
        let Some(name) = paths.pop() else { break };
        let path = operation.project_folder.join(&name);
        let Ok(metadata) = path.symlink_metadata() else {
            continue;
        };
        let is_changed = metadata.ctime() * 1_000_000_000 + metadata.ctime_nsec() > made_ns;
        if metadata.is_dir() {
            let children = fs::read_dir(&path).into_iter().flatten().flatten();
            paths.extend(
                children
                    .take(PATHS_MAX.saturating_sub(paths.len()))
                    .map(|child| name.join(child.file_name())),
            );
            if is_changed {
                changed_folder = Some(name);
            }
        } else if is_changed {
            return Some(Damage::Changed(name));
        }
    }

    let folder = changed_folder?;
    for observed in history.read_observation(operation.key).unwrap_or_default().paths {
        let path = checkout.join(observed.path);
        if observed.role == Role::Output
            && let Ok(name) = path.strip_prefix(&operation.project_folder)
            && name.starts_with(&folder)
            && path.symlink_metadata().is_err()
        {
            return Some(Damage::Missing(name.to_owned()));
        }
    }
    Some(Damage::Folder(folder))
}
