//! Says which files a restore of learned outputs may replace or remove.

use super::path_reader::Disk;
use super::scope::Scope;
use crate::base::{Result, bail};
use crate::cache::learned::PreviousOutputs;
use crate::inputs::Tracker;
use crate::store::{Observation, PathState, Role};

/// What the operation alone has left in its project, by its last observation here.
pub fn previous_outputs(observation: &Observation, scope: &Scope, disk: &Disk) -> PreviousOutputs {
    let mut outputs = PreviousOutputs::default();
    if !observation.knows_outputs() {
        return outputs;
    }
    for observed in observation.paths.iter().filter(|observed| observed.role.is_write()) {
        let path = scope.path_of(&observed.path);
        if !scope.is_in_own_project(&path)
            || scope.is_in_git(&path, disk.tracker)
            || scope.is_written_by_other(&path, disk.index)
        {
            continue;
        }
        match (observed.role, observed.state) {
            (Role::OtherWrite, PathState::Folder) => outputs.folders.push(observed.path.clone()),
            (Role::OtherWrite, _) | (_, PathState::Absent | PathState::Other | PathState::Unknown) => {}
            (_, state) => {
                outputs.files.insert(observed.path.clone(), state);
            }
        }
    }
    outputs.read_first = [&observation.read_before_written[..], &observation.state_files].concat();
    outputs
}

/// For the last moment before a restore. Somebody may have run `git add -f`, or have edited a `.gitignore`.
pub fn check_outputs_are_ignored<'a>(
    names: impl Iterator<Item = &'a String>,
    scope: &Scope,
    tracker: &Tracker,
) -> Result<()> {
    for name in names {
        if scope.is_in_git(&scope.path_of(name), tracker) {
            bail!("git does not ignore {name:?}");
        }
    }
    Ok(())
}
