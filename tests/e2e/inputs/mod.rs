//! Tests how changes to input files are found.

mod changes;
mod git_environment;
mod git_work;
mod hidden_changes;
mod inotify_limits;
