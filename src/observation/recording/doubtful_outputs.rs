//! Finds the runs that are not partial, and whose learned outputs may still differ from those of a first run. They get
//! no cache entry, and no restore removes their files.
//!
//! State that no observed run has made is no reason to doubt a run's inputs if it lies in a scratch place. But the
//! outputs that it tells the tool of would be missing from an entry.

use std::collections::HashSet;
use std::fs;
use std::path::Path;

use super::reads::is_same_file;
use super::{Recording, Touched, insert_with_ancestors};
use crate::observation::path_reader::{Disk, TOOL_FOLDERS};
use crate::observation::place::Place;
use crate::observer::FileKind;
use crate::store::{ObservedPath, PathState, Role};

impl Recording {
    /// For an ignored file that the run has read, and that no dependency has written.
    pub(super) fn look_for_unknown_state(&mut self, touched: &Touched) {
        let Touched { traced, name, place } = *touched;
        let is_in_project = self.scope.is_in_own_project(&traced.path);
        let may_be_state = match place {
            Place::Scratch => self.places.scratch.may_hold_output_state(&traced.path),
            Place::RushState => is_in_project && !traced.path.ends_with("shrinkwrap-deps.json"),
            Place::Installed => is_in_project && is_in_folder_of_tool(Path::new(name)),
            _ => false,
        };
        if !may_be_state || self.last_write_of(touched).is_some() {
            return;
        }
        if traced.opened && (is_in_project || traced.changed) {
            self.observation.has_doubtful_outputs = true;
        } else {
            self.state.has_seen_unknown_scratch = true;
        }
    }

    /// For a file that the run has changed. After a `chmod`, say, its content may still be a person's.
    pub(super) fn look_for_foreign_content(&mut self, touched: &Touched, disk: &Disk) {
        let traced = touched.traced;
        let is_output = match touched.place {
            Place::Scratch | Place::RushState => self.is_scratch_output(touched),
            _ => !self.scope.is_in_git(&traced.path, disk.tracker),
        };
        if traced.found.is_none() || traced.replaced || !is_output || !self.scope.is_in_own_project(&traced.path) {
            return;
        }
        let was_output = self.last_write_of(touched).is_some_and(|write| write.role.is_output());
        if !was_output || !self.previous.knows_outputs() {
            self.observation.has_doubtful_outputs = true;
        }
    }

    /// `None` unless the run has found the file as an earlier one left it.
    fn last_write_of(&self, touched: &Touched) -> Option<&ObservedPath> {
        let write = &self.previous.paths[*self.previous_writes.get(touched.name)?];
        let is_as_written = is_same_file(write.version?.stamp, touched.traced.found?.stamp);
        if is_as_written { Some(write) } else { None }
    }

    /// For any path that the run has touched. `[ -d dist/vendor ] || …` takes such a folder for work that is done.
    pub(super) fn look_for_found_folder(&mut self, touched: &Touched, disk: &Disk) {
        let Touched { traced, name, .. } = *touched;
        if traced.found.is_some_and(|found| found.kind == FileKind::Folder)
            && touched.place == Place::OwnProject
            && self.previously_changed.contains(name)
            && !self.changed.contains(name)
            && !self.scope.is_in_git(&traced.path, disk.tracker)
        {
            self.state.found_folders.insert(name.to_owned());
        }
    }

    /// For what an earlier run has made, and this one has not.
    pub(super) fn look_for_skipped_work(&mut self, leftover: &ObservedPath) {
        // A run that has read its state keeps the earlier outputs as its own.
        if leftover.state == PathState::Absent || (self.adds_to_previous() && leftover.state == PathState::Folder) {
            return;
        }
        let mut folders = Path::new(&leftover.path).ancestors().filter_map(Path::to_str);
        if folders.any(|folder| self.state.found_folders.contains(folder)) {
            self.observation.has_doubtful_outputs = true;
        }
    }

    /// A tool can keep its state anywhere, and a run in which it has nothing to do does not show where.
    pub(super) fn may_have_found_work_done(&self, disk: &Disk) -> bool {
        let has_output = self.observation.paths.iter().any(|entry| entry.role == Role::Output);
        match (has_output, self.state.has_seen_unknown_scratch) {
            (true, false) => false,
            (false, true) => true,
            (true, true) | (false, false) => self.has_files_of_nobody(disk),
        }
    }

    /// Whether the project has an ignored folder that no run has made, or a file of nobody's among its outputs.
    fn has_files_of_nobody(&self, disk: &Disk) -> bool {
        let mut own = HashSet::new();
        for entry in &self.observation.paths {
            if entry.role.is_output() || (entry.role.is_write() && entry.state == PathState::Folder) {
                insert_with_ancestors(&mut own, &entry.path);
            }
        }

        let project_folder = self.scope.context.graph().project_folder(self.scope.step);
        let mut folders = vec![project_folder.clone()];
        while let Some(folder) = folders.pop() {
            for child in fs::read_dir(&folder).into_iter().flatten().flatten() {
                let path = child.path();
                let is_folder = child.file_type().is_ok_and(|kind| kind.is_dir());
                if TOOL_FOLDERS.iter().any(|name| path.ends_with(name)) {
                    continue;
                }
                if own.contains(&*self.scope.name_of(&path).to_string_lossy()) {
                    if is_folder {
                        folders.push(path);
                    }
                } else if (is_folder || folder != project_folder)
                    && !self.scope.is_in_git(&path, disk.tracker)
                    && !self.scope.has_other_writer(&path, disk.index)
                {
                    return true;
                }
            }
        }
        false
    }
}

/// Such as `node_modules/.tmp`. No package has a name like that, and an install makes only `.bin` in a project.
fn is_in_folder_of_tool(name: &Path) -> bool {
    let mut pairs = name.iter().zip(name.iter().skip(1));
    pairs.any(|(parent, child)| {
        parent == "node_modules" && child.as_encoded_bytes().starts_with(b".") && child != ".bin"
    })
}
