//! Finds out which files each operation reads, what is in them, and when they change.
//!
//! git is the authority on which files are inputs and on their ids; file events only say where to look again. A
//! [`Tracker`] *scans* the checkout with git, then *updates* single paths as events name them. Whenever it cannot be
//! sure what git would say about a path, it scans again.

mod changed_projects;
mod content_check;
mod folder_watcher;
mod git;
mod git_files;
mod hasher;
mod input_sets;
mod large_file_ids;
mod observed_folders;
mod output_stat;
mod path_map;
mod path_watches;
mod paths;
mod release;
mod removal;
mod snapshot;
#[cfg(test)]
mod tests;
mod tracker;
mod undone_edits;
mod view;
mod write_log;

pub use changed_projects::{ChangeRequest, ChangeRequestProject, ChangeRequestSubspace, changed_projects};
pub use content_check::ContentCheck;
pub use git::blob::last_digits;
pub use git::command as git_command;
pub use input_sets::declarations::{InputSet, ProjectLayout};
pub use input_sets::file_list::FileList;
pub use input_sets::ignored_globs::IgnoredGlobs;
pub use input_sets::spec::{InputRules, InputSpec, InstalledDependencies};
pub use output_stat::{OutputStat, stat_outputs};
pub use path_watches::PathWatchId;
pub use paths::js_order;
pub use removal::RemovalKind;
pub use tracker::{GitView, NoSnapshot, SyncToken, Tracker};
pub use undone_edits::RunStart;
