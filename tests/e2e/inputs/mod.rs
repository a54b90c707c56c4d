//! Tests how changes to input files are found.

mod changes;
mod inotify_limits;
