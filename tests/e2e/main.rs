//! The real programs in temporary workspaces, for all that the kernel decides.

#[path = "../support/mod.rs"]
mod support;

mod admission;
mod bad_input;
mod building;
mod changed_inputs;
mod checked_outputs;
mod completion;
mod daemon_commands;
mod doctor;
mod early_failure;
mod events;
mod hand_over;
mod idle_builds;
mod live_progress;
mod local_cache;
mod merging;
mod never_stale;
mod scripts;
mod status_watch;
mod warm_path;
mod watch_limits;
