//! The real programs in temporary workspaces, for all that the kernel decides.

#[path = "../support/mod.rs"]
mod support;

mod admission;
mod bad_input;
mod building;
mod daemon_commands;
mod early_failure;
mod hand_over;
mod merging;
mod status_watch;
mod warm_path;
