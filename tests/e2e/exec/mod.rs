//! Tests how operations and scripts are run.

mod concurrent_builds;
mod early_failure;
mod inheritance;
mod ipc;
mod pnpm_sync;
mod removal;
mod scripts;
mod single_build;
