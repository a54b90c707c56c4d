//! Parses the client's command line, and completes it in a shell.

pub mod arguments;
pub mod command;
pub mod completion;
pub mod daemon_arguments;
pub mod help;
pub mod late_options;
pub mod shim;
