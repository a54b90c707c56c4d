//! Makes the observation of an operation that was restored, from the one that its cache entry carries.

use std::collections::HashSet;

use super::scope::Scope;
use crate::store::{Observation, ObservedPath, PathState, Role, files};

/// `previous` is the operation's last observation here, whose files outside the output folders are still in place.
pub fn observation_after_restore(scope: &Scope, entry: Observation, previous: Option<Observation>) -> Observation {
    let is_restored = |observed: &ObservedPath| {
        files::inner_path(&observed.path).is_some() && scope.is_in_own_output_folder(&scope.path_of(&observed.path))
    };

    let mut paths = Vec::new();
    for mut observed in entry.paths {
        // It may be another machine's.
        observed.version = None;
        if observed.role.is_write() && !is_restored(&observed) {
            if observed.role != Role::Output {
                continue;
            }
            // The entry does not bring this output, and a run that Rush's rule asks for would.
            observed.role = Role::WeakInput;
        }
        paths.push(observed);
    }

    // After a run with a gap, a later one that reads those files must have a gap too.
    if let Some(previous) = previous.filter(|previous| previous.gap.is_none()) {
        for mut observed in previous.paths {
            if observed.role.is_write() && !is_restored(&observed) {
                observed.role = Role::OtherWrite;
                paths.push(observed);
            }
        }
    }
    Observation {
        paths,
        hashed_paths: entry.hashed_paths,
        gap: entry.gap,
        has_doubtful_outputs: entry.has_doubtful_outputs,
        has_written_source: entry.has_written_source,
        ..Observation::default()
    }
}

/// The same for an entry of learned outputs, which brings all of them.
pub fn observation_after_learned_restore(
    scope: &Scope,
    mut entry: Observation,
    previous: Option<Observation>,
) -> Observation {
    entry.paths.retain(|observed| {
        let is_leftover = observed.role == Role::OtherWrite && observed.state != PathState::Folder;
        !observed.role.is_write() || (!is_leftover && scope.is_in_own_project(&scope.path_of(&observed.path)))
    });

    if let Some(previous) = previous.filter(|previous| previous.gap.is_none()) {
        let writes = entry.paths.iter().filter(|observed| observed.role.is_write());
        let restored: HashSet<String> = writes.map(|observed| observed.path.clone()).collect();
        for mut observed in previous.paths {
            let is_replaced = !observed.role.is_write() || restored.contains(&observed.path);
            if !is_replaced && scope.path_of(&observed.path).symlink_metadata().is_ok() {
                observed.role = Role::OtherWrite;
                entry.paths.push(observed);
            }
        }
    }
    entry
}
