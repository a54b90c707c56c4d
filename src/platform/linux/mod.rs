//! The implementation for Linux.
#![allow(unsafe_code)]

pub mod descriptor;
pub mod descriptor_signals;
pub mod file_lock;
mod inotify;
pub mod local_time;
pub mod machine;
pub mod memory;
pub mod process;
pub mod process_attributes;
pub mod process_table;
pub mod random;
pub mod script_limits;
pub mod this_process;
pub mod tracing;
pub mod umask;
mod unwinder;

pub use inotify::{EntryChange, FileEvents, FolderEvent, FolderWatchError, FolderWatchId};
