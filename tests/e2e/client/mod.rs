//! Tests the client's own commands and its display.

mod all_daemons;
mod completion;
mod daemon_commands;
mod doctor;
mod late_options;
mod live_progress;
mod odd_names;
mod shim;
