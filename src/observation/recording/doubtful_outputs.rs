//! Finds the runs that are not partial, and may still have written less than a first run. They get no cache entry.
//!
//! State that no observed run has made is no reason to doubt a run's inputs if it lies in a scratch place. But the
//! outputs that it tells the tool of would be missing from an entry.

use std::fs;
use std::path::Path;

use super::reads::is_same_file;
use super::{Recording, Touched};
use crate::observation::path_reader::{Disk, TOOL_FOLDERS};
use crate::observation::place::Place;
use crate::store::Role;

impl Recording {
    /// For an ignored file that the run has opened, and that no dependency has written.
    pub(super) fn look_for_unknown_state(&mut self, touched: &Touched) {
        let Touched { traced, name, place } = *touched;
        let is_in_project = self.scope.is_in_own_project(&traced.path);
        let may_be_state = match place {
            Place::Scratch => self.places.scratch.may_hold_output_state(&traced.path),
            Place::RushState => is_in_project && !traced.path.ends_with("shrinkwrap-deps.json"),
            Place::Installed => is_in_project && is_in_folder_of_tool(Path::new(name)),
            _ => false,
        };
        if !may_be_state || self.is_as_last_written(touched) {
            return;
        }
        if is_in_project || traced.changed {
            self.observation.has_doubtful_outputs = true;
        } else {
            self.state.has_opened_unknown_scratch = true;
        }
    }

    fn is_as_last_written(&self, touched: &Touched) -> bool {
        let Some(&index) = self.previous_writes.get(touched.name) else {
            return false;
        };
        match (self.previous.paths[index].version, touched.traced.found) {
            (Some(written), Some(found)) => is_same_file(written.stamp, found.stamp),
            _ => false,
        }
    }

    /// A tool can keep its state anywhere, and a run in which it has nothing to do does not show where.
    pub(super) fn may_have_found_work_done(&self, disk: &Disk) -> bool {
        if self.observation.paths.iter().any(|entry| entry.role == Role::Output) {
            return false;
        }
        if self.state.has_opened_unknown_scratch {
            return true;
        }
        let project_folder = self.scope.context.graph().project_folder(self.scope.step);
        let mut children = fs::read_dir(project_folder).into_iter().flatten().flatten();
        children.any(|child| {
            let path = child.path();
            path.is_dir()
                && !TOOL_FOLDERS.iter().any(|name| path.ends_with(name))
                && !self.scope.is_in_git(&path, disk.tracker)
                && !self.scope.has_other_writer(&path, disk.index)
        })
    }
}

/// Such as `node_modules/.tmp`. No package has a name like that, and an install makes only `.bin` in a project.
fn is_in_folder_of_tool(name: &Path) -> bool {
    let mut pairs = name.iter().zip(name.iter().skip(1));
    pairs.any(|(parent, child)| {
        parent == "node_modules" && child.as_encoded_bytes().starts_with(b".") && child != ".bin"
    })
}
