//! Runs the real programs in temporary workspaces. The tests are grouped as the modules of `src` are.

#[path = "../support/mod.rs"]
mod support;

mod cache;
mod client;
mod exec;
mod helpers;
mod history;
mod inputs;
mod never_stale;
#[cfg(target_arch = "x86_64")]
mod observation;
#[cfg(target_arch = "x86_64")]
mod observer;
mod plan;
mod released;
mod report;
mod server;
