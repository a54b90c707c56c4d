//! The real programs in temporary workspaces, for all that the kernel decides.

#[path = "../support/mod.rs"]
mod support;

mod admission;
mod bad_input;
mod building;
mod completion;
mod daemon_commands;
mod doctor;
mod early_failure;
mod events;
mod hand_over;
mod live_progress;
mod merging;
mod status_watch;
mod warm_path;
