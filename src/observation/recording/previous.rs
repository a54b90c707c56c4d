//! Decides what an observation keeps of the operation's previous one.
//!
//! A run that has read its state, or has failed, adds to that observation. Any other replaces it.

use std::path::Path;
use std::task::{Poll, ready};

use super::{Recording, RunOutcome};
use crate::observation::path_reader::{Disk, read_listing};
use crate::store::{Gap, ObservedPath, PathState, Role};

impl Recording {
    pub(super) fn keep_of_previous(&mut self, entry: ObservedPath, disk: &mut Disk) -> Poll<()> {
        let path = self.scope.path_of(&entry.path);
        let is_listing = entry.state.is_listing();
        if self.changed.contains(&entry.path) && !is_listing {
            return Poll::Ready(());
        }
        match entry.role {
            Role::Input | Role::WeakInput => {
                if self.adds_to_previous() && !self.inputs.contains(&(entry.path.clone(), is_listing)) {
                    ready!(self.keep_input(&entry, &path, disk));
                }
            }
            Role::Output if self.adds_to_previous() => ready!(self.keep_output(entry, &path, disk)),
            Role::ScratchOutput if self.state.files.contains(&entry.path) => self.observation.paths.push(entry),
            Role::Output | Role::ScratchOutput | Role::OtherWrite => self.keep_leftover(entry, &path),
        }
        Poll::Ready(())
    }

    /// The script has had its chance to notice a change, so the present state is what must stay.
    fn keep_input(&mut self, entry: &ObservedPath, path: &Path, disk: &mut Disk) -> Poll<()> {
        let reading = if let PathState::Listing { .. } = entry.state {
            if entry.role == Role::Input {
                disk.tracker.watch_observed_folder(self.scope.key(), path);
            }
            read_listing(path, Some(entry), &self.scope, disk).reading()
        } else {
            ready!(self.read(path, entry.role, Some(entry), disk))
        };
        self.add(&entry.path, entry.role, reading);
        Poll::Ready(())
    }

    fn keep_output(&mut self, entry: ObservedPath, path: &Path, disk: &mut Disk) -> Poll<()> {
        self.observation.has_doubtful_outputs |= !self.previous.knows_outputs();
        self.observation.has_written_source |= self.scope.is_in_git(path, disk.tracker);
        // The next run that succeeds will show whether any damage stays.
        if self.outcome == RunOutcome::FailedOrStopped {
            if self.previous.unrepaired.binary_search(&entry.path).is_ok() {
                self.observation.unrepaired.push(entry.path.clone());
            }
            self.observation.paths.push(entry);
            return Poll::Ready(());
        }

        let reading = ready!(self.read(path, Role::Output, Some(&entry), disk));
        // The script no longer makes it, as with a bundle that has a hash in its name.
        if reading.state == PathState::Absent && !self.state.has_read_output_state {
            return Poll::Ready(());
        }
        let is_remade_unobserved = self.state.has_opened_unknown_file && reading.state != PathState::Absent;
        // A person may edit or remove a generated file that is in git, and then git is the judge of it.
        let is_damaged = reading.state != entry.state
            && !is_remade_unobserved
            && !self.scope.is_in_git(path, disk.tracker)
            && !self.scope.is_written_by_other(path, disk.index);
        if is_damaged && self.newly_unrepaired.is_none() {
            self.newly_unrepaired = Some(entry.path.clone());
        }
        if is_damaged || self.previous.unrepaired.binary_search(&entry.path).is_ok() {
            self.observation.unrepaired.push(entry.path.clone());
        }
        // With its present state, so that this damage causes no further run.
        self.observation.has_doubtful_outputs |= reading.state != entry.state;
        self.add(&entry.path, Role::Output, reading);
        Poll::Ready(())
    }

    /// A file that the script no longer writes is still no stranger's, if a later run reads it.
    fn keep_leftover(&mut self, mut entry: ObservedPath, path: &Path) {
        let is_kept = match entry.state {
            PathState::Unknown => false,
            PathState::Absent => self.adds_to_previous() || path.symlink_metadata().is_err(),
            _ => path.symlink_metadata().is_ok(),
        };
        if is_kept {
            self.look_for_skipped_work(&entry);
            entry.role = Role::OtherWrite;
            self.observation.paths.push(entry);
        }
    }

    pub(super) fn add_rest_of_previous(&mut self, disk: &Disk) {
        for &path in &self.previous.hashed_paths {
            // If a dependency has written it since, this run has had its chance to use it.
            if !self.scope.is_written_by_dependency(path, disk.index) {
                self.observation.hashed_paths.push(path);
            }
        }
        self.observation.unrepaired.sort_unstable();
        self.observation.has_doubtful_outputs |= self.state.has_read_output_state && self.previous.has_doubtful_outputs;

        // A cache in a scratch place is no reason to doubt this run because of an earlier one.
        if self.state.has_read_in_project || self.outcome == RunOutcome::FailedOrStopped {
            self.state.files.extend(std::mem::take(&mut self.previous.state_files));
            match self.previous.gap.clone() {
                // This run has worked out afresh whether any damage is left.
                Some(Gap::Unrepaired { .. }) if self.observation.unrepaired.is_empty() => {}
                Some(gap) => self.note_gap(gap),
                None => {}
            }
        }
    }
}
