//! Runs the real programs in temporary workspaces. The tests are grouped as the modules of `src` are.

#[path = "../support/mod.rs"]
mod support;

mod cache;
mod client;
mod exec;
mod history;
mod inputs;
mod never_stale;
mod plan;
mod report;
mod server;
