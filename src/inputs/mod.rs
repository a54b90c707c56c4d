//! What changed: the git snapshot, file events and fingerprints.
//!
//! git is the authority on which files are inputs and on their ids; inotify only says where to look again. A
//! [`Tracker`] *scans* the checkout with git, then *updates* single paths as events name them. Whenever it cannot be
//! sure what git would say about a path, it scans again.

mod additional;
mod changed_projects;
mod folder_watcher;
mod git;
mod hasher;
mod input_sets;
mod output_stat;
mod path_map;
mod path_watches;
mod paths;
mod snapshot;
#[cfg(test)]
mod tests;
mod tracker;

pub use changed_projects::{ChangeRequest, ChangeRequestProject, ChangeRequestSubspace, changed_projects};
pub use folder_watcher::watch_limit;
pub use git::command as git_command;
pub use input_sets::file_list::FileList;
pub use input_sets::lists::{InputRules, InputSetId, InputSpec, InstalledDependencies, NoSnapshot};
pub use output_stat::{OutputStat, stat_outputs};
pub use path_watches::PathWatchId;
pub use paths::js_order;
pub use tracker::{SyncToken, Tracker};
