//! Decides what a path that the run has read means: an input, its own state, or nothing.

use std::path::Path;
use std::task::{Poll, ready};

use super::writes::was_read;
use super::{Recording, Touched};
use crate::base::FileStamp;
use crate::observation::path_reader::{Disk, Reading, read_listing};
use crate::observation::place::{Place, is_index_ref_or_object};
use crate::observer::{FileKind, TracedPath};
use crate::store::{Gap, PathState, Role};

impl Recording {
    pub(super) fn record_read(&mut self, touched: &Touched, disk: &mut Disk) -> Poll<()> {
        let Touched { traced, name, place } = *touched;
        if place == Place::Git && traced.opened && is_index_ref_or_object(in_git_folder(name)) {
            self.note_gap(Gap::ReadGit { path: name.to_owned() });
        }
        if matches!(place, Place::Git | Place::CompileCache) {
            return Poll::Ready(());
        }

        let is_dependency_output = self.scope.is_dependency_output(&traced.path, disk.index);
        let is_ignored_file = is_file(traced) && !self.scope.is_in_git(&traced.path, disk.tracker);
        if is_ignored_file && !is_dependency_output && was_read(traced) {
            self.look_for_unknown_state(touched);
            if self.is_state(touched, disk) {
                return self.record_state(touched, disk);
            }
        }
        self.look_for_found_folder(touched, disk);
        if place == Place::OwnProject && traced.listed && self.changed.contains(name) {
            self.note_read_before_written(touched, disk);
        }

        let role = if is_dependency_output {
            role_of_dependency_output(touched)
        } else {
            self.role_of(touched, disk)
        };
        match role {
            Some(role) => ready!(self.record_input(touched, role, disk)),
            None if !is_dependency_output && matters_if_dependency_writes(touched) => self.add_hashed_path(name),
            None => {}
        }
        if traced.listed {
            self.record_listing(touched, is_dependency_output, disk);
        }
        Poll::Ready(())
    }

    /// For a path that no dependency has written. `None` if it is no input.
    fn role_of(&self, touched: &Touched, disk: &Disk) -> Option<Role> {
        let Touched { traced, name, place } = *touched;
        let path = &traced.path;
        let is_in_git = self.scope.is_in_git(path, disk.tracker);
        let is_own_write = self.changed.contains(name);
        if is_own_write && !(is_file(traced) && is_in_git && was_read(traced)) {
            return None;
        }
        let is_in_project = matches!(place, Place::OwnProject | Place::DependencyProject);
        let is_temporary = traced.changed && traced.found.is_none();
        if is_temporary || (!is_in_git && self.previously_changed.contains(name)) {
            // The script may do otherwise once somebody else puts a file there.
            let was_probed = traced.looked_at && traced.found.is_none();
            return if was_probed && is_in_project {
                Some(Role::WeakInput)
            } else {
                None
            };
        }

        match place {
            Place::OwnProject | Place::DependencyProject => {
                if self.scope.is_ignored_by_glob(path, disk.tracker) {
                    None
                } else if is_in_git || is_file(traced) {
                    Some(Role::Input)
                } else if self.scope.is_in_own_output_folder(path) {
                    None
                } else if traced.found.is_none() {
                    Some(Role::Input)
                } else {
                    // An ignored folder, which a fresh checkout would not have.
                    Some(Role::WeakInput)
                }
            }
            Place::Injected => Some(Role::Input),
            Place::Checkout if is_file(traced) && (traced.opened || is_link(traced)) => {
                Some(if is_in_git { Role::Input } else { Role::WeakInput })
            }
            Place::Checkout if traced.found.is_none() => Some(Role::WeakInput),
            Place::Installed if is_link(traced) && self.leads_to_project(path) => Some(Role::WeakInput),
            _ => None,
        }
    }

    fn leads_to_project(&self, link: &Path) -> bool {
        let Ok(target) = link.read_link() else {
            return false;
        };
        // This spares most links the search for their real target.
        !target.iter().any(|part| part == "node_modules")
            && link
                .canonicalize()
                .is_ok_and(|real| self.scope.project_of(&real).is_some())
    }

    fn record_input(&mut self, touched: &Touched, role: Role, disk: &mut Disk) -> Poll<()> {
        let reading = ready!(self.read(&touched.traced.path, role, None, disk));
        self.add_input(touched, role, reading, disk);
        Poll::Ready(())
    }

    fn add_input(&mut self, touched: &Touched, role: Role, mut reading: Reading, disk: &mut Disk) {
        let Touched { traced, name, .. } = *touched;
        let is_own_change = traced.changed
            || reading
                .stamp
                .is_some_and(|now| self.changed_inodes.contains(&now.inode));
        if !is_own_change && has_changed_during_run(traced, &reading) {
            reading.state = PathState::Unknown;
            disk.tracker.note_observed_path_changed(self.scope.key());
        }
        self.add(name, role, reading);
    }

