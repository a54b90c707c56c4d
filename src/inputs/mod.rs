//! What changed: the git snapshot, file events and fingerprints.
//!
//! git is the authority on which files are inputs and on their ids; inotify only says where to look again. A
//! [`Tracker`] *scans* the checkout with git, then *updates* single paths as events name them. Whenever it cannot be
//! sure what git would say about a path, it scans again.

mod additional;
mod blob;
mod changed_projects;
mod checkout;
mod extras;
mod file_list;
mod git;
mod guards;
mod hasher;
mod ignored_globs;
mod lists;
mod location;
mod lockfile;
mod path_map;
mod paths;
mod scan;
mod snapshot;
mod survey;
mod table;
#[cfg(test)]
mod tests;
mod tracker;
mod update;
mod walk;
mod watcher;

pub use changed_projects::{ChangeRequest, ChangeRequestProject, ChangeRequestSubspace, changed_projects};
pub use file_list::FileList;
pub use git::command as git_command;
pub use guards::PathWatchId;
pub use lists::{InputRules, InputSpec, InputsId, InstalledDependencies, NoSnapshot};
pub use paths::js_order;
pub use survey::{OutputStat, survey};
pub use tracker::{SyncToken, Tracker};
pub use watcher::watch_limit;
