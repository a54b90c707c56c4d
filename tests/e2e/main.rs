//! The real programs in temporary workspaces, for all that the kernel decides.

#[path = "../support/mod.rs"]
mod support;

mod admission;
mod bad_input;
mod building;
mod changed_inputs;
mod checked_outputs;
mod cobuild;
mod completion;
mod daemon_commands;
mod daemon_life;
mod doctor;
mod early_failure;
mod events;
mod exhaustion;
mod explain;
mod floods;
mod hand_over;
mod idle_builds;
mod inheritance;
mod live_progress;
mod local_cache;
mod merging;
mod never_stale;
mod plain_client;
mod remote_cache;
mod scripts;
mod status_watch;
mod trust;
mod upgrades;
mod warm_path;
mod watch;
mod watch_limits;
mod wire;