    fn record_listing(&mut self, touched: &Touched, is_dependency_output: bool, disk: &mut Disk) {
        let role = match touched.place {
            Place::OwnProject | Place::DependencyProject => Role::Input,
            Place::Injected | Place::Checkout => Role::WeakInput,
            Place::Installed | Place::RushState | Place::Outside if is_dependency_output => Role::WeakInput,
            _ => return,
        };
        let folder = &touched.traced.path;
        if role == Role::Input {
            disk.tracker.watch_observed_folder(self.scope.key(), folder);
        }
        let listing = read_listing(folder, None, &self.scope, disk);
        if role == Role::Input {
            // A dependency may yet remove one of them.
            self.observation.hashed_paths.extend(&listing.left_out);
        }
        // In a project, the check of its sources notices a name that came after the script had looked.
        let modified_then = touched.traced.found.map(|found| found.stamp.modified_ns);
        let has_changed =
            touched.place == Place::Checkout && FileStamp::at(folder).map(|now| now.modified_ns) != modified_then;
        let reading = if has_changed {
            Reading::without_stamp(PathState::Unknown)
        } else {
            listing.reading()
        };
        self.add(touched.name, role, reading);
    }

    /// Whether an ignored file is, or may be, something that the script left for itself.
    fn is_state(&self, touched: &Touched, disk: &Disk) -> bool {
        let Touched { traced, name, place } = *touched;
        if self.previous_writes.contains_key(name) {
            return true;
        }
        let context = &self.scope.context;
        place == Place::OwnProject
            && !is_link(traced)
            && !self.scope.has_other_writer(&traced.path, disk.index)
            && !context.is_named_as_input(self.scope.step, &traced.path, Path::new(name))
            && (traced.opened || !self.scope.is_ignored_by_glob(&traced.path, disk.tracker))
    }

    fn record_state(&mut self, touched: &Touched, disk: &mut Disk) -> Poll<()> {
        let Touched { traced, name, place } = *touched;
        let written = self.previous_writes.get(name);
        let written = written.map(|&index| self.previous.paths[index].clone());

        if place == Place::OwnProject {
            let known_stamp = written.as_ref().and_then(|written| written.version);
            let mut is_known = match (known_stamp, traced.found) {
                (Some(known), Some(found)) => is_same_file(known.stamp, found.stamp),
                _ => is_link(traced),
            };
            if !is_known && !traced.changed {
                let reading = ready!(self.read(&traced.path, Role::Input, None, disk));
                is_known = written.as_ref().is_some_and(|written| written.state == reading.state);
                if !is_known {
                    self.add_input(touched, Role::Input, reading, disk);
                }
            }
            if !is_known && !self.scope.has_other_writer(&traced.path, disk.index) {
                self.state.unknown_files.insert(name.to_owned());
                self.state.has_opened_unknown_file |= traced.opened;
            }
            self.state.has_read_in_project = true;
        } else if !self.changed.contains(name) && place == Place::Scratch && !self.is_scratch_output(touched) {
            // Of a tool's cache, only what is still in use is remembered.
            self.add(name, Role::OtherWrite, Reading::without_stamp(PathState::Unknown));
        }

        if traced.opened && place != Place::OwnProject {
            self.add_hashed_path(name);
        }
        self.state.has_read_any = true;
        self.state.has_read_output_state |=
            place != Place::Scratch || self.places.scratch.may_hold_output_state(&traced.path);
        self.state.files.insert(name.to_owned());
        Poll::Ready(())
    }
}

/// `None` if it is no input.
fn role_of_dependency_output(touched: &Touched) -> Option<Role> {
    let traced = touched.traced;
    match touched.place {
        // npm, for one, lists and `stat`s the logs of all earlier runs.
        Place::Scratch if !traced.opened && (traced.found.is_some() || traced.only_appended) => None,
        Place::Scratch | Place::Outside => Some(Role::WeakInput),
        // It has been recorded as a write. Whatever else is there later is the dependency's.
        _ if traced.changed => Some(Role::WeakInput),
        Place::OwnProject | Place::DependencyProject | Place::Injected => Some(Role::Input),
        _ if is_file(traced) => Some(Role::Input),
        _ => Some(Role::WeakInput),
    }
}

fn matters_if_dependency_writes(touched: &Touched) -> bool {
    let traced = touched.traced;
    if traced.changed {
        return traced.opened;
    }
    touched.place != Place::Scratch || traced.opened || traced.found.is_none()
}

fn is_file(traced: &TracedPath) -> bool {
    traced.found.is_some_and(|found| found.kind != FileKind::Folder)
}

fn is_link(traced: &TracedPath) -> bool {
    traced.found.is_some_and(|found| found.kind == FileKind::Link)
}

/// The time of the inode's last change is left out, because a new hard link sets it too.
pub(super) fn is_same_file(then: FileStamp, now: FileStamp) -> bool {
    (then.inode, then.size, then.modified_ns) == (now.inode, now.size, now.modified_ns)
}

fn has_changed_during_run(traced: &TracedPath, reading: &Reading) -> bool {
    match (traced.found, reading.stamp) {
        (None, None) => false,
        (Some(found), Some(_)) if found.kind == FileKind::Folder => reading.state != PathState::Folder,
        (Some(found), Some(now)) if traced.only_times_set => {
            (found.stamp.inode, found.stamp.size) != (now.inode, now.size)
        }
        (Some(found), Some(now)) => !is_same_file(found.stamp, now),
        (Some(_), None) | (None, Some(_)) => true,
    }
}

/// The part after `.git`, since a folder above it may have any name.
fn in_git_folder(name: &str) -> &Path {
    Path::new(name.rsplit_once(".git/").map_or(name, |(_, rest)| rest))
}
