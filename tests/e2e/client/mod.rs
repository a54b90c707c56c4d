//! Tests the client's own commands and its display.

mod completion;
mod daemon_commands;
mod doctor;
mod live_progress;
mod odd_names;
