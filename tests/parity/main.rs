//! Compares rushd with native Rush, which `.ci/install-tools rush` puts in the folder that `RUSHD_TEST_TOOLS` names.
//!
//! Run with `cargo test --test parity -- --ignored`. `RUSHD_TEST_SEEDS=100..200` chooses other generated workspaces,
//! and `RUSHD_TEST_RUSH=5.150.0` another release for the cases that name none.

#[path = "../support/mod.rs"]
mod support;

mod configuration;
mod observation;
mod twins;

mod alerts;
mod alternation;
mod cache;
mod commands;
mod differences;
mod execution;
mod folders;
mod generated;
mod ipc;
mod lock;
mod plugins;
mod pnpm_sync;
mod projects;
mod releases;
mod remote;
mod restore;
mod scripts;
mod selection;
mod telemetry;
#[cfg(target_arch = "x86_64")]
mod unaffected;
