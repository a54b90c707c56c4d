//! Helper processes, which do the work that would block the daemon: archives, transfers, Redis, `git diff`.

mod cobuild;
mod job;
mod node_version;
mod pnpm_sync;
mod table;
#[cfg(test)]
mod tests;
mod worker;

pub use cobuild::CobuildHelper;
pub use job::{PendingJob, Transfer, TransferJob};
pub use node_version::{NodeVersionCache, NodeVersionQuery};
pub use pnpm_sync::PnpmSyncHelper;
pub use table::Helpers;
pub use worker::worker_main;
