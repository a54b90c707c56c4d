//! Tests how changes to input files are found.

mod changes;
mod git_environment;
mod inotify_limits;
