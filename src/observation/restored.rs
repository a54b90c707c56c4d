//! Makes the observation of an operation that was restored, from the one that its cache entry carries.

use super::scope::Scope;
use crate::store::{Observation, ObservedPath, Role, files};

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
            if observed.role == Role::OtherWrite {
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
        unlisted: entry.unlisted,
        gap: entry.gap,
        ..Observation::default()
    }
}
