//! Decides what a path that the run has changed means: a learned output, another write, or a reason to be opaque.

use std::os::unix::fs::MetadataExt;
use std::task::{Poll, ready};

use super::{Recording, Touched, insert_with_ancestors};
use crate::base::FileStamp;
use crate::observation::path_reader::{Disk, Reading};
use crate::observation::place::Place;
use crate::observer::{FileKind, TracedPath};
use crate::store::{Gap, PathState, Role};

impl Recording {
    pub(super) fn record_write(&mut self, touched: &Touched, disk: &mut Disk) -> Poll<()> {
        let Touched { traced, name, place } = *touched;
        if place == Place::CompileCache {
            return Poll::Ready(());
        }
        let now = traced.path.symlink_metadata().ok();
        let is_folder = now.as_ref().is_some_and(|now| now.is_dir());
        let is_own = place != Place::Git && self.scope.is_in_own_project(&traced.path);
        let is_as_found = match (traced.found, &now) {
            (None, None) => true,
            (Some(found), Some(_)) if found.kind == FileKind::Folder => {
                // A restore must make an output folder even if it stays empty.
                is_folder && (place != Place::OwnProject || self.scope.is_in_git(&traced.path, disk.tracker))
            }
            // A file may be opened for writing and left alone.
            (Some(found), Some(now)) => !is_own && found.stamp == FileStamp::from(now),
            (Some(_), None) | (None, Some(_)) => false,
        };
        if is_as_found {
            return Poll::Ready(());
        }

        if let Some(now) = &now
            && now.is_file()
            && now.nlink() > 1
        {
            self.changed_inodes.insert(now.ino());
        }
        if now.is_none() {
            self.record_removal(touched, disk);
        } else if is_folder {
            self.add(name, Role::OtherWrite, Reading::without_stamp(PathState::Folder));
        } else {
            ready!(self.record_written_file(touched, disk));
        }
        insert_with_ancestors(&mut self.changed, name);
        if is_own && now.is_some() && (traced.opened || traced.looked_at) {
            self.note_read_before_written(touched, disk);
        }

        let is_harmless = place == Place::Scratch || (is_folder && self.places.scratch.lies_above_one(&traced.path));
        if !is_own && !is_harmless {
            self.note_gap(Gap::WroteOutside { path: name.to_owned() });
        }
        Poll::Ready(())
    }

    pub(super) fn note_read_before_written(&mut self, touched: &Touched, disk: &Disk) {
        // Nothing empties `node_modules` or `.rush`.
        let is_folder_of_others = touched.place != Place::OwnProject && touched.traced.path.is_dir();
        if !is_folder_of_others && !self.scope.is_in_git(&touched.traced.path, disk.tracker) {
            self.observation.read_before_written.push(touched.name.to_owned());
        }
    }

    /// For a file that the run has written or has kept as state. Logs and the well-known caches are of no account.
    pub(super) fn is_scratch_output(&self, touched: &Touched) -> bool {
        let traced = touched.traced;
        matches!(touched.place, Place::Scratch | Place::RushState)
            && !traced.only_appended
            && self.places.scratch.may_hold_output_state(&traced.path)
    }

    fn record_removal(&mut self, touched: &Touched, disk: &Disk) {
        let absent = Reading::without_stamp(PathState::Absent);
        if touched.place == Place::Scratch && !touched.traced.opened {
            return;
        }
        // If it comes back, a run would remove it again.
        self.add(touched.name, Role::WeakInput, absent);

        // Otherwise the dependency would have a damaged output after every build.
        let is_dependency_output = self.scope.is_dependency_output(&touched.traced.path, disk.index);
        if is_dependency_output || self.is_leftover(touched, disk) {
            self.add(touched.name, Role::OtherWrite, absent);
        }
    }

    /// Whether it is an ignored file that no observed run has made. A consumer may have seen it in a listing.
    fn is_leftover(&self, touched: &Touched, disk: &Disk) -> bool {
        let path = &touched.traced.path;
        let written = self.previous_writes.get(touched.name);
        let is_own_output = written.is_some_and(|&index| self.previous.paths[index].state != PathState::Absent);
        touched.place == Place::OwnProject
            && !is_own_output
            && !self.scope.is_in_git(path, disk.tracker)
            && !self.scope.has_other_writer(path, disk.index)
    }

    fn record_written_file(&mut self, touched: &Touched, disk: &mut Disk) -> Poll<()> {
        let Touched { traced, name, place } = *touched;
        let unread = Reading::without_stamp(PathState::Unknown);
        self.look_for_foreign_content(touched, disk);
        match place {
            Place::OwnProject | Place::DependencyProject | Place::Checkout | Place::Injected | Place::Installed => {
                let is_source = self.scope.is_in_git(&traced.path, disk.tracker);
                self.observation.has_written_source |= is_source;
                // A source that it has read and rewritten, as a formatter does, is an input and no output.
                if was_read(traced) && is_source {
                    self.add(name, Role::OtherWrite, unread);
                } else {
                    let reading = ready!(self.read(&traced.path, Role::Output, None, disk));
                    self.add(name, Role::Output, reading);
                }
            }
            Place::RushState | Place::Scratch if self.is_scratch_output(touched) => {
                let reading = ready!(self.read(&traced.path, Role::ScratchOutput, None, disk));
                self.add(name, Role::ScratchOutput, reading);
            }
            Place::RushState | Place::Scratch | Place::CompileCache | Place::Git | Place::Outside => {
                self.add(name, Role::OtherWrite, unread);
            }
        }
        Poll::Ready(())
    }
}

/// A `stat` counts, unless it only came before the file was removed or replaced.
pub(super) fn was_read(traced: &TracedPath) -> bool {
    traced.found.is_some() && (traced.opened || (traced.looked_at && !traced.changed))
}
